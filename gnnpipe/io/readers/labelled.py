"""Find events together with their truth, for training and evaluation."""

from dataclasses import dataclass, replace
from pathlib import Path

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Event
from gnnpipe.io.readers.acts_csv import TRUTH_PARTS, read_acts_truth
from gnnpipe.io.readers.find import Source, find_events
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.parts import part_files
from gnnpipe.io.readers.table import FlatTable, read_flat_truth, read_pyg_truth
from gnnpipe.io.readers.trackml import read_truth
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.truth import Truth

_ACTS_NEEDS = "ACTS's events need EVENT-measurement-simhit-map.csv, EVENT-hits.csv and their particles beside them"
_NEEDS = {
    "trackml": "each EVENT-hits.csv needs EVENT-truth.csv and EVENT-particles.csv, or a column particle_id",
    "measurements": _ACTS_NEEDS,
    "spacepoints": _ACTS_NEEDS,
}
_TABLE_NEEDS = "the hits need a column particle_id; `table.columns` in the config can give its other name"


@dataclass(frozen=True)
class LabelledSource:
    """The event that `hits` reads, with its truth."""

    hits: Source

    @property
    def number(self) -> int:
        return self.hits.number

    @property
    def name(self) -> str:
        return self.hits.name

    @property
    def path(self) -> Path:
        return self.hits.path

    @property
    def geometry(self) -> GeometrySource:
        return self.hits.geometry

    def read(self, *, with_cells: bool = True) -> tuple[Event, Truth]:
        """The truth's rows are the event's. Raises EventError."""
        source = self.hits
        if source.kind == "lists" and source.span:
            from gnnpipe.io.readers.acts_parquet import read_listed_event, read_listed_truth

            table = FlatTable(source.path, source.table)
            event, places = read_listed_event(table, source.number, source.span.start)
            return event, read_listed_truth(table, event, source.span.start, places)
        event = source.read_hits(with_cells=with_cells)
        if source.kind in ("measurements", "spacepoints"):
            return event, read_acts_truth(source.path, event)
        if source.kind == "pyg":
            return event, read_pyg_truth(source.path, event, source.table or TableLayout())
        if source.kind == "trackml" and (part_files(source.path, "truth") or not self._has_truth_column()):
            return event, read_truth(source.path, event, source.table)
        return event, read_flat_truth(FlatTable(source.path, source.table), event, source.span)

    def files(self) -> list[Path]:
        """All that `read` depends on. Events may share a file."""
        return [*self.hits.files(), *self._truth_files()]

    def _truth_files(self) -> list[Path]:
        if self.hits.kind == "lists":
            from gnnpipe.io.readers.acts_parquet import particles_file

            return list(filter(None, [particles_file(self.path, self.number)]))
        is_acts = self.hits.kind in ("measurements", "spacepoints")
        parts = sum(TRUTH_PARTS, ()) if is_acts else ("truth", "particles") if self.hits.kind == "trackml" else ()
        return [file for part in parts for file in part_files(self.path, part)]

    def _has_truth_column(self) -> bool:
        return bool(FlatTable(self.path, self.hits.table).roles(["particle_id"]))

    def may_have_truth(self) -> bool:
        """A file that cannot be made out may; reading it says what is wrong."""
        if self.hits.kind in ("measurements", "spacepoints"):
            return bool(part_files(self.path, TRUTH_PARTS[0][0]))
        if self.hits.kind == "pyg":
            return True
        try:
            return bool(self.hits.kind == "trackml" and part_files(self.path, "truth")) or self._has_truth_column()
        except EventError:
            return True


def find_labelled(
    path: Path | str, detector: Path | None = None, table: TableLayout | None = None
) -> list[LabelledSource]:
    """The events at `path`, by number. Raises ConfigError if none has truth; one that lacks it fails when read."""
    events = [
        replace(each.nodes, number=each.number) if each.nodes else each for each in find_events(path, detector, table)
    ]
    sources = [LabelledSource(source) for source in events]
    if not any(source.may_have_truth() for source in sources):
        raise ConfigError(f"{path}: no truth found; {_NEEDS.get(events[0].kind, _TABLE_NEEDS)}")
    return sources
