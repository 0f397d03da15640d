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
from gnnpipe.kernels.edges.shapes import SIZE_U, SIZE_V, directions, gather_shapes, lane_residuals
from gnnpipe.kernels.edges.trajectory import HELIX, NS_PER_MM, PLANAR_CHORD, ZERO, chord_d0, delay, slope, step
from gnnpipe.kernels.runtime.gathers import RUN, counted, fetch, gather, gather_quads, listed, scatter
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, QUAD, at_most, choose, load, sqrt, store, tile
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int32

INPUT_COUNT = 32
FARTHEST_Z0 = np.float32(2000)  # mm. A chord that is parallel to the beam has its nearest point anywhere.
PER_PERCENT = np.float32(100)


@inline
def put(found: Array, row: int, a: Any, b: Any) -> None:
    """Set two inputs, from `row` on."""
    store(found, row, 0, a)
    store(found, row + 1, 0, b)


@inline
def describe_shapes(shapes: Array, hits: Any, direction: Any, end: int, found: Array) -> None:
    shape = gather_shapes(shapes, hits)
    (u, v), is_bare = lane_residuals(shape, direction), at_most(shape[SIZE_U], ZERO)
    u, v = compressed(choose(is_bare, ZERO, u)), compressed(choose(is_bare, ZERO, v))
    put(found, 18 + 2 * end, u, v)
    put(found, 22 + 2 * end, abs(u), abs(v))
    put(found, 26 + 2 * end, sqrt(sqrt(abs(shape[SIZE_U]))), sqrt(sqrt(abs(shape[SIZE_V]))))
    store(found, 30 + end, 0, choose(is_bare, ZERO, ONE))


@inline
def describe_chord(kind: int, inner: Any, outer: Any, chord: Any, found: Array) -> None:
    """A chord has no curvature, so its direction and its distance from the beam line take those inputs' places."""
    (x1, y1, z1, r1), (x2, y2, z2, r2) = inner, outer
    dz = z2 - z1
    length, d0 = sqrt(chord * chord + dz * dz), chord_d0(x1, y1, x2, y2, chord)
    put(found, 5, sqrt(d0), sqrt(sqrt(d0)))
    store(found, 7, 0, compressed(PER_PERCENT * (r2 - r1) / length))
    store(found, 17, 0, sqrt(length))
    if kind == PLANAR_CHORD:
        # Planes have no symmetry to rely on: the network sees the slopes, where the line crosses z = 0, and the hit.
        slope_x, slope_y = slope(x1, x2, dz), slope(y1, y2, dz)
        store(found, 8, 0, compressed(PER_PERCENT * slope_x))
        store(found, 16, 0, compressed(PER_PERCENT * slope_y))
        put(found, 22, compressed(x1 - z1 * slope_x), compressed(y1 - z1 * slope_y))
        put(found, 24, x1, y1)


@inline
def describe_steps(
    kind: int, sources: Any, targets: Any, points: Array, time: Array, time_scale: float, shapes: Array, found: Array
) -> None:
    """All the inputs but the four that count an edge's neighbours."""
    inner, outer = gather_quads(points, sources, 0), gather_quads(points, targets, 0)
    (x1, y1, z1, r1), (x2, y2, z2, r2) = inner, outer
    (curvature, arc, z0), dz = step(kind, x1, y1, z1, r1, x2, y2, z2, r2), z2 - z1
    if kind != HELIX:
        z0 = choose(at_most(z0, -FARTHEST_Z0), -FARTHEST_Z0, choose(at_most(FARTHEST_Z0, z0), FARTHEST_Z0, z0))
    dip_angle, transverse_share = dip(arc, dz)
    side = choose(~at_most(z2, z1) | (at_most(z1, z2) & at_most(ZERO, z1)), ONE, -ONE)
    put(found, 0, sqrt(r1), sqrt(r2))
    put(found, 2, side * z1, side * z2)
    put(found, 4, sqrt(arc), abs(curvature))
    put(found, 6, sqrt(sqrt(abs(curvature))), sqrt(abs(curvature) * transverse_share))
    put(found, 8, abs(dip_angle), sqrt(transverse_share))
    put(found, 10, compressed(side * z0), sqrt(abs(z0)))
    put(found, 16, r1 / (r1 + r2 + TINY), abs(curvature) * r2)
    at_source, at_target = directions(x2 - x1, y2 - y1, dz, curvature, arc)
    describe_shapes(shapes, sources, at_source, 0, found)
    describe_shapes(shapes, targets, at_target, 1, found)
    if time_scale > 0:  # The sizes already tell whether the hits have shapes.
        dt = gather(time, targets) - gather(time, sources)
        late, slow = delay(kind, dt, arc, dz) / time_scale, dt / (NS_PER_MM * sqrt(arc * arc + dz * dz))
        put(found, 30, compressed(compressed(late)), compressed(compressed(slow)))
    if kind != HELIX:
        describe_chord(kind, inner, outer, arc, found)


@inline
def size_of(starts: Array, row: int) -> Any:
    return starts[row + unsigned(1)] - starts[row]


@kernel
def describe_edges(
    n: int, kind: int, sources: Array, targets: Array, points: Array, time: Array, time_scale: float, shapes: Array,
    layer: Array, pair_of: Array, layer_count: int, inward: Array, outward: Array, leaving: Array, arriving: Array,
    inputs: Array, pairs: Array,
) -> None:  # fmt: skip
    ends, counts, found = tile(2, RUN, np.int32), tile(4, RUN, np.float32), tile(INPUT_COUNT, LANES, np.float32)
    for run in prange((n + RUN - 1) // RUN):
        first = signed(run) * RUN
        for place in range(RUN):
            edge = unsigned(min(first + place, n - 1))
            source, target = unsigned(sources[edge]), unsigned(targets[edge])
            ends[0, place], ends[1, place] = source, target
            pairs[edge] = pair_of[unsigned(layer[source]), unsigned(layer[target])]
            counts[0, place], counts[1, place] = size_of(inward, edge), size_of(outward, edge)
            counts[2, place], counts[3, place] = size_of(leaving, source), size_of(arriving, target)
            fetch(points, target)
            fetch(shapes, target)
        for at in range(0, min(RUN, n - first), LANES):
            for row in range(4):
                store(found, 12 + row, 0, sqrt(sqrt(load(counts, row, at))))
            describe_steps(kind, listed(ends[0], at), listed(ends[1], at), points, time, time_scale, shapes, found)
            for row in range(0, INPUT_COUNT, QUAD):
                quad = load(found, row, 0), load(found, row + 1, 0), load(found, row + 2, 0), load(found, row + 3, 0)
                scatter(inputs, counted(first + at, n), row, quad)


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
