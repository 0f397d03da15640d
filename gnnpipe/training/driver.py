"""Train a config's stages in order, each on the output of those before it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.config import Config
from gnnpipe.config.save import save_config_with_moves
from gnnpipe.config.schema import SHARED_KEYS
from gnnpipe.errors import GnnpipeError
from gnnpipe.event import EventRanges
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.limits import applying_limits
from gnnpipe.stages.base import Stage, role_of
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.history import History
from gnnpipe.training.job import Job, Reporter, Silent
from gnnpipe.training.plan import Step, plan_training
from gnnpipe.training.sample import chosen_sources, read_sample
from gnnpipe.training.storage.cache import CacheState, GraphCache
from gnnpipe.training.storage.code_copy import copy_code, copy_file, source_files
from gnnpipe.training.storage.folder import (
    TrainingFolder,
    claimed,
    digest,
    inputs_of,
    learned_settings,
    most_events,
    with_settings,
)
from gnnpipe.training.team import Team

_ALONE = Team()


def train(
    config: Config, events: Path | str, output: Path, context: ExecutionContext, reporter: Reporter, overwrite: bool,
    team: Team = _ALONE,
) -> Path:  # fmt: skip
    """Train a config into a folder, and return the trained config's path. An interrupted training is resumed."""
    reporter, path = reporter if team.leads else Silent(), output.resolve()
    steps = plan_training(config, path, context)
    planned, code = [step.planned for step in steps], source_files(config.stages)
    sources = chosen_sources(config, events, most_events(config, output, overwrite), reporter)
    folder = TrainingFolder(output, config, planned)
    with claimed(path) if team.leads else nullcontext():
        if team.leads:
            folder.open(_provenance(steps, sources, code, path), overwrite, team.size)
            copy_code(code, path, replace=True)

        # Earlier models may be tried on a new detector's events.
        limits = replace(config.limits.bounds(), max_misfit=1)
        with context, applying_limits(limits), team.joined(context):
            folder.record = team.from_leader(lambda: folder.record)
            settings = (config.train or TrainingRun()).model_copy(update={"batches_per_step": folder.batches_per_step})
            cache = GraphCache(folder.cache_path, context)
            training = _Training(steps, settings, folder, cache, team, context, reporter)
            stages = training.run(config.model_copy(update={"stages": tuple(planned)}), sources)
        if team.leads:
            save_config_with_moves(_trained(config, stages), folder.config_path, copy_code(code, path, replace=False))
            cache.remove()
    return folder.config_path


