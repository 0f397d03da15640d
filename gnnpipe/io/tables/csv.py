"""Read and write named numeric columns in a CSV file, plain or gzipped."""

import csv
import gzip
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import as_dtype, blaming
from gnnpipe.io.tables.files import HEAD_BYTES, PARQUET_MAGIC, PIECE_BYTES, read_bytes, read_head
from gnnpipe.io.tables.numbers import parse_numbers
from gnnpipe.limits import check_hits

BLANKS = " "

# This is far more than a table has in titles, comments and blank lines.
_SPARE_LINES = 1_000_000
_MOST_TITLE_LINES = 100
_ENOUGH_KNOWN = 3
_FLAGS = {"true": "1", "false": "0"}
_LINE = re.compile(rb"[^\r\n]+")
_DATA_LINE = re.compile(rb"^[ \t]*[^#\s][^\r\n]*", re.MULTILINE)
_SEPARATORS = (",", ";", "\t", "|", BLANKS)


@dataclass(frozen=True)
class Header:
    """`names` are in lower case, and the rows begin at byte `end`. BLANKS stands for any run of blanks."""

    names: list[str]
    separator: str
    end: int


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A name in a form that is the same for `hit_id`, `HitID` and `Hit id`."""
    return re.sub(r"[\s_.-]", "", name.lower())


def read_utf8(path: Path, rows_are_hits: bool = False) -> bytes:
    """The file's text, as UTF-8. A file that unpacks to far too many rows is refused before they are kept."""
    lines = 0

    def check(piece: bytes) -> None:
        nonlocal lines
        lines += (breaks := piece.count(b"\n") or piece.count(b"\r"))
        if not breaks and len(piece) == PIECE_BYTES:
            raise EventError("this is not a CSV table: it has a line of several megabytes")
        if rows_are_hits:
            check_hits(lines - _SPARE_LINES, "the start of the file alone")

    return _as_utf8(read_bytes(path, check))


def _as_utf8(data: bytes) -> bytes:
    """Excel and PowerShell save UTF-16. Arrow must be told a file's encoding, so Python's own test tells it."""
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" and data.isascii() else data.decode(encoding, "replace").encode()


def find_header(data: bytes, is_known: Callable[[str], bool], enough: int) -> Header:
    """The first line that names `enough` known columns, or else the one that names the most."""
    best, most = None, -1
    for header in _possible_headers(data[:HEAD_BYTES]):
        known = sum(map(is_known, set(header.names)))
        if known >= enough:
            return header
        if known > most:
            best, most = header, known
    if data.startswith(PARQUET_MAGIC):
        raise EventError("this is a gzipped Parquet file; unpack it, as Parquet has its own compression")
    if b"\0" in data[:HEAD_BYTES]:
        raise EventError("this is not UTF-8 text; save it as a UTF-8 CSV file")
    if best is None:
        raise EventError("the file is empty or truncated; even a table with no rows needs its header")
    return best


def _possible_headers(head: bytes) -> Iterator[Header]:
    for line in islice(_LINE.finditer(head), _MOST_TITLE_LINES):
        # np.savetxt puts "# " before the header.
        text = line[0].decode(errors="replace").lstrip("# ").rstrip(" ").lower()
        if not text.strip(" \t,;"):
            continue
        for separator in _SEPARATORS:
            if separator != "," and separator not in text:
                continue
            if separator == BLANKS and (row := _DATA_LINE.search(head, line.end())) and re.search(b"[,;]", row[0]):
                continue  # The blanks separate the words of a title.
            names = next(csv.reader([text.replace("\0", "?")], delimiter=separator, skipinitialspace=True))
            yield Header([name.strip(" \t\xa0'") for name in names], separator, line.end())


def column_names(path: Path, is_known: Callable[[str], bool], enough: int = _ENOUGH_KNOWN) -> list[str]:
    """The header, in lower case, as `find_header` finds it. Reads only the file's start. Raises EventError."""
    with blaming(path):
        return find_header(_as_utf8(read_head(path)), is_known, enough).names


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
    with blaming(path):
        data = read_utf8(path, rows_are_hits)
        keys = set(map(column_key, dtypes))
        header = find_header(
            data, lambda name: column_key(name) in keys, max(len(dtypes.keys() - set(optional)), enough)
        )
        places = _places(header, dtypes, optional)
        wide = {name: _widened(dtypes[name]) for name in places}
        columns = _parse_plain_numbers(data, header, places, wide)
        if columns is None:
            columns = parse_numbers(_parse_cells(data, header, places), wide, header.separator, may_be_nan)
        return {
            name: column if name in may_be_nan else as_dtype(column, dtypes[name], f"column {name}")
            for name, column in columns.items()
        }


def read_any_numbers(path: Path, names: Collection[str], is_known: Callable[[str], bool]) -> dict[str, Array]:
    """Those of these columns that hold numbers or flags, as float64. The others are left out. Raises EventError."""
    with blaming(path):
        header = find_header(data := read_utf8(path), is_known, _ENOUGH_KNOWN)
        cells = _parse_cells(data, header, {name: header.names.index(name) for name in names}) if names else {}
    columns: dict[str, Array] = {}
    for name, texts in cells.items():
        with suppress(EventError):
            numbers = {name: [_FLAGS.get(text.strip().lower(), text) for text in texts]}
            columns |= parse_numbers(numbers, {name: np.dtype(np.float64)}, header.separator, [name])
    return columns


def arrow_table(columns: Mapping[str, Array]) -> pa.Table:
    """The masked values of a masked array become nulls."""

    # From buffers, because pa.array() would import pandas wherever that is installed.
    def array(column: Array) -> pa.Array:
        mask = np.ma.getmask(column) if hasattr(column, "mask") else False
        valid = pa.py_buffer(np.packbits(~np.asarray(mask), bitorder="little")) if np.any(mask) else None
        values = pa.py_buffer(np.ascontiguousarray(column))
        return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [valid, values])

    arrays = list(map(array, columns.values()))
    return pa.Table.from_arrays(arrays, names=list(columns))


def write_table(path: Path, columns: Mapping[str, Array]) -> None:
    """Write atomically, with gzip if the name ends in .gz. Equal columns give equal bytes."""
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
    """Parse the rows. The resulting columns are named by their positions."""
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
    """The columns as Arrow parses them, or None if a cell is not a plain number."""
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
    """The quote character, or False if one is never closed: that would swallow the rows below it."""
    return '"' if data.find(b'"', start) < 0 or data.count(b'"', start) % 2 == 0 else False


def _parse_cells(data: bytes, header: Header, places: Mapping[str, int]) -> dict[str, list[str]]:
    """The cells as text, without comments and blank rows. A malformed row is named in the error."""
    lines = (line for line in data[header.end :].splitlines() if line.strip(b' \t,;|"\x1a\xc2\xa0'))
    separator, count = header.separator.encode(), len(header.names)
    # A line that starts with # but has a cell for every column is a row with a value such as #N/A.
    is_spaced = header.separator == BLANKS
    rows = [line for line in lines if line[:1] != b"#" or (not is_spaced and line.count(separator) == count - 1)]
    if is_spaced:
        rows = [b" ".join(row.split()) for row in rows]
    body = b"\n".join([*rows, b"\n"])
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
