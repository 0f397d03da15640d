"""Read a run's output folder without torch, making do with whichever of its files are there."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import EventRanges, event_name
from gnnpipe.io.run.dump import STAGE_FOLDER
from gnnpipe.io.run.dump_reading import Dump
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from gnnpipe.io.tracks.result import TRACKS_OF_GROUP
from gnnpipe.roles import Role, released_role
from gnnpipe.tracks import Tracks

EVENT_FOLDER = re.compile(r"event(\d+)")
_TRACKS_FILE = re.compile(r"event(\d+)-tracks\.csv(\.gz)?")
_NO_SETTINGS = ("type", "name", "dump", "train")


@dataclass(frozen=True)
class StageInfo:
    """One stage of a stored run. `settings` are those that decide results, where a hash may stand for a model file."""

    position: int
    type: str
    name: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    recorded_role: Role | None = None

    @property
    def role(self) -> Role:
        """What the stage does to a graph. Older runs and bare dumps record no role, so their type is looked up."""
        return self.recorded_role or released_role(self.type)

    @property
    def label(self) -> str:
        return f"stage {self.position} ({self.name or self.type})"

    @property
    def heading(self) -> dict[str, Any]:
        return {"position": self.position, "name": self.name, "type": self.type}

    @property
    def cut(self) -> float | None:
        """The threshold on the edges' scores, if this stage applies one."""
        cut = self.settings.get("cut")
        return float(cut) if self.role.built_in == "score_cut" and isinstance(cut, int | float) else None


