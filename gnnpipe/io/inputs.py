"""Find the events that a path or a glob stands for, without reading them."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Event, event_name
from gnnpipe.io.dump import STAGE_FOLDER, DumpMeta, is_graph_folder, read_dump, read_meta
from gnnpipe.io.geometry_source import GeometrySource
from gnnpipe.io.table_layout import TableLayout
from gnnpipe.io.trackml import PART_NAME, part_files, read_event
from gnnpipe.snapshot import Snapshot

_EVENT_NUMBER = re.compile(r"event[-_]?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """One event's input: a hits file, or a graph folder and, if it is a dump, the stage that wrote it."""

    number: int
    path: Path
    is_graph: bool = False
    stage: int | None = None
    stage_type: str | None = None
    geometry: GeometrySource = field(default_factory=GeometrySource, compare=False, repr=False)

    @property
    def name(self) -> str:
        return event_name(self.number)

    def read(self) -> Event | Snapshot:
        """Raises EventError. Never opens a truth file."""
        return read_dump(self.path) if self.is_graph else read_event(self.path, self.number, geometry=self.geometry)

    def files(self) -> list[Path]:
        """All that `read` depends on."""
        if self.is_graph:
            return sorted([*self.path.glob("[!.]*.npy"), *self.path.glob("meta.json")])
        cells = part_files(self.path, "cells")
        detectors = self.geometry.file_for(self.path) if cells else None
        return [self.path, *cells, *([detectors] if detectors else [])]


def find_inputs(
    path: Path | str,
    before_stage: int | None = None,
    detector: Path | None = None,
    table: TableLayout | None = None,
    graphs: bool | None = None,
) -> list[Source]:
    """The events at `path`, by number. Of an event's several dumps, the input of `before_stage` is taken."""
    with _reading(path):
        files, graphs = _search(_matches(path), prefer_dumps=bool(before_stage))
        if not files and not graphs:
            raise ConfigError(
                f"{path}: no events found; expected files such as event000000001-hits.csv[.gz], "
                "or folders with node_features.npy and edge_index.npy"
            )
        if files and graphs:
            raise ConfigError(f"{path}: matches both hits ({files[0]}) and graphs ({graphs[0]}); pass one kind")
        chosen = [_choose_dump(dumps, before_stage) for dumps in _by_event(graphs)]
        sources = [_graph_source(folder, position) for position, folder in enumerate(chosen)]
    geometry = GeometrySource(detector)
    sources += [Source(number_in_name(file.name, at), file, geometry=geometry) for at, file in enumerate(files)]
    sources.sort(key=lambda source: source.number)
    for first, second in pairwise(sources):
        if first.number == second.number:
            raise ConfigError(f"{first.path} and {second.path} are both event {first.number}; rename or remove one")
    return sources


def holds_hits(path: Path | str) -> bool:
    """Whether `find_inputs` would find any hits file. Raises ConfigError if there is no such path."""
    with _reading(path):
        return bool(_search(_matches(path), prefer_dumps=False)[0])


def find_dumps(run: Path, number: int) -> list[Source]:
    """All of one event's dumps in a run's output folder, by stage."""
    folder = run / "dump" / event_name(number)
    dumps = [_graph_source(child, number) for child in _graphs_in(folder, 1)] if folder.is_dir() else []
    return sorted((dump for dump in dumps if dump.stage is not None), key=lambda dump: dump.stage or 0)


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{error.filename or path}: cannot be read: {error.strerror}") from error


def _matches(pattern: Path | str) -> list[Path]:
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if path.exists():
        return [path]
    # TrackML's own tools name an event by the start of its files' names.
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)] or part_files(path, "hits")  # noqa: PTH207
    if not matches:
        raise ConfigError(f"{pattern}: no such file or folder; pass a folder of events, an event's file or a glob")
    return matches


