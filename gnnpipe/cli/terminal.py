"""What commands print: progress and warnings on stderr, as text or as JSON."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from functools import cache
from time import monotonic
from typing import Any, cast

import click
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from gnnpipe.cli import debugging
from gnnpipe.cli.escaping import escaped

SECONDS_BETWEEN_LINES = 30


class _EscapingConsole(Console):
    """Escapes control characters in what it prints, while its own styles and cursor movements get through."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escaped(text), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=escaped(segment.text))


def plain_console(stderr: bool = False) -> Console:
    """The console for all that is printed through rich. It never takes users' text for markup or control codes."""
    stream = sys.stderr if stderr else sys.stdout
    console = _EscapingConsole(file=getattr(stream, "unescaped", stream), markup=False, highlight=False, emoji=False)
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


def _compile_notice(log: logging.Logger) -> AbstractContextManager[object]:
    """Say once that kernels are being compiled. Without that, the first run after installing seems to hang."""
    if not (events := sys.modules.get("numba.core.event")):  # This command compiles nothing.
        return nullcontext()
    from gnnpipe.kernels.runtime.cache import compiling_message

    say = cache(lambda: log.info(compiling_message()))
    listener = type("Notice", (events.Listener,), {"on_start": lambda *_: say(), "on_end": lambda *_: None})
    return cast(AbstractContextManager[object], events.install_listener("numba:compile", listener()))


@contextmanager
def _logging_to(handler: logging.Handler, level: int = logging.INFO) -> Iterator[None]:
    log = logging.getLogger("gnnpipe")
    earlier = log.level
    log.setLevel(logging.DEBUG if debugging() else level)
    log.addHandler(handler)
    try:
        with _compile_notice(log):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier)


def showing_log(console: Console) -> AbstractContextManager[None]:
    """Print what gnnpipe logs, above any progress bar."""
    return _logging_to(_Lines(console))


@contextmanager
def progress_bar(console: Console, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function to call with (finished, total). Without a terminal, it prints a line now and then."""
    if not console.is_interactive:
        yield _now_and_then(lambda finished, total: console.print(f"{finished}/{total} {unit}"))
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


def _now_and_then(say: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Wrap `say` so that it is called only at intervals, and at the end."""
    last_line = monotonic()

    def update(finished: int, total: int) -> None:
        nonlocal last_line
        if total and (finished == total or monotonic() - last_line > SECONDS_BETWEEN_LINES):
            say(finished, total)
            last_line = monotonic()

    return update


def json_line(level: str, message: str, **fields: object) -> str:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": now, "level": level, "message": message, **fields})


class _JsonLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        names = {logging.DEBUG: "debug", logging.WARNING: "warning", logging.ERROR: "error"}
        fields = getattr(record, "fields", {})
        level = "error" if fields.get("status") == "failed" else names.get(record.levelno, "info")
        click.echo(json_line(level, self.format(record), **fields), err=True)


@contextmanager
def showing_json_log() -> Iterator[None]:
    """Print the log as one JSON object a line. Libraries' warnings are included, so that every line parses."""
    from gnnpipe.batch.run import EACH_EVENT

    handler, of_warnings = _JsonLines(), logging.getLogger("py.warnings")
    logging.captureWarnings(True)
    of_warnings.addHandler(handler)
    try:
        with _logging_to(handler, EACH_EVENT):
            yield
    finally:
        of_warnings.removeHandler(handler)
        logging.captureWarnings(False)


@contextmanager
def json_progress() -> Iterator[Callable[[int, int], None]]:
    def say(finished: int, total: int) -> None:
        click.echo(json_line("info", f"{finished}/{total} events", finished=finished, total=total), err=True)

    yield _now_and_then(say)
