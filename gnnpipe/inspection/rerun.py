"""Parts of a finished run, run again in memory by its own config. Nothing is written.

Run a `layer_graph` again with its cuts switched off, to see which of them dropped an edge.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gnnpipe.batch.identity import run_identity
from gnnpipe.config import Config, load_config
from gnnpipe.config.paths import absolute
from gnnpipe.config.validate import validate
from gnnpipe.config.yaml_text import parse_yaml
from gnnpipe.errors import ConfigError
from gnnpipe.event import SHAPE_COLUMNS, Array
from gnnpipe.graph import Graph
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import applying_limits
from gnnpipe.pipeline import Pipeline
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages.base import Stage
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.select import Sigmoid
from gnnpipe.tensor import ExecutionContext


def recorded_config(run: RunFolder, first: int) -> Config:
    """Raises ConfigError unless the stages from `first` on, and their models, are still those that made the run."""
    folder = OutputFolder(run.path)
    if not folder.config_path.is_file():
        raise ConfigError(f"{folder.config_path} is missing, so the run's stages are not known")
    config, identity = load_config(folder.config_path), folder.identity()
    if identity is None:
        return config
    if len(identity.stages) != len(config.stages):
        raise ConfigError(f"{folder.config_path} no longer has the run's {len(identity.stages)} stages")
    current = run_identity(config.model_copy(update={"stages": _from(config, first)})).stages
    for position in range(first, len(current)):
        for key, recorded in identity.stages[position].items():
            if current[position].get(key) != recorded:
                file = config.stages[position].files.get(key)
                changed = file or f"stages.{position}.{key} in {folder.config_path}"
                fault = "is missing" if file and not file.exists() else "has changed since the run"
                raise ConfigError(f"{changed} {fault}; restore it, or run again")
    return config


def pipeline_from(config: Config, first: int, device: str, threads: int | None) -> Pipeline:
    """It loads no model of the stages before `first`, and can only be run from there."""
    return Pipeline(config.model_copy(update={"stages": _from(config, first), "device": device, "threads": threads}))


@contextmanager
def as_in_the_run(config: Config) -> Iterator[None]:
    """With its limits, but without the warnings: the run gave them, and a scan would repeat them for every value."""
    log = logging.getLogger("gnnpipe")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with applying_limits(config.limits.bounds()):
            yield
    finally:
        log.setLevel(level)


def _from(config: Config, first: int) -> tuple[Stage, ...]:
    """Stages that need no file hold the earlier ones' positions."""
    return (*[Sigmoid()] * first, *config.stages[first:])


Recorded = TypeVar("Recorded", bound=Stage)


def graph_parts(run: Path, position: int, dump: Snapshot) -> dict[str, Array]:
    """The edges after the windows, and after each further cut that the run had on. Raises GnnpipeError."""
    stage = recorded_stage(OutputFolder(run), position, LayerGraph, "windows")
    is_on = {"shapes": stage.shapes and all(name in dump.hits for name in SHAPE_COLUMNS), "gate": stage.gate}
    switches = [name for name in is_on if is_on[name]]
    parts = ["windows", *switches]
    edges = {
        part: _edges(stage.model_copy(update=dict.fromkeys(switches[at:], False)), dump)
        for at, part in enumerate(parts[:-1])
    }
    return edges | {parts[-1]: dump.edge_index}


def recorded_stage(run: OutputFolder, position: int, kind: type[Recorded], file: str) -> Recorded:
    """Only this stage is read: the others may name code, which scoring a folder must not import.

    `file` is the key of its model, which must be the one that the run had.
    """
    identity = run.identity()
    try:
        if identity is None:
            raise ConfigError(f"{run.identity_path} is missing or damaged")
        recorded = identity.stages[position]
        model = parse_yaml(run.config_path.read_bytes())["stages"][position][file]
        path = absolute(Path(model), run.path.absolute())
        if recorded[file] != f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}":
            raise ConfigError(f"{path} has changed since the run")
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be read ({error.strerror})") from error
    except (LookupError, TypeError) as error:
        raise ConfigError(f"{run.config_path} does not describe this stage") from error
    settings = {key: value for key, value in recorded.items() if key not in ("type", "companion_files")}
    return validate(kind, settings | {file: str(path)}, ("stages", position))


def _edges(stage: LayerGraph, dump: Snapshot) -> Array:
    """A `layer_graph` changes only the edges, so its own dump serves as its input."""
    context = ExecutionContext("cpu")
    (loaded,) = load_models([stage], context)
    with context:
        graph = Graph.from_snapshot(replace(dump, edge_index=dump.edge_index[:, :0]), context)
        return context.download(apply_stage(loaded, stage.type, graph, context).edge_index)
