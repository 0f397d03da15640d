"""Decide what a training will do with each stage, and find now the mistakes that would otherwise end it half way."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from gnnpipe.config import Config
from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.models.outside.formats import PROGRAMS, model_format
from gnnpipe.pipeline.driver import load_models
from gnnpipe.stages.base import Stage
from gnnpipe.stages.settings import DescentTraining, TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.job import Trainer
from gnnpipe.training.networks.objective import check_objective
from gnnpipe.training.storage.folder import relocated
from gnnpipe.training.trainers import trainer_of
from gnnpipe.training.warm_start import earlier_stages


@dataclass(frozen=True)
class Step:
    """One stage of a training.

    Attributes:
        original: The stage as the config has it.
        planned: The stage with its files in the training's folder.
        trainer: None if the stage stays as it is.
        start: The stage of an earlier config to start from.
    """

    position: int
    label: str
    original: Stage
    planned: Stage
    trainer: Trainer | None
    start: Stage | None


def plan_training(config: Config, folder: Path, context: ExecutionContext) -> list[Step]:
    """Raises ConfigError."""
    settings, stages = config.train or TrainingRun(), config.stages
    labels = [stage_label(position, stage) for position, stage in enumerate(stages)]
    if stages[0].needs.edges or stages[0].needs.tracks:
        raise ConfigError(f"{labels[0]} needs a graph, but training starts from hits; put a graph builder first")
    if settings.tensorboard and find_spec("tensorboard") is None:
        raise ConfigError(f"train.tensorboard needs tensorboard; {install_remedy('tensorboard')}")
    trainers, planned = [], []
    for position, (stage, label) in enumerate(zip(stages, labels, strict=True)):
        try:
            trainers.append(_trainer(stage))
            planned.append(_planned(stage, trainers[-1], stages[position + 1 :], context))
        except ConfigError as error:
            raise ConfigError(f"{label}: {error}") from error
    starts = earlier_stages(stages, settings.start_from)
    try:
        load_models([start for start in starts if start], context)
    except ConfigError as error:
        raise ConfigError(f"cannot start from {settings.start_from}: {error}") from error
    columns = zip(labels, stages, relocated(planned, folder), trainers, starts, strict=True)
    return [Step(position, *each) for position, each in enumerate(columns)]


def _trainer(stage: Stage) -> Trainer | None:
    """A stage that has its model and no `train:` block stays as it is."""
    missing = [file for file in stage.files.values() if not file.exists()]
    if (field_map := stage.files.get("field")) in missing:
        raise ConfigError(f"the field map {field_map} does not exist; give a file, or Bz in tesla")
    if not missing and getattr(stage, "train", None) is None:
        return None
    if (trainer := trainer_of(stage)) is None and missing:
        raise ConfigError(f"{missing[0]} does not exist, and the stage has no trainer to write it; correct the path")
    return trainer


def _planned(stage: Stage, trainer: Trainer | None, following: tuple[Stage, ...], context: ExecutionContext) -> Stage:
    if trainer is None:
        stage.model_copy().load(context)
        return stage
    if foreign := [file for file in stage.files.values() if model_format(file) in PROGRAMS]:
        raise ConfigError(
            f"`gnnpipe train` learns only its own networks and torch modules, and {foreign[0]} is neither; remove "
            "`train` to keep this model, or name a new .safetensors file or the module's class"
        )
    if isinstance(settings := getattr(stage, "train", None), DescentTraining):
        check_objective(settings)
    return trainer.plan(stage, following)