def _search(paths: list[Path], prefer_dumps: bool) -> tuple[list[Path], list[Path]]:
    """Hits files and graph folders, sorted."""
    files: set[Path] = set()
    graphs: set[Path] = set()
    other_tables: set[Path] = set()
    for path in paths:
        if path.is_dir():
            hits = [] if prefer_dumps and (path / "dump").is_dir() else _hits_in(path)
            files.update(hits)
            if not hits:
                graphs.update(_graphs_in(path / "dump" if (path / "dump").is_dir() else path, 2))
        elif match := PART_NAME.fullmatch(path.name):
            files.update([path] if match["part"] == "hits" else part_files(path, "hits"))
        elif path.name.lower().endswith((".csv", ".csv.gz")):
            other_tables.add(path)
        elif is_graph_folder(path.parent):
            graphs.add(path.parent)
    # Beside recognised events, another table is something like detectors.csv.
    return sorted(files if files or graphs else other_tables), sorted(graphs)


def _children(folder: Path) -> list[Path]:
    """Hidden entries are unfinished writes and other programs' notes."""
    return [child for child in folder.iterdir() if not child.name.startswith(".")]


def _hits_in(folder: Path) -> list[Path]:
    return [file for file in _children(folder) if (match := PART_NAME.fullmatch(file.name)) and match["part"] == "hits"]


def _graphs_in(folder: Path, depth: int) -> list[Path]:
    if is_graph_folder(folder):
        return [folder]
    if depth == 0:
        return []
    return [graph for child in _children(folder) if child.is_dir() for graph in _graphs_in(child, depth - 1)]


def _stage_in_name(folder: Path) -> re.Match[str] | None:
    """NN-TYPE, if the folder is a dump and not merely named like one."""
    match = STAGE_FOLDER.fullmatch(folder.name)
    return match if match and (_EVENT_NUMBER.fullmatch(folder.parent.name) or (folder / "meta.json").exists()) else None


def _by_event(graphs: list[Path]) -> list[list[Path]]:
    groups: dict[Path, list[Path]] = {}
    for folder in graphs:
        groups.setdefault(folder.parent if _stage_in_name(folder) else folder, []).append(folder)
    return list(groups.values())


def _choose_dump(dumps: list[Path], before_stage: int | None) -> Path:
    if len(dumps) == 1:
        return dumps[0]
    stages = [int(folder.name.partition("-")[0]) for folder in dumps]
    is_unbroken = len(stages) > 2 and stages == list(range(stages[0], stages[-1] + 1))
    dumped = f"{stages[0]} to {stages[-1]}" if is_unbroken else ", ".join(map(str, stages))
    remedy = f"pass --from with a stage that follows a dumped one ({dumped}), or --input {dumps[-1]}"
    if before_stage is None:
        raise ConfigError(f"{dumps[0].parent} holds the dumps of {len(dumps)} stages; {remedy}")
    if before_stage == 0:
        raise ConfigError(f"{dumps[0].parent} holds dumps, but stage 0 starts from the events themselves; {remedy}")
    if stages.count(before_stage - 1) != 1:
        count = "several dumps" if before_stage - 1 in stages else "no dump"
        raise ConfigError(
            f"{dumps[0].parent} has {count} of stage {before_stage - 1}, the input of stage {before_stage}; {remedy}"
        )
    return dumps[stages.index(before_stage - 1)]


def _graph_source(folder: Path, position: int) -> Source:
    try:
        meta = read_meta(folder)
    except EventError:
        # Reading the event raises this again, and then it stops no other event.
        meta = DumpMeta()
    absolute = folder.absolute()
    named = _stage_in_name(absolute)
    number = number_in_name(absolute.parent.name if named else absolute.name, position)
    return Source(
        number=number if meta.event is None else meta.event,
        path=folder,
        is_graph=True,
        stage=int(named["stage"]) if named and meta.stage is None else meta.stage,
        stage_type=named["type"] if named and meta.stage_type is None else meta.stage_type,
    )


def number_in_name(name: str, default: int) -> int:
    match = _EVENT_NUMBER.search(name)
    return int(match[1]) if match else default
