"""Keep two runs that disagree out of one output folder, without relying on the file system's locks.

A run holds a lease: a folder of its own in records/leases, which says what the run is doing. It first writes its lease
and then reads the others, so of two runs that start together at least one sees the other. Every file that the run
writes or deletes passes through that folder. Deleting a lease therefore stops its run from changing anything, even if
it is suspended on another machine and wakes in the middle of a write.
"""

import hashlib
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gnnpipe.batch.identity import path_hash
from gnnpipe.batch.jobs import Job
from gnnpipe.batch.setup import Batch
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges, event_name
from gnnpipe.io.atomic import hidden_sibling, is_abandoned, is_writer_alive
from gnnpipe.io.run.folder import OutputFolder, names_in
from gnnpipe.io.run.records import read_stored

ACTIVE_SECONDS = 100.0
"""A run on another machine that has written nothing for this long is taken for dead. Slurm requeues after 120."""
SECONDS_TO_GIVE_WAY = 1.0
_SAMPLE_BYTES = 1 << 20
_FILE = "lease.json"


class _Lease(BaseModel):
    """`sample` describes the contents of the `first` event's input, and `states` the files of the events to do.

    Two runs may do the same event at once, unless they are `grouped`: it could then end up in two files.
    """

    version: Literal[1] = 1
    config_hash: str
    input: str
    events: str
    first: int
    sample: str
    states: dict[int, str]
    holder: str
    grouped: bool = False
    does_events: bool = True


@contextmanager
def leased(batch: Batch, does_events: bool = True) -> Iterator[OutputFolder]:
    """Yield the folder with a new lease on it. Call `admit` before writing anything."""
    folder, first = batch.folder, batch.jobs[0]
    lease = _Lease(
        config_hash=batch.config_hash,
        input=str(batch.config.input),
        events=str(EventRanges.of(job.source.number for job in batch.jobs)),
        first=first.source.number,
        sample=_sample(first),
        states={job.source.number: _state(job.source.file_names()) for job in batch.found.todo},
        holder=f"process {os.getpid()} on {socket.gethostname()}",
        grouped=bool(batch.identity.grouped),
        does_events=does_events,
    )
    # The shards of one run have the same key, so that they need not read each other's leases.
    key = _digest((lease.config_hash, lease.events, lease.sample, batch.shard.total, lease.grouped))
    path = hidden_sibling(folder.leases_path / f"lease.{key}-{batch.shard.number}")
    try:
        path.mkdir(parents=True)
        (path / _FILE).write_text(lease.model_dump_json())
        yield OutputFolder(folder.path, lease=path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def admit(batch: Batch) -> None:
    """Raise ConfigError if an active run disagrees with this one. With --overwrite, end that run's lease instead."""
    folder = batch.folder
    assert folder.lease
    own, lease = folder.lease, _Lease.model_validate_json((folder.lease / _FILE).read_bytes())
    key = own.suffix.rpartition("-")[0]
    for other in (own.with_name(name) for name in names_in(own.parent) if name != own.name):
        if other.suffix != own.suffix and other.suffix.startswith(key):  # It is another shard of this run.
            continue
        with suppress(FileNotFoundError):  # That run has ended meanwhile.
            if is_abandoned(other):
                _revoke(other)
            elif (rival := read_stored(_Lease, other / _FILE)) and (why := _disagreement(batch, lease, rival)):
                is_alive = is_writer_alive(other)
                if is_alive is None:  # Both times come from the file server's clock.
                    is_alive = own.stat().st_mtime - other.stat().st_mtime < ACTIVE_SECONDS
                if batch.overwrite or not is_alive:
                    _revoke(other)
                elif not _gives_way(other, own):
                    raise ConfigError(
                        f"{folder.path} is in use by another run ({rival.holder}), which {why}; "
                        "wait for it, choose another --output, or pass --overwrite to stop and replace it"
                    )


def _disagreement(batch: Batch, own: _Lease, other: _Lease) -> str | None:
    if (own.config_hash, own.grouped) != (other.config_hash, other.grouped):
        return "has other settings"
    if batch.overwrite and own.events != other.events:
        return "has other events"
    if own.grouped and own.does_events and other.does_events and not own.states.keys().isdisjoint(other.states):
        return "is at work on some of the same events"
    jobs = {job.source.number: job for job in batch.jobs}
    differing = [other.first] if other.first in jobs and _sample(jobs[other.first]) != other.sample else []
    for number in () if differing else sorted(own.states.keys() & other.states.keys()):
        if own.states[number] != other.states[number]:
            copies = {name: name.replace(own.input, other.input, 1) for name in jobs[number].source.file_names()}
            if _state(list(copies.values())) != other.states[number] or not _are_equal(copies):
                differing = [number]
                break
    return f"reads another {event_name(differing[0])}, from {other.input}" if differing else None


def _gives_way(other: Path, own: Path) -> bool:
    """Two runs that start together may each see the other. One of them waits a moment, so that only one is refused."""
    deadline = time.monotonic() + SECONDS_TO_GIVE_WAY
    while own.name < other.name and other.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return not other.exists()


def _revoke(lease: Path) -> None:
    """The rename stops this machine's processes at once. An NFS client elsewhere notices only the deletion."""
    revoked = lease.rename(hidden_sibling(lease.with_name("revoked")))
    for _ in range(3):  # Its run may be adding a file just now.
        shutil.rmtree(revoked, ignore_errors=True)


def _state(names: list[str]) -> str:
    """Changes when one of the files does, and is the same by whichever path they are reached."""
    try:
        return _digest([(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(os.stat, names)])
    except OSError:
        return ""


def _sample(job: Job) -> str:
    """A hash of the job's first stage, and of the size and both ends of each file, which is quick at any size."""
    parts: list[object] = [job.first]
    for path in filter(Path.is_file, map(Path, job.source.file_names())):
        with suppress(OSError), path.open("rb") as file:  # An event that cannot be read fails at its turn.
            start, size = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _SAMPLE_BYTES))
            parts.append((size, hashlib.sha256(start + file.read()).digest()))
    return _digest(parts)


def _are_equal(copies: dict[str, str]) -> bool:
    try:
        return all(path_hash(Path(one)) == path_hash(Path(other)) for one, other in copies.items())
    except OSError:
        return False


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
