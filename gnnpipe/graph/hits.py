"""The columns of a graph's hits: cylindrical coordinates and cluster shapes, in the one order that every run uses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.detector import Geometry
from gnnpipe.event import GEOMETRY_COLUMNS, SHAPE_COLUMNS, Array, Cells, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.io.tables.columns import CLUSTER_FEATURES
from gnnpipe.kernels.runtime.arrays import stable_order

# Ids are looked up in a table if it needs at most this many entries for each hit.
_DENSE_IDS = 16


def shape_columns(event: Event) -> dict[str, Array]:
    """`SHAPE_COLUMNS` in the order of the event's rows; nothing without cells, geometry or module numbers."""
    if (clusters := _clusters(event)) is None:
        return {}
    geometry, module, sizes = clusters

    # One more column, of zeros, is where -1 leads.
    axes = np.zeros((6, len(geometry) + 1), np.float32)
    axes[:, :-1] = (geometry.axes[:, :2] * (geometry.thickness[:, None] / geometry.pitch)[..., None]).reshape(-1, 6).T
    return dict(zip(SHAPE_COLUMNS, [*axes.take(module, axis=1), *sizes], strict=True))


def with_cluster_features(event: Event, wanted: Iterable[str]) -> Event:
    """The event with Exa.TrkX's `CLUSTER_FEATURES` made from its cells, if it lacks any of them that is wanted.

    Without geometry there are only `cell_count` and `cell_val`. A hit of unknown shape has zeros.
    """
    if event.cells is None or not wants_cluster_features(name for name in wanted if name not in event.hits):
        return event
    owner = _hit_rows(event.cells.hit_id, event.hits["hit_id"]) + 1  # Bin 0 gathers the cells of unknown hits.
    columns = [np.bincount(owner, weights, len(event) + 1)[1:] for weights in (None, event.cells.value)]
    if (clusters := _clusters(event)) is not None:
        geometry, module, sizes = clusters
        rows = module[module >= 0]
        local = np.column_stack([sizes.T[module >= 0] * geometry.pitch[rows], geometry.thickness[rows]])
        turned = np.einsum("ni,nij->nj", local, geometry.axes[rows])
        extents = np.zeros((len(CLUSTER_FEATURES) - len(columns), len(event)))
        extents[:, module >= 0] = [*_eta_and_phi(local), *local.T, *_eta_and_phi(turned)]
        columns += list(extents)
    made = {name: column.astype(np.float32) for name, column in zip(CLUSTER_FEATURES, columns, strict=False)}
    return replace(event, hits={**made, **event.hits})


def wants_cluster_features(names: Iterable[str]) -> bool:
    return any(name.lower() in CLUSTER_FEATURES for name in names)


def _eta_and_phi(vectors: Array) -> tuple[Array, Array]:
    x, y, z = vectors.T
    return np.arcsinh(z / np.hypot(x, y).clip(min=1e-9)), np.arctan2(y, x)


def _clusters(event: Event) -> tuple[Geometry, NDArray[np.int64], NDArray[np.float32]] | None:
    """The geometry, each hit's row in it, and the [2,N] sizes; -1 and zeros for a hit of unknown shape."""
    geometry = event.geometry
    if event.cells is None or geometry is None or not all(name in event.hits for name in GEOMETRY_COLUMNS):
        return None
    sizes = cluster_sizes(event.hits["hit_id"], event.cells)
    module = geometry.rows_of(*(event.hits[name] for name in GEOMETRY_COLUMNS))
    module[sizes[0] == 0] = -1
    sizes[:, module < 0] = 0
    return geometry, module, sizes


