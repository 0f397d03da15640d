"""Truth from the columns that the formats share: a table of particles, or values beside each hit."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.frame import Frame
from gnnpipe.io.checks import as_floats, require_unique, warn_once
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.truth import ASSUMED_PT, NOISE, UNLABELLED, Particles, Truth

VERTEX, MOMENTUM = ("vx", "vy", "vz"), ("px", "py", "pz")
NO_PARTICLE_COLUMN = "missing column particle_id, which the truth needs; `table.columns` can give its other name"

_MOST_PT = 1e4


def particles_from(table: Mapping[str, Array], particle_id: Array, charge: str, pdg_id: str) -> Particles:
    """`charge` and `pdg_id` name optional columns."""
    require_unique(particle_id, "particle_id")
    vertex, momentum = (
        np.column_stack([as_floats(table[name], np.float64, f"column {name}") for name in names])
        for names in (VERTEX, MOMENTUM)
    )
    zeros = np.zeros(len(particle_id), np.int64)
    charges, nhits = table.get(charge, zeros).astype(np.float64), table.get("nhits")
    return Particles(particle_id, vertex, momentum, charges, table.get(pdg_id, zeros).astype(np.int64), nhits)


def our_particle_ids(ids: Array, layout: TableLayout) -> tuple[Array, int]:
    """The ids with NOISE for noise, and the shift that was added to the others so that a real particle 0 survives."""
    noise, shift = ids == layout.noise, int(layout.noise != NOISE)
    if (wrong := ~noise & ((ids < UNLABELLED) | (ids > np.iinfo(np.int64).max - shift))).any():
        raise EventError(f"particle_id {ids[wrong][0]} is out of range; is it a PDG code, or `table.noise`?")
    return np.where(noise, NOISE, ids + shift * (ids >= 0)), shift


def warn_of_particle_0(folder: Path) -> None:
    warn_once(
        f"In {folder}, particle_id 0 is taken for noise, but the truth describes a particle 0. If that is real, set "
        "`table.noise` to the id of noise, such as -1"
    )


def truth_from_pairs(event: Event, rows: Array, ids: Array, particles: Particles, shift: int) -> Truth:
    """From pairs of a hit's row and a particle. Of a hit's particles, its main one is that with the most hits."""
    particle_id = np.full(len(event), NOISE, np.int64)
    particle_id[rows[ids == UNLABELLED]] = UNLABELLED
    rows, ids = np.unique(np.stack([rows, ids])[:, ids > NOISE], axis=1)
    _, particle, hits = np.unique(ids, return_inverse=True, return_counts=True)
    ranked = np.lexsort([ids, -hits[particle], rows])
    main = ranked[np.unique(rows[ranked], return_index=True)[1]]
    particle_id[rows[main]] = ids[main]
    hit_id = event.hits["hit_id"]
    return Truth(hit_id, particle_id, particles, id_shift=shift, link_hit_id=hit_id[rows], link_particle_id=ids)


def check_weights(weight: Array | None) -> None:
    if weight is not None and (weight < 0).any():
        raise EventError(f"column weight must not be negative: found {weight.min()}")


def truth_beside_hits(
    values: Mapping[str, Array], event: Event, layout: TableLayout, path: Path, particles: Particles | None = None
) -> Truth:
    """From truth with a value for each hit. The `particles` default to what those values say of them."""
    ids, shift = our_particle_ids(values["particle_id"], layout)
    if "noise" not in layout.model_fields_set and _is_one_particle(values, ids == NOISE):
        warn_of_particle_0(path.parent)
    optional = {
        role: as_floats(values[role], np.float64, f"column {role}") for role in ("weight", "true_z") if role in values
    }
    check_weights(optional.get("weight"))
    return Truth(
        event.hits["hit_id"],
        ids,
        particles or estimated_particles(values, ids, event.hits, layout, path),
        **optional,
        id_shift=shift,
    )


def _is_one_particle(values: Mapping[str, Array], rows: Array) -> bool:
    momenta = np.unique(values.get("pt", values.get("px", np.zeros(len(rows))))[rows])
    return len(momenta) == 1 and bool(abs(momenta[0]) > 0)


def estimated_particles(
    values: Mapping[str, Array], ids: Array, hits: Mapping[str, Array], layout: TableLayout, path: Path
) -> Particles:
    """What the table does not say of a particle is estimated from its hits. One with NaN values is left out."""
    position = np.column_stack([hits[axis] for axis in POSITION_COLUMNS]).astype(np.float64)
    radius = np.hypot(position[:, 0], position[:, 1])
    order = np.lexsort([np.abs(position[:, 2]), radius, ids])
    order = order[ids[order] > NOISE]
    particle_id, start, count = np.unique(ids[order], return_index=True, return_counts=True)
    inner, middle, outer = order[start], order[start + (count - 1) // 2], order[start + count - 1]

    def given(role: str) -> Array:
        return values[role][inner].astype(np.float64) if role in values else np.zeros(len(inner))

    # Curvature in a solenoid says nothing of tracks that cross parallel planes.
    has_field = "field_tesla" in layout.model_fields_set
    is_assumed = not (has_field or values.keys() & {"p", "pt", "px"})
    if is_assumed and len(inner) and Frame.of_hits(hits).is_planar:
        unknown = np.full((len(inner), 3), np.nan)
        vertex = np.column_stack([given(role) for role in VERTEX]) if "vz" in values else unknown
        charge = given("charge") if "charge" in values else unknown[:, 0]
        return Particles(particle_id, vertex, unknown, charge, np.nan_to_num(given("pdg_id")).astype(np.int64))
    with np.errstate(all="ignore"):
        rise, run = position[outer, 2] - position[inner, 2], radius[outer] - radius[inner]
        slope = np.where(run > 1, rise / run, position[outer, 2] / radius[outer])
        slope = np.sinh(given("eta")) if "eta" in values else slope
        if "px" in values and "py" in values:
            px, py = given("px"), given("py")
        else:
            if "pt" in values or "p" in values:
                pt = given("pt") if "pt" in values else given("p") / np.hypot(1, slope)
            else:
                pt = _pt_of_circle(position[middle], position[outer], layout, path)
            phi = np.arctan2(position[inner, 1], position[inner, 0])
            px, py = pt * np.cos(phi), pt * np.sin(phi)
        pz = given("pz") if "pz" in values else np.hypot(px, py) * slope
    momentum, vertex = np.column_stack([px, py, pz]), np.column_stack([given(role) for role in VERTEX])
    listed = np.isfinite(momentum).all(axis=1) & np.isfinite(vertex).all(axis=1)
    charge, pdg_id = (np.nan_to_num(given(role))[listed] for role in ("charge", "pdg_id"))
    nhits = given("nhits")[listed] if "nhits" in values else None
    flags = {ASSUMED_PT: np.ones(len(charge), np.int8)} if is_assumed and charge.any() else {}
    return Particles(
        particle_id[listed], vertex[listed], momentum[listed], charge, pdg_id.astype(np.int64), nhits, flags
    )


def _pt_of_circle(middle: Array, outer: Array, layout: TableLayout, path: Path) -> Array:
    """The pT of the circle through the beam line and two hits."""
    field = f"{layout.field_tesla:g} T (`table.field_tesla`)"
    warn_once(f"The truth in {path.parent} has no pt or px, py: each pT is estimated from the hits, in {field}")
    a, b = (point[:, 0] + 1j * point[:, 1] for point in (middle, outer))
    radius = np.abs(a * b * (a - b)) / (2 * np.abs((a.conj() * b).imag))
    return np.asarray(np.minimum(GEV_PER_TESLA_MM * layout.field_tesla * radius, _MOST_PT))
