"""ACTS's and ColliderML's Parquet, which has a row for each event, and a list in each column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import blaming, cached_by_file, require_unique
from gnnpipe.io.readers.particles import MOMENTUM, NO_PARTICLE_COLUMN, VERTEX, particles_from
from gnnpipe.io.readers.source import Source
from gnnpipe.io.readers.table import HitTable, event_from_columns, hits_are_lists, table_of, with_times
from gnnpipe.io.tables.columns import Column, TableLayout, with_unit
from gnnpipe.io.tables.files import PARQUET_MAGIC
from gnnpipe.io.tables.flat import FlatTable, Span, in_our_units
from gnnpipe.io.tables.parquet import column_values, read_rows
from gnnpipe.limits import check_hits
from gnnpipe.truth import NOISE, Truth

_HITS_WORD = re.compile(r"(tracker_?|sim_?)?hits")
_NEEDED = ("particle_id", *VERTEX, *MOMENTUM)


class EventLists(HitTable):
    """The truth is a column of the hits, with a table of particles in a folder near by."""

    name, suffixes = "lists", ()

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return head.startswith(PARQUET_MAGIC) and hits_are_lists(FlatTable(path, layout))

    def events(self, source: Source) -> list[Source]:
        return self.split(source, event_rows(table_of(source)))

    def hits(self, source: Source) -> Event:
        values, places = _listed_hits(source)
        with blaming(f"{source.path}, event {source.number}"):
            hits = {"hit_id": places} | {role: column[places] for role, column in values.items()}
            return event_from_columns(source.number, hits)

    def truth(self, source: Source, event: Event) -> Truth:
        """Where 0 is a real particle, as in ACTS's files, all ids gain 1."""
        table, places = table_of(source), _listed_hits(source)[1]
        columns = table.roles(("particle_id", "true_z"))
        if "particle_id" not in columns:
            raise EventError(f"{table.path}: {NO_PARTICLE_COLUMN}")
        hits, is_unsigned = read_lists(table.path, columns | table.roles(["z"]), _row(source))
        path = particles_file(table.path, event.number)
        if path is None:
            raise EventError(
                f"{table.path}: no table of particles with event {event.number}, which the truth needs; "
                "keep it beside the hits, or in a folder named particles beside theirs"
            )
        names = FlatTable(path).names
        wanted = {name: with_unit(name, table.layout) for name in (*_NEEDED, "charge", "pdg_id") if name in names}
        listed, _ = read_lists(path, wanted, event_numbers(path).index(event.number))
        shift = int(is_unsigned or (listed["particle_id"] == 0).any())
        ids = hits["particle_id"][places]
        with blaming(table.path):
            if (wrong := (ids < -1) | (ids == np.iinfo(np.int64).max)).any():
                raise EventError(f"particle_id {ids[wrong][0]} of event {event.number} is out of range")
        with blaming(f"{path}, event {event.number}"):
            particles = particles_from(listed, listed["particle_id"] + shift, "charge", "pdg_id")
        true_z = hits["true_z"][places].astype(np.float64) if "true_z" in hits else None
        if true_z is not None:
            true_z = np.where(np.isfinite(true_z), true_z, event.hits["z"])
        return Truth(
            event.hits["hit_id"], np.where(ids < 0, NOISE, ids + shift), particles, true_z=true_z, id_shift=shift
        )

    def truth_files(self, source: Source) -> list[Path]:
        return list(filter(None, [particles_file(source.path, source.number)]))


def _row(source: Source) -> int:
    assert source.span is not None
    return source.span.start


def _listed_hits(source: Source) -> tuple[dict[str, Array], Array]:
    """The lists, and the places in them that are hits. ACTS also lists simulated hits without a cluster, at NaN."""
    table = table_of(source)
    columns = {role: column for role, column in table.hit_columns().items() if role != "event_id"}
    values = with_times(table, columns, lambda columns: read_lists(source.path, columns, _row(source))[0])
    unseen = np.logical_and.reduce([np.isnan(values[axis]) for axis in POSITION_COLUMNS if axis in values])
    return values, np.flatnonzero(~unseen)


@cached_by_file(4096)
def event_numbers(path: Path) -> list[int]:
    """The number of the event in each row. Raises EventError."""
    return [span.event_id for span in event_rows(FlatTable(path))]


def read_event_row(path: Path, number: int, columns: Sequence[str]) -> pa.Table:
    """One event's row, as a table. Raises EventError."""
    numbers = event_numbers(path)
    if number not in numbers:
        raise EventError(f"{path}: it has no event {number}")
    return read_rows(path, columns, row := numbers.index(number), row + 1)


def event_rows(table: FlatTable) -> list[Span]:
    if not (column := table.roles(["event_id"])):
        raise EventError(f"{table.path}: missing column event_id, which a table with a row for each event needs")
    numbers = table.read(column, None)["event_id"]
    with blaming(table.path):
        require_unique(numbers, "event_id")
    return [Span(number, row, row + 1) for row, number in enumerate(numbers.tolist())]


def read_lists(path: Path, columns: Mapping[str, Column], row: int) -> tuple[dict[str, Array], bool]:
    """One event's lists by role, and whether the file has unsigned particle ids."""
    named = {role: column.source for role, column in columns.items() if isinstance(column.source, str)}
    lists = read_rows(path, list(named.values()), row, row + 1)
    with blaming(f"{path}, row {row + 1}"):
        raw = {role: column_values(lists, name) for role, name in named.items()}
        first = next(iter(raw))
        check_hits(len(raw[first]), "the event")
        for role, values in raw.items():
            if len(values) != len(raw[first]):
                raise EventError(f"{named[role]} has {len(values)} values, but {named[first]} has {len(raw[first])}")
        is_unsigned = "particle_id" in raw and raw["particle_id"].dtype.kind == "u"
        return in_our_units(raw, columns, len(raw[first])), is_unsigned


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
    return (place for place in sorted(dict.fromkeys(places), key=folder.__eq__) if place.is_dir())


def _has_particles(path: Path, number: int) -> bool:
    return set(_NEEDED) <= set(FlatTable(path).list_names) and number in event_numbers(path)
