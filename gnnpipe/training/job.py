"""What a trainer is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gnnpipe.stages.base import Stage
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example


class Reporter(Protocol):
    def advance(self, activity: str, done: int, total: int) -> None: ...

    def say(self, message: str) -> None: ...


@dataclass(frozen=True)
class Job:
    """One stage's training. The examples' graphs are those that reach the stage, and `checkpoint` is a file to use.

    `start` is the stage of an earlier config whose model files the trainer may begin with.
    """

    label: str
    training: list[Example]
    held_out: list[Example]
    following: tuple[Stage, ...]
    seed: int
    checkpoint: Path
    context: ExecutionContext
    reporter: Reporter
    start: Stage | None = None

    @property
    def distinct(self) -> list[Example]:
        """The training examples that repeat no other's tracks. A fit that counts its sample takes only these."""
        return [example for example in self.training if not example.is_repeat]


@dataclass(frozen=True)
class Trainer:
    """How a class of stages is trained.

    Attributes:
        train: Writes the stage's model files, and returns the stage with any settings that it has learned.
        check: Given the stage and those after it, raises ConfigError for what would stop the training later.
        wants_copies: Whether `train.augment: auto` adds rotated copies of a small sample for this stage's sake.
    """

    train: Callable[[Any, Job], Stage]
    check: Callable[[Any, tuple[Stage, ...]], object] = lambda stage, following: None
    wants_copies: bool = False
