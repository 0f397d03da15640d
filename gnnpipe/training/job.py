"""What a trainer is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gnnpipe.stages.base import Stage
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example


class Reporter(Protocol):
    def advance(self, activity: str, done: int, total: int) -> None: ...

    def say(self, message: str) -> None: ...


@dataclass(frozen=True)
class Job:
    """The examples' graphs are as they reach the stage. `checkpoint` is a file that the trainer may use.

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
