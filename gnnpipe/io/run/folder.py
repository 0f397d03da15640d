"""The layout of an output folder."""

import errno
import fcntl
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gnnpipe.errors import GnnpipeError
from gnnpipe.event import event_name
from gnnpipe.io.atomic import PARTIAL, is_abandoned, remove, staging_in
from gnnpipe.io.run.dump import dump_folder
from gnnpipe.io.run.dump_reading import is_whole_dump
from gnnpipe.io.run.groups import GroupRecords, group_of
from gnnpipe.io.run.records import Identity, Plan, Record, read_stored, write_text
from gnnpipe.io.tracks.formats import GROUP_TEMPLATES
from gnnpipe.io.tracks.result import TRACKS_OF_GROUP

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
SECONDS_TO_WAIT_FOR_A_LOCK = 30.0


class FolderTakenError(GnnpipeError):
    """The run has lost its lease on the output folder, and can write no more."""


def tracks_file(event: int) -> str:
    return f"{event_name(event)}-tracks.csv"


def tracks_in(record: Record) -> str:
    """The file that holds the tracks of a finished event: its own, or its group's."""
    groups = filter(None, map(group_of, record.files))
    return next(map(TRACKS_OF_GROUP.format, groups), tracks_file(record.event))


def parameters_file(event: int) -> str:
    return f"{event_name(event)}-parameters.csv"


