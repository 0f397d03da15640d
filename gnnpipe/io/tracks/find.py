"""Find each event's tracks in a folder, a file or a glob."""

import glob
import logging
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Event, event_name
from gnnpipe.io.readers.parts import EVENT_NUMBER
from gnnpipe.io.tracks.data_set import tracks_of_groups
from gnnpipe.io.tracks.track_file import TrackFile
from gnnpipe.tracks import Tracks

# How the files' names end, in order of preference. A run has the same tracks in all of its own formats.
_OWN = (r"tracks\.csv", r"tracks\.parquet", r"tracks\.root", r"submission[\w-]*\.csv")
_FAMILIES = (*_OWN, r"prototracks\.csv", r"tracks_ambi\.csv", r"tracks_[a-z_]+\.csv", r"tracks[_.-].*\.parquet")
_PATTERNS = [re.compile(rf"(?:.*[-_.])?{end}(?:\.gz)?", re.IGNORECASE) for end in (*_FAMILIES, r"graph\.pyg")]
_ONE_EVENT = re.compile(EVENT_NUMBER.pattern + r"(?!-?\d)", re.IGNORECASE)  # Not a range, as in event0-9.
# ColliderML's downloads are in DATA_SET/SAMPLE_tracks/data/SAMPLE_tracks.
_TABLES_BELOW = ("tracks/*.parquet", "*/tracks/*.parquet", *("*/" * depth + "*_tracks/*.parquet" for depth in range(5)))

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoundTracks:
    """`files` lists each event's files. `faults` has the errors of unreadable files, which may hold any event."""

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
                message = "Scoring files like %s. To score those like %s, pass a glob."
                _log.warning(message, family[0].name, other[0].name)
            return found
    return FoundTracks(path, {}, [])


def _families(path: Path) -> list[list[Path]]:
    """Groups of files whose names differ only in their digits, the preferred group first."""
    try:
        if path.is_dir():
            if files := tracks_of_groups(path):
                return [files]
            files = [file for file in path.iterdir() if _is_named_for_tracks(file) and not file.is_dir()]
            if (path / "dump").is_dir():  # A run whose graphs have tracks has them as CSV too.
                files = [file for file in files if file.suffix != ".pyg"]
            files = files or [file for pattern in _TABLES_BELOW for file in path.glob(pattern)]
            files = files or (list(path.glob("*.parquet")) if re.fullmatch("(.*_)?tracks", path.resolve().name) else [])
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
    """The name's position in the order of preference, or a position past its end if it is no name for tracks."""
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
    """Some hits may be unknown, so that tracks from a whole detector can be scored on a part of it."""
    unknown = ~np.isin(tracks.hit_id[tracks.track_id > 0], event.hits["hit_id"])
    if unknown.any() and unknown.all():
        raise EventError(f"{path}: none of its hit ids is in event {event.number}; are these another event's tracks?")
    if unknown.any():
        _log.warning("%s: ignoring %d hits on tracks that are not in event %d", path, unknown.sum(), event.number)
