"""Parts of a finished run, run again in memory by its own config. Nothing is written."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from gnnpipe.batch.identity import run_identity
from gnnpipe.config import Config, load_config
from gnnpipe.errors import ConfigError
from gnnpipe.inspection.run_folder import RunFolder
from gnnpipe.io.output import OutputFolder
from gnnpipe.limits import applying_limits
from gnnpipe.pipeline import Pipeline
from gnnpipe.stages.base import Stage
from gnnpipe.stages.sigmoid import Sigmoid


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
