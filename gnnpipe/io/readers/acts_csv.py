"""ACTS's CSV files of measurements, spacepoints and cells, in its current and older layouts.

Truth in ACTS's CSV files: from a measurement, through the map, to simulated hits and their particles.

ACTS's `gnn-graph.csv` as a ready graph. Its nodes are the rows of the spacepoints beside it.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, Array, Cells, Event
from gnnpipe.io.acts_ids import (
    FIRST_MEASUREMENT,
    NO_MEASUREMENT,
    SECOND_MEASUREMENT,
    SPACEPOINT_INDEX,
    decode_geometry_id,
    measurement_ids,
)
from gnnpipe.io.checks import blaming, checked_event, checked_snapshot, require_unique, rows_of
from gnnpipe.io.readers.modules import GeometrySource, is_acts_geometry, place_on_surfaces
from gnnpipe.io.readers.parts import find_part
from gnnpipe.io.readers.pyg import ready_graph
from gnnpipe.io.readers.trackml import PARTICLE_DTYPES, particles_from
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.csv import read_table
from gnnpipe.limits import check_hits
from gnnpipe.truth import NOISE, Truth

_GLOBAL = ("global_x", "global_y", "global_z")
_LOCAL = ("local0", "local1")
_SP = ("sp_x", "sp_y", "sp_z")
_MEASUREMENT_DTYPES: dict[str, DTypeLike] = {
    "measurement_id": np.int64,
    "geometry_id": np.uint64,
    **dict.fromkeys(_GLOBAL + _LOCAL, np.float64),
}
_SPACEPOINT_DTYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("measurement_id", "measurement_id_1"), np.int64),
    **dict.fromkeys(("measurement_id_2", "geometry_id", "geometry_id_1"), np.uint64),
    **dict.fromkeys(POSITION_COLUMNS + _SP, np.float32),
    **dict.fromkeys(GEOMETRY_COLUMNS, np.int32),
}
_CELL_DTYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("measurement_id", "hit_id"), np.int64),
    **dict.fromkeys(("channel0", "channel1"), np.int32),
    "value": np.float32,
}


def read_measurements(path: Path, number: int, geometry: GeometrySource) -> Event:
    """A hit for each measurement, with its id."""
    places = _GLOBAL + _LOCAL
    table = read_table(path, _MEASUREMENT_DTYPES, optional=places, may_be_nan=places, rows_are_hits=True)
    count = len(table["measurement_id"])
    position = np.column_stack([table.get(name, np.full(count, np.nan)) for name in _GLOBAL])
    with blaming(path):
        require_unique(table["measurement_id"], "measurement_id")
        if (unplaced := np.isnan(position).any(axis=1)).any():
            position[unplaced] = _from_local(table, unplaced, geometry.file_for(path))
        hits = {"hit_id": table["measurement_id"], **dict(zip(POSITION_COLUMNS, position.T, strict=True))}
        return checked_event(Event(number, hits | decode_geometry_id(table["geometry_id"])))


def _from_local(table: Mapping[str, Array], rows: Array, detectors: Path | None) -> Array:
    lack = f"measurement {table['measurement_id'][rows][0]} has no global_x, global_y and global_z"
    if missing := [name for name in _LOCAL if name not in table]:
        raise EventError(f"missing column {', '.join(missing)}, and {lack}")
    if detectors is None or not is_acts_geometry(detectors):
        raise EventError(f"{lack}, so ACTS's detectors.csv is needed; put it beside the events, or set `detector`")
    local = np.column_stack([table[name][rows] for name in _LOCAL])
    if not np.isfinite(local).all():
        raise EventError(f"measurement {table['measurement_id'][rows][~np.isfinite(local).all(1)][0]} has no position")
    return place_on_surfaces(detectors, table["geometry_id"][rows], local)


def read_spacepoints(path: Path, number: int) -> Event:
    """A hit's id is its first measurement's; where strips share those, it is the spacepoint's index."""
    table = read_table(path, _SPACEPOINT_DTYPES, optional=_SPACEPOINT_DTYPES, enough=4, rows_are_hits=True)
    first = _either(table, path, "measurement_id_1", "measurement_id")
    position = {axis: _either(table, path, axis, f"sp_{axis}") for axis in POSITION_COLUMNS}
    index = np.arange(len(first))
    second = table.get("measurement_id_2", np.full(len(first), NO_MEASUREMENT)).view(np.int64)
    modules = _modules(table, path, first)
    with blaming(path):
        if (negative := (first < 0) | (second < NO_MEASUREMENT)).any():
            raise EventError(f"the measurement id in row {np.argmax(negative) + 1} is out of range")
        hit_id = first if len(np.unique(first)) == len(first) else index
        if hit_id is index and "measurement_id_2" in table:
            require_unique(first[second == NO_MEASUREMENT], "measurement_id_1")
        origin = {FIRST_MEASUREMENT: first, SECOND_MEASUREMENT: second, SPACEPOINT_INDEX: index}
        return checked_event(Event(number, {"hit_id": hit_id, **position, **modules, **origin}))