class RunFolder:
    """A run's output folder. `dump_root` is for dumps that were moved out of it."""

    def __init__(self, path: Path | str, dump_root: Path | None = None) -> None:
        self.path = Path(path)
        self._dump_root = dump_root or self.path / "dump"

    @cached_property
    def config(self) -> dict[str, Any]:
        """config.yaml as plain values, or nothing if it is absent or damaged. No code that it names is imported."""
        import yaml

        try:
            content = yaml.load((self.path / "config.yaml").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (OSError, yaml.YAMLError, ValueError, RecursionError):
            return {}
        return content if isinstance(content, dict) else {}

    @cached_property
    def summary(self) -> dict[str, Any]:
        try:
            content = json.loads((self.path / "summary.json").read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return content if isinstance(content, dict) else {}

    @cached_property
    def records(self) -> dict[int, Record]:
        return OutputFolder(self.path).records()

    @cached_property
    def stages(self) -> list[StageInfo]:
        """The stages in order. Without the run's records and config, only the dumped stages are known."""
        identity, written = OutputFolder(self.path).identity(), _entries(self.config)
        listed = identity.stages if identity else written
        if not listed:
            folders = (each for number in self.events for each in self.dump_folders(number).items())
            types = {position: folder.name.partition("-")[2] for position, folder in folders}
            return [StageInfo(position, kind) for position, kind in sorted(types.items())]
        # The summary has the plain type of a stage that the config names by its import path.
        named = next((each for each in (_entries(self.summary), written) if len(each) == len(listed)), listed)
        roles = dict(enumerate(identity.roles or ())) if identity else {}
        return [
            StageInfo(
                position,
                str(names.get("type")),
                None if names.get("name") is None else str(names["name"]),
                {key: value for key, value in entry.items() if key not in _NO_SETTINGS},
                roles.get(position),
            )
            for position, (entry, names) in enumerate(zip(listed, named, strict=True))
        ]

    @cached_property
    def events(self) -> list[int]:
        """The numbers of the events that were finished, or that have tracks or dumps."""
        done = {number for number, record in self.records.items() if record.status == "done"}
        return sorted({*done, *self._tracks_files, *self._event_folders})

    def stage_at(self, position: int, stage_type: str | None = None) -> StageInfo:
        known = (stage for stage in self.stages if stage.position == position)
        return next(known, StageInfo(position, stage_type or "unknown"))

    def find_stage(self, wanted: int | str) -> StageInfo:
        """Find a stage by its name, position, dump folder or type. Raises ConfigError."""
        wanted = str(wanted)
        found = [stage for stage in self.stages if wanted == stage.name] or [
            stage
            for stage in self.stages
            if wanted
            in (str(stage.position), f"{stage.position:02d}", f"{stage.position:02d}-{stage.type}", stage.type)
        ]
        if len(found) == 1:
            return found[0]
        choices = ", ".join(stage.name or f"{stage.position:02d}-{stage.type}" for stage in found or self.stages)
        fault = f"has {len(found)} stages of type {wanted}" if found else f"has no stage {wanted!r}"
        raise ConfigError(f"{self.path} {fault}; choose from {choices or 'none'}")

    def find_event(self, wanted: int | str | None) -> int:
        """Find an event by its number or name, which a run of one event does not need. Raises ConfigError."""
        digits = re.fullmatch(r"(?:event)?(\d{1,18})", str(wanted))
        if wanted is None and len(self.events) == 1:
            return self.events[0]
        if digits and int(digits[1]) in self.events:
            return int(digits[1])
        if digits and (record := self.records.get(int(digits[1]))) and record.cause:
            raise ConfigError(f"{self.path}: event {wanted} failed: {record.cause}")
        fault = "needs --event" if wanted is None else f"has no event {wanted}"
        raise ConfigError(f"{self.path} {fault}; it has {EventRanges.of(self.events) if self.events else 'none'}")

    def dump_folders(self, event: int) -> dict[int, Path]:
        return stage_folders(self._event_folders.get(event, self._dump_root / event_name(event)))

    def dumps(self, event: int) -> dict[int, Dump]:
        return {position: Dump.open(folder) for position, folder in self.dump_folders(event).items()}

    def tracks_path(self, event: int) -> Path | None:
        return self._tracks_files.get(event)

    def tracks(self, event: int) -> Tracks | None:
        """The event's tracks, with their parameters if the run fitted them."""
        from gnnpipe.io.tracks.tables import read_own_tracks  # Arrow is slow to import.

        return None if (path := self.tracks_path(event)) is None else read_own_tracks(path, event)

    def setting_path(self, key: str) -> Path | None:
        value = self.config.get(key)
        return self.path / value if isinstance(value, str) else None

    @cached_property
    def _tracks_files(self) -> dict[int, Path]:
        files = _numbered(self.path, _TRACKS_FILE)
        if (self.path / TRACKS_OF_GROUP).parent.is_dir():
            from gnnpipe.io.tracks.data_set import tracks_of_groups
            from gnnpipe.io.tracks.parquet import rows_by_event

            for path in tracks_of_groups(self.path):
                with suppress(EventError):  # Its events count as missing.
                    files |= dict.fromkeys(rows_by_event(path) or (), path)
        return files

    @cached_property
    def _event_folders(self) -> dict[int, Path]:
        return {number: path for number, path in _numbered(self._dump_root, EVENT_FOLDER).items() if path.is_dir()}


class EventFolder(RunFolder):
    """One event's dumps, outside any run and under any name."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        named = EVENT_FOLDER.search(path.absolute().name)
        recorded = Dump.open(next(iter(stage_folders(path).values()))).meta.event
        self._event_folders = {recorded if recorded is not None else int(named[1]) if named else 0: path}


def stage_folders(event_folder: Path) -> dict[int, Path]:
    return {position: path for position, path in _numbered(event_folder, STAGE_FOLDER).items() if path.is_dir()}


def holds_a_run(path: Path) -> bool:
    marks = ("summary.json", "records", "dump")
    return any((path / name).exists() for name in marks) or bool(_numbered(path, _TRACKS_FILE))


def _numbered(folder: Path, pattern: re.Pattern[str]) -> dict[int, Path]:
    children = folder.iterdir() if folder.is_dir() else ()
    return dict(sorted((int(match[1]), child) for child in children if (match := pattern.fullmatch(child.name))))


def _entries(content: Mapping[str, Any]) -> list[dict[str, Any]]:
    stages = content.get("stages")
    return stages if isinstance(stages, list) and all(isinstance(stage, dict) for stage in stages) else []
