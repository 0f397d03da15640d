"""Find each event's tracks in a folder, a file or a glob.

One file of tracks, in any format that gnnpipe or ACTS writes. Its format is told by its contents.
"""

import glob
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Array, Event, event_name
from gnnpipe.io.checks import as_floats, as_integers, blaming, require_shape
from gnnpipe.io.readers.acts_parquet import event_numbers
from gnnpipe.io.readers.parts import EVENT_NUMBER
from gnnpipe.io.tables.csv import column_key, column_names, read_table
from gnnpipe.io.tables.parquet import parquet_columns
from gnnpipe.io.tables.torch_file import open_archive
from gnnpipe.io.tracks.acts import MEASUREMENT_LIST, read_listed_tracks, read_prototracks, read_track_summaries
from gnnpipe.io.tracks.parquet import read_columns
from gnnpipe.io.tracks.result import VERSION_KEY, check_version
from gnnpipe.io.tracks.root import read_tree
from gnnpipe.tracks import PARAMETER_COLUMNS, PARAMETER_DTYPES, TRACK_DTYPES, Tracks, parameter_table

Kind = Literal["csv", "parquet", "root", "pyg", "prototracks", "summaries", "lists"]
Columns = Mapping[str, Array]

_EVENT: dict[str, DTypeLike] = {"event_id": np.int64}
_KNOWN = {column_key(name) for name in (*TRACK_DTYPES, *_EVENT, "measurementId", MEASUREMENT_LIST)}


