"""Write files and folders so that they appear whole or not at all, and survive a crash of the machine.

No maintained library does this for both, with the flushes that a crash needs.
"""

import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

PARTIAL = ".partial-"
ABANDONED_AFTER_SECONDS = 3600

_staging: ContextVar[tuple[Path, Path] | None] = ContextVar("staging", default=None)


@contextmanager
def staging_in(staging: Path, root: Path) -> Iterator[None]:
    """On this thread, prepare everything that goes below `root` in the folder `staging`, and not beside its target.

    Whoever deletes `staging` thus stops these writes at any point: they raise OSError and change nothing.
    """
    token = _staging.set((staging, root))
    try:
        yield
    finally:
        _staging.reset(token)


@contextmanager
def atomic_file(path: Path | str, *, lasting: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to, with the same last suffix. It replaces `path` if the block succeeds.

    Unless it is `lasting`, a crash of the machine soon after may bring the earlier file back.
    """
    path = Path(path)
    temporary = _temporary_for(path)
    try:
        yield temporary
        _flush(temporary)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    if lasting:
        _flush_names(path.parent)


@contextmanager
def atomic_folder(path: Path | str) -> Iterator[Path]:
    """Yield an empty hidden folder to fill. It replaces `path`, and all that was in it, if the block succeeds."""
    path = Path(path)
    temporary, previous = _temporary_for(path), _temporary_for(path)
    temporary.mkdir()
    try:
        yield temporary
        for file in temporary.rglob("*"):
            (_flush if file.is_file() else _flush_names)(file)
        _flush_names(temporary)
        # A folder cannot be renamed over one that has files in it.
        if path.is_dir():
            path.rename(previous)
        try:
            temporary.rename(path)
        except BaseException:
            if previous.exists() and not path.exists():
                previous.rename(path)
            raise
        _flush_names(path.parent)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. It disappears at once, so that no part of a folder is left."""
    if os.path.lexists(path):
        doomed = _temporary_for(path)
        try:
            path.rename(doomed)
        except FileNotFoundError:
            if os.path.lexists(path):  # It is the staging folder that has gone.
                raise
        if doomed.is_dir() and not doomed.is_symlink():
            shutil.rmtree(doomed)
        else:
            doomed.unlink(missing_ok=True)


def is_writer_alive(partial: Path) -> bool | None:
    """Whether the process that made this hidden path still exists, or None if it ran on another machine."""
    if not (match := re.match(rf"{re.escape(PARTIAL)}{_machine()}-([0-9]{{1,9}})-", partial.name)):
        return None
    try:
        with suppress(PermissionError):
            os.kill(int(match[1]), 0)
    except ProcessLookupError:
        return False
    return True


def is_abandoned(partial: Path) -> bool:
    """Whether no process can still be writing this hidden path."""
    return is_writer_alive(partial) is False or time.time() - partial.stat().st_mtime > ABANDONED_AFTER_SECONDS


def _temporary_for(path: Path) -> Path:
    """A hidden path that can be renamed to `path`, whose folder is made."""
    staging, root = _staging.get() or (None, path)
    device = staging.stat().st_dev if staging and path.is_relative_to(root) else None
    path.parent.mkdir(parents=True, exist_ok=True)
    # A subfolder may be a link to another file system, which a rename cannot reach.
    return hidden_sibling(staging / path.name if staging and device == path.parent.stat().st_dev else path)


def hidden_sibling(path: Path) -> Path:
    """A new hidden name beside `path`, with the same last suffix, which says which process made it."""
    # Random, because jobs on different hosts can share a process id and a folder.
    return path.with_name(f"{PARTIAL}{_machine()}-{os.getpid()}-{uuid.uuid4().hex}{path.suffix}")


@cache
def _machine() -> str:
    """A name that two processes share only if they see the same process ids, which containers may prevent."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return hashlib.sha256(f"{boot}{Path('/proc/self/ns/pid').readlink()}".encode()).hexdigest()[:12]
    except OSError:
        return uuid.uuid4().hex[:12]


def _flush(path: Path) -> None:
    """Without this, a crash of the machine could leave the new name on an empty file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _flush_names(folder: Path) -> None:
    """Without this, a crash of the machine could keep a later file's name and lose this one."""
    with suppress(OSError):  # Some file systems cannot do it for folders.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
