"""Chosen rows and columns of a Parquet file, without decoding the rest or holding much of it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.checks import blaming, file_version
from gnnpipe.io.tables.csv import arrow_table
from gnnpipe.limits import check_file_bytes

# A batch has about this many values in each column, but at least one row.
_BATCH_VALUES = 1 << 20
_VALUE_BYTES = 8
_SMALL_FILE_BYTES = 1 << 23

_PLAIN_TYPES = {pa.from_numpy_dtype(np.dtype(name)): np.dtype(name) for name in ("i4", "i8", "f4", "f8")}

_lock = Lock()


class ParquetTable:
    """`columns` says of each column whether it holds lists, and `numbers` are those with a number in each row."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), parquet.ParquetFile(path) as file:
            self.count: int = file.metadata.num_rows
            self.numbers = [field.name for field in file.schema_arrow if _is_number(field.type)]
        self.columns = dict(parquet_columns(path))

    def rows(self, names: Sequence[str], start: int, stop: int | None) -> pa.Table:
        return read_rows(self.path, names, start, stop)


def parquet_columns(path: Path) -> list[tuple[str, bool]]:
    """Each column's name, and whether it holds lists. Raises EventError."""
    with _reading(path), parquet.ParquetFile(path) as file:
        stored = [(field.name, _is_list(field.type)) for field in file.schema_arrow]
        return stored + [(name, False) for name in _range_indexes(file)]


def parquet_metadata(path: Path) -> dict[str, str]:
    """The file's own keys and values. Raises EventError."""
    with _reading(path), parquet.ParquetFile(path) as file:
        return _metadata(file)


def read_rows(path: Path, columns: Sequence[str], start: int = 0, stop: int | None = None) -> pa.Table:
    """Rows `start` to `stop`. Going on from the previous call decodes only the new rows. Raises EventError."""
    with _lock, _reading(path):
        return _cursor(path.absolute(), file_version(path), tuple(dict.fromkeys(columns))).read(start, stop)


def read_whole(path: Path, is_wanted: Callable[[str], bool] = bool) -> tuple[dict[str, Array], dict[str, str]]:
    """Some flat columns of a small file, and its metadata. Threads do not wait for one another here, as they do in
    `read_rows`. Raises EventError."""
    with _reading(path), parquet.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
        fields = [field for field in file.schema_arrow if is_wanted(field.name)]
        for field in fields:
            if not _is_number(field.type):
                raise EventError(f"column {field.name} must hold numbers, not {field.type}")
        check_file_bytes(_VALUE_BYTES * len(fields) * file.metadata.num_rows, "the table")
        table = file.read([field.name for field in fields], use_threads=False)
        return {name: _without_copying(table, name) for name in table.column_names}, _metadata(file)


def _without_copying(table: pa.Table, name: str) -> Array:
    """`column_values` for a table that nobody else holds. The usual column is taken over as it is."""
    column = table[name]
    if column.num_chunks != 1 or column.null_count or column.type not in _PLAIN_TYPES or not len(column):
        return column_values(table, name)
    values, dtype = column.chunk(0), _PLAIN_TYPES[column.type]
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)


def _metadata(file: parquet.ParquetFile) -> dict[str, str]:
    pairs = (file.metadata.metadata or {}).items()
    return {key.decode(errors="replace"): value.decode(errors="replace") for key, value in pairs}


def column_values(table: pa.Table, name: str, whole: bool = True) -> Array:
    """A column of numbers, or of lists of them joined. A missing value is NaN, but an error in `whole` integers."""
    column = table[name]
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    while _is_list(values.type):
        values = values.flatten()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        _require_numbers(name, values.type)
        values = values.cast(pa.float64())
    if not values.null_count:
        # Through DLPack, because to_numpy() would import pandas wherever that is installed.
        return np.array(np.from_dlpack(values))
    if whole and pa.types.is_integer(values.type):
        raise EventError(f"column {name} has no value in row {values.is_null().to_pylist().index(True) + 1}")
    return np.array(values.to_pylist(), np.float64)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def _require_numbers(name: str, kind: pa.DataType) -> None:
    """This is checked before reading, since text can unpack to far more than the footer says."""
    while _is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    if not _is_number(kind):
        raise EventError(f"column {name} must hold numbers, not {kind}")


