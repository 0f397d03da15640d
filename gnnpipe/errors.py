"""What users are told: errors, which name the file, the key and the remedy, and counted warnings."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class GnnpipeError(Exception):
    """A failure that the command line prints without a traceback."""

    exit_status = 1


class ConfigError(GnnpipeError):
    """Bad usage, config, model or device: nothing can run."""

    exit_status = 2


class EventError(GnnpipeError):
    """One event is broken or cannot be reconstructed; the others can go on."""


MISFIT = "the event does not fit the model"


class MisfitError(EventError):
    """Most hits are not where the model expects them. The message contains `MISFIT`."""


def install_remedy(extra: str) -> str:
    """How to get an extra. gnnpipe is installed from its checkout: it is on no package index."""
    return f'run `pip install ".[{extra}]"` in the gnnpipe checkout'


FALLBACK = "fallback:"
"""Starts the key of a note that an operation ran on the CPU during a GPU run."""


@dataclass(frozen=True)
class Note:
    """`key` and `count` go into the summary; `message` is a warning for the user.

    `event` is the place of its event in a group, or None if it holds for all of them.
    """

    key: str
    count: int
    message: str
    event: int | None = None


_collected: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


def note(key: str, count: int, message: str, event: int | None = None) -> None:
    """Warn about the current event. The pipeline adds the event's and the stage's name, and sums up `count`."""
    notes = _collected.get()
    if notes is not None:
        notes.append(Note(key, count, message, event))


@contextmanager
def collect_notes() -> Iterator[list[Note]]:
    """Gather the notes made on this thread."""
    notes: list[Note] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)
