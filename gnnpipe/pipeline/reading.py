"""Events for the Python interface."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gnnpipe.config.validate import validate
from gnnpipe.event import Event
from gnnpipe.io.inputs import find_inputs
from gnnpipe.io.table_layout import TableLayout
from gnnpipe.snapshot import Snapshot


def read_events(
    path: Path | str, detector: Path | str | None = None, table: Mapping[str, Any] | TableLayout | None = None
) -> Iterator[Event | Snapshot]:
    """Read whatever `--input` takes, one event at a time, in order of number. A ready graph comes as its plain arrays.

    `detector` is the modules' geometry file, as in a config; by default, the one beside or above the events.
    `table` is a flat table's columns and units, as in a config.

    Raises:
        ConfigError: At once, if there is nothing to read.
        EventError: On reaching a broken event.
    """
    layout = validate(TableLayout, dict(table), ("table",)) if isinstance(table, Mapping) else table
    sources = find_inputs(path, detector=Path(detector) if detector else None, table=layout)
    return (source.read() for source in sources)
