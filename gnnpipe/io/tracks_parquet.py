"""The tracks and their parameters as Parquet, with the columns of the CSV files."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow.parquet as parquet

from gnnpipe.event import Array
from gnnpipe.io.arrow_table import arrow_table
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.event_result import FORMAT_VERSION, VERSION_KEY, EventResult


def write_tracks(path: Path, result: EventResult) -> None:
    _write(path, result.hit_table())


def write_parameters(path: Path, result: EventResult) -> None:
    if parameters := result.parameter_table():
        _write(path, parameters)


def _write(path: Path, columns: Mapping[str, Array]) -> None:
    table = arrow_table(columns).replace_schema_metadata({VERSION_KEY: str(FORMAT_VERSION)})
    # Through a file of ours, so that a full disk is an OSError and no path is taken for a URI.
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        parquet.write_table(table, file, compression="zstd")
