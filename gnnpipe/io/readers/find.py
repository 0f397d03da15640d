"""Find the events that a path or a glob stands for, without reading them."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.dumps import children, graph_sources, graphs_in
from gnnpipe.io.readers.dumps import dump_source as dump_source
from gnnpipe.io.readers.dumps import find_dumps as find_dumps
from gnnpipe.io.readers.families import Family, Scanner, hit_parts
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.parts import part_files
from gnnpipe.io.readers.source import Options
from gnnpipe.io.readers.source import Source as Source
from gnnpipe.io.run.dump import is_graph_folder
from gnnpipe.io.tables.columns import TableLayout

_LAST_NUMBER = 2**63 - 1
# Data sets keep each Parquet table in a folder of its own, as in reco/tracker_hits/, and downloads add more levels.
_TABLE_DEPTH = 5
_TABLE_SUFFIXES = (".parquet", ".pq", ".parquet.gzip", ".parquet.gz")
_OTHER_TABLE = re.compile(r"(^|_)(particles|tracks|calo_hits|links)$")
_EXPECTED = (
    "expected TrackML's or ACTS's CSV files, a table with x, y and z (CSV, Parquet or ROOT), EDM4hep or PyG files"
)


def find_inputs(
    path: Path | str,
    before_stage: int | None = None,
    detector: Path | None = None,
    table: TableLayout | None = None,
    graphs: bool | None = None,
) -> list[Source]:
    """The events at `path`, by number. Of an event's several dumps, the input of `before_stage` is taken.

    `graphs` says whether the first stage takes edges. It decides what is read of an event with both hits and a graph.
    """
    scanner = Scanner(Options(table or TableLayout(), GeometrySource(detector), graphs))
    with _reading(path):
        families, folders = _search(_matches(path), scanner, prefer_dumps=bool(before_stage))
        if not families and not folders:
            raise _nothing(path, scanner, f"{_EXPECTED}, or folders with node_features.npy and edge_index.npy")
        if families and folders:
            first = families[0].folder / families[0].names[0]
            raise ConfigError(f"{path}: matches both hits ({first}) and graphs ({folders[0]}); pass one kind")
        sources = graph_sources(folders, before_stage)
    return _in_order(path, sources or scanner.sources(families))


def find_events(path: Path | str, detector: Path | None, table: TableLayout | None) -> list[Source]:
    """Like `find_inputs`, but without the graphs that have no file of hits."""
    scanner = Scanner(Options(table or TableLayout(), GeometrySource(detector), graphs=False))
    with _reading(path):
        families, _ = _search(_matches(path), scanner, prefer_dumps=False)
    found = scanner.sources(families)
    sources = [each for each in found if each.nodes or not each.is_graph]
    if not families or (found and not sources):
        raise _nothing(path, scanner, f"{_EXPECTED}, with their truth, not a run's tracks or dumps")
    return _in_order(path, sources)


def _nothing(path: Path | str, scanner: Scanner, expected: str) -> ConfigError:
    return ConfigError(f"{path}: no events found; {scanner.passed_over[0] if scanner.passed_over else expected}")


def _in_order(path: Path | str, sources: list[Source]) -> list[Source]:
    if not sources:
        raise ConfigError(f"{path}: no events found; the table has no rows")
    sources.sort(key=attrgetter("number"))
    if sources[-1].number > _LAST_NUMBER:
        raise ConfigError(f"{sources[-1].path}: its event's number does not fit in 63 bits; rename it")
    for first, second in pairwise(sources):
        if first.number == second.number:
            names = sorted(map(str, (first.path, second.path)))
            remedy = "set `table.renumber` to count the events instead" if first.span else "rename or remove one"
            raise ConfigError(f"{names[0]} and {names[1]} are both event {first.number}; {remedy}")
    return sources


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{error.filename or path}: cannot be read: {error.strerror}") from error
    except EventError as error:
        raise ConfigError(str(error)) from error


def _matches(pattern: Path | str) -> list[str]:
    """The paths that match, as text, because making a Path for each of very many is slow."""
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if path.exists():
        return [str(path)]
    # TrackML's own tools name an event by the start of its files' names.
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
    matches = matches or [str(file) for part in hit_parts() for file in part_files(path, part)]
    if not matches and (tree := re.search(r"\.root:(.+)", str(path))):
        raise ConfigError(f"{pattern}: pass the file alone, and choose its tree with --set table.tree={tree[1]}")
    if not matches:
        raise ConfigError(f"{pattern}: no such file or folder; pass a folder of events, an event's file or a glob")
    return matches


def _search(paths: list[str], scanner: Scanner, prefer_dumps: bool) -> tuple[list[Family], list[Path]]:
    """The files of events and the folders of graphs among these paths, both sorted."""
    families: list[Family] = []
    graphs: set[Path] = set()
    named: dict[str, list[str]] = {}
    folders: set[Path] = set()
    for match in sorted(paths):
        if os.path.isdir(match):  # noqa: PTH112
            folders.add(Path(match))
        elif match.lower().endswith(".zip") and (zipped := scanner.archive(Path(match))):
            families += zipped
        else:
            folder, name = os.path.split(match)
            named.setdefault(folder, []).append(name)
    for path in sorted(folders):
        has_dumps = (path / "dump").is_dir()
        found = [] if (prefer_dumps and has_dumps) or is_graph_folder(path) else scanner.folder(path)
        if has_dumps:  # A run's own graph files are not its input.
            found = [family for family in found if not family.reader.has_graphs]
        inside = [] if found else graphs_in(path / "dump" if has_dumps else path, 2)
        if not found and not inside:
            found = _tables_below(path, scanner, _TABLE_DEPTH, folders)
            found = found or [family for file in sorted(path.glob("[!.]*.zip")) for family in scanner.archive(file)]
        families += found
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
    for child in sorted(set(children(folder)) - searched) if depth else ():
        if not _OTHER_TABLE.search(child.name) and child.is_dir() and os.access(child, os.R_OK | os.X_OK):
            families += scanner.folder(child, _TABLE_SUFFIXES) or _tables_below(child, scanner, depth - 1, searched)
    return families
