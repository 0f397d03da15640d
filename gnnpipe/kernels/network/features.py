"""A network's inputs for each edge. They stay the same when the event is rotated about the beam or mirrored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE, TINY, compressed, dip, edge_helix
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.shapes import SIZE_U, edge_residuals
from gnnpipe.kernels.runtime.launch import inline, kernel, prange
from gnnpipe.kernels.runtime.simd import sqrt
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int32

INPUT_COUNT = 32


@inline
def crowding(starts: Array, row: int) -> Any:
    return sqrt(sqrt(np.float32(starts[row + 1] - starts[row])))


@kernel
def describe_edges(
    n: int, sources: Array, targets: Array, points: Array, shapes: Array, layer: Array, pair_of: Array,
    layer_count: int, inward: Array, outward: Array, leaving: Array, arriving: Array, inputs: Array, pairs: Array,
) -> None:  # fmt: skip
    for edge in prange(n):
        source, target = sources[edge], targets[edge]
        z1, z2 = points[source, 2], points[target, 2]
        curvature, arc, z0 = edge_helix(points, source, target)
        slope, transverse_share = dip(arc, z2 - z1)
        side = ONE if z2 > z1 or (z2 == z1 and z1 >= 0) else -ONE
        pairs[edge] = pair_of[layer[source], layer[target]]
        # Square roots stand in for logarithms: they are cheaper, and need no scale.
        inputs[edge, 0] = sqrt(points[source, 3])
        inputs[edge, 1] = sqrt(points[target, 3])
        inputs[edge, 2] = side * z1
        inputs[edge, 3] = side * z2
        inputs[edge, 4] = sqrt(arc)
        inputs[edge, 5] = abs(curvature)
        inputs[edge, 6] = sqrt(sqrt(abs(curvature)))
        inputs[edge, 7] = sqrt(abs(curvature) * transverse_share)
        inputs[edge, 8] = abs(slope)
        inputs[edge, 9] = sqrt(transverse_share)
        inputs[edge, 10] = compressed(side * z0)
        inputs[edge, 11] = sqrt(abs(z0))
        inputs[edge, 12] = crowding(inward, edge)
        inputs[edge, 13] = crowding(outward, edge)
        inputs[edge, 14] = crowding(leaving, source)
        inputs[edge, 15] = crowding(arriving, target)
        inputs[edge, 16] = points[source, 3] / (points[source, 3] + points[target, 3] + TINY)
        inputs[edge, 17] = abs(curvature) * points[target, 3]
        residuals = edge_residuals(points, shapes, source, target, curvature, arc)
        for column in range(4):
            hit, residual = source if column < 2 else target, compressed(residuals[column])
            inputs[edge, 18 + column] = residual
            inputs[edge, 22 + column] = abs(residual)
            inputs[edge, 26 + column] = sqrt(sqrt(abs(shapes[hit, SIZE_U + column % 2])))
        inputs[edge, 30] = shapes[source, SIZE_U] > 0
        inputs[edge, 31] = shapes[target, SIZE_U] > 0


def edge_inputs(
    context: ExecutionContext,
    hits: LocatedHits,
    shapes: Tensor,
    edge_index: Tensor,
    pair_of: Tensor,
    link_starts: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """[E,INPUT_COUNT] float32, and each edge's pair of layers. `link_starts` are those of `line_graph_links`."""
    n = edge_index.shape[1]
    inputs, pairs = context.empty((n, INPUT_COUNT), float32), context.empty((n,), int32)
    describe_edges(
        context, n, edge_index[0], edge_index[1], hits.points, shapes, hits.layer, pair_of, len(pair_of),
        *link_starts, inputs, pairs,
    )  # fmt: skip
    return inputs, pairs
