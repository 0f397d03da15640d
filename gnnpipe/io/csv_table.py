"""Named numeric columns from and to a CSV file, plain or gzipped."""

import gzip
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.arrays import as_dtype, blaming
from gnnpipe.io.arrow_table import arrow_table
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.csv_numbers import parse_numbers
from gnnpipe.io.csv_text import BLANKS, Header, column_key, find_header, read_head, read_text
from gnnpipe.limits import check_hits

TEXT_EXTENSIONS = ("csv", "tsv", "txt", "dat")

_SPELLINGS = {
    kind: ((f".{kind}", f".{kind.upper()}"), (f".{kind}.gz", f".{kind.upper()}.gz", f".{kind.upper()}.GZ"))
    for kind in TEXT_EXTENSIONS
}
# Far more than a table's titles, comments and blank lines.
_SPARE_LINES = 1_000_000
_ROWS_COMPARED = 50

_log = logging.getLogger(__name__)


def table_names(stem: str, exists: Callable[[str], bool], extension: str = "csv") -> list[str]:
    """Those of `stem.EXTENSION[.gz]` that exist, perhaps in capitals; failing that, of `stem.csv[.gz]`."""
    names = []
    for spellings in _SPELLINGS[extension]:
        for suffix in spellings:
            if exists(stem + suffix):
                names.append(stem + suffix)
                break  # Where names ignore case, every spelling exists.
    return names if names or extension == "csv" else table_names(stem, exists)


def table_files(folder: Path, stem: str, extension: str = "csv") -> list[Path]:
    """A dangling link is a broken file, not an absent one."""
    return [folder / name for name in table_names(stem, lambda name: os.path.lexists(folder / name), extension)]


def column_names(path: Path, is_known: Callable[[str], bool], enough: int) -> list[str]:
    """The header, in lower case, as `find_header` finds it. Reads only the file's start. Raises EventError."""
    with blaming(path):
        return find_header(read_head(path), is_known, enough).names