def dump_name(event: int, position: int, stage_type: str) -> str:
    return dump_folder(Path(), event, position, stage_type).as_posix()


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of a million names is slow)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_held_by_another(lock: BinaryIO) -> bool:
    """Take the lock if it is free."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return False


def _events_of(records: list[str]) -> frozenset[int]:
    return frozenset(map(int, re.findall(r"/event([0-9]+)\.json(?=/)", f"/{'/'.join(records)}/")))


def _partial(names: list[str]) -> list[str]:
    return [name for name in names if name[0] == "." and name.startswith(PARTIAL)]  # The first test is much faster.


@dataclass(frozen=True)
class Listing:
    """What the folder held at one moment. A shared file system lists a folder far faster than it finds each file.

    Attributes:
        names: The names at the top of the folder.
        recorded: The events that have a record.
        partial: The half-written files at the top and among the records.
        of_groups: The results that hold several events.
    """

    names: frozenset[str]
    recorded: frozenset[int]
    partial: tuple[str, ...]
    of_groups: tuple[str, ...]


class OutputFolder:
    """Results are named by their paths inside the folder, so that it can be moved. A run that writes has a `lease`."""

    def __init__(self, path: Path, lease: Path | None = None) -> None:
        self.path, self.lease = path, lease
        self.config_path = path / "config.yaml"
        self.summary_path = path / "summary.json"
        self.records_path = path / "records"
        self.identity_path = self.records_path / "run.json"
        self.plan_path = self.records_path / "plan.json"
        self.shards_path = self.records_path / "shards"
        self.leases_path = self.records_path / "leases"
        self.jobs_path = path / "jobs"
        self.groups = GroupRecords(self.records_path / "groups")
        self._before_names = f"{path}/"

    @contextmanager
    def under_lease(self) -> Iterator[None]:
        """This thread's changes to the folder succeed only while the lease lasts. Raises FolderTakenError."""
        assert self.lease
        try:
            with staging_in(self.lease, self.path):
                yield
        except (OSError, GnnpipeError) as error:
            if self.lease.exists():
                raise
            raise FolderTakenError(
                f"{self.path} was deleted, moved or taken over by another run, so this run has stopped writing to it"
            ) from error

    @contextmanager
    def locked(self, purpose: str = "run") -> Iterator[None]:
        """Keep other shards out while the files that all of them share are changed.

        The lock only spares shards from repeating each other's work; leases keep the results right. So this goes on
        without it if the file system has no locks, or if its holder seems to be suspended.
        """
        with (self.records_path / f"{purpose}.lock").open("ab") as file:
            deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_A_LOCK
            while _is_held_by_another(file) and time.monotonic() < deadline:
                time.sleep(0.05)
            yield

    def identity(self) -> Identity | None:
        return read_stored(Identity, self.identity_path)

    def write_identity(self, identity: Identity) -> None:
        write_text(self.identity_path, identity.model_dump_json(indent=1) + "\n")

    def plan(self) -> Plan | None:
        return read_stored(Plan, self.plan_path)

    def write_plan(self, plan: Plan) -> None:
        write_text(self.plan_path, plan.model_dump_json(indent=1) + "\n")

    def listing(self) -> Listing:
        # A record is written before its results. Listing the results first means that none can seem to lack one.
        names = names_in(self.path)
        places = {template.rpartition("/")[0] for template in GROUP_TEMPLATES} - {""}
        below = [f"{place}/{name}" for place in sorted(places) for name in names_in(self.path / place)]
        of_groups, records = tuple(filter(group_of, (*names, *below))), names_in(self.records_path)
        partial = [*_partial(names), *(f"records/{name}" for name in _partial(records))]
        return Listing(frozenset(names), _events_of(records).union(self.groups.refresh()), tuple(partial), of_groups)

    def recorded(self) -> frozenset[int]:
        return _events_of(names_in(self.records_path)).union(self.groups.refresh())

    def record(self, event: int) -> Record | None:
        """The event's record. A group's is found only if it was there at the last `listing` or `recorded`."""
        if in_groups := self.groups.records(event):
            return max(in_groups, key=lambda record: record.began or 0.0)
        record = read_stored(Record, self._record_path(event))
        return record if record and record.event == event else None

    def records(self) -> dict[int, Record]:
        return {record.event: record for record in self.records_of(sorted(self.recorded()))}

    def records_of(self, events: Iterable[int]) -> Iterator[Record]:
        return filter(None, map(self.record, events))

    def write_record(self, record: Record, *, lasting: bool = False) -> None:
        """A claim must be `lasting`, or a crash could leave files with no record. Losing a commit only repeats work."""
        text = record.model_dump_json(exclude_none=True) + "\n"
        write_text(Path(self._record_path(record.event)), text, lasting=lasting)

    def write_records(self, records: Sequence[Record], *, grouped: bool, lasting: bool = False) -> None:
        """Write the records of a group all at once, or else each in a file of its own."""
        if grouped:
            self.groups.write(records, lasting=lasting)
        for record in () if grouped else records:
            self.write_record(record, lasting=lasting)

    def unsound(self, listing: Listing, events: Iterable[int]) -> set[str]:
        """The files of groups that must go, so that the data sets hold each of these events whole and only once.

        They were never committed, or have lost their records or a file beside them, or hold an event that was made
        again elsewhere.
        """
        held = self.groups.holding(events)
        groups = {name: group for name in listing.of_groups if (group := group_of(name))}
        # A group that has no records may hold any event.
        doubted = {group for group in groups.values() if group in held or self.groups.events_of(group) is None}
        unsound = {group for group in doubted if not self._is_sound(group)}
        return {name for name, group in groups.items() if group in unsound}

    def _is_sound(self, group: str) -> bool:
        records = [self.groups.record_in(group, event) for event in self.groups.events_of(group) or ()]
        # An event that failed in this group may since have been done in another, and then given a dump with this one.
        done = [each for each in records if each and each.status == "done" and group in map(group_of, each.files)]
        files = [name for name in done[0].files if group_of(name) == group] if done else []
        if not files or None in records or self.intact(done[0], files) != files:
            return False
        again = (self.record(record.event) for record in done if len(self.groups.holding([record.event])) > 1)
        return all(latest and latest.status == "done" and files[0] in latest.files for latest in again)

    def holds(self, name: str) -> bool:
        return self.size(name) is not None

    def size(self, name: str) -> int | None:
        try:
            return os.stat(self._before_names + name).st_size  # noqa: PTH116 (once a file of every event)
        except OSError:
            return None

    def intact(self, record: Record, names: list[str]) -> list[str]:
        """The results among `names` that are there and whole: a file by its recorded size, a dump by its headers."""
        return [
            name
            for name in names
            if (size := self.size(name)) is not None
            and (is_whole_dump(self.path / name) if name.startswith("dump/") else record.sizes.get(name, size) == size)
        ]

    def is_finished(self, record: Record, config_hash: str) -> bool:
        """Whether the event is done and still has its results. Dumps count only if there is nothing else."""
        results = [name for name in record.files if not name.startswith("dump/")] or record.files[-1:]
        return record.is_done_for(config_hash) and self.intact(record, results) == results

    def clear(self, records: Iterable[Record], keep: Collection[str] = ()) -> dict[int, tuple[str, ...]]:
        """Delete events' files, and then their records. Those in `keep` stay, keep a record, and are returned."""
        kept = {}
        for record in records:
            kept[record.event] = tuple(name for name in record.files if name in keep)
            for name in set(record.files).difference(kept[record.event]):
                self.delete(name)
            if kept[record.event]:
                self.write_record(Record(event=record.event, status="started", files=list(kept[record.event])))
            else:
                remove(Path(self._record_path(record.event)))
        self.groups.forget(kept)
        return kept

    def sweep(self, listing: Listing, events: Iterable[int] = ()) -> None:
        """Delete what killed runs left half written, but nothing of a run that may still be going."""
        dumped = set(names_in(self.path / "dump"))
        dumps = [f"dump/{name}" for name in map(event_name, events) if name in dumped] if dumped else []
        in_dumps = [f"{at}/{name}" for at in dumps for name in _partial(names_in(self.path / at))]
        for name in (*listing.partial, *in_dumps):
            with suppress(FileNotFoundError):
                if is_abandoned(self.path / name):
                    self.delete(name)

    def delete(self, name: str) -> None:
        remove(path := self.path / name)
        if name.startswith("dump/"):
            with suppress(OSError):  # The event's folder may hold other dumps, or a user's files.
                path.parent.rmdir()

    def _record_path(self, event: int) -> str:
        return f"{self._before_names}records/{event_name(event)}.json"
