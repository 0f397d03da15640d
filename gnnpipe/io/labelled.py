"""Find events together with their truth, for training and evaluation."""

from dataclasses import dataclass, field
from pathlib import Path

from gnnpipe.errors import ConfigError
from gnnpipe.event import Event, event_name
from gnnpipe.io.geometry_source import GeometrySource
from gnnpipe.io.inputs import find_inputs, holds_hits
from gnnpipe.io.table_layout import TableLayout
from gnnpipe.io.trackml import part_files, read_event
from gnnpipe.io.trackml_truth import read_truth
from gnnpipe.truth import Truth


@dataclass(frozen=True)
class LabelledSource:
    number: int
    path: Path
    geometry: GeometrySource = field(default_factory=GeometrySource, compare=False, repr=False)

    @property
    def name(self) -> str:
        return event_name(self.number)

    def read(self, *, with_cells: bool = True) -> tuple[Event, Truth]:
        """The truth's rows are the event's. Raises EventError."""
        event = read_event(self.path, self.number, with_cells=with_cells, geometry=self.geometry)
        return event, read_truth(self.path, event)

    def files(self) -> list[Path]:
        """All that `read` depends on."""
        return [file for part in ("hits", "cells", "truth", "particles") for file in part_files(self.path, part)]


def find_labelled(
    path: Path | str, detector: Path | None = None, table: TableLayout | None = None
) -> list[LabelledSource]:
    """The events at `path`, by number. Raises ConfigError if none has truth; one that lacks it fails when read."""
    if not holds_hits(path):
        raise ConfigError(
            f"{path}: no events found; expected files such as event000000001-hits.csv[.gz] with their truth, "
            "not a run's tracks or dumps"
        )
    sources = find_inputs(path, detector=detector)
    if not any(part_files(source.path, "truth") for source in sources):
        raise ConfigError(f"{path}: no truth found; each EVENT-hits.csv needs EVENT-truth.csv and EVENT-particles.csv")
    return [LabelledSource(source.number, source.path, source.geometry) for source in sources]
