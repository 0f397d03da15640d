"""The bytes of an input file, which may be gzipped."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.limits import check_file_bytes

GZIP_MAGIC, PARQUET_MAGIC, ZIP_MAGIC, ROOT_MAGIC = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"root\0"
HEAD_BYTES, PIECE_BYTES = 1 << 16, 1 << 22

# No real table compresses this well, so a file that does is measured before it is kept in memory.
_SUSPECT_RATIO = 50


@contextmanager
def _unpacked(path: Path) -> Iterator[BufferedIOBase]:
    """Python's gzip is as fast as Arrow's, and also takes the zeros that some copying tools pad a file with."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise EventError(f"the gzip file is truncated or damaged ({error}); copy it again") from error


def read_head(path: Path) -> bytes:
    """The start of the file, which is enough to tell its format and its columns."""
    with _unpacked(path) as stream:
        return stream.read(HEAD_BYTES)


def read_bytes(path: Path, check_suspect: Callable[[bytes], None] = lambda piece: None) -> bytes:
    """The whole file, up to `limits.max_file_bytes`. `check_suspect` sees the pieces that are only being measured."""
    check_file_bytes(stored := path.stat().st_size, "the file")
    kept: list[bytes] = []
    trusted = _SUSPECT_RATIO * stored
    with _unpacked(path) as stream:
        while piece := stream.read(PIECE_BYTES):
            check_file_bytes(stream.tell(), "the file")
            (kept.append if stream.tell() <= trusted else check_suspect)(piece)
        if stream.tell() <= trusted:
            return b"".join(kept)
        stream.seek(0)
        return stream.read()
