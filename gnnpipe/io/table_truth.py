"""Truth that sits beside the hits, a value for each: in a flat table or a PyG file."""

import logging
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, Array, Event
from gnnpipe.io.arrays import as_floats, blaming
from gnnpipe.io.flat_table import FlatTable, Span, in_our_units
from gnnpipe.io.table_columns import TRUTH_ROLES, assign_roles
from gnnpipe.io.table_layout import TableLayout
from gnnpipe.truth import NOISE, UNLABELLED, Particles, Truth

NO_PARTICLE_COLUMN = "missing column particle_id, which the truth needs; `table.columns` can give its other name"

_GEV_PER_TESLA_MM = 0.299792458e-3
_MOST_PT = 1e4

_log = logging.getLogger(__name__)


def read_flat_truth(table: FlatTable, event: Event, span: Span | None) -> Truth:
    columns = table.roles(("event_id", *TRUTH_ROLES))
    if "particle_id" not in columns:
        raise EventError(f"{table.path}: {NO_PARTICLE_COLUMN}")
    values = table.read(columns, span)
    with blaming(table.path):
        return _truth(values, event, table.layout, table.path)


def read_pyg_truth(path: Path, event: Event, layout: TableLayout) -> Truth:
    from gnnpipe.io.pyg_file import node_fields
    from gnnpipe.io.torch_archive import open_archive

    with open_archive(path) as archive:
        count, fields = node_fields(archive)
        columns = assign_roles(list(fields), layout, TRUTH_ROLES)
        names = {role: column.source for role, column in columns.items() if isinstance(column.source, str)}
        if "particle_id" not in names:
            raise EventError("it has no field pid, particle_id or hit_particle_id with a value for each hit")
        raw = {role: archive.array(fields[name], name) for role, name in names.items()}
        # Exa.TrkX stores ids as float64. Whatever digits they had are gone, and what is left is taken as it is.
        if raw["particle_id"].dtype == np.float64 and (np.abs(raw["particle_id"]) < 2.0**63).all():
            raw["particle_id"] = raw["particle_id"].astype(np.int64)
        return _truth(in_our_units(raw, columns, count), event, layout, path)


def our_particle_ids(ids: Array, layout: TableLayout) -> tuple[Array, int]:
    """With NOISE for noise, and what was added to the others: where 0 is not noise, it is a particle like any other."""
    noise, shift = ids == layout.noise, int(layout.noise != NOISE)
    if (wrong := ~noise & ((ids < UNLABELLED) | (ids > np.iinfo(np.int64).max - shift))).any():
        raise EventError(f"particle_id {ids[wrong][0]} is out of range; is it a PDG code, or `table.noise`?")
    return np.where(noise, NOISE, ids + shift * (ids >= 0)), shift


def check_weights(weight: Array | None) -> None:
    if weight is not None and (weight < 0).any():
        raise EventError(f"column weight must not be negative: found {weight.min()}")


def _truth(values: Mapping[str, Array], event: Event, layout: TableLayout, path: Path) -> Truth:
    ids, shift = our_particle_ids(values["particle_id"], layout)
    if "noise" not in layout.model_fields_set and _is_one_particle(values, ids == NOISE):
        _warn_once(
            f"In {path.parent}, particle_id 0 is taken for noise, but has a pT; if it is real, set `table.noise`"
        )
    optional = {
        role: as_floats(values[role], np.float64, f"column {role}") for role in ("weight", "true_z") if role in values
    }
    check_weights(optional.get("weight"))
    return Truth(event.hits["hit_id"], ids, _particles(values, ids, event, layout, path), **optional, id_shift=shift)


def _is_one_particle(values: Mapping[str, Array], rows: Array) -> bool:
    momenta = np.unique(values.get("pt", values.get("px", np.zeros(len(rows))))[rows])
    return len(momenta) == 1 and bool(abs(momenta[0]) > 0)


def _particles(values: Mapping[str, Array], ids: Array, event: Event, layout: TableLayout, path: Path) -> Particles:
    """What the table does not say of a particle is estimated from its hits. One with NaN values is unlisted."""
    position = np.column_stack([event.hits[axis] for axis in POSITION_COLUMNS]).astype(np.float64)
    radius = np.hypot(position[:, 0], position[:, 1])
    order = np.lexsort([np.abs(position[:, 2]), radius, ids])
    order = order[ids[order] > NOISE]
    particle_id, start, count = np.unique(ids[order], return_index=True, return_counts=True)
    inner, middle, outer = order[start], order[start + (count - 1) // 2], order[start + count - 1]

    def given(role: str) -> Array:
        return values[role][inner].astype(np.float64) if role in values else np.zeros(len(inner))

    with np.errstate(all="ignore"):
        if "px" in values and "py" in values:
            px, py = given("px"), given("py")
        else:
            pt = given("pt") if "pt" in values else _pt_of_circle(position[middle], position[outer], layout, path)
            phi = np.arctan2(position[inner, 1], position[inner, 0])
            px, py = pt * np.cos(phi), pt * np.sin(phi)
        rise, run = position[outer, 2] - position[inner, 2], radius[outer] - radius[inner]
        slope = np.where(run > 1, rise / run, position[outer, 2] / radius[outer])
        pz = given("pz") if "pz" in values else np.hypot(px, py) * (np.sinh(given("eta")) if "eta" in values else slope)
    momentum, vertex = np.column_stack([px, py, pz]), np.column_stack([given(role) for role in ("vx", "vy", "vz")])
    listed = np.isfinite(momentum).all(axis=1) & np.isfinite(vertex).all(axis=1)
    charge, pdg_id = (np.nan_to_num(given(role))[listed] for role in ("charge", "pdg_id"))
    return Particles(particle_id[listed], vertex[listed], momentum[listed], charge, pdg_id.astype(np.int64))


def _pt_of_circle(middle: Array, outer: Array, layout: TableLayout, path: Path) -> Array:
    """Through the beam line and two hits."""
    field = f"{layout.field_tesla:g} T (`table.field_tesla`)"
    _warn_once(f"The truth in {path.parent} has no pt or px, py: each pT is estimated from the hits, in {field}")
    a, b = (point[:, 0] + 1j * point[:, 1] for point in (middle, outer))
    radius = np.abs(a * b * (a - b)) / (2 * np.abs((a.conj() * b).imag))
    return np.asarray(np.minimum(_GEV_PER_TESLA_MM * layout.field_tesla * radius, _MOST_PT))


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
