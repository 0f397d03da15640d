"""Train a config's stages in order, each on the output of those before it."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.config import Config, save_config
from gnnpipe.config.names import stage_label
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.labelled import LabelledSource, find_labelled
from gnnpipe.io.trackml import part_files
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages.base import Stage
from gnnpipe.stages.score_cut import ScoreCut
from gnnpipe.stages.training_settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.cuts import builder_chain
from gnnpipe.training.examples import Example
from gnnpipe.training.folder import TrainingFolder, digest, relocated
from gnnpipe.training.job import Job, Reporter
from gnnpipe.training.trainers import TRAINERS


def train(
    config: Config, events: Path | str, output: Path, context: ExecutionContext, reporter: Reporter, overwrite: bool
) -> Path:
    """Returns the path of the trained config. Run again, it goes on from where it stopped."""
    settings = config.train or TrainingRun()
    labels = [stage_label(position, stage) for position, stage in enumerate(config.stages)]
    _check(config, labels, context)
    sources = find_labelled(events, config.detector)
    if len(sources) > settings.max_events:
        reporter.say(f"Using the first {settings.max_events} of {len(sources)} events; train.max_events sets that.")
        sources = sources[: settings.max_events]
    stages = relocated(config.stages, output.resolve())
    files = [
        file
        for each in sources
        for part in ("hits", "cells", "truth", "particles")
        for file in part_files(each.path, part)
    ]
    geometry = {file for each in sources if (file := each.geometry.file_for(each.path))}
    folder = TrainingFolder(output, config, stages, digest(files), digest(sorted(geometry)), overwrite)

    with context:
        examples = _read(sources, settings, config.stages[0], context, reporter)
        training, held_out = _split(len(examples), settings, reporter)
        for position, (original, label) in enumerate(zip(config.stages, labels, strict=True)):
            planned = stages[position]
            stage = folder.finished(position, planned)
            if stage is None and _learns(original):
                job = Job(
                    label, [examples[i] for i in training], [examples[i] for i in held_out],
                    tuple(stages[position + 1 :]), settings.seed * 1000 + position, folder.checkpoint(position),
                    context, reporter,
                )  # fmt: skip
                stage = TRAINERS[type(planned)](planned, job)
                del job
            elif stage is None:
                stage = _copied(original, planned, label, reporter)
            stages[position] = stage
            _advance(examples, stage.model_copy(), label, context, reporter)
            figures = _edge_figures([examples[i] for i in held_out], context)
            folder.finish(position, planned, stage, figures)
            if stage.gives.edges or isinstance(stage, ScoreCut):
                reporter.say(f"{label}: held out: " + ", ".join(f"{key} {value}" for key, value in figures.items()))

    trained = {"stages": tuple(stages), "input": None, "output": None, "from_stage": None}
    save_config(config.model_copy(update=trained), folder.config_path)
    return folder.config_path


def _learns(stage: Stage) -> bool:
    """A stage with no `train:` block stays as it is, unless it has no model yet."""
    asked = getattr(stage, "train", None) is not None
    return type(stage) in TRAINERS and (asked or not all(file.exists() for file in stage.files.values()))


def _check(config: Config, labels: list[str], context: ExecutionContext) -> None:
    """Find now what would otherwise end the training half way."""
    if config.stages[0].needs.edges or config.stages[0].needs.tracks:
        raise ConfigError(f"{labels[0]} needs a graph, but training starts from hits; put a layer_graph first")
    for position, (stage, label) in enumerate(zip(config.stages, labels, strict=True)):
        if isinstance(stage, ScoreCut) and stage.train is not None and stage.train.efficiency is None:
            builder_chain(config.stages[position + 1 :], label)
        if not _learns(stage):
            stage.model_copy().load(context)


def _read(
    sources: list[LabelledSource], settings: TrainingRun, first: Stage, context: ExecutionContext, reporter: Reporter
) -> list[Example]:
    examples = []
    dropped = np.random.default_rng([settings.seed, 1]).permutation(len(sources)) < int(
        settings.drop_shapes * len(sources)
    )
    for source, without_shapes in zip(sources, dropped, strict=True):
        try:
            examples.append(Example.read(source, settings.volumes, not without_shapes, context))
            if missing := [name for name in first.needs.columns if name not in examples[-1].graph.hits]:
                raise EventError(f"{source.path} has no column {missing[0]}, which {first.type} needs")
        except EventError as error:
            raise EventError(f"{source.name}: {error}. Mend this event or leave it out.") from error
        reporter.advance("reading events", len(examples), len(sources))
    return examples


def _split(count: int, settings: TrainingRun, reporter: Reporter) -> tuple[list[int], list[int]]:
    if count == 1:
        reporter.say("Warning: with one event, none can be held out: the cuts and figures will be too optimistic.")
        return [0], [0]
    order = np.random.default_rng(settings.seed).permutation(count).tolist()
    held_out = min(max(round(settings.held_out * count), 1), count - 1)
    return sorted(order[held_out:]), sorted(order[:held_out])


def _copied(original: Stage, planned: Stage, label: str, reporter: Reporter) -> Stage:
    for key, file in original.files.items():
        reporter.say(f"{label}: has no `train:` block, so {file.name} is copied as it is")
        with atomic_file(planned.files[key]) as temporary:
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
        found += (example.are_true(candidates) & unused[candidates].all(axis=0)).sum()
        wanted += unused[example.true_edges].all(axis=0).sum()
    shares = {"efficiency": (found, wanted), "purity": (pure, judged)}
    return {"edges": edges // len(examples)} | {key: round(a / b, 4) if b else None for key, (a, b) in shares.items()}