def _either(table: Mapping[str, Array], path: Path, name: str, other: str) -> Array:
    if name not in table and other not in table:
        raise EventError(f"{path}: missing column {name} (or {other})")
    return table[name] if name in table else table[other]


def _modules(table: Mapping[str, Array], path: Path, first: Array) -> dict[str, Array]:
    for name in ("geometry_id_1", "geometry_id"):
        if name in table:
            return decode_geometry_id(table[name])
    given = {name: table[name] for name in GEOMETRY_COLUMNS if name in table}
    if given or (beside := find_part(path, "measurements")) is None:
        return given
    measurements = read_table(beside, {"measurement_id": np.int64, "geometry_id": np.uint64})
    rows = rows_of(first, measurements["measurement_id"])
    if (rows < 0).any():
        raise EventError(f"{beside}: it lacks measurement {first[rows < 0][0]}, which {path.name} refers to")
    return decode_geometry_id(measurements["geometry_id"][rows])


def with_cells(event: Event, path: Path, geometry: GeometrySource) -> Event:
    """A strip spacepoint is no one cluster, and gets none."""
    if (cells_path := find_part(path, "cells")) is None:
        return event
    table = read_table(cells_path, _CELL_DTYPES, optional=("measurement_id", "hit_id"))
    # In older files, the column named hit_id holds measurement ids.
    measurement = _either(table, cells_path, "measurement_id", "hit_id")
    first, second = measurement_ids(event.hits).T
    single = np.flatnonzero(second == NO_MEASUREMENT)
    rows = rows_of(measurement, first[single])
    if not (used := rows >= 0).any():
        return event
    hit_id = event.hits["hit_id"][single[rows[used]]]
    cells = Cells(hit_id, table["channel0"][used], table["channel1"][used], table["value"][used])
    return geometry.attach(replace(event, cells=cells), geometry.file_for(path))


# In order of preference. `particles_final` is where the particles ended, and never stands in.
TRUTH_PARTS = (
    ("measurement-simhit-map",),
    ("hits", "simhits"),
    ("particles_initial", "particles_simulated", "particles", "particles_generated", "particles_selected"),
)
# The parts of a particle's id, and their widths when it was one number.
_ID_BITS = {f"particle_id_{part}": bits for part, bits in dict(pv=12, sv=12, part=16, gen=8, subpart=16).items()}  # noqa: C408
_ID_DTYPES: dict[str, DTypeLike] = dict.fromkeys(("particle_id", *_ID_BITS), np.uint64)

_log = logging.getLogger(__name__)


def read_acts_truth(path: Path, event: Event) -> Truth:
    """A merged cluster is the particle's with the most simulated hits in it; a strip spacepoint needs one on both."""
    map_path, hits_path, particles_path = (_required(path, parts) for parts in TRUTH_PARTS)
    links = read_table(map_path, {"measurement_id": np.int64, "hit_id": np.int64})
    simulated = read_table(hits_path, _ID_DTYPES | {"tz": np.float64}, optional=_ID_DTYPES)
    listed = read_table(particles_path, PARTICLE_DTYPES | _ID_DTYPES, optional=(*_ID_DTYPES, "q", "particle_type"))
    count = len(simulated["tz"])
    if (outside := (links["hit_id"] < 0) | (links["hit_id"] >= count)).any():
        raise EventError(
            f"{map_path}: hit_id {links['hit_id'][outside][0]} is no row of {hits_path.name}, which has {count}; "
            "a file is truncated or another event's"
        )
    ids = _one_number(np.concatenate([_id_parts(simulated, hits_path), _id_parts(listed, particles_path)]))
    with blaming(particles_path):
        particles = particles_from(listed, ids[count:], "q", "particle_type")
    measurements = measurement_ids(event.hits)
    if unlinked := np.isin(measurements[:, 0], links["measurement_id"], invert=True).sum():
        _log.warning("%s lacks %d of the hits, which count as noise; check that it is whole", map_path, unlinked)
    particle_id, simulated_row = _particles_of(measurements, links, ids[:count])
    true_z = np.where(simulated_row >= 0, np.append(simulated["tz"], 0)[simulated_row], event.hits["z"])
    return Truth(event.hits["hit_id"], particle_id, particles, true_z=true_z)


