"""Progress and warnings, on stderr. Users' text is never taken for markup.

Progress and warnings as one JSON object a line, on stderr.

A run's summary, for the terminal.
"""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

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
    from gnnpipe.batch.run import compile_notice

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
    """Libraries' warnings too, so that every line parses."""
    from gnnpipe.batch.run import EACH_EVENT
    from gnnpipe.cli.terminal import logging_to

    handler, of_warnings = _JsonLines(), logging.getLogger("py.warnings")
    logging.captureWarnings(True)
    of_warnings.addHandler(handler)
    try:
        with logging_to(handler, EACH_EVENT):
            yield
    finally:
        of_warnings.removeHandler(handler)
        logging.captureWarnings(False)


@contextmanager
def json_progress() -> Iterator[Callable[[int, int], None]]:
    from gnnpipe.cli.terminal import now_and_then

    def say(finished: int, total: int) -> None:
        click.echo(json_line("info", f"{finished}/{total} events", finished=finished, total=total), err=True)

    yield now_and_then(say)


def print_stages(summary: dict[str, Any]) -> None:
    stages = [stage for stage in summary["stages"] if stage["seconds"] is not None]
    has_notes = any(stage["notes"] for stage in stages)
    table = Table(
        Column("", justify="right"),
        Column("stage", overflow="fold"),
        Column("edges", justify="right", no_wrap=True),
        Column("seconds", justify="right", no_wrap=True),
        *([Column("notes (all events)", overflow="fold")] if has_notes else []),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for stage in stages:
        name = f"{stage['name']} ({stage['type']})" if stage["name"] else stage["type"]
        notes = [", ".join(f"{key} {count:,}" for key, count in stage["notes"].items())] if has_notes else []
        table.add_row(str(stage["position"]), name, f"{stage['edges']:,}", f"{stage['seconds']:.3f}", *notes)
    if stages:
        plain_console().print(table)


def holdings(summary: dict[str, Any]) -> str:
    """Of a summary with events in it."""
    has_tracks = any(event["tracks"] is not None for event in summary["per_event"])
    results = f"{summary['tracks']:,} tracks" if has_tracks else "graphs (no stage makes tracks)"
    events = f"{summary['events']:,} event{'s' if summary['events'] > 1 else ''}"
    return f"{results} of {events}; {summary['seconds_per_event']:.3g} s an event on {summary['device']}"
