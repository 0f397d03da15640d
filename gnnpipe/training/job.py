"""What a trainer is, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

from gnnpipe.stages.base import Stage
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.history import History
from gnnpipe.training.storage.store import filtered
from gnnpipe.training.team import Team


class Reporter(Protocol):
    def advance(self, activity: str, done: int, total: int) -> None: ...

    def say(self, message: str) -> None: ...


class Silent:
    def advance(self, activity: str, done: int, total: int) -> None:
        pass

    def say(self, message: str) -> None:
        pass


@dataclass(frozen=True)
class Job:
    """One stage's training.

    Attributes:
        training: The examples to learn from, with the graphs that reach the stage. Each is read from disk when it is
            asked for, so a trainer that keeps none of them works for any number.
        held_out: The examples to judge by.
        following: The stages after this one.
        checkpoint: A file that the trainer may use. It is deleted when the stage is finished.
        start: The stage of an earlier config whose model files the trainer may begin with.
        original: The stage as the config has it, before its files were moved into the training's folder.
        scratch: A folder that all the team's processes see. It is deleted when the stage is finished.
    """

    label: str
    training: Sequence[Example]
    held_out: Sequence[Example]
    following: tuple[Stage, ...]
    seed: int
    checkpoint: Path
    context: ExecutionContext
    reporter: Reporter
    start: Stage | None = None
    original: Stage | None = None
    scratch: Path | None = None
    history: History | None = None
    settings: TrainingRun = field(default_factory=TrainingRun)
    team: Team = field(default_factory=Team)

    @cached_property
    def distinct(self) -> Sequence[Example]:
        """The training examples that repeat no other's tracks. A fit that counts its sample takes only these."""
        return filtered(self.training, lambda example: not example.is_repeat)

    @property
    def batches_per_step(self) -> int:
        return self.settings.batches_per_step or self.team.size

    def sampled(self) -> Self:
        """This job with only its first events, for a fit that holds its whole sample in memory."""
        training, held_out = (
            first_examples(each, self.settings.max_fit_hits) for each in (self.training, self.held_out)
        )
        if len(training) < len(self.training):
            counts = f"{len(training)} of {len(self.training)} events"
            self.reporter.say(f"{self.label}: the fit uses the first {counts}; train.max_fit_hits sets that")
        return replace(self, training=training, held_out=held_out)


def first_examples(examples: Sequence[Example], most_hits: int) -> Sequence[Example]:
    hits = 0
    for count, example in enumerate(examples):
        hits += len(example.particle)
        if count and hits > most_hits:
            return examples[:count]
    return examples


@dataclass(frozen=True)
class Trainer:
    """How a class of stages is trained.

    Attributes:
        train: Writes the stage's model files, and returns the stage with any settings that it has learned.
        plan: Given the stage and those after it, returns the stage with every file that training will write. It raises
            ConfigError for what would stop the training later.
        wants_copies: Whether `train.augment: auto` adds rotated copies of a small sample for this stage's sake.
        is_sampled: It holds its sample in memory, and so gets only `Job.sampled`.
        is_parallel: Every process of the team calls it. Otherwise only the leader does.
    """

    train: Callable[[Any, Job], Stage]
    plan: Callable[[Any, tuple[Stage, ...]], Stage] = lambda stage, following: stage
    wants_copies: bool = False
    is_sampled: bool = False
    is_parallel: bool = False
