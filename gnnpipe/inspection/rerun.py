"""Runs parts of a finished run again in memory, by its own config. Nothing is written."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnnpipe.batch.identity import path_hash, run_identity
from gnnpipe.config import Config, load_config
from gnnpipe.config.paths import absolute, map_paths
from gnnpipe.config.stage_types import stage_class
from gnnpipe.config.validate import validate
from gnnpipe.errors import ConfigError
from gnnpipe.event import SHAPE_COLUMNS, Array
from gnnpipe.graph import Graph
from gnnpipe.io.run.finished import RunFolder, StageInfo
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.pipeline import Pipeline
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import Stage
from gnnpipe.stages.plugins import plugins_beside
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
    """The pipeline loads no model of the stages before `first`, and can only be run from there."""
    return Pipeline(config.model_copy(update={"stages": _from(config, first), "device": device, "threads": threads}))


@contextmanager
def as_in_the_run(config: Config) -> Iterator[None]:
    """Apply the run's limits, except on misfit hits, which older runs allowed. Hide the warnings that the run gave."""
    log = logging.getLogger("gnnpipe")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with applying_limits(replace(config.limits.bounds(), max_misfit=1)):
            yield
    finally:
        log.setLevel(level)


def _from(config: Config, first: int) -> tuple[Stage, ...]:
    """Replace the earlier stages by ones that need no file, so that the positions stay the same."""
    return (*[Sigmoid()] * first, *config.stages[first:])


def recorded_class(run: RunFolder, stage: StageInfo, *, plugins: bool) -> type[Stage]:
    """Without `plugins`, no user's code is imported, and a subclass is represented by its built-in base."""
    if plugins and (spelling := _written(run, stage.position).get("type")):
        with plugins_beside(run.path.absolute()):
            return stage_class(str(spelling))
    return STAGE_TYPES.get(stage.role.built_in or "", Stage)


def recorded_stage(run: RunFolder, position: int, cls: type[Stage]) -> Stage:
    """Make one stage again, without reading the others. Raises ConfigError unless its files are those of the run."""
    folder, written = OutputFolder(run.path), _written(run, position)
    if (identity := folder.identity()) is None:
        raise ConfigError(f"{folder.identity_path} is missing or damaged")
    if not written or position >= len(identity.stages):
        fault = "does not describe this stage" if run.config else "cannot be read"
        raise ConfigError(f"{folder.config_path} {fault}")
    recorded, keys = identity.stages[position], {field.alias or key for key, field in cls.model_fields.items()}
    settings = {key: written.get(key) if "sha256:" in str(value) else value for key, value in recorded.items()}
    parsed = validate(cls, {key: settings[key] for key in keys & settings.keys()}, ("stages", position))
    stage: Stage = map_paths(parsed, lambda path, _: absolute(path, run.path.absolute()))
    for key, path in stage.files.items():
        if not path.exists() or recorded.get(key) != f"sha256:{path_hash(path)}":
            raise ConfigError(f"{path} {'has changed since the run' if path.exists() else 'is missing'}")
    return stage


def _written(run: RunFolder, position: int) -> dict[str, object]:
    stages = run.config.get("stages")
    entry = stages[position] if isinstance(stages, list) and position < len(stages) else None
    return entry if isinstance(entry, dict) else {}


def graph_parts(path: Path, position: int, dump: Snapshot) -> dict[str, Array]:
    """Return a graph builder's edges after each part that was on, by running it with the later parts off.

    Scoring a folder imports no code that the folder names, so a subclass is replayed by its built-in base. What the
    subclass changes is then a last part, "graph". Raises GnnpipeError.
    """
    info = (run := RunFolder(path)).stage_at(position)
    if (cls := recorded_class(run, info, plugins=False)) is Stage:
        raise ConfigError("it is a plugin, whose code is not run here")
    stage, (first, *later) = recorded_stage(run, position, cls), info.role.parts
    has_shapes = all(name in dump.hits for name in SHAPE_COLUMNS)
    switches = [name for name in later if getattr(stage, name, False) and (name != "shapes" or has_shapes)]
    parts, is_subclass = [first, *switches], _written(run, position).get("type") not in STAGE_TYPES
    edges = {
        part: _edges(stage.model_copy(update=dict.fromkeys(switches[at:], False)), dump)
        for at, part in enumerate(parts if is_subclass else parts[:-1])
    }
    is_changed = is_subclass and not np.array_equal(edges[parts[-1]], dump.edge_index)
    return edges | {"graph" if is_changed else parts[-1]: dump.edge_index}


def _edges(stage: Stage, dump: Snapshot) -> Array:
    """A graph builder changes only the edges, so its own dump serves as its input."""
    context = ExecutionContext("cpu")
    (loaded,) = load_models([stage], context)
    with context, applying_limits(Limits(max_misfit=1)):
        graph = Graph.from_snapshot(replace(dump, edge_index=dump.edge_index[:, :0]), context)
        return context.download(apply_stage(loaded, stage.type, graph, context).edge_index)
