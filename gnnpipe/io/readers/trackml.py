"""Hits and cells in TrackML's CSV layout: `PREFIX-hits.csv[.gz]`, with its other parts beside it.

Truth in TrackML's CSV layout: `PREFIX-truth.csv[.gz]` and `PREFIX-particles.csv[.gz]`.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Cells, Event, event_name
from gnnpipe.io.checks import CELL_DTYPES, HIT_DTYPES, as_floats, blaming, checked_event, require_unique, rows_of
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.readers.parts import find_part
from gnnpipe.io.readers.parts import part_files as part_files
from gnnpipe.io.readers.table import FlatTable, check_weights, our_particle_ids, read_flat_event
from gnnpipe.io.tables.columns import TableLayout, with_unit
from gnnpipe.io.tables.csv import read_table, write_table
from gnnpipe.truth import UNLABELLED, Particles, Truth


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


_VERTEX = ("vx", "vy", "vz")
_MOMENTUM = ("px", "py", "pz")
PARTICLE_VECTORS = _VERTEX + _MOMENTUM
_TRUTH_DTYPES: dict[str, DTypeLike] = {
    "hit_id": np.int64,
    "particle_id": np.int64,
    "tz": np.float64,
    "weight": np.float64,
}
PARTICLE_DTYPES: dict[str, DTypeLike] = {
    "particle_id": np.int64,
    "particle_type": np.int64,
    **dict.fromkeys((*_VERTEX, *_MOMENTUM, "q"), np.float64),
}


def read_truth(hits_path: Path, event: Event, layout: TableLayout | None = None) -> Truth:
    """The truth beside `hits_path`, in the order of the event's rows. `layout` gives its units and its noise."""
    layout = layout or TableLayout()
    path = _required_part(hits_path, "truth")
    table = read_table(path, _TRUTH_DTYPES, optional=("tz", "weight"))
    hit_id = event.hits["hit_id"]
    with blaming(path):
        require_unique(table["hit_id"], "hit_id")
        rows = rows_of(hit_id, table["hit_id"])
        if (rows < 0).any():
            raise EventError(
                f"no row for {(rows < 0).sum()} of the hits, such as hit_id {hit_id[rows < 0][0]}; the file is "
                f"truncated or another event's (a hit of unknown origin takes particle_id {UNLABELLED})"
            )
        table = {name: column[rows] for name, column in table.items()}
        ids, shift = our_particle_ids(table["particle_id"], layout)
        check_weights(table.get("weight"))
    particles = _read_particles(_required_part(hits_path, "particles"), layout, shift)
    true_z = table["tz"] * with_unit("true_z", layout).scale if "tz" in table else None
    return Truth(hit_id, ids, particles, table.get("weight"), true_z, shift)


def write_truth(folder: Path | str, number: int, truth: Truth, compress: bool = False) -> None:
    columns: dict[str, Array | None] = {
        "hit_id": truth.hit_id,
        "particle_id": truth.particle_id,
        "tz": truth.true_z,
        "weight": truth.weight,
    }
    present = {name: column for name, column in columns.items() if column is not None}
    write_table(part_path(folder, number, "truth", compress), present)
    particles = truth.particles
    rows = rows_of(truth.particle_id, particles.particle_id)
    table: dict[str, Array] = {
        "particle_id": particles.particle_id,
        "particle_type": particles.pdg_id,
        **dict(zip(_VERTEX, particles.vertex.T, strict=True)),
        **dict(zip(_MOMENTUM, particles.momentum.T, strict=True)),
        "q": particles.charge,
        "nhits": np.bincount(rows[rows >= 0], minlength=len(particles.particle_id)),
    }
    write_table(part_path(folder, number, "particles", compress), table)


def _required_part(hits_path: Path, part: str) -> Path:
    path = find_part(hits_path, part)
    if path is None:
        raise EventError(f"{hits_path}: there is no -{part}.csv[.gz] file beside it, which the truth needs")
    return path


def _read_particles(path: Path, layout: TableLayout, shift: int) -> Particles:
    table = read_table(path, PARTICLE_DTYPES, optional=("particle_type", "q"))
    table |= {name: table[name] * with_unit(name, layout).scale for name in PARTICLE_VECTORS}
    with blaming(path):
        return particles_from(table, table["particle_id"] + shift, "q", "particle_type")


def particles_from(table: Mapping[str, Array], particle_id: Array, charge: str, pdg_id: str) -> Particles:
    """`charge` and `pdg_id` name optional columns."""
    require_unique(particle_id, "particle_id")
    vertex, momentum = (
        np.column_stack([as_floats(table[name], np.float64, f"column {name}") for name in names])
        for names in (_VERTEX, _MOMENTUM)
    )
    zeros = np.zeros(len(particle_id), np.int64)
    return Particles(
        particle_id, vertex, momentum, table.get(charge, zeros).astype(np.float64), table.get(pdg_id, zeros)
    )
