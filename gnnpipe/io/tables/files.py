"""The bytes of an input file, which may be gzipped, or be in a zip archive: `ARCHIVE.zip/FOLDER/NAME`."""

import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from gnnpipe.errors import EventError
from gnnpipe.io.checks import blaming, file_version, stored_in
from gnnpipe.limits import check_file_bytes

GZIP_MAGIC, PARQUET_MAGIC, ZIP_MAGIC, ROOT_MAGIC = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"root\0"
ZIPPED_DETECTORS = "detectors.zip"
"""TrackML's geometry is published like this. It is read as the file that it holds."""
HEAD_BYTES, PIECE_BYTES = 1 << 16, 1 << 22

# No real table compresses this well, so a file that does is measured before it is kept in memory.
_SUSPECT_RATIO = 50
# RuntimeError is what zipfile raises for an encrypted file, or a compression that it lacks.
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


@lru_cache(maxsize=8)
def _opened_zip(path: Path, _version: object, _process: int) -> zipfile.ZipFile:
    """A forked process opens it anew, since it would otherwise share the position in the file."""
    return zipfile.ZipFile(path)


def _zip(path: Path) -> zipfile.ZipFile:
    try:
        return _opened_zip(path.absolute(), file_version(path), os.getpid())
    except _ZIP_DAMAGE as error:
        raise EventError(f"the zip file is truncated or damaged ({str(error)[:100]!r}); copy it again") from error


def zip_folders(path: Path) -> dict[Path, list[str]]:
    """The names of the files in each folder of a zip archive, without the hidden ones. Raises EventError."""
    folders = defaultdict(list)
    with blaming(path):
        for folder, _, name in (member.rpartition("/") for member in _zip(path).namelist()):
            if name and not re.search(r"^/|(^|/)(\.|__MACOSX|/)", f"{folder}/{name}" if folder else name):
                folders[path / folder].append(name)
    return dict(folders)


def _member(path: Path) -> zipfile.ZipInfo | None:
    archive = stored_in(path)
    return _zip(archive).NameToInfo.get(path.relative_to(archive).as_posix())


def exists(path: Path) -> bool:
    """A dangling link counts, since it is a broken file and not an absent one."""
    return os.path.lexists(path) if stored_in(path) == path else _member(path) is not None


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[BufferedIOBase, int]]:
    """The contents, and the size as stored. Python's gzip, unlike Arrow's, accepts zeros after the end."""
    if path.name == ZIPPED_DETECTORS:
        path = next((folder / names[0] for folder, names in zip_folders(path).items()), path)
    archive = stored_in(path)
    member = None if archive == path else _member(path)
    try:
        file: Any = _zip(archive).open(member) if member else path.open("rb")
        with file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
            yield stream, member.compress_size if member else path.stat().st_size
    except (gzip.BadGzipFile, *_ZIP_DAMAGE) as error:
        kind = "zip" if member else "gzip"
        raise EventError(f"the {kind} file is truncated or damaged ({str(error)[:100]!r}); copy it again") from error


def read_head(path: Path) -> bytes:
    """The start of the file, which is enough to tell its format and its columns."""
    with _unpacked(path) as (stream, _):
        return stream.read(HEAD_BYTES)


def read_bytes(path: Path, check_suspect: Callable[[bytes], None] = lambda piece: None) -> bytes:
    """The whole file, up to `limits.max_file_bytes`. `check_suspect` sees the pieces that are only being measured."""
    kept: list[bytes] = []
    with _unpacked(path) as (stream, stored):
        check_file_bytes(stored, "the file")
        trusted = _SUSPECT_RATIO * stored
        while piece := stream.read(PIECE_BYTES):
            check_file_bytes(stream.tell(), "the file")
            (kept.append if stream.tell() <= trusted else check_suspect)(piece)
        if stream.tell() <= trusted:
            return b"".join(kept)
        stream.seek(0)
        return stream.read()
