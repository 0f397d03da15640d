"""Which of a folder's files hold events.

Files whose names differ only in their digits are a family, and only its first members are opened, so that listing
costs little more than the folder's names. Reading finds out a member that is unlike them.

The events in families of files, each with its number.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.readers.detection import Kind, NoEventError, detect
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.parts import PART_NAME, TEXT_SUFFIX, event_prefix, number_in_name, part_names
from gnnpipe.io.readers.source import Source
from gnnpipe.io.readers.table import FlatTable, Span
from gnnpipe.io.tables.columns import TableLayout

# In order of preference.
HIT_PARTS: dict[str, Kind] = {
    "spacepoint": "spacepoints",
    "spacepoints": "spacepoints",
    "measurements": "measurements",
    "hits": "trackml",
}

_PARTS: dict[str, Kind] = HIT_PARTS | {"gnn-graph": "acts_graph", "exatrkx-graph": "acts_graph", "graph": "acts_graph"}
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")
_MEMBERS_TRIED = 3
_BINARY_SUFFIXES = (".parquet", ".pq", ".pyg", ".pyg.gz", ".pt", ".pt.gz")
# Where one event is there in several files, the lowest rank is read.
_RANKS: dict[Kind, int] = {"spacepoints": 1, "measurements": 2, "pyg": 4, "acts_graph": 5}
_NAMED_HITS, _OTHER_TABLE, _LAST_RESORT = 0, 3, 6

_log = logging.getLogger(__name__)


@dataclass
class Family:
    """`exists` tests a name in the folder. A family is doubtful if only its names suggest that it holds events."""

    folder: Path
    names: list[str]
    kind: Kind
    rank: int
    exists: Callable[[str], bool]
    is_doubtful: bool = False

    @cached_property
    def before_names(self) -> str:
        """What makes a name the text of its path."""
        return str(self.folder / "_")[:-1]

    @property
    def is_part(self) -> bool:
        return self.rank < _OTHER_TABLE


@dataclass
class Scanner:
    """`passed_over` collects why tables were not taken for events."""

    layout: TableLayout | None
    prefer_graphs: bool
    passed_over: list[str] = field(default_factory=list)

    def folder(self, folder: Path, suffixes: tuple[str, ...] = ()) -> list[Family]:
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each name takes longer than all the rest)
        wanted = [name for name in names if name[0] != "." and (not suffixes or name.endswith(suffixes))]
        return self._best(self._families(folder, wanted, set(names).__contains__, named=False))

    def files(self, folder: Path, names: list[str]) -> list[Family]:
        """Files that the user named. Another part of an event, such as its truth, stands for the event."""

        def exists(name: str) -> bool:
            return name in listed if listed else os.path.lexists(folder / name)

        listed = set(os.listdir(folder)) if len(names) > 100 else set()  # noqa: PTH208
        families = self._families(folder, names, exists, named=len(names) == 1)
        taken = {name for family in families if family.rank != _LAST_RESORT for name in family.names}
        if others := [name for name in names if name not in taken and PART_NAME.fullmatch(name)]:
            covered = set(map(event_prefix, taken))
            uncovered = (name for name in others if event_prefix(name) not in covered)
            parts = {part for name in uncovered for part in part_names(name, HIT_PARTS, exists)}
            if found := self._families(folder, sorted(parts - set(names)), exists, named=False):
                families = [family for family in families if not family.is_doubtful] + found
        return self._best(families)

    def _families(self, folder: Path, names: list[str], exists: Callable[[str], bool], named: bool) -> list[Family]:
        groups: dict[str, list[str]] = defaultdict(list)
        # One translation of them all is many times faster than one of each.
        for key, name in zip("/".join(names).translate(_WITHOUT_DIGITS).split("/"), names, strict=False):
            groups[key].append(name)
        families = (self._family(folder, sorted(groups[key]), exists, named) for key in sorted(groups))
        return [family for family in families if family]

    def _family(self, folder: Path, names: list[str], exists: Callable[[str], bool], named: bool) -> Family | None:
        match, lowered = PART_NAME.fullmatch(names[0]), names[0].lower()
        by_name = _PARTS.get(match["part"]) if match else None
        is_text = bool(TEXT_SUFFIX.search(lowered))
        if match and not by_name and (not named or part_names(names[0], HIT_PARTS, exists)):
            return None  # Truth is never opened.
        errors: list[EventError] = []
        for path in (folder / name for name in names[:_MEMBERS_TRIED]):
            if path.exists() and not path.is_file():
                continue
            try:
                kind = detect(path, self.layout, is_text or (named and not lowered.endswith(_BINARY_SUFFIXES)))
            except EventError as error:
                errors.append(error)
            else:
                rank = _RANKS.get(kind, _NAMED_HITS if by_name else _OTHER_TABLE)
                return Family(folder, names, kind, rank, exists)
        if not errors:
            return None
        if by_name:  # Reading says what is wrong; ACTS's simulated hits give way to its measurements.
            return Family(folder, names, by_name, _RANKS.get(by_name, _LAST_RESORT), exists)
        is_damaged = not any(isinstance(error, NoEventError) for error in errors)
        is_numbered = names[0].isdecimal() or (lowered.startswith("event") and lowered.endswith((".csv", ".csv.gz")))
        if (is_damaged and (is_numbered or lowered.endswith(_BINARY_SUFFIXES))) or (named and ".csv" in lowered):
            kind = "trackml" if is_text else "table" if lowered.endswith((".parquet", ".pq")) else "pyg"
            return Family(folder, names, kind, _LAST_RESORT, exists, is_doubtful=True)
        if named or lowered.endswith((".csv", ".csv.gz", ".tsv", ".parquet.gz", *_BINARY_SUFFIXES)):
            self.passed_over.append(str(errors[0]))
        return None

    def _best(self, families: list[Family]) -> list[Family]:
        """Files of equal rank all stay, to be refused as two inputs with one number."""
        if len({family.rank for family in families}) < 2:
            return families

        def rank(family: Family) -> int:
            is_graph = family.kind in ("pyg", "acts_graph") and not family.is_doubtful
            return -family.rank if self.prefer_graphs and is_graph else family.rank

        best: dict[str, int] = {}
        for family in sorted(families, key=rank):
            own = rank(family)
            family.names = [name for name in family.names if best.setdefault(event_prefix(name), own) == own]
        if (
            any(family.kind == "measurements" and not family.names for family in families)
            and _RANKS["spacepoints"] in best.values()
        ):
            _log.info("Reading ACTS's spacepoints; to read its measurements, name their files.")
        return [family for family in families if family.names]


_UNNUMBERED = -1
_LEADING_NUMBER = re.compile(r"(\d+)(?:[-.]|$)")
# A partitioned Parquet data set keeps the column in its folders' names alone.
_PARTITION = re.compile(r"(?:event|evt)_?(?:id|number|nr|no)?=(\d+)", re.IGNORECASE)
_BESIDE: dict[Kind, tuple[str, ...]] = {
    "trackml": ("cells",),
    "measurements": ("cells",),
    "spacepoints": ("cells", "measurements"),
}


@dataclass(frozen=True)
class Lister:
    """`graphs` is whether a PyG file is wanted as a ready graph; None if that is left to its contents."""

    geometry: GeometrySource
    layout: TableLayout | None
    graphs: bool | None

    def sources(self, families: list[Family]) -> list[Source]:
        """An event with no number of its own takes its file's position in sorted order."""
        listed = [(family, self._family(family)) for family in families]
        has_parts = any(family.is_part for family in families)
        sources = []
        for family, found in listed:
            if has_parts and not family.is_part and all(s.number == _UNNUMBERED and not s.fault for s in found):
                first = family.folder / family.names[0]
                _log.warning("%s is passed over, since it is not named like the events beside it", first)
            else:
                sources += found
        return _numbered(sources) if any(source.number == _UNNUMBERED for source in sources) else sources

    def _family(self, family: Family) -> list[Source]:
        """Every member is opened only if the first shows that their names do not tell their events."""
        first, *others = family.names
        found = self._opened(family, first)
        by_name = self._named(family, first)
        is_own_number = by_name.number != _UNNUMBERED and len(found) == 1
        if family.kind == "lists" or not (is_own_number or found == [by_name]):
            return found + [source for name in others for source in self._opened(family, name)]
        return found + [self._named(family, name, found[0].is_graph) for name in others]

    def _named(self, family: Family, name: str, is_graph: bool | None = None) -> Source:
        number = number_in_name(name, _UNNUMBERED)
        if family.kind == "pyg" and number == _UNNUMBERED and (match := _LEADING_NUMBER.match(name)):
            number = int(match[1])
        if number == _UNNUMBERED and (match := _PARTITION.fullmatch(family.folder.name)):
            number = int(match[1])
        if family.kind == "acts_graph":
            return Source(number, family.before_names + name, True, kind=family.kind, nodes=self._nodes(family, name))
        return self._source(family, name, family.kind, number, family.kind == "pyg" and bool(self.graphs or is_graph))

    def _source(self, family: Family, name: str, kind: Kind, number: int, is_graph: bool = False) -> Source:
        beside = part_names(name, _BESIDE[kind], family.exists) if kind in _BESIDE else ()
        file = family.before_names + name
        return Source(number, file, is_graph, None, None, self.geometry, kind, self.layout, None, tuple(beside))

    def _nodes(self, family: Family, name: str) -> Source | None:
        for part, kind in HIT_PARTS.items():
            for hits in part_names(name, [part], family.exists):
                return self._source(family, hits, kind, number_in_name(name, 0))
        return None

    def _opened(self, family: Family, name: str) -> list[Source]:
        source = self._named(family, name)
        try:
            if family.kind == "pyg":
                return [self._pyg(source)]
            spans = self._spans(source)
        except EventError as error:
            is_listed = source.number != _UNNUMBERED and source.kind != "lists"
            return [source if is_listed else replace(source, fault=str(error))]
        if spans is None or (len(spans) < 2 and source.number != _UNNUMBERED and source.kind != "lists"):
            return [source]
        if wrong := [span.event_id for span in spans if span.event_id < 0]:
            return [replace(source, fault=f"{source.path}: event {wrong[0]} is negative; number the events from 0")]
        if source.kind == "trackml" and len(spans) == 1:
            return [replace(source, number=spans[0].event_id)]
        kind: Kind = "lists" if source.kind == "lists" else "table"
        return [replace(source, number=span.event_id, span=span, kind=kind, beside=()) for span in spans]

    def _pyg(self, source: Source) -> Source:
        from gnnpipe.io.readers.pyg import describe_pyg

        has_edges, number = describe_pyg(source.path) or (False, None)
        return replace(
            source,
            number=source.number if number is None or source.number != _UNNUMBERED else number,
            is_graph=has_edges if self.graphs is None else self.graphs,
        )

    def _spans(self, source: Source) -> list[Span] | None:
        if source.kind == "lists":
            from gnnpipe.io.readers.acts_parquet import event_rows

            return event_rows(FlatTable(source.path, self.layout))
        return FlatTable(source.path, self.layout).spans() if source.kind in ("trackml", "table") else None


def _numbered(sources: list[Source]) -> list[Source]:
    """A file whose events could not be listed stands as one failing event, after all the others."""
    files = sorted({source.file for source in sources}, key=lambda file: Path(file).parts)
    position = {file: place for place, file in enumerate(files)}
    unlisted = [source for source in sources if source.number == _UNNUMBERED and source.fault]
    numbered = [
        replace(source, number=position[source.file]) if source.number == _UNNUMBERED else source
        for source in sources
        if source.number != _UNNUMBERED or not source.fault
    ]
    taken = {source.number for source in numbered}
    for source in unlisted:
        number = position[source.file] if position[source.file] not in taken else max(taken) + 1
        taken.add(number)
        numbered.append(replace(source, number=number))
    return numbered