class TrackFile:
    """Everything raises EventError. A table of several events is read once, and kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._shared: tuple[Columns, Columns | None] | None = None

    @cached_property
    def kind(self) -> Kind:
        with blaming(self.path), self.path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            names = dict(parquet_columns(self.path))
            return "lists" if names.keys() & {"hit_ids", "measurement_ids"} else "parquet"
        if start in (b"root", b"PK\x03\x04"):
            return "root" if start == b"root" else "pyg"
        keys = set(map(column_key, column_names(self.path, lambda name: column_key(name) in _KNOWN, 2)))
        if column_key(MEASUREMENT_LIST) in keys:
            return "summaries"
        return "prototracks" if "measurementid" in keys and "hitid" not in keys else "csv"

    def events(self) -> list[int] | None:
        """None if the file does not say."""
        if self.kind == "lists":
            return event_numbers(self.path)
        if self.kind in ("prototracks", "summaries"):
            return None
        hits, _ = self._tables()
        return np.unique(hits["event_id"]).tolist() if "event_id" in hits else None

    def read(self, event: Event) -> Tracks:
        """With their parameters, where the file or its companion has them."""
        readers = {"prototracks": read_prototracks, "summaries": read_track_summaries, "lists": read_listed_tracks}
        if self.kind in readers:
            return readers[self.kind](self.path, event)
        hits, parameters = self._tables()
        if self._shared:
            hits, parameters = _rows_of(hits, event.number), parameters and _rows_of(parameters, event.number)
        return Tracks.from_columns(hits, parameters)

    def _tables(self) -> tuple[Columns, Columns | None]:
        if self._shared:
            return self._shared
        hits, parameters = _read_pyg(self.path) if self.kind == "pyg" else self._read_flat()
        if len(np.unique(hits.get("event_id", ()))) > 1:
            self._shared = hits, parameters
        return hits, parameters

    def _read_flat(self) -> tuple[Columns, Columns | None]:
        hits, fits, optional = _EVENT | TRACK_DTYPES, _EVENT | PARAMETER_DTYPES, ("event_id", "order")
        if self.kind == "root":
            if (table := read_tree(self.path, "tracks", hits, optional)) is None:
                raise EventError(f"{self.path}: it has no tree named tracks, with the branches hit_id and track_id")
            return table, read_tree(self.path, "parameters", fits, optional)
        read = read_columns if self.kind == "parquet" else read_table
        beside = self.path.with_name(self.path.name.replace("-tracks.", "-parameters."))
        table = read(self.path, hits, optional)
        return table, read(beside, fits, optional) if beside != self.path and beside.exists() else None


def _rows_of(table: Columns, number: int) -> Columns:
    own = table["event_id"] == number if "event_id" in table else slice(0)
    return {name: column[own] for name, column in table.items()}


def _read_pyg(path: Path) -> tuple[Columns, Columns | None]:
    with open_archive(path) as archive:
        fields = archive.fields
        check_version(fields.get(VERSION_KEY))
        hits = {}
        for name in ("hit_id", "track_id"):
            if fields.get(name) is None:
                raise EventError(f"it has no {name}, so it holds no tracks")
            hits[name] = as_integers(archive.array(fields[name], name), np.int64, name)
            require_shape(hits[name], (hits["hit_id"].size,), name)
        if fields.get("track_parameters") is None:
            return hits, None
        fits = as_floats(archive.array(fields["track_parameters"], "track_parameters"), np.float32, "track_parameters")
        require_shape(fits, ("T", len(PARAMETER_COLUMNS)), "track_parameters")
        return hits, parameter_table(fits)


# How the files' names end, in order of preference. A run has the same tracks in all of its own formats.
_OWN = (r"tracks\.csv", r"tracks\.parquet", r"tracks\.root", r"submission[\w-]*\.csv")
_FAMILIES = (*_OWN, r"prototracks\.csv", r"tracks_ambi\.csv", r"tracks_[a-z_]+\.csv", r"tracks[_.-].*\.parquet")
_PATTERNS = [re.compile(rf"(?:.*[-_.])?{end}(?:\.gz)?", re.IGNORECASE) for end in (*_FAMILIES, r"graph\.pyg")]
_ONE_EVENT = re.compile(EVENT_NUMBER.pattern + r"(?!-?\d)", re.IGNORECASE)  # Not a range, as in event0-9.
_TABLES_BELOW = ("tracks/*.parquet", "*/tracks/*.parquet")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoundTracks:
    """`files` are by event. `faults` say why files could not be made out; any event may have been in those."""

    path: Path
    files: dict[int, list[TrackFile]]
    faults: list[str]

    @property
    def exists(self) -> bool:
        return bool(self.files or self.faults)

    def read(self, event: Event) -> Tracks:
        """Raises EventError."""
        files = self.files.get(event.number, [])
        if len(files) > 1:
            raise EventError(f"{files[0].path} and {files[1].path.name} both hold the event's tracks; remove one")
        if not files:
            raise EventError(self.faults[0] if self.faults else self._absence(event.number))
        tracks = files[0].read(event)
        _check_hits_are_known(files[0].path, tracks, event)
        return tracks

    def _absence(self, number: int) -> str:
        other = next(iter(self.files.values()))[0].path
        fault = f"{self.path}: the event's tracks are missing"
        if EVENT_NUMBER.search(other.name):
            fault = f"{other.with_name(EVENT_NUMBER.sub(event_name(number), other.name))}: the file is missing"
        return f"{fault}; reconstruct the event, or leave it out with --events"


def find_tracks(path: Path | str, numbers: Collection[int]) -> FoundTracks:
    """The tracks of these events, all from files of one kind. Raises ConfigError if there is no such path."""
    path = Path(path)
    families = _families(path)
    for family in families:
        found = _by_event(path, family, numbers)
        if found.exists:
            place = _place(family[0])
            rivals = (each for each in families if place >= len(_OWN) or _place(each[0]) == place)
            if other := next((each for each in rivals if each is not family), None):
                message = "Scoring %s and its like; for %s and its like, name them in a glob."
                _log.warning(message, family[0].name, other[0].name)
            return found
    return FoundTracks(path, {}, [])


def _families(path: Path) -> list[list[Path]]:
    """Files whose names differ only in their digits, the preferred first. Those that the user named may be any."""
    try:
        if path.is_dir():
            files = [file for file in path.iterdir() if _is_named_for_tracks(file) and not file.is_dir()]
            if (path / "dump").is_dir():  # A run whose graphs have tracks has them as CSV too.
                files = [file for file in files if file.suffix != ".pyg"]
            files = files or [file for pattern in _TABLES_BELOW for file in path.glob(pattern)]
            files = files or (list(path.glob("*.parquet")) if path.resolve().name == "tracks" else [])
        else:
            files = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            if not files:
                raise ConfigError(f"{path}: no such file or folder; pass a run's output folder, tracks files or a glob")
            files = [file for file in files if _is_named_for_tracks(file)] or [
                file for file in files if not file.is_dir()
            ]
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from error
    families = defaultdict(list)
    for file in sorted(files):
        if not file.name.startswith("."):
            stem = re.sub(r"\d|\.gz$", "", file.name.lower())
            families[_place(file), not _ONE_EVENT.search(file.name), stem].append(file)
    return [families[rank] for rank in sorted(families)]


def _place(file: Path) -> int:
    """In the order of preference; past its end if this is no name for tracks."""
    return next((place for place, pattern in enumerate(_PATTERNS) if pattern.fullmatch(file.name)), len(_PATTERNS))


def _is_named_for_tracks(file: Path) -> bool:
    return _place(file) < len(_PATTERNS)


def _by_event(path: Path, family: list[Path], numbers: Collection[int]) -> FoundTracks:
    """A file that neither is named for an event nor names one belongs to the only event, if there is only one."""
    files, faults = defaultdict(list), []
    for file in map(TrackFile, family):
        named = _ONE_EVENT.search(file.path.name)
        try:
            own = [int(named[1])] if named else file.events()
        except EventError as error:
            faults.append(str(error))
            continue
        if own is None and len(numbers) == 1:
            own = list(numbers)
        for number in own or ():
            if number in numbers:
                files[number].append(file)
    return FoundTracks(path, dict(files), faults)


def _check_hits_are_known(path: Path, tracks: Tracks, event: Event) -> None:
    """Some unknown hits are fair: tracks from a whole detector can be scored on a part of it."""
    unknown = ~np.isin(tracks.hit_id[tracks.track_id > 0], event.hits["hit_id"])
    if unknown.any() and unknown.all():
        raise EventError(f"{path}: none of its hit ids is in event {event.number}; are these another event's tracks?")
    if unknown.any():
        _log.warning("%s: ignoring %d hits on tracks that are not in event %d", path, unknown.sum(), event.number)
