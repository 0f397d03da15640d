"""Truth in TrackML's CSV layout: `PREFIX-truth.csv[.gz]` and `PREFIX-particles.csv[.gz]`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.arrays import as_floats, blaming, require_unique, rows_of
from gnnpipe.io.csv_table import read_table, write_table
from gnnpipe.io.parts import find_part
from gnnpipe.io.table_columns import with_unit
from gnnpipe.io.table_layout import TableLayout
from gnnpipe.io.table_truth import check_weights, our_particle_ids
from gnnpipe.io.trackml import part_path
from gnnpipe.truth import UNLABELLED, Particles, Truth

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
