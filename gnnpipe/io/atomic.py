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
from functools import cache
from pathlib import Path

PARTIAL = ".partial-"
ABANDONED_AFTER_SECONDS = 3600


@contextmanager
def atomic_file(path: Path | str, *, lasting: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to, with the same last suffix. It replaces `path` if the block succeeds.

    Unless it is `lasting`, a crash of the machine soon after may bring the earlier file back.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _hidden_sibling(path)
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
    temporary, previous = _hidden_sibling(path), _hidden_sibling(path)
    temporary.mkdir(parents=True)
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


def is_abandoned(partial: Path) -> bool:
    """Whether no process can still be writing this hidden path. Only this machine's processes can be asked."""
    if match := re.match(rf"{re.escape(PARTIAL)}{_machine()}-([0-9]{{1,9}})-", partial.name):
        try:
            os.kill(int(match[1]), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return time.time() - partial.stat().st_mtime > ABANDONED_AFTER_SECONDS


def _hidden_sibling(path: Path) -> Path:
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
