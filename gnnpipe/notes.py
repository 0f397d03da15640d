"""Counts that stages and kernels report about an event, such as edges dropped by a limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

FALLBACK = "fallback:"
"""Starts the key of a note that an operation ran on the CPU during a GPU run."""


@dataclass(frozen=True)
class Note:
    """`key` and `count` go into the summary; `message` is a warning for the user."""

    key: str
    count: int
    message: str


_collected: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


def note(key: str, count: int, message: str) -> None:
    """Report to whoever runs the current stage, which adds the event's and the stage's name."""
    notes = _collected.get()
    if notes is not None:
        notes.append(Note(key, count, message))


@contextmanager
def collect_notes() -> Iterator[list[Note]]:
    """Gather the notes made on this thread."""
    notes: list[Note] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)
