"""The tracks and their parameters as Parquet, with the columns of the CSV files.

A group's file holds its events one after another, and its metadata says how many rows each has.
"""

import json
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as parquet
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import blaming, file_version
from gnnpipe.io.tables.csv import arrow_table, find_column
from gnnpipe.io.tables.parquet import ParquetTable, column_values, parquet_columns, parquet_metadata, read_rows
from gnnpipe.io.tracks.result import (
    FORMAT_VERSION,
    VERSION_KEY,
    EventResult,
    GroupResult,
    check_version,
    typed_column,
    with_nulls,
)
from gnnpipe.tracks import Tracks

_EVENTS_KEY = "gnnpipe_events"
_ROWS_OF_A_ROW_GROUP = 1 << 17  # Reading one event decodes little more than this.
_ASCENDING = ("event_id", "hit_id")


def write_tracks(path: Path, result: EventResult) -> None:
    write_parquet(path, arrow_table(result.hit_table()), _index(result, lambda tracks: len(tracks.hit_id)))


def write_parameters(path: Path, result: EventResult) -> None:
    if parameters := result.parameter_table():
        index = _index(result, lambda tracks: len(tracks.parameters["track_id"]) if tracks.parameters else 0)
        write_parquet(path, arrow_table(with_nulls(parameters)), index)


def _index(result: EventResult, count: Callable[[Tracks], int]) -> dict[str, str]:
    if not isinstance(result, GroupResult):
        return {}
    return {_EVENTS_KEY: json.dumps([[e.number, count(e.tracks)] for e in result.events if e.tracks is not None])}


def rows_by_event(path: Path) -> dict[int, tuple[int, int]] | None:
    """Where each event's rows start and stop in a group's file, or None for any other. Raises EventError."""
    with blaming(path):
        version = file_version(path)
    return _rows_by_event(path, version)


@lru_cache(maxsize=64)
def _rows_by_event(path: Path, _version: object) -> dict[int, tuple[int, int]] | None:
    try:
        counts = {int(event): int(count) for event, count in json.loads(parquet_metadata(path)[_EVENTS_KEY])}
    except (KeyError, ValueError, TypeError):
        return None
    # Other programs keep the metadata when they drop rows.
    is_whole = sum(counts.values()) == ParquetTable(path).count
    return dict(zip(counts, pairwise(accumulate(counts.values(), initial=0)), strict=True)) if is_whole else None


def read_columns(
    path: Path, dtypes: Mapping[str, DTypeLike], optional: Collection[str] = (), may_be_nan: Collection[str] = (),
    rows: tuple[int, int | None] = (0, None),
) -> dict[str, Array]:  # fmt: skip
    """Read these columns of a Parquet file, as `read_table` does for CSV. Raises EventError."""
    names = [name for name, is_list in parquet_columns(path) if not is_list]
    with blaming(path):
        found = {name: spelling for name in dtypes if (spelling := find_column(name, names))}
        if missing := [name for name in dtypes if name not in (*found, *optional)]:
            raise EventError(f"missing column {', '.join(missing)}; it has {', '.join(names)[:100]!r}")
    table = read_rows(path, list(found.values()), *rows)
    stored = parquet_metadata(path).get(VERSION_KEY)
    with blaming(path):
        check_version(stored)
        columns = {name: column_values(table, found[name], whole=name not in may_be_nan) for name in found}
        return {name: typed_column(columns[name], dtypes[name], name in may_be_nan, f"column {name}") for name in found}


def write_parquet(path: Path, table: pa.Table, metadata: Mapping[str, str] | None = None) -> None:
    table = table.replace_schema_metadata({VERSION_KEY: str(FORMAT_VERSION), **(metadata or {})})
    # Through a file of ours, so that a full disk is an OSError and no path is taken for a URI.
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        # Dictionaries would take most of the time, and make the file no smaller.
        deltas = {name: "DELTA_BINARY_PACKED" for name in _ASCENDING if name in table.column_names}
        options = {"compression": "zstd", "use_dictionary": False, "column_encoding": deltas or None}
        parquet.write_table(table, file, _ROWS_OF_A_ROW_GROUP, **options)