def find_column(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that spells `name`: apart from case, or failing that, apart from spaces and underscores."""
    names = list(names)
    for same in (str.lower, column_key):
        found = [other for other in names if same(other) == same(name)]
        if len(found) > 1:
            raise EventError(f"two columns are named {name}; remove or rename one")
        if found:
            return found[0]
    return None


def read_table(
    path: Path,
    dtypes: Mapping[str, DTypeLike],
    optional: Collection[str] = (),
    may_be_nan: Collection[str] = (),
    enough: int = 1,
    rows_are_hits: bool = False,
) -> dict[str, Array]:
    """The columns named in `dtypes`, in range and finite. Other columns are ignored. Raises EventError.

    The float columns in `may_be_nan` come unchecked, as float64, with NaN for an empty cell. A line is taken for the
    header if it names `enough` of the columns, and as many as are not optional.
    """

    def check_lines(lines: int) -> None:
        if rows_are_hits:
            check_hits(lines - _SPARE_LINES, "the start of the file alone")

    with blaming(path):
        data, compressed = read_text(path, check_lines)
        keys = set(map(column_key, dtypes))
        header = find_header(
            data, lambda name: column_key(name) in keys, max(len(dtypes.keys() - set(optional)), enough)
        )
        places = _places(header, dtypes, optional)
        wide = {name: _widened(dtypes[name]) for name in places}
        columns = _parse_plain_numbers(data, header, places, wide)
        if columns is None:
            columns = parse_numbers(_parse_cells(data, header, places), wide, header.separator, may_be_nan)
        if not compressed and not data.endswith((b"\n", b"\r")):
            _check_open_last_line(path, data, header, len(header.names) - 1 in places.values())
        return {
            name: column if name in may_be_nan else as_dtype(column, dtypes[name], f"column {name}")
            for name, column in columns.items()
        }


def write_table(path: Path, columns: Mapping[str, Array]) -> None:
    """Whole or not at all; gzipped if the name ends in .gz. Equal columns give equal bytes."""
    sink = pa.BufferOutputStream()
    sink.write(",".join(columns).encode() + b"\n")
    table = arrow_table(columns)
    arrow_csv.write_csv(table, sink, arrow_csv.WriteOptions(include_header=False, batch_size=1 << 15))
    data = sink.getvalue()
    with atomic_file(path) as temporary:
        temporary.write_bytes(gzip.compress(data, compresslevel=6, mtime=0) if path.suffix == ".gz" else data)


def _widened(dtype: DTypeLike) -> np.dtype:
    dtype = np.dtype(dtype)
    return dtype if dtype == np.uint64 else np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def _places(header: Header, wanted: Collection[str], optional: Collection[str]) -> dict[str, int]:
    found = {name: find_column(name, header.names) for name in wanted}
    if missing := [name for name in wanted if found[name] is None and name not in optional]:
        raise EventError(
            f"missing column {', '.join(missing)}; a line above the rows must name the columns, "
            f"but the likeliest is {header.separator.join(header.names)[:100]!r}"
        )
    return {name: header.names.index(spelling) for name, spelling in found.items() if spelling is not None}


def _read(
    body: pa.Buffer, header: Header, types: Mapping[int, pa.DataType], parse: arrow_csv.ParseOptions, mark: str = "."
) -> pa.Table:
    """The columns are named by their places."""
    named = {str(place): kind for place, kind in types.items()}
    return arrow_csv.read_csv(
        pa.BufferReader(body),
        read_options=arrow_csv.ReadOptions(column_names=list(map(str, range(len(header.names)))), use_threads=False),
        parse_options=parse,
        convert_options=arrow_csv.ConvertOptions(
            column_types=named, include_columns=list(named), null_values=[], decimal_point=mark
        ),
    )


def _parse_plain_numbers(
    data: bytes, header: Header, places: Mapping[str, int], dtypes: Mapping[str, np.dtype]
) -> dict[str, Array] | None:
    """None unless every cell is a plain number."""
    types = {place: pa.from_numpy_dtype(dtypes[name]) for name, place in places.items()}
    parse = arrow_csv.ParseOptions(delimiter=header.separator, quote_char=_quote(data, header.end))
    for mark in ".," if header.separator == ";" else ".":
        try:
            table = _read(pa.py_buffer(data).slice(header.end), header, types, parse, mark)
        except pa.ArrowInvalid:
            continue
        # Through DLPack, because to_numpy() would import pandas wherever that is installed.
        return {
            name: np.concatenate([np.zeros(0, dtypes[name]), *map(np.from_dlpack, table[str(place)].chunks)])
            for name, place in places.items()
        }
    return None


def _quote(data: bytes, start: int) -> str | bool:
    """A quote that is never closed would swallow the rows below it."""
    return '"' if data.find(b'"', start) < 0 or data.count(b'"', start) % 2 == 0 else False


def _parse_cells(data: bytes, header: Header, places: Mapping[str, int]) -> dict[str, list[str]]:
    """The cells as text, without comments and blank rows. Finds the row at fault."""
    lines = (line for line in data[header.end :].splitlines() if line.strip(b' \t,;|"\x1a\xc2\xa0'))
    separator, count = header.separator.encode(), len(header.names)
    # With a cell for every column, it is a row that starts with something like #N/A.
    is_spaced = header.separator == BLANKS
    rows = [line for line in lines if line[:1] != b"#" or (not is_spaced and line.count(separator) == count - 1)]
    if is_spaced:
        rows = [b" ".join(row.split()) for row in rows]
    body = b"\n".join([*rows, b"\n"]).decode(errors="replace").encode()
    bad_rows = []

    def note(row: arrow_csv.InvalidRow) -> str:
        bad_rows.append(row)
        return "error"

    parse = arrow_csv.ParseOptions(
        delimiter=header.separator, quote_char=_quote(body, 0), invalid_row_handler=note, newlines_in_values=True
    )
    try:
        table = _read(pa.py_buffer(body), header, dict.fromkeys(places.values(), pa.string()), parse)
    except pa.ArrowInvalid as error:
        if not bad_rows:
            raise EventError(f"this is not a CSV table: {str(error)[:200]!r}") from error
        row = bad_rows[0]
        cause = "the file is truncated or damaged" if row.actual_columns < count else "check its separators and quotes"
        if row.actual_columns > count and header.separator == ",":
            cause += ": decimal commas need semicolons between the columns"
        raise EventError(
            f"row {row.number}, {row.text[:80]!r}, has {row.actual_columns} of {count} columns; {cause}"
        ) from error
    return {name: table[str(place)].to_pylist() for name, place in places.items()}


def _check_open_last_line(path: Path, data: bytes, header: Header, last_column_is_read: bool) -> None:
    """A last line with no line break is how some editors save a file, and also how a cut copy ends."""
    lines = re.split(rb"[\r\n]+", data[max(header.end, len(data) - 2**16) :])[1:][-_ROWS_COMPARED:]
    if lines and not lines[-1].strip():
        return
    values = [line.rpartition(header.separator.encode())[2].strip().lstrip(b"-") for line in lines]
    is_short = len(values) > 1 and all(value[-1:].isdigit() and len(value) > len(values[-1]) for value in values[:-1])
    if is_short or not (lines or last_column_is_read):
        raise EventError("the last line looks truncated; if it is whole, end it with a line break")
    _log.warning("%s: the last line has no line break; check that the file is not truncated", path)
