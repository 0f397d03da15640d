"""A network's inputs for each edge.

Those of a helix stay the same when the event is rotated about the beam or mirrored. Square roots stand in for
logarithms throughout: they are cheaper, and need no scale.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE, TINY, compressed, dip
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.shapes import SIZE_U, edge_residuals
from gnnpipe.kernels.edges.trajectory import HELIX, NS_PER_MM, PLANAR_CHORD, chord_d0, delay, edge_step, slope
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.kernels.runtime.simd import sqrt
from gnnpipe.kernels.runtime.uncounted import inline
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int32

INPUT_COUNT = 32
FARTHEST_Z0 = np.float32(2000)  # mm. A chord that is parallel to the beam has its nearest point anywhere.
PER_PERCENT = np.float32(100)


@inline
def crowding(starts: Array, row: int) -> Any:
    return sqrt(sqrt(np.float32(starts[row + 1] - starts[row])))


@inline
def describe_chord(kind: int, points: Array, source: int, target: int, chord: Any, inputs: Array, edge: int) -> None:
    """A chord has no curvature, so its direction and its distance from the beam line take those inputs' places."""
    x1, y1, z1, r1 = points[source, 0], points[source, 1], points[source, 2], points[source, 3]
    x2, y2, dz, r2 = points[target, 0], points[target, 1], points[target, 2] - z1, points[target, 3]
    length, d0 = sqrt(chord * chord + dz * dz), chord_d0(x1, y1, x2, y2, chord)
    inputs[edge, 5] = sqrt(d0)
    inputs[edge, 6] = sqrt(sqrt(d0))
    inputs[edge, 7] = compressed(PER_PERCENT * (r2 - r1) / length)
    inputs[edge, 17] = sqrt(length)
    if kind == PLANAR_CHORD:
        # Planes have no symmetry to rely on: the network sees the slopes, where the line crosses z = 0, and the hit.
        slope_x, slope_y = slope(x1, x2, dz), slope(y1, y2, dz)
        inputs[edge, 8] = compressed(PER_PERCENT * slope_x)
        inputs[edge, 16] = compressed(PER_PERCENT * slope_y)
        inputs[edge, 22] = compressed(x1 - z1 * slope_x)
        inputs[edge, 23] = compressed(y1 - z1 * slope_y)
        inputs[edge, 24] = x1
        inputs[edge, 25] = y1


@kernel
def describe_edges(
    n: int, kind: int, sources: Array, targets: Array, points: Array, time: Array, time_scale: float, shapes: Array,
    layer: Array, pair_of: Array, layer_count: int, inward: Array, outward: Array, leaving: Array, arriving: Array,
    inputs: Array, pairs: Array,
) -> None:  # fmt: skip
    for edge in prange(n):
        source, target = sources[edge], targets[edge]
        z1, z2 = points[source, 2], points[target, 2]
        curvature, arc, crossing = edge_step(kind, points, source, target)
        z0 = crossing if kind == HELIX else max(-FARTHEST_Z0, min(crossing, FARTHEST_Z0))
        dip_angle, transverse_share = dip(arc, z2 - z1)
        side = ONE if z2 > z1 or (z2 == z1 and z1 >= 0) else -ONE
        pairs[edge] = pair_of[layer[source], layer[target]]
        inputs[edge, 0] = sqrt(points[source, 3])
        inputs[edge, 1] = sqrt(points[target, 3])
        inputs[edge, 2] = side * z1
        inputs[edge, 3] = side * z2
        inputs[edge, 4] = sqrt(arc)
        inputs[edge, 5] = abs(curvature)
        inputs[edge, 6] = sqrt(sqrt(abs(curvature)))
        inputs[edge, 7] = sqrt(abs(curvature) * transverse_share)
        inputs[edge, 8] = abs(dip_angle)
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
        if time_scale > 0:  # The sizes already tell whether the hits have shapes.
            dt, dz = time[target] - time[source], z2 - z1
            inputs[edge, 30] = compressed(compressed(delay(kind, dt, arc, dz) / time_scale))
            inputs[edge, 31] = compressed(compressed(dt / (NS_PER_MM * sqrt(arc * arc + dz * dz))))
        else:
            inputs[edge, 30] = shapes[source, SIZE_U] > 0
            inputs[edge, 31] = shapes[target, SIZE_U] > 0
        if kind != HELIX:
            describe_chord(kind, points, source, target, arc, inputs, edge)


def edge_inputs(
    context: ExecutionContext,
    hits: LocatedHits,
    shapes: Tensor,
    edge_index: Tensor,
    pair_of: Tensor,
    link_starts: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """[E,INPUT_COUNT] float32, and each edge's pair of layers. `link_starts` are those of `line_graph_links`."""
    n, trajectory = edge_index.shape[1], hits.trajectory
    inputs, pairs = context.empty((n, INPUT_COUNT), float32), context.empty((n,), int32)
    describe_edges(
        context, n, trajectory.kind, edge_index[0], edge_index[1], hits.points, hits.time, trajectory.time_scale,
        shapes, hits.layer, pair_of, len(pair_of), *link_starts, inputs, pairs,
    )  # fmt: skip
    return inputs, pairs
