"""Progress and warnings as one JSON object a line, on stderr."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import click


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
