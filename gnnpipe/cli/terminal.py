"""Progress and warnings, on stderr. Users' text is never taken for markup."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic

from rich.console import Console

from gnnpipe.cli import debugging

SECONDS_BETWEEN_LINES = 30


def plain_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    return console


class _Lines(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        self.console.print(prefix + self.format(record), soft_wrap=True)


@contextmanager
def _noticing_compilation(log: logging.Logger) -> Iterator[None]:
    """Without the notice, the first run after installing seems to hang."""
    if "numba" not in sys.modules:  # This command compiles nothing, and need not wait for the import.
        yield
        return
    from gnnpipe.batch.compile_notice import compile_notice

    with compile_notice(log):
        yield


@contextmanager
def logging_to(handler: logging.Handler, level: int = logging.INFO) -> Iterator[None]:
    """Hand over what gnnpipe logs, and say once that kernels are being compiled."""
    log = logging.getLogger("gnnpipe")
    earlier = log.level
    log.setLevel(logging.DEBUG if debugging() else level)
    log.addHandler(handler)
    try:
        with _noticing_compilation(log):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier)


def showing_log(console: Console) -> AbstractContextManager[None]:
    """Print what gnnpipe logs, above any progress bar."""
    return logging_to(_Lines(console))


@contextmanager
def progress_bar(console: Console, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A function to call with (finished, total). With no terminal, it prints a line now and then."""
    if not console.is_interactive:
        yield now_and_then(lambda finished, total: console.print(f"{finished}/{total} {unit}"))
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    bar = Progress(BarColumn(), MofNCompleteColumn(), unit, TimeElapsedColumn(), TimeRemainingColumn(), console=console)
    task = bar.add_task(unit, start=False)

    def update(finished: int, total: int) -> None:
        if total:
            bar.start_task(task)
            bar.update(task, completed=finished, total=total)
            bar.start()

    try:
        yield update
    finally:
        bar.stop()


def now_and_then(say: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Passes (finished, total) on at the end, and at intervals before it."""
    last_line = monotonic()

    def update(finished: int, total: int) -> None:
        nonlocal last_line
        if total and (finished == total or monotonic() - last_line > SECONDS_BETWEEN_LINES):
            say(finished, total)
            last_line = monotonic()

    return update
