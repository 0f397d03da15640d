"""Each hit's layer from its position alone, for detectors whose hits carry no layer number."""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.frame import Frame
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32, int32

NO_LAYER = -1


@kernel
def find_nearest_layer(
    n: int, x: Array, y: Array, z: Array, r: Array, axis_x: float, axis_y: float, axis_z: float, extents: Array,
    layer_count: int, reach: float, layer: Array,
) -> None:  # fmt: skip
    for hit in prange(n):
        along = axis_x * x[hit] + axis_y * y[hit] + axis_z * z[hit]
        nearest, least = NO_LAYER, reach
        for each in range(layer_count):
            off_r = max(extents[each, 0] - r[hit], r[hit] - extents[each, 1])
            off_z = max(extents[each, 2] - along, along - extents[each, 3])
            distance: Any = max(off_r, off_z, np.float32(0))
            if distance < least:
                nearest, least = each, distance
        layer[hit] = nearest


def nearest_layers(context: ExecutionContext, hits: Columns, frame: Frame, extents: Tensor, reach: float) -> Tensor:
    """[N] int32: a row of `extents`, or NO_LAYER for a hit that is further than `reach` from all of them.

    `extents` is [L,4] float32: each layer's lowest and highest r, then the same along the frame's axis.
    """
    layer = context.empty((hits.rows,), int32)
    columns = [hits[name].to(context, float32) for name in ("x", "y", "z", "r")]
    find_nearest_layer(context, hits.rows, *columns, *frame.axis, extents, len(extents), reach, layer)
    return layer
