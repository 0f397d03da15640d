"""The data sets of ACTS and ColliderML in Parquet: a folder for each table, and in each a row for each event."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.io.checks import blaming, cached_by_file, require_unique
from gnnpipe.io.readers.particles import MOMENTUM, VERTEX
from gnnpipe.io.tables.flat import FlatTable, Span
from gnnpipe.io.tables.parquet import read_rows

_HITS_WORD = re.compile(r"(tracker_?|sim_?)?hits")
PARTICLE_COLUMNS = ("particle_id", *VERTEX, *MOMENTUM)


@cached_by_file(4096)
def event_numbers(path: Path) -> list[int]:
    """The number of the event in each row. Raises EventError."""
    if (spans := event_rows(FlatTable(path))) is None:
        raise EventError(f"{path}: missing column event_id, which a table with a row for each event needs")
    return [span.event_id for span in spans]


def read_event_row(path: Path, number: int, columns: Sequence[str]) -> pa.Table:
    """One event's row, as a table. Raises EventError."""
    numbers = event_numbers(path)
    if number not in numbers:
        raise EventError(f"{path}: it has no event {number}")
    return read_rows(path, columns, row := numbers.index(number), row + 1)


def event_rows(table: FlatTable) -> list[Span] | None:
    """The event in each row, or None if no column numbers them."""
    if not (column := table.roles(["event_id"])):
        return None
    numbers = table.read(column, None)["event_id"]
    with blaming(table.path):
        require_unique(numbers, "event_id", "if the rows are all different events, set `table.renumber`")
    return [Span(number, row, row + 1) for row, number in enumerate(numbers.tolist())]


def particles_file(hits: Path, number: int) -> Path | None:
    """The file named like the hits', or else the only one near by that has the event's particles."""
    for folder in _folders_near(hits.absolute().parent):
        twin = folder / _HITS_WORD.sub("particles", hits.name).replace(".reco.", ".truth.")
        if twin != hits.absolute() and twin.is_file() and _has_particles(twin, number):
            return twin
        others = (file for file in sorted(folder.glob("[!.]*.parquet")) if file != hits.absolute())
        is_mixed = folder == hits.absolute().parent
        found = [file for file in others if not (is_mixed and "hits" in file.name) and _has_particles(file, number)]
        if len(found) > 1:
            raise EventError(f"{found[0]} and {found[1].name} both hold the particles of event {number}; remove one")
        if found:
            return found[0]
    return None


def _folders_near(folder: Path) -> Iterator[Path]:
    twin = _HITS_WORD.sub("particles", folder.name)
    places = [folder.parent / twin, folder.parent / "particles", folder.parent.parent / "truth" / "particles", folder]
    # ColliderML's downloads repeat the table's name: SAMPLE_tracker_hits/data/SAMPLE_tracker_hits.
    places.insert(0, folder.parent.parent.parent / twin / folder.parent.name / twin)
    return (place for place in sorted(dict.fromkeys(places), key=folder.__eq__) if place.is_dir())


def _has_particles(path: Path, number: int) -> bool:
    return set(PARTICLE_COLUMNS) <= set(FlatTable(path).list_names) and number in event_numbers(path)
