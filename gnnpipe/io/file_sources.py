"""The events in families of files, each with its number."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.io.detection import Kind
from gnnpipe.io.event_files import HIT_PARTS, Family
from gnnpipe.io.flat_table import FlatTable, Span
from gnnpipe.io.geometry_source import GeometrySource
from gnnpipe.io.parts import number_in_name, part_names
from gnnpipe.io.source import Source
from gnnpipe.io.table_layout import TableLayout

_UNNUMBERED = -1
_LEADING_NUMBER = re.compile(r"(\d+)(?:[-.]|$)")
# A partitioned Parquet data set keeps the column in its folders' names alone.
_PARTITION = re.compile(r"(?:event|evt)_?(?:id|number|nr|no)?=(\d+)", re.IGNORECASE)
_BESIDE: dict[Kind, tuple[str, ...]] = {
    "trackml": ("cells",),
    "measurements": ("cells",),
    "spacepoints": ("cells", "measurements"),
}

_log = logging.getLogger(__name__)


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
        from gnnpipe.io.pyg_file import describe_pyg

        has_edges, number = describe_pyg(source.path) or (False, None)
        return replace(
            source,
            number=source.number if number is None or source.number != _UNNUMBERED else number,
            is_graph=has_edges if self.graphs is None else self.graphs,
        )

    def _spans(self, source: Source) -> list[Span] | None:
        if source.kind == "lists":
            from gnnpipe.io.parquet_events import event_rows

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
