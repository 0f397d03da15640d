"""Hits as the geometric kernels read them: packed coordinates, and layers numbered as a model knows them."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import lower_bound
from gnnpipe.kernels.runtime.atomics import atomic_add
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32, int32

LOCATING_COLUMNS = ("x", "y", "z", "r", "volume_id", "layer_id")


@dataclass(frozen=True)
class LocatedHits:
    """`points` is [N,4]: x, y, z, r. `layer` is a position among the known layers, or their count if unknown.

    `unknown` counts the hits on unknown layers.
    """

    points: Tensor
    layer: Tensor
    unknown: Tensor


@kernel
def locate(
    n: int, x: Array, y: Array, z: Array, r: Array, volume_id: Array, layer_id: Array,
    known: Array, known_count: int, points: Array, layer: Array, unknown: Array,
) -> None:  # fmt: skip
    for hit in prange(n):
        points[hit, 0], points[hit, 1], points[hit, 2], points[hit, 3] = x[hit], y[hit], z[hit], r[hit]
        key = (np.int64(volume_id[hit]) << 32) + layer_id[hit]
        position = lower_bound(known, 0, known_count, key)
        if position == known_count or known[position] != key:
            position = known_count
            atomic_add(unknown, 0, 1)
        layer[hit] = position


def locate_hits(context: ExecutionContext, hits: Columns, known: Tensor) -> LocatedHits:
    """`known` holds ascending `layer_keys`."""
    located = LocatedHits(
        context.empty((hits.rows, 4), float32), context.empty((hits.rows,), int32), context.zeros((1,), int32)
    )
    coordinates = [hits[name].to(context, float32) for name in ("x", "y", "z", "r")]
    ids = [hits[name].to(context, int32) for name in ("volume_id", "layer_id")]
    locate(context, hits.rows, *coordinates, *ids, known, len(known), located.points, located.layer, located.unknown)
    return located
