"""Hits and cells in TrackML's CSV layout: `PREFIX-hits.csv[.gz]`, with its other parts beside it."""

from pathlib import Path

from gnnpipe.errors import EventError
from gnnpipe.event import Cells, Event, event_name
from gnnpipe.io.arrays import blaming
from gnnpipe.io.csv_table import read_table, write_table
from gnnpipe.io.flat_table import FlatTable, read_flat_event
from gnnpipe.io.geometry_source import GeometrySource
from gnnpipe.io.parts import find_part
from gnnpipe.io.parts import part_files as part_files
from gnnpipe.io.table_layout import TableLayout
from gnnpipe.io.validate import CELL_DTYPES, HIT_DTYPES, checked_event


def part_path(folder: Path | str, number: int, part: str, compress: bool) -> Path:
    return Path(folder) / f"{event_name(number)}-{part}.csv{'.gz' if compress else ''}"


def read_event(
    hits_path: Path,
    number: int,
    *,
    with_cells: bool = True,
    geometry: GeometrySource | None = None,
    table: TableLayout | None = None,
) -> Event:
    """An event with cells gets its geometry too: by default, that of the nearest detectors file."""
    hits = FlatTable(hits_path, table)
    event = read_flat_event(hits, number, None)
    if not with_cells or (cells_path := find_part(hits_path, "cells")) is None:
        return event
    if not hits.roles(["hit_id"]):
        raise EventError(f"{hits_path}: missing column hit_id, which {cells_path.name} refers to")
    cells = Cells(**read_table(cells_path, CELL_DTYPES))
    with blaming(hits_path):
        event = checked_event(Event(number, event.hits, cells))
    geometry = geometry or GeometrySource()
    return geometry.attach(event, geometry.file_for(hits_path))


def write_event(folder: Path | str, event: Event, compress: bool = False) -> None:
    """The hits are written last, since their file is what makes the event visible."""
    if event.cells is not None:
        cells = {name: getattr(event.cells, name) for name in CELL_DTYPES}
        write_table(part_path(folder, event.number, "cells", compress), cells)
    hits = {name: event.hits[name] for name in HIT_DTYPES if name in event.hits}
    write_table(part_path(folder, event.number, "hits", compress), hits)
