"""A table with a row for each hit, in CSV or Parquet, of one event or many.

Truth that sits beside the hits, a value for each: in a flat table or a PyG file.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, Array, Event
from gnnpipe.io.acts_ids import decode_geometry_id
from gnnpipe.io.checks import HIT_DTYPES, as_floats, as_integers, blaming, checked_event, file_version
from gnnpipe.io.tables.columns import (
    CLUSTER_FEATURES,
    HIT_ROLES,
    TRUTH_ROLES,
    Column,
    TableLayout,
    assign_roles,
    is_known_name,
    is_truth_name,
    missing_positions,
    position_roles,
)
from gnnpipe.io.tables.csv import PARQUET_MAGIC, column_names, find_column, read_table
from gnnpipe.limits import Limits, current_limits
from gnnpipe.truth import NOISE, UNLABELLED, Particles, Truth

_WHOLE = dict.fromkeys(("event_id", "hit_id", *GEOMETRY_COLUMNS, "particle_id", "pdg_id"), "int64") | {
    "geometry_id": "uint64"
}


@dataclass(frozen=True)
class Span:
    """The rows from an event's first to its last. Other events' rows may lie between."""

    event_id: int
    start: int
    stop: int


class FlatTable:
    """Opening reads only the names of the columns. Everything raises EventError."""

    def __init__(self, path: Path, layout: TableLayout | None) -> None:
        self.path, self.layout = path, layout or TableLayout()
        with blaming(path), path.open("rb") as file:
            self._is_parquet = file.read(4) == PARQUET_MAGIC
        if self._is_parquet:
            from gnnpipe.io.tables.parquet import parquet_columns

            columns = parquet_columns(path)
        else:
            columns = [(name, False) for name in column_names(path, self._is_known, enough=3)]
        self.names, self.list_names = [name for name, _ in columns], [name for name, is_list in columns if is_list]

    def _is_known(self, name: str) -> bool:
        return is_known_name(name, self.layout)

    def roles(self, roles: Collection[str]) -> dict[str, Column]:
        with blaming(self.path):
            return assign_roles(self.names, self.layout, roles)

    def hit_columns(self) -> dict[str, Column]:
        """All that makes an Event: no truth, and no column that another makes needless."""
        found = self.roles(HIT_ROLES)
        with blaming(self.path):
            if fault := missing_positions(found, self.names):
                raise EventError(fault)
            needless = {"x", "y", "r", "phi"} - set(position_roles(found))
            if found.keys() >= set(GEOMETRY_COLUMNS):
                needless.add("geometry_id")
            features = CLUSTER_FEATURES if set(CLUSTER_FEATURES) <= set(self.names) else ()
            kept = {name: Column(self._kept(name)) for name in (*features, *self.layout.keep)}
        return {role: column for role, column in found.items() if role not in needless} | kept

    def _kept(self, name: str) -> str:
        truth = {source for role, source in self.layout.columns.items() if role not in HIT_ROLES}
        if self.list_names:
            truth.add("time")  # ACTS writes the simulated hit's.
        if is_truth_name(name) or name in truth or name in HIT_ROLES:
            cause = "is read anyway" if name in HIT_ROLES else "is truth, which the stages must not see"
            raise EventError(f"the column {name} {cause}; remove it from table.keep")
        if (found := find_column(name, self.names)) is None:
            raise EventError(f"missing column {name}, which table.keep names")
        return found

    def spans(self) -> list[Span] | None:
        """The events, or None if no column tells them apart."""
        if not (column := self.roles(["event_id"])):
            return None
        ids = self.read(column, None)["event_id"]
        numbers, first = np.unique(ids, return_index=True)
        last = len(ids) - np.unique(ids[::-1], return_index=True)[1]
        return [Span(*map(int, span)) for span in zip(numbers, first, last, strict=True)]

    def read(self, columns: Mapping[str, Column], span: Span | None) -> dict[str, Array]:
        """By role, in our units; the rows of one event if `columns` has the event's."""
        named = {role: column.source for role, column in columns.items() if isinstance(column.source, str)}
        raw = self._raw(named, span)
        with blaming(self.path):
            if span is not None:
                own = as_integers(raw["event_id"], np.int64, f"column {named['event_id']}") == span.event_id
                raw = {role: values[own] for role, values in raw.items()}
        with blaming(self.path if span is None else f"{self.path}, event {span.event_id}"):
            return in_our_units(raw, columns, len(next(iter(raw.values()))))

    def _raw(self, named: Mapping[str, str], span: Span | None) -> dict[str, Array]:
        start, stop = (span.start, span.stop) if span else (0, None)
        if self._is_parquet:
            from gnnpipe.io.tables.parquet import column_values, read_rows

            table = read_rows(self.path, list(named.values()), start, stop)
            with blaming(self.path):
                if mixed := set(named.values()) & set(self.list_names):
                    raise EventError(f"column {mixed.pop()} holds lists, but the positions do not")
                return {role: column_values(table, name) for role, name in named.items()}
        dtypes = tuple((name, _WHOLE.get(role, "float64")) for role, name in named.items())
        with blaming(self.path):
            version = file_version(self.path)
        if span:
            whole = _shared_csv(self.path, dtypes, version, current_limits())
        else:
            whole = _csv(self.path, dtypes, of_one_event="event_id" not in named)
        return {role: whole[name][start:stop] for role, name in named.items()}


