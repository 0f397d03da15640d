"""What every input format provides, and the description of one event's input."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.event import Event, event_name
from gnnpipe.io.checks import blaming, file_version, stored_in
from gnnpipe.io.readers.doubts import doubt_hits
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.parts import exists_in, part_names
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.flat import NoEventError as NoEventError
from gnnpipe.io.tables.flat import Span
from gnnpipe.truth import Truth

UNNUMBERED = -1
"""The number of an event whose file has not given it one."""


@dataclass(frozen=True)
class Options:
    """The settings that events are read with. `graphs` is whether ready graphs are wanted, or None for either."""

    layout: TableLayout = field(default_factory=TableLayout)
    geometry: GeometrySource = field(default_factory=GeometrySource)
    graphs: bool | None = None


@dataclass(frozen=True)
class Source:
    """Where one event is. It holds none of the event, so it is cheap to send to a worker.

    Attributes:
        file: Its `path`, perhaps as text, because making a Path would be most of the cost of listing an event.
        beside: The names of the other files in its folder that are read with it.
        span: The event's rows, in a file that may hold other events.
        nodes: The hits of a graph whose file has only edges.
        stage: For a dump, the position of the stage that wrote it.
        version: The file's `file_version` when its events were listed, if that opened it.
        fault: Why the file's events could not be listed.
    """

    number: int
    file: Path | str
    reader: "Reader" = field(compare=False)
    options: Options = field(default_factory=Options, compare=False, repr=False)
    beside: tuple[str, ...] = ()
    is_graph: bool = False
    span: Span | None = None
    nodes: "Source | None" = None
    stage: int | None = None
    stage_type: str | None = None
    fault: str | None = None
    version: tuple[int, ...] | None = field(default=None, compare=False)

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def name(self) -> str:
        return event_name(self.number)

    @property
    def kind(self) -> str:
        return self.reader.name

    @property
    def geometry(self) -> GeometrySource:
        return self.options.geometry

    def read(self) -> Event | Snapshot:
        """The ready graph or the hits, and never any truth. Raises EventError."""
        return self.reader.graph(self) if self.is_graph and not self.fault else self.read_hits()

    def read_hits(self, *, with_cells: bool = True) -> Event:
        """The hits alone, even if the file has edges too."""
        if self.fault:
            raise EventError(self.fault)
        with self.unchanged():
            return self.reader.event(self, with_cells)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Fail if the files are not those that were listed. That is then the cause of any other error too."""
        self._check_version()
        try:
            yield
        finally:
            self._check_version()

    def _check_version(self) -> None:
        with blaming(self.path):
            if self.version and file_version(self.path) != self.version:
                raise EventError("the file has changed since its events were listed; run again when it is complete")
            # A part that came later would be read without being recorded, and one that went would be missed.
            parts = part_names(self.path.name, self.reader.beside, exists_in(self.path.parent))
            if changed := {*map(str.lower, parts)} ^ {*map(str.lower, self.beside)}:
                raise EventError(f"{min(changed)} has come or gone since the events were listed; run again")

    def files(self) -> list[Path]:
        """Every file that `read` depends on. Events may share a file."""
        return list(map(Path, self.file_names()))

    def file_names(self) -> list[str]:
        """`files` as text, which is much cheaper."""
        names = self.reader.file_names(self)
        if ".zip/" in str(self.file).lower():
            return list(dict.fromkeys(str(stored_in(Path(name))) for name in names))
        return names


class Reader:
    """An input format. A subclass defines `name`, `recognises` and `hits`, and is listed in `formats.READERS`.

    Methods raise EventError, with the file's name first, for a file that they cannot read.
    """

    name: str
    suffixes: tuple[str, ...] = ()
    """A file with one of these endings that cannot be recognised is a damaged event, not a file to pass over."""
    parts: tuple[str, ...] = ()
    """For a CSV format, what its files are called in `PREFIX-PART.csv`."""
    beside: tuple[str, ...] = ()
    """The other parts that the hits are read with."""
    rank = 3
    """If an event is there in several formats, the one with the lowest rank is read."""
    settings: tuple[str, ...] = ()
    """The keys of the config's `table` that apply to the format. Setting any other gives a warning."""
    has_graphs = False
    needs_geometry = False
    truth_needs = (
        "the hits need a column particle_id, or a table truth/links; `table` in the config can give other names"
    )

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        """Whether the file, which starts with `head`, has this format. Raise NoEventError to say why it is no event."""
        raise NotImplementedError

    def events(self, source: Source) -> list[Source]:
        """The events in the file that `source` stands for. If there are several, each needs a number and a span."""
        return [source]

    def event(self, source: Source, with_cells: bool) -> Event:
        """The `hits`, with a warning if they look wrong, and perhaps `with_cells`."""
        event = self.hits(source)
        doubt_hits(event, source.options.layout, source.path)
        return self.with_cells(source, event) if with_cells else event

    def hits(self, source: Source) -> Event:
        """One event's hits, passed through `checked_event`."""
        raise EventError(f"{source.path}: this is a graph, not an event's hits")

    def with_cells(self, source: Source, event: Event) -> Event:
        return event

    def graph(self, source: Source) -> Snapshot:
        """The ready graph of a source with `is_graph`."""
        raise NotImplementedError

    def truth(self, source: Source, event: Event) -> Truth:
        """The truth of the event's hits, in their order. Only `labelled` may call this and the next two methods."""
        raise EventError(f"{source.path}: {self.name} files hold no truth")

    def has_truth(self, source: Source) -> bool:
        """False if it is plain, without reading the event, that it has no truth."""
        return True

    def truth_files(self, source: Source) -> list[Path]:
        """The files that the truth is read from, besides those of the hits."""
        return []

    def source(self, folder: str, name: str, number: int, options: Options, exists: Callable[[str], bool]) -> Source:
        """What is known of the file `folder + name` without opening it. `exists` tests other names in its folder."""
        beside = tuple(part_names(name, self.beside, exists)) if self.beside else ()
        return Source(number, folder + name, self, options, beside)

    def file_names(self, source: Source) -> list[str]:
        own = str(source.file)
        names = [own, *(own[: own.rfind(os.sep) + 1] + name for name in source.beside)]
        detectors = source.geometry.file_for(own) if source.beside or self.needs_geometry else None
        return [*names, str(detectors)] if detectors else names
