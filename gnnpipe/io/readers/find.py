"""Find the events that a path or a glob stands for, without reading them."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import event_name
from gnnpipe.io.readers.families import HIT_PARTS, Family, Lister, Scanner
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.parts import EVENT_NUMBER, number_in_name, part_files
from gnnpipe.io.readers.source import Source as Source
from gnnpipe.io.run.dump import STAGE_FOLDER, DumpMeta, is_graph_folder, read_meta
from gnnpipe.io.tables.columns import TableLayout

_LAST_NUMBER = 2**63 - 1
# Data sets keep each Parquet table in a folder of its own, as in reco/tracker_hits/.
_TABLE_DEPTH = 3
_TABLE_SUFFIXES = (".parquet", ".pq", ".parquet.gzip", ".parquet.gz")
_MOST_WARNINGS = 3
_OTHER_TABLE = re.compile(r"(^|_)(particles|tracks|calo_hits)$")
_EXPECTED = "expected TrackML's or ACTS's CSV files, a table with x, y and z (CSV or Parquet), or PyG files"

_log = logging.getLogger(__name__)


def find_inputs(
    path: Path | str,
    before_stage: int | None = None,
    detector: Path | None = None,
    table: TableLayout | None = None,
    graphs: bool | None = None,
) -> list[Source]:
    """The events at `path`, by number. Of an event's several dumps, the input of `before_stage` is taken.

    `graphs` is whether the first stage takes edges, which decides where the input has both hits and a ready graph.
    """
    scanner = Scanner(table, prefer_graphs=bool(graphs))
    with _reading(path):
        families, folders = _search(_matches(path), scanner, prefer_dumps=bool(before_stage))
        if not families and not folders:
            raise _nothing(path, scanner, f"{_EXPECTED}, or folders with node_features.npy and edge_index.npy")
        if families and folders:
            first = families[0].folder / families[0].names[0]
            raise ConfigError(f"{path}: matches both hits ({first}) and graphs ({folders[0]}); pass one kind")
        chosen = [_choose_dump(dumps, before_stage) for dumps in _by_event(folders)]
        sources = [_graph_source(folder, position) for position, folder in enumerate(chosen)]
    return _in_order(path, sources or _listed(families, scanner, detector, graphs))


def find_events(path: Path | str, detector: Path | None, table: TableLayout | None) -> list[Source]:
    """Like `find_inputs`, but only what has hits of its own."""
    scanner = Scanner(table, prefer_graphs=False)
    with _reading(path):
        families, _ = _search(_matches(path), scanner, prefer_dumps=False)
    sources = [each for each in _listed(families, scanner, detector, False) if each.nodes or not each.is_graph]
    if not sources:
        raise _nothing(path, scanner, f"{_EXPECTED}, with their truth, not a run's tracks or dumps")
    return _in_order(path, sources)


def _nothing(path: Path | str, scanner: Scanner, expected: str) -> ConfigError:
    return ConfigError(f"{path}: no events found; {scanner.passed_over[0] if scanner.passed_over else expected}")


def _listed(families: list[Family], scanner: Scanner, detector: Path | None, graphs: bool | None) -> list[Source]:
    # Where the events have names of their own, a faulty file may well be meant as another.
    if families and all(family.kind in ("trackml", "table", "pyg") and not family.is_part for family in families):
        for cause in scanner.passed_over[:_MOST_WARNINGS]:
            _log.warning("Passing over %s", cause)
        if (more := len(scanner.passed_over) - _MOST_WARNINGS) > 0:
            _log.warning("Passing over %d more", more)
    return Lister(GeometrySource(detector), scanner.layout, graphs).sources(families)


def _in_order(path: Path | str, sources: list[Source]) -> list[Source]:
    if not sources:
        raise ConfigError(f"{path}: no events found; the table has no rows")
    sources.sort(key=attrgetter("number"))
    if sources[-1].number > _LAST_NUMBER:
        raise ConfigError(f"{sources[-1].path}: its event's number does not fit in 63 bits; rename it")
    for first, second in pairwise(sources):
        if first.number == second.number:
            names = sorted(map(str, (first.path, second.path)))
            raise ConfigError(f"{names[0]} and {names[1]} are both event {first.number}; rename or remove one")
    return sources


def find_dumps(run: Path, number: int) -> list[Source]:
    """All of one event's dumps in a run's output folder, by stage."""
    folder = run / "dump" / event_name(number)
    dumps = [_graph_source(child, number) for child in _graphs_in(folder, 1)] if folder.is_dir() else []
    return sorted((dump for dump in dumps if dump.stage is not None), key=lambda dump: dump.stage or 0)


def dump_source(folder: Path, number: int) -> Source:
    """The graph in a dump's folder, as the input of event `number`."""
    return Source(number, folder, is_graph=True, kind="dump")


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{error.filename or path}: cannot be read: {error.strerror}") from error