def _csv(path: Path, dtypes: tuple[tuple[str, str], ...], of_one_event: bool) -> dict[str, Array]:
    """NaN is refused later, so that it fails only its own event."""
    floats = [name for name, dtype in dtypes if dtype == "float64"]
    return read_table(path, dict(dtypes), may_be_nan=floats, rows_are_hits=of_one_event)


@lru_cache(maxsize=2)
def _shared_csv(path: Path, dtypes: tuple[tuple[str, str], ...], _version: object, _limits: Limits) -> dict[str, Array]:
    """Parsed once for all of its events."""
    return _csv(path, dtypes, of_one_event=False)


def in_our_units(raw: Mapping[str, Array], columns: Mapping[str, Column], rows: int) -> dict[str, Array]:
    """Ids as integers and the rest as float64, which may yet be NaN."""
    values: dict[str, Array] = {}
    for role, column in columns.items():
        array = raw[role] if role in raw else np.full(rows, column.source)
        if role == "particle_id" and array.dtype == np.uint64:
            values[role] = array.view(np.int64)  # So that 2^64 - 1, which is none, is -1.
        elif role == "geometry_id" and array.dtype == np.int64:
            values[role] = array.view(np.uint64)
        elif role in _WHOLE:
            values[role] = as_integers(array, _WHOLE[role], f"column {column.source}")
        elif column.scale == 1:
            values[role] = array
        else:
            with np.errstate(all="ignore"):
                values[role] = array.astype(np.float64) * column.scale
    return values


def event_from_columns(number: int, values: Mapping[str, Array]) -> Event:
    """`values` are those of `hit_columns`."""
    hits = {role: column for role, column in values.items() if role not in ("event_id", "geometry_id", "r", "phi")}
    if "r" in values:
        r, phi = (as_floats(values[role], np.float64, f"column {role}") for role in ("r", "phi"))
        hits |= dict(zip(POSITION_COLUMNS, (r * np.cos(phi), r * np.sin(phi)), strict=False))
    if "geometry_id" in values:
        hits = decode_geometry_id(values["geometry_id"]) | hits
    return checked_event(Event(number, {name: hits[name] for name in HIT_DTYPES if name in hits} | hits))


def read_flat_event(table: FlatTable, number: int, span: Span | None) -> Event:
    values = table.read(table.hit_columns(), span)
    with blaming(table.path if span is None else f"{table.path}, event {span.event_id}"):
        if "event_id" in values and len(found := np.unique(values["event_id"])) > 1:
            raise EventError(
                f"it holds several events ({found[0]}, {found[1]}), unlike the files named like it; pass it on its own"
            )
        return event_from_columns(number, values)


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
    from gnnpipe.io.readers.pyg import node_fields
    from gnnpipe.io.tables.torch_file import open_archive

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
