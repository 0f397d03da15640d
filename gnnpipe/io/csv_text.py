"""From a CSV file's bytes to its header and rows: compression, encoding, titles and separators."""

import codecs
import csv
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.limits import check_file_bytes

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
