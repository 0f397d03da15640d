"""Cluster shapes against edges: a track that crosses a module at a slant lights a longer row of cells."""

from typing import Any

import numpy as np

from gnnpipe.event import SHAPE_COLUMNS, Array
from gnnpipe.kernels.edges.helix import HALF, ONE, TINY
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.trajectory import edge_step
from gnnpipe.kernels.runtime.doubles import store
from gnnpipe.kernels.runtime.gathers import gather_quads
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, unsigned
from gnnpipe.kernels.runtime.simd import at_most, choose, sqrt, where_positive
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32

# A packed shape: two axes whose slopes give the extents in u and v, the sizes in cells (0: no shape), the unit normal.
U, V, SIZE_U, SIZE_V, NORMAL, SHAPE_WIDTH = 0, 3, 6, 7, 8, 11
SPREAD = np.float32(0.1)  # Long clusters are measured less well, in cells.
LONGEST = np.float32(1e4)


@kernel
def pack_shapes(
    n: int, u_x: Array, u_y: Array, u_z: Array, v_x: Array, v_y: Array, v_z: Array, size_u: Array, size_v: Array,
    layer: Array, response: Array, shapes: Array,
) -> None:  # fmt: skip
    for hit in prange(n):
        ux, uy, uz, vx, vy, vz = u_x[hit], u_y[hit], u_z[hit], v_x[hit], v_y[hit], v_z[hit]
        wx, wy, wz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        norm = sqrt(wx * wx + wy * wy + wz * wz) + TINY
        wx, wy, wz = wx / norm, wy / norm, wz / norm
        depth, drift = response[layer[hit], 0], response[layer[hit], 1]
        packed = (
            depth * ux - drift * wx, depth * uy - drift * wy, depth * uz - drift * wz,
            depth * vx, depth * vy, depth * vz, size_u[hit], size_v[hit], wx, wy, wz,
        )  # fmt: skip
        store(shapes, hit, 0, packed)


@inline
def along(shapes: Array, hit: int, axis: int, dx: Any, dy: Any, dz: Any) -> Any:
    return abs(shapes[hit, axis] * dx + shapes[hit, axis + 1] * dy + shapes[hit, axis + 2] * dz)


@inline
def hit_residuals(shapes: Array, hit: int, dx: Any, dy: Any, dz: Any) -> tuple[Any, Any]:
    """How much longer the cluster is, in u and in v, than a track in this direction would make it. 0 with no shape."""
    if shapes[hit, SIZE_U] <= 0:
        return np.float32(0), np.float32(0)
    depth = along(shapes, hit, NORMAL, dx, dy, dz) + TINY
    u, v = (
        min(along(shapes, hit, U, dx, dy, dz) / depth, LONGEST),
        min(along(shapes, hit, V, dx, dy, dz) / depth, LONGEST),
    )
    return (shapes[hit, SIZE_U] - ONE - u) / (ONE + SPREAD * u), (shapes[hit, SIZE_V] - ONE - v) / (ONE + SPREAD * v)


@inline
def directions(dx: Any, dy: Any, dz: Any, curvature: Any, arc: Any) -> tuple[Any, Any]:
    """The directions of the helix at the start and at the end of this step."""
    chord = sqrt(dx * dx + dy * dy) + TINY
    dz = dz * chord / arc
    sine = HALF * curvature * chord
    cosine = sqrt(where_positive(ONE - sine * sine, ONE - sine * sine))
    leaving = cosine * dx + sine * dy, cosine * dy - sine * dx, dz
    return leaving, (cosine * dx - sine * dy, cosine * dy + sine * dx, dz)


@inline
def edge_residuals(points: Array, shapes: Array, source: int, target: int, curvature: Any, arc: Any) -> tuple[Any, ...]:
    """`hit_residuals` at the source and then at the target, for the helix's direction at each."""
    dx, dy = points[target, 0] - points[source, 0], points[target, 1] - points[source, 1]
    leaving, arriving = directions(dx, dy, points[target, 2] - points[source, 2], curvature, arc)
    return hit_residuals(shapes, source, *leaving) + hit_residuals(shapes, target, *arriving)


@inline
def shape_of(shapes: Array, hit: int) -> Any:
    """One hit's packed shape, in the form of `gather_shapes`."""
    row = shapes[unsigned(hit)]
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10]


@inline
def gather_shapes(shapes: Array, hits: Any) -> Any:
    """The packed shapes of the picked hits, as a tuple of lanes."""
    return gather_quads(shapes, hits, 0) + gather_quads(shapes, hits, 4) + gather_quads(shapes, hits, 7)[1:]


@inline
def lane_residuals(shape: Any, direction: Any) -> tuple[Any, Any]:
    """`hit_residuals` for a direction in each lane. They mean nothing where the hit has no shape."""
    dx, dy, dz = direction
    depth = abs(shape[NORMAL] * dx + shape[NORMAL + 1] * dy + shape[NORMAL + 2] * dz) + TINY
    u = abs(shape[U] * dx + shape[U + 1] * dy + shape[U + 2] * dz) / depth
    v = abs(shape[V] * dx + shape[V + 1] * dy + shape[V + 2] * dz) / depth
    u, v = choose(at_most(LONGEST, u), LONGEST, u), choose(at_most(LONGEST, v), LONGEST, v)
    return (shape[SIZE_U] - ONE - u) / (ONE + SPREAD * u), (shape[SIZE_V] - ONE - v) / (ONE + SPREAD * v)


@inline
def fitting_lanes(shape: Any, direction: Any, limits: Array, layer: int) -> int:
    """A bit for each lane whose residuals lie within `limits[layer]`, or whose hit has no shape."""
    (u, v), bounds = lane_residuals(shape, direction), limits[unsigned(layer)]
    bits = at_most(bounds[0, 0], u) & at_most(u, bounds[0, 1]) & at_most(bounds[1, 0], v) & at_most(v, bounds[1, 1])
    return int(bits | at_most(shape[SIZE_U], 0.0))


@kernel
def measure_residuals(
    n: int, kind: int, sources: Array, targets: Array, points: Array, shapes: Array, residuals: Array
) -> None:
    for edge in prange(n):
        curvature, arc, _ = edge_step(kind, points, sources[edge], targets[edge])
        values = edge_residuals(points, shapes, sources[edge], targets[edge], curvature, arc)
        for column in range(4):
            residuals[edge, column] = values[column]


def has_shapes(hits: Columns) -> bool:
    return all(name in hits for name in SHAPE_COLUMNS)


def packed_shapes(context: ExecutionContext, hits: Columns, layer: Tensor, response: Tensor) -> Tensor:
    """[N,SHAPE_WIDTH] float32; all zero for an event without shapes.

    `response[layer]` holds the share of the thickness that yields charge, and the charge's drift along u in cells.
    """
    if not has_shapes(hits):
        return context.zeros((hits.rows, SHAPE_WIDTH), float32)
    shapes = context.empty((hits.rows, SHAPE_WIDTH), float32)
    pack_shapes(
        context, hits.rows, *(hits[name].to(context, float32) for name in SHAPE_COLUMNS), layer, response, shapes
    )
    return shapes


def shape_residuals(context: ExecutionContext, hits: LocatedHits, shapes: Tensor, edge_index: Tensor) -> Tensor:
    """[E,4]: u and v at the source, then at the target."""
    residuals = context.empty((edge_index.shape[1], 4), float32)
    measure_residuals(context, len(residuals), hits.trajectory.kind, *edge_index, hits.points, shapes, residuals)
    return residuals