def _required(path: Path, parts: tuple[str, ...]) -> Path:
    if (found := find_part(path, *parts)) is None:
        raise EventError(f"{path}: there is no -{' or -'.join(parts[:2])}.csv[.gz] beside it, which the truth needs")
    return found


def _id_parts(table: Mapping[str, Array], path: Path) -> Array:
    """[N,5], from either layout."""
    if table.keys() >= _ID_BITS.keys():
        return np.column_stack([table[name] for name in _ID_BITS])
    if "particle_id" not in table:
        raise EventError(f"{path}: missing column particle_id, or all of {', '.join(_ID_BITS)}")
    widths, shifts = _widths_and_shifts()
    return np.asarray((table["particle_id"][:, None] >> shifts) & ((np.uint64(1) << widths) - np.uint64(1)))


def _widths_and_shifts() -> tuple[Array, Array]:
    widths = np.array(list(_ID_BITS.values()), np.uint64)
    return widths, np.uint64(64) - np.cumsum(widths)


def _one_number(parts: Array) -> Array:
    """ACTS's packed id where all fit in one; else their ranks. All zeros is no particle either way."""
    widths, shifts = _widths_and_shifts()
    packed = (parts << shifts).sum(axis=1, dtype=np.uint64).view(np.int64)
    if not (parts >> widths).any() and not (packed < 0).any():
        return np.asarray(packed)
    with_none = np.concatenate([np.zeros((1, len(widths)), np.uint64), parts])
    return np.unique(with_none, axis=0, return_inverse=True)[1].ravel()[1:].astype(np.int64)


def _particles_of(measurements: Array, links: Mapping[str, Array], simulated: Array) -> tuple[Array, Array]:
    """Each hit's particle, and a row of the simulated hits or -1."""
    if not len(links["hit_id"]):
        return np.full(len(measurements), NOISE), np.full(len(measurements), -1)
    known, measurement = np.unique(links["measurement_id"], return_inverse=True)
    ids, particle = np.unique(simulated[links["hit_id"]], return_inverse=True)
    pairs, link, votes = np.unique(measurement * len(ids) + particle, return_index=True, return_counts=True)
    ranked = np.lexsort([-votes, pairs // len(ids)])
    leading = link[ranked[np.unique(pairs[ranked] // len(ids), return_index=True)[1]]]

    first, second = (rows_of(column, known) for column in measurements.T)
    second = np.where(measurements[:, 1] == NO_MEASUREMENT, first, second)
    chosen = np.full(len(first), -1)
    for own, other in ((second, first), (first, second)):
        shared = (own >= 0) & (other >= 0) & np.isin(other * len(ids) + particle[leading[own]], pairs)
        chosen[shared] = leading[own[shared]]
    return np.where(chosen >= 0, ids[particle[chosen]], NOISE), np.where(chosen >= 0, links["hit_id"][chosen], -1)


# With fewer edges, their lengths say too little of the nodes' order.
_FEWEST_EDGES = 50
_CLEARLY_SHORTER = 0.25


def read_acts_graph(path: Path, nodes: Event | None) -> Snapshot:
    """Without `nodes`, the graph has as many as its edges name, with no columns but their numbers."""
    table = read_table(path, {"edge0": np.int64, "edge1": np.int64, "weight": np.float32}, optional=["weight"])
    edges = np.stack([table["edge0"], table["edge1"]])
    with blaming(path):
        if nodes is None:
            check_hits(count := max(int(edges.max(initial=-1)) + 1, 0), "the graph")
            return checked_snapshot(ready_graph({"hit_id": np.arange(count)}, edges, table.get("weight")))
        if edges.max(initial=-1) >= len(nodes):
            raise EventError(f"node {edges.max()} is past the {len(nodes)} hits beside it; nodes are their rows from 0")
        graph = checked_snapshot(ready_graph(nodes.hits, edges, table.get("weight")))
    if (order := _module_order(graph)) is None:
        return graph
    _log.warning("%s: its nodes fit the hits only when those are sorted by module, and are taken so", path)
    return ready_graph(nodes.hits, order[edges], table.get("weight"))


def _module_order(graph: Snapshot) -> Array | None:
    """ACTS's own GNN stage numbers the nodes by module. That shows: edges join hits in nearly one direction."""
    if graph.edge_index.shape[1] < _FEWEST_EDGES or not all(name in graph.hits for name in GEOMETRY_COLUMNS):
        return None
    order = np.lexsort([graph.hits[name] for name in reversed(GEOMETRY_COLUMNS)])

    def usual_turn(edges: Array) -> float:
        source, target = graph.hits["phi"][edges]
        return float(np.median(np.abs(np.sin((target - source) / 2))))

    return order if usual_turn(order[graph.edge_index]) < _CLEARLY_SHORTER * usual_turn(graph.edge_index) else None