def cluster_sizes(hit_id: Array, cells: Cells) -> NDArray[np.float32]:
    """[2,N]: how many cells each hit's cluster spans along u and v, or 0 if it has none."""
    rows = _hit_rows(cells.hit_id, hit_id)
    sizes = np.zeros((2, len(hit_id)), np.float32)
    limits = np.iinfo(np.int32)
    for size, channel in zip(sizes, (cells.ch0, cells.ch1), strict=True):
        # The last entry gathers the cells of unknown hits.
        low, high = np.full(len(hit_id) + 1, limits.max, np.int32), np.full(len(hit_id) + 1, limits.min, np.int32)
        np.minimum.at(low, rows, channel)
        np.maximum.at(high, rows, channel)
        size[:] = np.maximum(high[:-1].astype(np.int64) - low[:-1] + 1, 0)
    return sizes


def _hit_rows(wanted: Array, hit_id: Array) -> NDArray[np.int64]:
    if len(wanted) and len(hit_id):
        low, high = int(min(hit_id.min(), wanted.min())), int(max(hit_id.max(), wanted.max()))
        if high - low < _DENSE_IDS * len(hit_id):
            table = np.full(high - low + 1, -1, np.int64)
            table[hit_id - low] = np.arange(len(hit_id))
            return np.asarray(table[wanted - low])
    # A hit's cells usually follow each other, so one search serves them all.
    starts = np.flatnonzero(np.r_[len(wanted) > 0, wanted[1:] != wanted[:-1]])
    return np.repeat(rows_of(wanted[starts], hit_id), np.diff(starts, append=len(wanted)))


FEATURE_NAMES = ("r", "phi", "z")
_LAYER_COLUMNS = ("volume_id", "layer_id")


def canonical_hits(event: Event) -> dict[str, Array]:
    """The columns `r`, `phi`, `z`, `x`, `y`, the shapes and all others, sorted by volume, layer and φ.

    Ties go by the other columns, `hit_id` last, so neither the rows' order nor the ids' values matter.
    """
    hits = {name: _without_negative_zero(column) for name, column in {**event.hits, **shape_columns(event)}.items()}
    if "layer_id" in hits:  # Many detectors number their layers without volumes.
        hits.setdefault("volume_id", np.zeros(len(event), np.int32))
    x, y, z = (np.ascontiguousarray(hits[name], dtype=np.float32) for name in "xyz")
    # In float64, then rounded: NumPy's float32 arctan2 depends on the CPU's vector instructions.
    wide_x, wide_y = x.astype(np.float64), y.astype(np.float64)
    columns: dict[str, Array] = {
        "r": np.sqrt(wide_x * wide_x + wide_y * wide_y).astype(np.float32),
        "phi": _without_negative_zero(np.arctan2(wide_y, wide_x).astype(np.float32)),
        "z": z,
        "x": x,
        "y": y,
    }
    columns |= {name: hits[name] for name in sorted(hits.keys() - columns.keys() - {"hit_id"})}
    columns["hit_id"] = hits["hit_id"]
    order = _sort(columns)
    return {name: column[order] for name, column in columns.items()}


def _without_negative_zero(column: Array) -> Array:
    return column + 0.0 if column.dtype.kind == "f" else column


def _sort(columns: Mapping[str, Array]) -> NDArray[np.intp]:
    """One sort of one key for all hits, and a full comparison only among those that share a key."""
    bits = columns["phi"].view(np.int32).astype(np.int64)
    key = (_layer_rank(columns) << 32) + np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    order = stable_order(key)
    same = np.flatnonzero(np.diff(key[order]) == 0)
    tied = np.union1d(same, same + 1)
    rows = order[tied]
    order[tied] = rows[np.lexsort([column[rows] for column in reversed(list(columns.values()))] + [key[rows]])]
    return order


def _layer_rank(columns: Mapping[str, Array]) -> NDArray[np.int64]:
    """A number below 2^30 that rises with (volume, layer)."""
    rank = np.zeros(len(columns["phi"]), np.int64)
    for name in _LAYER_COLUMNS:
        if name in columns and len(rank):
            ids = columns[name].astype(np.int64)
            rank = rank * (ids.max() - ids.min() + 1) + (ids - ids.min())
            if rank.max() >= 2**30:
                rank = np.unique(rank, return_inverse=True)[1]
    return rank
