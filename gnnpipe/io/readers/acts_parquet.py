"""ACTS's and ColliderML's Parquet: a row for each event, whose columns are lists.

Truth in ACTS's and ColliderML's Parquet: a column of the hits, and a table of particles in a folder near by.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.checks import blaming, file_version, require_unique
from gnnpipe.io.readers.table import NO_PARTICLE_COLUMN, FlatTable, Span, event_from_columns, in_our_units
from gnnpipe.io.readers.trackml import PARTICLE_VECTORS, particles_from
from gnnpipe.io.tables.columns import Column, with_unit
from gnnpipe.io.tables.parquet import column_values, read_rows
from gnnpipe.limits import check_hits
from gnnpipe.truth import NOISE, Truth


def event_numbers(path: Path) -> list[int]:
    """By row. Raises EventError."""
    with blaming(path):
        version = file_version(path)
    return list(_event_numbers(path, version))


def read_event_row(path: Path, number: int, columns: Sequence[str]) -> pa.Table:
    """A table of one row. Raises EventError."""
    numbers = event_numbers(path)
    if number not in numbers:
        raise EventError(f"{path}: it has no event {number}")
    return read_rows(path, columns, row := numbers.index(number), row + 1)


@lru_cache(maxsize=4096)
def _event_numbers(path: Path, _version: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(span.event_id for span in event_rows(FlatTable(path, None)))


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


def read_listed_event(table: FlatTable, number: int, row: int) -> tuple[Event, Array]:
    """Also the list positions of the hits: ACTS lists simulated hits that left no cluster too, at NaN."""
    columns = {role: column for role, column in table.hit_columns().items() if role != "event_id"}
    values, _ = read_lists(table.path, columns, row)
    unseen = np.logical_and.reduce([np.isnan(values[axis]) for axis in POSITION_COLUMNS if axis in values])
    places = np.flatnonzero(~unseen)
    with blaming(f"{table.path}, event {number}"):
        hits = {"hit_id": places} | {role: column[places] for role, column in values.items()}
        return event_from_columns(number, hits), places


_HITS_WORD = re.compile(r"(tracker_?|sim_?)?hits")
_NEEDED = ("particle_id", *PARTICLE_VECTORS)


def read_listed_truth(table: FlatTable, event: Event, row: int, places: Array) -> Truth:
    """`places` are the hits' list positions. Where 0 is a real particle, as in ACTS's files, all ids gain 1."""
    columns = table.roles(("particle_id", "true_z"))
    if "particle_id" not in columns:
        raise EventError(f"{table.path}: {NO_PARTICLE_COLUMN}")
    hits, is_unsigned = read_lists(table.path, columns | table.roles(["z"]), row)
    path = particles_file(table.path, event.number)
    if path is None:
        raise EventError(
            f"{table.path}: no table of particles with event {event.number}, which the truth needs; "
            "keep it beside the hits, or in a folder named particles beside theirs"
        )
    names = FlatTable(path, None).names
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
    return Truth(event.hits["hit_id"], np.where(ids < 0, NOISE, ids + shift), particles, true_z=true_z, id_shift=shift)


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
    return set(_NEEDED) <= set(FlatTable(path, None).list_names) and number in event_numbers(path)
