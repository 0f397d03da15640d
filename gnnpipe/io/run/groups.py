"""The records of a run with groups: one file in records/groups for each group, named like the group's results.

Its first line lists the events, so that a shard need not read the others' records. Each further line is a `Record`. An
event that is tried again in another group is in both files, and its latest record counts.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from gnnpipe.io.atomic import remove
from gnnpipe.io.run.records import Record, write_text
from gnnpipe.io.tracks.formats import GROUP_FILE
from gnnpipe.io.tracks.result import GROUP_NAME

_SUFFIX = ".jsonl"
_GROUP_FILE, _GROUP_NAME = re.compile(GROUP_FILE), re.compile(GROUP_NAME)

State = tuple[int, int, int]


class _Header(BaseModel):
    version: Literal[1] = 1
    events: list[int]


def group_name(events: Iterable[int]) -> str:
    """The lowest event, the highest, and digits that depend on all of them. Other events never get the same name."""
    numbers = sorted(events)
    digits = int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:8]) % 10**9
    return f"group{numbers[0]:09d}-{numbers[-1]:09d}-{digits:09d}"


def group_of(file: str) -> str | None:
    """The name of the group whose result this is, if it is a group's."""
    match = _GROUP_NAME.search(file) if "group" in file and _GROUP_FILE.fullmatch(file) else None
    return match[0] if match else None


class GroupRecords:
    """It knows which group has which events as of the last `refresh`. Records are read as they are now."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._headers: dict[str, tuple[State, list[int]]] = {}
        self._groups: dict[int, list[str]] | None = None

    def __reduce__(self) -> tuple[type["GroupRecords"], tuple[Path]]:
        return GroupRecords, (self.path,)

    def refresh(self) -> Collection[int]:
        """Returns the events that have a record."""
        headers, groups = {}, defaultdict(list)
        names = os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208
        for name in (name.removesuffix(_SUFFIX) for name in sorted(names) if _GROUP_NAME.match(name)):
            with suppress(FileNotFoundError, ValidationError):  # A damaged file counts as a lost one.
                known, state = self._headers.get(name), self._state(name)
                headers[name] = known if known and known[0] == state else (state, self._header(name).events)
                for event in headers[name][1]:
                    groups[event].append(name)
        self._headers, self._groups = headers, dict(groups)
        return groups.keys()

    def holding(self, events: Iterable[int]) -> dict[str, State]:
        """The groups that have any of these events, with something that changes whenever their records do."""
        return {name: self._headers[name][0] for event in events for name in self._groups_of(event)}

    def events_of(self, group: str) -> list[int] | None:
        """None if the group has no file of records."""
        return self._headers[group][1] if group in self._headers else None

    def records(self, event: int) -> list[Record]:
        """The event's record in each of its groups."""
        return [record for name in self._groups_of(event) if (record := self.record_in(name, event))]

    def record_in(self, group: str, event: int) -> Record | None:
        try:
            record = Record.model_validate_json(_lines(self._file(group), self._state(group)).get(event, b""))
        except (FileNotFoundError, ValidationError):
            return None
        return record if record.event == event else None

    def write(self, records: Sequence[Record], *, lasting: bool, group: str | None = None) -> None:
        events = [record.event for record in records]
        lines = [_Header(events=events), *records]
        text = "".join(line.model_dump_json(exclude_none=True) + "\n" for line in lines)
        write_text(Path(self._file(group or group_name(events))), text, lasting=lasting)

    def forget(self, events: Collection[int]) -> None:
        """Take these events' records out of every group."""
        self.refresh()
        for group in self.holding(events):
            others = (self.record_in(group, event) for event in self._headers[group][1] if event not in events)
            if kept := list(filter(None, others)):
                self.write(kept, lasting=True, group=group)
            else:
                remove(Path(self._file(group)))
        self.refresh()

    def _groups_of(self, event: int) -> Sequence[str]:
        if self._groups is None:
            self.refresh()
        return (self._groups or {}).get(event, ())

    def _file(self, group: str) -> str:
        return f"{self.path}/{group}{_SUFFIX}"

    def _state(self, group: str) -> State:
        state = os.stat(self._file(group))  # noqa: PTH116 (once an event)
        return state.st_ino, state.st_size, state.st_mtime_ns

    def _header(self, group: str) -> _Header:
        with Path(self._file(group)).open("rb") as file:
            return _Header.model_validate_json(file.readline())


@lru_cache(maxsize=256)
def _lines(path: str, _state: State) -> dict[int, bytes]:
    first, *lines = Path(path).read_bytes().split(b"\n")
    return dict(zip(_Header.model_validate_json(first).events, lines, strict=False))