def _range_indexes(file: parquet.ParquetFile) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers, such as hit ids from 1, not as a column but as a note."""
    schema = file.schema_arrow
    try:
        indexes = json.loads((schema.metadata or {}).get(b"pandas", b"{}")).get("index_columns", ())
        ranges = {
            index["name"]: range(*(np.int64(index[key]) for key in ("start", "stop", "step")))
            for index in indexes
            if isinstance(index, dict) and isinstance(index["name"], str) and index["name"] not in schema.names
        }
        # Other programs keep the note when they drop rows, and pandas then ignores it too.
        return {name: values for name, values in ranges.items() if len(values) == file.metadata.num_rows}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise pa.ArrowInvalid("its pandas metadata") from error


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with blaming(path):
        try:
            yield
        except (pa.ArrowException, UnicodeError, OSError, IndexError) as error:
            _cursor.cache_clear()
            if getattr(error, "errno", None):
                raise
            cause = " ".join(str(error).split())[:120]
            raise EventError(f"the Parquet file is truncated or damaged ({cause!r}); copy it again") from error


class _Cursor:
    """Remembers its place in a row group, which often holds all the events, and in which Parquet cannot seek."""

    def __init__(self, path: Path, columns: tuple[str, ...]) -> None:
        self._file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        self._indexes = {name: values for name, values in _range_indexes(self._file).items() if name in columns}
        self._columns = [name for name in columns if name not in self._indexes]
        for field in self._file.schema_arrow:
            if field.name in columns:
                _require_numbers(field.name, field.type)
        about = self._file.metadata
        self._starts = [0, *accumulate(about.row_group(group).num_rows for group in range(about.num_row_groups))]
        self._is_small = path.stat().st_size < _SMALL_FILE_BYTES
        self._measures: dict[int, tuple[int, int]] = {}
        self._group, self._at = -1, 0
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch: pa.RecordBatch | None = None

    def read(self, start: int, stop: int | None) -> pa.Table:
        stop = self._starts[-1] if stop is None else stop
        if stop > self._starts[-1]:
            raise EventError("it has fewer rows than when its events were listed; run again")
        table = self._stored(start, stop) if self._columns else None
        for name, values in self._indexes.items():
            check_file_bytes(_VALUE_BYTES * (stop - start), "the table")
            index = arrow_table({name: values.start + values.step * np.arange(start, stop)})
            table = index if table is None else table.append_column(name, index[name])
        return table

    def _stored(self, start: int, stop: int) -> pa.Table:
        pieces, size = [], 0
        while start < stop:
            pieces.append(self._batch_from(start).slice(0, stop - start))
            start, size = start + len(pieces[-1]), size + pieces[-1].nbytes
            check_file_bytes(size, "the table")
        return pa.Table.from_batches(pieces) if pieces else self._file.read_row_groups([], self._columns)

    def _batch_from(self, row: int) -> pa.RecordBatch:
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        if group not in self._measures:
            self._measures[group] = self._measured(group)
        size, batch_rows = self._measures[group]
        check_file_bytes(size, f"row group {group}")
        if group != self._group or row < self._at:
            self._batches = self._file.iter_batches(batch_rows, [group], self._columns, use_threads=False)
            self._group, self._at, self._batch = group, self._starts[group], None
        while self._batch is None or row >= self._at + len(self._batch):
            self._at += 0 if self._batch is None else len(self._batch)
            self._batch = next(self._batches, None)
            if self._batch is None:
                raise pa.ArrowInvalid("it has fewer rows than its footer says")
        return self._batch.slice(row - self._at)

    def _measured(self, group: int) -> tuple[int, int]:
        """The bytes that our columns of a row group unpack to, and the rows of a batch."""
        # pyarrow aborts the process when asked for the metadata of a damaged column, so the column is first read,
        # which raises an error instead. A small file is scanned, since a scan is safe even if one row is vast.
        if not self._is_small:
            next(self._file.iter_batches(1, [group], self._columns, use_threads=False), None)
        elif not self._measures:
            self._file.scan_contents(self._columns)
        about, schema = self._file.metadata.row_group(group), self._file.schema
        prefixes = tuple(f"{name}." for name in self._columns)
        chunks = [about.column(at) for at in range(len(schema)) if f"{schema.column(at).path}.".startswith(prefixes)]
        size = sum(max(chunk.total_uncompressed_size, _VALUE_BYTES * chunk.num_values) for chunk in chunks)
        values = max([1, about.num_rows, *(chunk.num_values for chunk in chunks)])
        return size, max(1, _BATCH_VALUES * about.num_rows // values)


@lru_cache(maxsize=10)
def _cursor(path: Path, _version: tuple[int, ...], columns: tuple[str, ...]) -> _Cursor:
    return _Cursor(path, columns)
