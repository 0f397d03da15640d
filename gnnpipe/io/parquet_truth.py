"""Truth in ACTS's and ColliderML's Parquet: a column of the hits, and a table of particles in a folder near by."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.arrays import blaming
from gnnpipe.io.flat_table import FlatTable
from gnnpipe.io.parquet_events import event_numbers, read_lists
from gnnpipe.io.table_columns import with_unit
from gnnpipe.io.table_truth import NO_PARTICLE_COLUMN
from gnnpipe.io.trackml_truth import PARTICLE_VECTORS, particles_from
from gnnpipe.truth import NOISE, Truth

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
