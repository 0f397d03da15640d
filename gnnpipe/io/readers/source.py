"""One event's input, whatever its format."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.event import Event, event_name
from gnnpipe.io.readers import acts_csv
from gnnpipe.io.readers.acts_csv import read_acts_graph
from gnnpipe.io.readers.detection import Kind
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.table import FlatTable, Span, read_flat_event
from gnnpipe.io.readers.trackml import read_event
from gnnpipe.io.run.dump import read_dump
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.columns import TableLayout


@dataclass(frozen=True)
class Source:
    """Small and picklable: it says where the event is, and holds none of it.

    Attributes:
        file: Its `path`, perhaps as text: making a Path would be most of the cost of listing an event.
        stage: For a dump, the stage that wrote it.
        span: The event's rows, in a file that may hold others.
        beside: The names of the other files in its folder that are read with it.
        nodes: The hits that an ACTS graph joins.
        fault: Why the file's events could not even be listed.
    """

    number: int
    file: Path | str
    is_graph: bool = False
    stage: int | None = None
    stage_type: str | None = None
    geometry: GeometrySource = field(default_factory=GeometrySource, compare=False, repr=False)
    kind: Kind = "trackml"
    table: TableLayout | None = field(default=None, compare=False, repr=False)
    span: Span | None = None
    beside: tuple[str, ...] = ()
    nodes: "Source | None" = None
    fault: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def name(self) -> str:
        return event_name(self.number)

    def read(self) -> Event | Snapshot:
        """Raises EventError. Reads no truth."""
        if not self.is_graph or self.fault:
            return self.read_hits()
        if self.kind == "acts_graph":
            return read_acts_graph(self.path, self.nodes.read_hits(with_cells=False) if self.nodes else None)
        return self._read_pyg(as_graph=True) if self.kind == "pyg" else read_dump(self.path)

    def read_hits(self, *, with_cells: bool = True) -> Event:
        """The event alone, even if the file has edges too."""
        if self.fault:
            raise EventError(self.fault)
        if self.kind == "trackml":
            return read_event(self.path, self.number, with_cells=with_cells, geometry=self.geometry, table=self.table)
        if self.kind == "table":
            return read_flat_event(FlatTable(self.path, self.table), self.number, self.span)
        if self.kind == "lists" and self.span:
            from gnnpipe.io.readers.acts_parquet import read_listed_event

            return read_listed_event(FlatTable(self.path, self.table), self.number, self.span.start)[0]
        if self.kind == "pyg" and isinstance(event := self._read_pyg(as_graph=False), Event):
            return event
        if self.kind == "measurements":
            event = acts_csv.read_measurements(self.path, self.number, self.geometry)
        elif self.kind == "spacepoints":
            event = acts_csv.read_spacepoints(self.path, self.number)
        else:
            raise EventError(f"{self.path}: this is a graph, not an event's hits")
        return acts_csv.with_cells(event, self.path, self.geometry) if with_cells else event

    def files(self) -> list[Path]:
        """All that `read` depends on. Events may share a file."""
        return list(map(Path, self.file_names()))

    def file_names(self) -> list[str]:
        """`files` as text, which is much cheaper."""
        if self.is_graph and self.kind not in ("pyg", "acts_graph"):
            return sorted(map(str, [*self.path.glob("[!.]*.npy"), *self.path.glob("meta.json")]))
        names = [own := str(self.file)]
        if self.beside or self.kind in ("measurements", "pyg"):
            folder = own[: own.rfind(os.sep) + 1]
            names += [folder + name for name in self.beside]
            if detectors := self.geometry.file_for(own):
                names.append(str(detectors))
        return names + self.nodes.file_names() if self.nodes else names

    def _read_pyg(self, as_graph: bool) -> Event | Snapshot:
        from gnnpipe.io.readers.pyg import read_pyg

        return read_pyg(self.path, self.number, as_graph, self.table, self.geometry)
