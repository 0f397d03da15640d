"""Begin a training with the weights of an earlier one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import torch

from gnnpipe.config import load_config
from gnnpipe.config.paths import shipped_configs
from gnnpipe.errors import ConfigError
from gnnpipe.models.line_graph.file import ClassifierModel, GateModel
from gnnpipe.models.line_graph.network import LineGraphNetwork
from gnnpipe.stages.base import Stage
from gnnpipe.stages.plugins import CodeName
from gnnpipe.stages.settings import DescentTraining

RATE_SHARE = 0.3  # The share of the learning rate to use. The full rate would soon erase what the weights know.


Settings = TypeVar("Settings", bound=DescentTraining)


def slowed(settings: Settings) -> Settings:
    return settings.model_copy(update={"learning_rate": RATE_SHARE * settings.learning_rate})


def earlier_stages(stages: Sequence[Stage], start_from: Path | None) -> list[Stage | None]:
    """Pair each stage with an earlier one of its class: by name, or else by width, or else in order."""
    if start_from is None:
        return [None] * len(stages)
    earlier = [stage for stage in load_config(_config_file(start_from)).stages if _has_own_model(stage)]
    matches: list[Stage | None] = [None] * len(stages)
    for likeness in (lambda stage: stage.name, _width, type):
        for position, stage in enumerate(stages):
            alike = [each for each in earlier if _kind(each) == _kind(stage) and likeness(each) == likeness(stage)]
            if matches[position] is None and alike and likeness(stage):
                matches[position] = alike[0]
                earlier = [each for each in earlier if each is not alike[0]]
    if not any(matches):
        raise ConfigError(f"{start_from} has no model for any of these stages; choose another to start from")
    return matches


def _width(stage: Stage) -> int | None:
    return getattr(getattr(stage, "train", None), "width", None)


def _kind(stage: Stage) -> tuple[type, str | None]:
    """A torch module can start only from a module of the same name."""
    model = getattr(stage, "model", None)
    return type(stage), model.name.rpartition(":")[2] if isinstance(model, CodeName) else None


def _has_own_model(stage: Stage) -> bool:
    return "weights" in stage.files or (bool(stage.files) and not getattr(stage, "is_outside", False))


def _config_file(start_from: Path) -> Path:
    """Find the config. A shipped config's name arrives as an absolute path, since loading resolves every path."""
    if (start_from / "config.yaml").is_file():
        return start_from / "config.yaml"
    if start_from.is_file():
        return start_from
    if start_from.name in shipped_configs():
        return shipped_configs()[start_from.name]
    raise ConfigError(
        f"cannot start from {start_from}: give a config file, a finished training's folder, or one of "
        + ", ".join(shipped_configs())
    )


def adapted_network(earlier: ClassifierModel, gate: GateModel) -> LineGraphNetwork:
    """The earlier network for the gate's pairs of layers. A pair that is new to it starts from the others' mean."""
    weights = earlier.network.state_dict()
    biases, known = weights["pair_bias"], {pair: row for row, pair in enumerate(_pair_keys(earlier.gate))}
    typical = biases.mean(dim=0)
    rows = [biases[known[pair]] if pair in known else typical for pair in _pair_keys(gate)]
    with torch.random.fork_rng(devices=[]):
        network = LineGraphNetwork(len(earlier.network.embed), len(earlier.network.rounds), len(gate.pairs))
    network.load_state_dict(weights | {"pair_bias": torch.stack([*rows, typical])})
    return network


def _pair_keys(gate: GateModel) -> list[tuple[int, int]]:
    return [(inner, outer) for inner, outer in gate.layers[gate.pairs].tolist()]
