"""Train a config's stages in order, each on the output of those before it."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.config import Config, save_config
from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.limits import applying_limits
from gnnpipe.models.outside.formats import PROGRAMS, model_format
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.select import ScoreCut
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.cuts import builder_chain
from gnnpipe.training.examples import Example
from gnnpipe.training.folder import TrainingFolder, digest, relocated
from gnnpipe.training.job import Job, Reporter
from gnnpipe.training.sample import chosen_sources, read_sample
from gnnpipe.training.trainers import TRAINERS
from gnnpipe.training.warm_start import earlier_stages


def train(
    config: Config, events: Path | str, output: Path, context: ExecutionContext, reporter: Reporter, overwrite: bool
) -> Path:
    """Returns the path of the trained config. Run again, it goes on from where it stopped."""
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
    folder = TrainingFolder(output, config, stages, _provenance(sources, starts), overwrite)

    with context, applying_limits(config.limits.bounds()):
        sample = read_sample(sources, config, settings, context, reporter)
        examples, training, held_out = sample.examples, sample.training, sample.held_out
        for position, (original, label) in enumerate(zip(config.stages, labels, strict=True)):
            planned = stages[position]
            stage = folder.finished(position, planned)
            if stage is None and _learns(original):
                job = Job(
                    label, [examples[i] for i in training], [examples[i] for i in held_out],
                    tuple(stages[position + 1 :]), settings.seed * 1000 + position, folder.checkpoint(position),
                    context, reporter, starts[position],
                )  # fmt: skip
                stage = TRAINERS[type(planned)](planned, job)
                del job
            elif stage is None:
                stage = _copied(original, planned, output, label, reporter)
            stages[position] = stage
            _advance(examples, stage.model_copy(), label, context, reporter)
            figures = _edge_figures([examples[i] for i in held_out], context)
            folder.finish(position, planned, stage, figures)
            if stage.gives.edges or isinstance(stage, ScoreCut):
                reporter.say(f"{label}: held out: " + ", ".join(f"{key} {value}" for key, value in figures.items()))

    trained: dict[str, Any] = {"stages": tuple(stages), "input": None, "output": None, "from_stage": None}
    trained |= {"events": None, "train": config.train and config.train.model_copy(update={"start_from": None})}
    save_config(config.model_copy(update=trained), folder.config_path)
    return folder.config_path


def _learns(stage: Stage) -> bool:
    """A stage with no `train:` block stays as it is, unless it has no model yet."""
    asked = getattr(stage, "train", None) is not None
    return type(stage) in TRAINERS and (asked or not all(file.exists() for file in stage.files.values()))


def _check(config: Config, labels: list[str], context: ExecutionContext) -> None:
    """Find now what would otherwise end the training half way."""
    if config.stages[0].needs.edges or config.stages[0].needs.tracks:
        raise ConfigError(
            f"{labels[0]} needs a graph, but training starts from hits; "
            "put a layer_graph, metric_learning or module_map first"
        )
    for position, (stage, label) in enumerate(zip(config.stages, labels, strict=True)):
        if isinstance(stage, ScoreCut) and stage.train is not None and stage.train.efficiency is None:
            builder_chain(config.stages[position + 1 :], label)
        if not _learns(stage):
            stage.model_copy().load(context)
            continue
        files = [stage.file] if isinstance(stage, EdgeClassifier) else stage.files.values()  # Refuses a torch module.
        if foreign := [file for file in files if model_format(file) in PROGRAMS]:
            raise ConfigError(
                f"{label}: `gnnpipe train` learns only its own networks, and {foreign[0]} is none; remove `train` to "
                "keep this model, or name a new .safetensors file"
            )


def _provenance(sources: list[LabelledSource], starts: list[Stage | None]) -> dict[str, str]:
    """What a training depends on besides its config."""
    geometry = {file for source in sources if (file := source.geometry.file_for(source.path))}
    files = dict.fromkeys(file for source in sources for file in source.files() if file not in geometry)
    return {
        "events": f"{EventRanges.of(source.number for source in sources)}: {digest(list(files))}",
        "geometry": digest(sorted(geometry)),
        "starting weights": digest([file for start in starts if start for file in start.files.values()]),
    }


def _copied(original: Stage, planned: Stage, output: Path, label: str, reporter: Reporter) -> Stage:
    copies = {file: planned.files[key] for key, file in original.files.items()}
    copies |= {file: output / file.name for file in original.companion_files}
    for file, copy in copies.items():
        reporter.say(f"{label}: has no `train:` block, so {file.name} is copied as it is")
        with atomic_file(copy) as temporary:
            shutil.copyfile(file, temporary)
    return planned


def _advance(examples: list[Example], stage: Stage, label: str, context: ExecutionContext, reporter: Reporter) -> None:
    stage.load(context)
    for index, example in enumerate(examples):
        examples[index] = replace(example, graph=apply_stage(stage, label, example.graph, context))
        if stage.files:
            reporter.advance(f"{label}: running", index + 1, len(examples))


def _edge_figures(examples: list[Example], context: ExecutionContext) -> dict[str, Any]:
    """Edges an event; the share of the true edges between unused hits that are there; the share that is pure."""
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
