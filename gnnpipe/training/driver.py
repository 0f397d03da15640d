"""Train a config's stages in order, each on the output of those before it."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.config import Config, save_config
from gnnpipe.config.schema import SHARED_KEYS
from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.limits import applying_limits
from gnnpipe.models.outside.formats import PROGRAMS, model_format
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages.base import Stage, role_of
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.folder import TrainingFolder, digest, inputs_of, relocated
from gnnpipe.training.job import Job, Reporter, Trainer
from gnnpipe.training.sample import chosen_sources, read_sample
from gnnpipe.training.trainers import trainer_of
from gnnpipe.training.warm_start import earlier_stages


def train(
    config: Config, events: Path | str, output: Path, context: ExecutionContext, reporter: Reporter, overwrite: bool
) -> Path:
    """Train a config into a folder, and return the trained config's path. An interrupted training is resumed."""
    settings = config.train or TrainingRun()
    labels = [stage_label(position, stage) for position, stage in enumerate(config.stages)]
    _check(config, labels, context)
    starts = earlier_stages(config.stages, settings.start_from)
    try:
        load_models([start for start in starts if start], context)
    except ConfigError as error:
        raise ConfigError(f"cannot start from {settings.start_from}: {error}") from error
    sources = chosen_sources(config, events, settings, reporter)
    stages = relocated(config.stages, output.resolve())
    folder = TrainingFolder(output, config, stages, _provenance(config, sources, starts), overwrite)

    with context, applying_limits(config.limits.bounds()):
        sample = read_sample(sources, config, settings, context, reporter)
        examples, training, held_out = sample.examples, sample.training, sample.held_out
        for position, (original, label) in enumerate(zip(config.stages, labels, strict=True)):
            planned = stages[position]
            stage = folder.finished(position, planned)
            if stage is None and (trainer := _trainer(original)):
                for key, file in inputs_of(original).items():
                    _copy(file, planned.files[key])
                job = Job(
                    label, [examples[i] for i in training], [examples[i] for i in held_out],
                    tuple(stages[position + 1 :]), settings.seed * 1000 + position, folder.checkpoint(position),
                    context, reporter, starts[position],
                )  # fmt: skip
                stage = trainer.train(planned, job)
                del job
            elif stage is None:
                stage = _copied(original, planned, output, label, reporter)
            stages[position] = stage
            _advance(examples, stage.model_copy(), label, context, reporter)
            figures = _edge_figures([examples[i] for i in held_out], context)
            folder.finish(position, planned, stage, figures)
            if stage.gives.edges or role_of(stage).threshold:
                reporter.say(f"{label}: held out: " + ", ".join(f"{key} {value}" for key, value in figures.items()))

    trained: dict[str, Any] = {"stages": tuple(stages), "input": None, "output": None, "from_stage": None}
    trained |= {"events": None, "train": config.train and config.train.model_copy(update={"start_from": None})}
    for key in SHARED_KEYS:  # A top-level value must not undo what training has measured, or has moved.
        if getattr(config, key) is not None and (
            values := {getattr(stage, key) for stage in stages if key in dict(stage)}
        ):
            trained[key] = values.pop() if len(values) == 1 else None
    save_config(config.model_copy(update=trained), folder.config_path)
    return folder.config_path


def _trainer(stage: Stage) -> Trainer | None:
    """None if the stage is to stay as it is: it has no trainer, or it has its model and no `train:` block."""
    asked = getattr(stage, "train", None) is not None
    return trainer_of(stage) if asked or not all(file.exists() for file in stage.files.values()) else None


def _check(config: Config, labels: list[str], context: ExecutionContext) -> None:
    """Find now the mistakes that would otherwise end the training half way."""
    if config.stages[0].needs.edges or config.stages[0].needs.tracks:
        raise ConfigError(f"{labels[0]} needs a graph, but training starts from hits; put a graph builder first")
    for position, (stage, label) in enumerate(zip(config.stages, labels, strict=True)):
        if (field_map := stage.files.get("field")) and not field_map.is_file():
            raise ConfigError(f"{label}: the field map {field_map} does not exist; give a file, or Bz in tesla")
        if (trainer := _trainer(stage)) is None:
            stage.model_copy().load(context)
            continue
        try:
            trainer.check(stage, config.stages[position + 1 :])
        except ConfigError as error:
            raise ConfigError(f"{label}: {error}") from error
        if foreign := [file for file in stage.files.values() if model_format(file) in PROGRAMS]:
            raise ConfigError(
                f"{label}: `gnnpipe train` learns only its own networks, and {foreign[0]} is not one; remove `train` "
                "to keep this model, or name a new .safetensors file"
            )


def _provenance(config: Config, sources: list[LabelledSource], starts: list[Stage | None]) -> dict[str, str]:
    """What a training depends on besides its config."""
    geometry = {file for source in sources if (file := source.geometry.file_for(source.path))}
    files = dict.fromkeys(file for source in sources for file in source.files() if file not in geometry)
    maps = [stage.files["field"] for stage in config.stages if "field" in stage.files]
    return ({"field map": digest(maps)} if maps else {}) | {
        "events": f"{EventRanges.of(source.number for source in sources)}: {digest(list(files))}",
        "geometry": digest(sorted(geometry)),
        "starting weights": digest([file for start in starts if start for file in start.files.values()]),
    }


def _copied(original: Stage, planned: Stage, output: Path, label: str, reporter: Reporter) -> Stage:
    copies = {file: planned.files[key] for key, file in original.files.items()}
    copies |= {file: output / file.name for file in original.companion_files}
    for file, copy in copies.items():
        reporter.say(f"{label}: has no `train:` block, so {file.name} is copied as it is")
        _copy(file, copy)
    return planned


def _copy(file: Path, copy: Path) -> None:
    with atomic_file(copy) as temporary:
        shutil.copyfile(file, temporary)


def _advance(examples: list[Example], stage: Stage, label: str, context: ExecutionContext, reporter: Reporter) -> None:
    stage.load(context)
    for index, example in enumerate(examples):
        examples[index] = replace(example, graph=apply_stage(stage, label, example.graph, context))
        if stage.files:
            reporter.advance(f"{label}: running", index + 1, len(examples))


def _edge_figures(examples: list[Example], context: ExecutionContext) -> dict[str, Any]:
    """The mean number of edges, their efficiency for the true edges between unused hits, and their purity."""
    edges = found = wanted = pure = judged = 0
    for example in examples:
        edge_index = context.download(example.graph.edge_index)
        is_pure, weight = example.targets(edge_index)
        unused = example.unused(context)
        edges, pure, judged = edges + len(weight), pure + is_pure.sum(), judged + (weight > 0).sum()
        candidates = edge_index[:, is_pure]
        true = candidates[:, example.are_true(candidates) & unused[candidates].all(axis=0)]
        found += len(np.unique(true.min(axis=0) * len(unused) + true.max(axis=0)))
        wanted += unused[example.true_edges].all(axis=0).sum()
    shares = {"efficiency": (found, wanted), "purity": (pure, judged)}
    return {"edges": edges // len(examples)} | {key: round(a / b, 4) if b else None for key, (a, b) in shares.items()}