def _matches(pattern: Path | str) -> list[str]:
    """As text: a Path for each of a glob's many matches is slow."""
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if path.exists():
        return [str(path)]
    # TrackML's own tools name an event by the start of its files' names.
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
    matches = matches or [str(file) for part in HIT_PARTS for file in part_files(path, part)]
    if not matches:
        raise ConfigError(f"{pattern}: no such file or folder; pass a folder of events, an event's file or a glob")
    return matches


def _search(paths: list[str], scanner: Scanner, prefer_dumps: bool) -> tuple[list[Family], list[Path]]:
    """Files of events, and graph folders, sorted."""
    families: list[Family] = []
    graphs: set[Path] = set()
    named: dict[str, list[str]] = {}
    folders: set[Path] = set()
    for match in paths:
        if os.path.isdir(match):  # noqa: PTH112
            folders.add(Path(match))
        else:
            folder, name = os.path.split(match)
            named.setdefault(folder, []).append(name)
    for path in sorted(folders):
        has_dumps = (path / "dump").is_dir()
        found = [] if (prefer_dumps and has_dumps) or is_graph_folder(path) else scanner.folder(path)
        if has_dumps:  # A run's own graph files are not its input.
            found = [family for family in found if family.kind not in ("pyg", "acts_graph")]
        inside = [] if found else _graphs_in(path / "dump" if has_dumps else path, 2)
        families += found if found or inside else _tables_below(path, scanner, _TABLE_DEPTH, folders)
        graphs.update(inside)
    for folder, names in sorted(named.items()):
        if Path(folder) in folders:
            continue
        if is_graph_folder(Path(folder)) and any(name.endswith((".npy", ".json")) for name in names):
            graphs.add(Path(folder))
        else:
            families += scanner.files(Path(folder), names)
    return families, sorted(graphs)


def _tables_below(folder: Path, scanner: Scanner, depth: int, searched: set[Path]) -> list[Family]:
    families = []
    for child in sorted(_children(folder)) if depth else ():
        if not _OTHER_TABLE.search(child.name) and child not in searched and _is_open_folder(child):
            families += scanner.folder(child, _TABLE_SUFFIXES) or _tables_below(child, scanner, depth - 1, searched)
    return families


def _is_open_folder(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.R_OK | os.X_OK)


def _children(folder: Path) -> list[Path]:
    """Hidden entries are unfinished writes and other programs' notes."""
    return [child for child in folder.iterdir() if not child.name.startswith(".")]


def _graphs_in(folder: Path, depth: int) -> list[Path]:
    if is_graph_folder(folder):
        return [folder]
    if depth == 0:
        return []
    return [graph for child in _children(folder) if child.is_dir() for graph in _graphs_in(child, depth - 1)]


def _stage_in_name(folder: Path) -> re.Match[str] | None:
    """NN-TYPE, if the folder is a dump and not merely named like one."""
    match = STAGE_FOLDER.fullmatch(folder.name)
    return match if match and (EVENT_NUMBER.fullmatch(folder.parent.name) or (folder / "meta.json").exists()) else None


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
        file=folder,
        is_graph=True,
        kind="dump",
        stage=int(named["stage"]) if named and meta.stage is None else meta.stage,
        stage_type=named["type"] if named and meta.stage_type is None else meta.stage_type,
    )
