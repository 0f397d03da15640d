"""The tracks and their parameters as Parquet, with the columns of the CSV files."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as parquet
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import blaming
from gnnpipe.io.tables.csv import arrow_table, find_column
from gnnpipe.io.tables.parquet import column_values, parquet_columns, read_rows
from gnnpipe.io.tracks.result import FORMAT_VERSION, VERSION_KEY, EventResult, check_version, typed_column, with_nulls


def write_tracks(path: Path, result: EventResult) -> None:
    write_parquet(path, arrow_table(result.hit_table()))


def write_parameters(path: Path, result: EventResult) -> None:
    if parameters := result.parameter_table():
        write_parquet(path, arrow_table(with_nulls(parameters)))


def read_columns(
    path: Path, dtypes: Mapping[str, DTypeLike], optional: Collection[str] = (), may_be_nan: Collection[str] = ()
) -> dict[str, Array]:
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
        columns = {name: column_values(table, found[name], whole=name not in may_be_nan) for name in found}
        return {name: typed_column(columns[name], dtypes[name], name in may_be_nan, f"column {name}") for name in found}


def write_parquet(path: Path, table: pa.Table, metadata: Mapping[str, str] | None = None) -> None:
    table = table.replace_schema_metadata({VERSION_KEY: str(FORMAT_VERSION), **(metadata or {})})
    # Through a file of ours, so that a full disk is an OSError and no path is taken for a URI.
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        parquet.write_table(table, file, compression="zstd")
