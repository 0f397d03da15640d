"""The tracks and their parameters as Parquet, with the columns of the CSV files."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow.parquet as parquet
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import as_dtype, blaming
from gnnpipe.io.tables.csv import arrow_table, find_column
from gnnpipe.io.tables.parquet import column_values, parquet_columns, read_rows
from gnnpipe.io.tracks.result import FORMAT_VERSION, VERSION_KEY, EventResult, check_version


def write_tracks(path: Path, result: EventResult) -> None:
    _write(path, result.hit_table())


def write_parameters(path: Path, result: EventResult) -> None:
    if parameters := result.parameter_table():
        _write(path, parameters)


def read_columns(path: Path, dtypes: Mapping[str, DTypeLike], optional: Collection[str] = ()) -> dict[str, Array]:
    """Read these columns of a Parquet file, as `read_table` does for CSV. Raises EventError."""
    names = [name for name, is_list in parquet_columns(path) if not is_list]
    with blaming(path):
        found = {name: spelling for name in dtypes if (spelling := find_column(name, names))}
        if missing := [name for name in dtypes if name not in (*found, *optional)]:
            raise EventError(f"missing column {', '.join(missing)}; it has {', '.join(names)[:100]!r}")
    table = read_rows(path, list(found.values()))
    with blaming(path):
        stored = (parquet.read_metadata(path).metadata or {}).get(VERSION_KEY.encode())
        check_version(stored and stored.decode(errors="replace"))
        return {name: as_dtype(column_values(table, found[name]), dtypes[name], f"column {name}") for name in found}


def _write(path: Path, columns: Mapping[str, Array]) -> None:
    table = arrow_table(columns).replace_schema_metadata({VERSION_KEY: str(FORMAT_VERSION)})
    # Through a file of ours, so that a full disk is an OSError and no path is taken for a URI.
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        parquet.write_table(table, file, compression="zstd")
