"""ACTS's and ColliderML's Parquet: a row for each event, whose columns are lists."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.arrays import blaming, file_version, require_unique
from gnnpipe.io.flat_table import FlatTable, Span, event_from_columns, in_our_units
from gnnpipe.io.parquet_table import column_values, read_rows
from gnnpipe.io.table_columns import Column
from gnnpipe.limits import check_hits


def event_numbers(path: Path) -> list[int]:
    """By row. Raises EventError."""
    with blaming(path):
        version = file_version(path)
    return list(_event_numbers(path, version))


def read_event_row(path: Path, number: int, columns: Sequence[str]) -> pa.Table:
    """A table of one row. Raises EventError."""
    numbers = event_numbers(path)
    if number not in numbers:
        raise EventError(f"{path}: it has no event {number}")
    return read_rows(path, columns, row := numbers.index(number), row + 1)


@lru_cache(maxsize=4096)
def _event_numbers(path: Path, _version: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(span.event_id for span in event_rows(FlatTable(path, None)))


def event_rows(table: FlatTable) -> list[Span]:
    if not (column := table.roles(["event_id"])):
        raise EventError(f"{table.path}: missing column event_id, which a table with a row for each event needs")
    numbers = table.read(column, None)["event_id"]
    with blaming(table.path):
        require_unique(numbers, "event_id")
    return [Span(number, row, row + 1) for row, number in enumerate(numbers.tolist())]


def read_lists(path: Path, columns: Mapping[str, Column], row: int) -> tuple[dict[str, Array], bool]:
    """One event's lists by role, and whether the file has unsigned particle ids."""
    named = {role: column.source for role, column in columns.items() if isinstance(column.source, str)}
    lists = read_rows(path, list(named.values()), row, row + 1)
    with blaming(f"{path}, row {row + 1}"):
        raw = {role: column_values(lists, name) for role, name in named.items()}
        first = next(iter(raw))
        check_hits(len(raw[first]), "the event")
        for role, values in raw.items():
            if len(values) != len(raw[first]):
                raise EventError(f"{named[role]} has {len(values)} values, but {named[first]} has {len(raw[first])}")
        is_unsigned = "particle_id" in raw and raw["particle_id"].dtype.kind == "u"
        return in_our_units(raw, columns, len(raw[first])), is_unsigned


def read_listed_event(table: FlatTable, number: int, row: int) -> tuple[Event, Array]:
    """Also the list positions of the hits: ACTS lists simulated hits that left no cluster too, at NaN."""
    columns = {role: column for role, column in table.hit_columns().items() if role != "event_id"}
    values, _ = read_lists(table.path, columns, row)
    unseen = np.logical_and.reduce([np.isnan(values[axis]) for axis in POSITION_COLUMNS if axis in values])
    places = np.flatnonzero(~unseen)
    with blaming(f"{table.path}, event {number}"):
        hits = {"hit_id": places} | {role: column[places] for role, column in values.items()}
        return event_from_columns(number, hits), places