@dataclass(frozen=True)
class _Training:
    steps: Sequence[Step]
    settings: TrainingRun
    folder: TrainingFolder
    cache: GraphCache
    team: Team
    context: ExecutionContext
    reporter: Reporter

    def run(self, config: Config, sources: list[LabelledSource]) -> list[Stage]:
        team = self.team
        learned = team.from_leader(lambda: [self.folder.finished(step.position, step.planned) for step in self.steps])
        if None in learned:
            state = team.from_leader(lambda: self.cache.reopened(learned.index(None)))
            if state is None:
                state = read_sample(sources, config, self.cache, team, self.context, self.reporter)
                self._commit(state)
            else:
                self.reporter.say(f"Resuming at {self.steps[state.stages_run].label}, with the graphs in the cache.")
            for step in self.steps[state.stages_run :]:
                if (settings := learned[step.position]) is None:
                    settings = learned[step.position] = self._learn(step, state)
                stage = with_settings(step.planned, settings)
                figures = self._advance(step, stage, state)
                if team.leads:
                    self.folder.finish(step.position, stage, settings, figures)
                self._commit(state.model_copy(update={"stages_run": step.position + 1}))
        return [with_settings(step.planned, each or {}) for step, each in zip(self.steps, learned, strict=True)]

    def _commit(self, state: CacheState) -> None:
        self.team.from_leader(lambda: self.cache.commit(state))

    def _learn(self, step: Step, state: CacheState) -> dict[str, Any]:
        """Write the stage's files, and return the settings that it has learned."""
        self.team.from_leader(lambda: self._copy_files(step))
        if (trainer := step.trainer) is None:
            return {}
        name = step.planned.name or f"{step.position:02d}-{step.planned.type}"
        training, held_out = self.cache.examples(step.position, state.training, state.held_out)
        job = Job(
            step.label, training, held_out, tuple(each.planned for each in self.steps[step.position + 1 :]),
            self.settings.seed * 1000 + step.position, self.folder.checkpoint(step.position), self.context,
            self.reporter, step.start, step.original, self.cache.path / "batches",
            History(self.folder.path, name, self.settings.tensorboard), self.settings,
            self.team if trainer.is_parallel else _ALONE,
        )  # fmt: skip
        stage = step.planned
        try:
            if trainer.is_parallel or self.team.leads:
                stage = trainer.train(stage, job.sampled() if trainer.is_sampled else job)
        except GnnpipeError as error:
            if str(error).startswith(step.label):
                raise
            raise type(error)(f"{step.label}: {error}") from error
        if not isinstance(stage, Stage):
            raise GnnpipeError(f"{step.label}: its trainer returned {type(stage).__name__}; it must return the stage")
        return self.team.from_leader(lambda: learned_settings(step.planned, stage))

    def _copy_files(self, step: Step) -> None:
        files = inputs_of(step.original) if step.trainer else step.original.files
        copies = {file: step.planned.files[key] for key, file in files.items()}
        if step.trainer is None:
            copies |= {file: self.folder.path / file.name for file in step.original.companion_files}
        for file, copy in copies.items():
            if step.trainer is None:
                self.reporter.say(f"{step.label}: is not trained, so {file.name} is copied as it is")
            copy_file(file, copy)

    def _advance(self, step: Step, stage: Stage, state: CacheState) -> dict[str, Any]:
        """Run the stage on every example, and return its figures on the held-out ones."""
        stage = stage.model_copy()
        stage.load(self.context)
        held_out, numbers = set(state.held_out), sorted({*state.training, *state.held_out})

        def advance(number: int) -> list[int]:
            example = self.cache.advance(number, step.position, stage, step.label)
            return _edge_counts(example, self.context) if number in held_out else [0] * 5

        def done(count: int) -> None:
            if stage.files:
                self.reporter.advance(f"{step.label}: running", count, len(numbers))

        edges, found, wanted, pure, judged = np.sum(self.team.map(advance, numbers, done), axis=0).tolist()
        shares = {"efficiency": (found, wanted), "purity": (pure, judged)}
        figures = {"edges": edges // len(held_out)} | {
            k: round(a / b, 4) if b else None for k, (a, b) in shares.items()
        }
        if stage.gives.edges or role_of(stage).threshold:
            self.reporter.say(f"{step.label}: held out: " + ", ".join(f"{k} {value}" for k, value in figures.items()))
        return figures


def _edge_counts(example: Example, context: ExecutionContext) -> list[int]:
    """The edges; the true edges between unused hits that are found, and wanted; the pure edges, and the labelled."""
    edge_index = context.download(example.graph.edge_index)
    is_pure, weight = example.targets(edge_index)
    unused, candidates = example.unused(context), edge_index[:, is_pure]
    true = candidates[:, example.are_true(candidates) & unused[candidates].all(axis=0)]
    found = len(np.unique(true.min(axis=0) * len(unused) + true.max(axis=0)))
    wanted = unused[example.true_edges].all(axis=0)
    return [len(weight), found, *(int(np.count_nonzero(each)) for each in (wanted, is_pure, weight))]


def _provenance(steps: list[Step], sources: list[LabelledSource], code: list[Path], folder: Path) -> dict[str, str]:
    """The digests of the files that a training depends on."""
    geometry = {file for source in sources if (file := source.geometry.file_for(source.path))}
    files = dict.fromkeys(file for source in sources for file in source.files() if file not in geometry)
    starts = [file for step in steps if step.start for file in step.start.files.values()]
    own = [step.original.files.get("weights") for step in steps if step.trainer]
    starts += [file for file in own if file and file.exists() and not file.is_relative_to(folder)]
    optional = {"field map": [file for step in steps if (file := step.original.files.get("field"))], "code": code}
    return {
        "events": f"{EventRanges.of(source.number for source in sources)}: {digest(list(files))}",
        "geometry": digest(sorted(geometry)),
        "starting weights": digest(starts),
    } | {key: digest(paths) for key, paths in optional.items() if paths}


def _trained(config: Config, stages: list[Stage]) -> Config:
    changes: dict[str, Any] = dict.fromkeys(("input", "output", "from_stage", "events"))
    changes |= {"stages": tuple(stages), "train": config.train and config.train.model_copy(update={"start_from": None})}
    for key in SHARED_KEYS:  # A top-level value must not undo what training has measured, or has moved.
        values = {getattr(stage, key) for stage in stages if key in dict(stage)}
        if getattr(config, key) is not None and values:
            changes[key] = values.pop() if len(values) == 1 else None
    return config.model_copy(update=changes)
