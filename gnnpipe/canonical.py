"""An event's hits in the one order that every run uses, with their cylindrical coordinates."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gnnpipe.event import Array, Event
from gnnpipe.kernels.radix import stable_order
from gnnpipe.shapes import shape_columns

FEATURE_NAMES = ("r", "phi", "z")
_LAYER_COLUMNS = ("volume_id", "layer_id")


def canonical_hits(event: Event) -> dict[str, Array]:
    """The columns `r`, `phi`, `z`, `x`, `y`, the shapes and all others, sorted by volume, layer and φ.

    Ties go by the other columns, `hit_id` last, so neither the rows' order nor the ids' values matter.
    """
    hits = {name: _without_negative_zero(column) for name, column in {**event.hits, **shape_columns(event)}.items()}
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
