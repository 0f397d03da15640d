"""What a hit's cells say of it, worked out on the host. A run finds the shapes on its device, in `upload`."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.detector import Geometry
from gnnpipe.event import GEOMETRY_COLUMNS, SHAPE_COLUMNS, Array, Cells, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.io.tables.columns import CLUSTER_FEATURES

FEATURE_NAMES = ("r", "phi", "z")
# Ids are looked up in a table if it needs at most this many entries for each hit.
_DENSE_IDS = 16


def shape_columns(event: Event) -> dict[str, Array]:
    """`SHAPE_COLUMNS` in the order of the event's rows; nothing without cells, geometry or module numbers."""
    if (clusters := _clusters(event)) is None:
        return {}
    geometry, module, sizes = clusters

    # One more column, of zeros, is where -1 leads.
    axes = np.zeros((6, len(geometry) + 1), np.float32)
    axes[:, :-1] = shape_axes(geometry).T
    return dict(zip(SHAPE_COLUMNS, [*axes.take(module, axis=1), *sizes], strict=True))


def shape_axes(geometry: Geometry) -> NDArray[np.float32]:
    """[M,6]: the first six `SHAPE_COLUMNS` of each module."""
    axes = geometry.axes[:, :2] * (geometry.thickness[:, None] / geometry.pitch)[..., None]
    return np.asarray(axes.reshape(-1, 6), np.float32)


def shape_geometry(event: Event) -> Geometry | None:
    """The event's geometry, if it has all that cluster shapes need."""
    return event.geometry if event.cells is not None and all(name in event.hits for name in GEOMETRY_COLUMNS) else None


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
    if (geometry := shape_geometry(event)) is None or event.cells is None:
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
