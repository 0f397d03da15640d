"""Events with their truth, for training and evaluation. No other module may ask a reader for truth."""

from dataclasses import dataclass, replace
from pathlib import Path

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import Event
from gnnpipe.io.checks import stored_in
from gnnpipe.io.readers.doubts import doubt_truth
from gnnpipe.io.readers.find import Source, find_events
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.truth import Truth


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
        """The truth has a row for each of the event's hits, in their order. Raises EventError."""
        event = self.hits.read_hits(with_cells=with_cells)
        with self.hits.unchanged():
            truth = self.hits.reader.truth(self.hits, event)
        if "noise" in self.hits.reader.settings:
            doubt_truth(event, truth, self.hits.options.layout, self.path)
        return event, truth

    def files(self) -> list[Path]:
        """Every file that `read` depends on. Events may share a file."""
        files = self.hits.files()
        return files + [file for file in map(stored_in, self.hits.reader.truth_files(self.hits)) if file not in files]

    def may_have_truth(self) -> bool:
        try:
            return self.hits.reader.has_truth(self.hits)
        except EventError:
            return True  # The file is damaged, and reading the event will say how.


def find_labelled(
    path: Path | str, detector: Path | None = None, table: TableLayout | None = None
) -> list[LabelledSource]:
    """The events at `path`, by number. Raises ConfigError if none has truth; one that lacks it fails when read."""
    events = [
        replace(each.nodes, number=each.number) if each.nodes else each for each in find_events(path, detector, table)
    ]
    sources = [LabelledSource(source) for source in events]
    if not any(source.may_have_truth() for source in sources):
        raise ConfigError(f"{path}: no truth found; {events[0].reader.truth_needs}")
    return sources
