"""Named numeric columns from and to a CSV file, plain or gzipped.

From a CSV file's bytes to its header and rows: compression, encoding, titles and separators.

Numbers as people and spreadsheets spell them. This is the slow way, for files that are not plain.

NumPy columns as an Arrow table, without a copy.
"""

import codecs
import csv
import gzip
import logging
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from math import nan
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import as_dtype, blaming
from gnnpipe.limits import check_file_bytes, check_hits


def arrow_table(columns: Mapping[str, Array]) -> pa.Table:
    # From buffers, because pa.array() would import pandas wherever that is installed.
    arrays = [
        pa.Array.from_buffers(
            pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(np.ascontiguousarray(column))]
        )
        for column in columns.values()
    ]
    return pa.Table.from_arrays(arrays, names=list(columns))


_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?|[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_SPACERS = " '\xa0\u202f\u2019"
# By decimal mark: a number whose thousands are set apart.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACERS}])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}


def parse_numbers(
    cells: Mapping[str, list[str]], dtypes: Mapping[str, np.dtype], separator: str, may_be_nan: Collection[str]
) -> dict[str, Array]:
    """`dtypes` are of 64 bits."""
    texts = {name: [cell.strip().strip('"').replace("−", "-") for cell in column] for name, column in cells.items()}
    mark = _decimal_mark(texts, separator)
    return {
        name: np.array(
            [
                nan if not text and name in may_be_nan else _number(text, mark, dtype.kind, name, row)
                for row, text in enumerate(texts[name], 1)
            ],
            dtype,
        )
        for name, dtype in dtypes.items()
    }


def _decimal_mark(texts: Mapping[str, list[str]], separator: str) -> str:
    """One for the whole file. 1,234 alone does not tell it, but 1,23 does."""

    def first(mark: str, decisive: bool) -> str | None:
        grouped = _GROUPED["," if mark == "." else "."]
        for name, column in texts.items():
            for row, text in enumerate(column, 1):
                if mark in text and not (decisive and grouped.fullmatch(text)):
                    return f"{text[:40]!r} in row {row} of column {name}"
        return None

    if not (any_comma := first(",", decisive=False)):
        return "."
    comma, point = first(",", decisive=True), first(".", decisive=True)
    if comma and point:
        raise EventError(f"it has both a decimal comma, {comma}, and a decimal point, {point}; use one of them")
    if point:
        return "."
    if comma or (separator == ";" and not first(".", decisive=False)):
        return ","
    raise EventError(
        f"{any_comma} is ambiguous: the comma may be a decimal mark or set thousands apart; "
        "save the file with decimal points and no thousands separators"
    )


def _number(text: str, mark: str, kind: str, name: str, row: int) -> float | int:
    def refusal(rule: str) -> EventError:
        return EventError(f"column {name} {rule}: found {text[:40]!r} in row {row}")

    if not text:
        raise EventError(f"column {name} is empty in row {row}; the value is NaN or missing, or the file is truncated")
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    grouped = _GROUPED[mark].fullmatch(text)
    plain = (text.replace(grouped[1], "") if grouped else text).replace(mark, ".")
    if not _NUMBER.fullmatch(plain):
        raise refusal("must hold plain numbers, with no units")
    if kind == "f":
        return float(plain)
    value = Decimal(plain)
    if not value.is_finite() or value != value.to_integral_value():
        raise refusal("must be a whole number")
    if "e" in plain.lower() and (int(value.as_tuple().exponent) > 0 or abs(value) > 2**53):
        raise refusal("may have lost digits; write whole numbers in full")
    if kind == "u" and value == -1:
        return 2**64 - 1  # ACTS's "none", as a signed program saves it.
    if not (0 <= value < 2**64 if kind == "u" else -(2**63) <= value < 2**63):
        raise refusal(f"is out of range for {'uint64' if kind == 'u' else 'int64'}")
    return int(value)


BLANKS = " "
GZIP_MAGIC, PARQUET_MAGIC = b"\x1f\x8b", b"PAR1"

_HEAD_BYTES = 1 << 16
_PIECE_BYTES = 1 << 22
# No real table packs this well, so what does is measured before any more of it is kept.
_SUSPECT_RATIO = 50
_MOST_TITLE_LINES = 100
_LINE = re.compile(rb"[^\r\n]+")
_DATA_LINE = re.compile(rb"^[ \t]*[^#\s][^\r\n]*", re.MULTILINE)
_SEPARATORS = (",", ";", "\t", "|", BLANKS)


@dataclass(frozen=True)
class Header:
    """`names` are in lower case, and the rows begin at the byte `end`. The separator BLANKS is any run of them."""

    names: list[str]
    separator: str
    end: int


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """What `hit_id`, `HitID` and `Hit id` have in common."""
    return re.sub(r"[\s_.-]", "", name.lower())


def read_text(path: Path, check_lines: Callable[[int], None] | None = None) -> tuple[bytes, bool]:
    """The file as UTF-8, and whether it was gzipped.

    Of a table that packs suspiciously well, `check_lines` is told how many lines it has at least, before they are kept.
    """
    check_file_bytes(path.stat().st_size, "the file")
    data = path.read_bytes()
    compressed = data.startswith(GZIP_MAGIC)
    return _as_utf8(_decompressed(data, check_lines) if compressed else data), compressed


def read_head(path: Path) -> bytes:
    """Enough of the file for its header."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
    return _as_utf8(next(_pieces(data, _HEAD_BYTES), b"") if data.startswith(GZIP_MAGIC) else data)


def find_header(data: bytes, is_known: Callable[[str], bool], enough: int) -> Header:
    """The first line that names `enough` known columns, or else the one that names the most. Above it is a title."""
    best, most = None, -1
    for header in _possible_headers(data[:_HEAD_BYTES]):
        known = sum(map(is_known, set(header.names)))
        if known >= enough:
            return header
        if known > most:
            best, most = header, known
    if data.startswith(PARQUET_MAGIC):
        raise EventError("this is a gzipped Parquet file; unpack it, as Parquet has its own compression")
    if b"\0" in data[:_HEAD_BYTES]:
        raise EventError("this is not UTF-8 text; save it as a UTF-8 CSV file")
    if best is None:
        raise EventError("the file is empty or truncated; even a table with no rows needs its header")
    return best


def _possible_headers(head: bytes) -> Iterator[Header]:
    for line in islice(_LINE.finditer(head), _MOST_TITLE_LINES):
        # np.savetxt puts "# " before the header.
        text = line[0].decode(errors="replace").lstrip("#\ufeff ").rstrip(" ").lower()
        if not text.strip(" \t,;"):
            continue
        for separator in _SEPARATORS:
            if separator != "," and separator not in text:
                continue
            if separator == BLANKS and (row := _DATA_LINE.search(head, line.end())) and re.search(b"[,;]", row[0]):
                continue  # Words of a title.
            names = next(csv.reader([text.replace("\0", "?")], delimiter=separator, skipinitialspace=True))
            yield Header([name.strip(" \t\xa0'") for name in names], separator, line.end())


def _as_utf8(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-32" if data.startswith(codecs.BOM_UTF32_LE) else "utf-16", "replace").encode()
    return data


def _decompressed(data: bytes, check_lines: Callable[[int], None] | None) -> bytes:
    kept, size, lines, has_vast_line = [], 0, 0, False
    for piece in _pieces(data, _PIECE_BYTES):
        size += len(piece)
        check_file_bytes(size, "the file")
        if size <= _SUSPECT_RATIO * len(data):
            kept.append(piece)
        elif check_lines:
            breaks = piece.count(b"\n") or piece.count(b"\r")
            has_vast_line |= not breaks and len(piece) == _PIECE_BYTES
            check_lines(lines := lines + breaks)
    if has_vast_line:
        raise EventError("this is not a CSV table: it has a line of several megabytes")
    return b"".join(kept if size <= _SUSPECT_RATIO * len(data) else _pieces(data, _PIECE_BYTES))


def _pieces(data: bytes, most: int) -> Iterator[bytes]:
    """The contents of each gzip member in turn. GzipFile would do, but is slower."""
    stream, rest, taken = zlib.decompressobj(wbits=31), b"", 0
    try:
        while True:
            if not rest:
                rest, taken = data[taken : taken + _PIECE_BYTES], taken + _PIECE_BYTES
            if stream.eof:
                if not rest:
                    return
                if not (rest := rest.lstrip(b"\0")):
                    continue
                stream = zlib.decompressobj(wbits=31)
            piece = stream.decompress(rest, most)
            if not (piece or rest or stream.eof):
                raise zlib.error("it ends too early")
            rest = stream.unused_data if stream.eof else stream.unconsumed_tail
            yield piece
    except zlib.error as error:
        raise EventError(f"the gzip file is truncated or damaged ({error}); copy it again") from error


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
