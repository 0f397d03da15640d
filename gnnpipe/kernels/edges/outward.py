"""Edges that point away from the origin."""

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.atomics import atomic_add
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32, int64

OUTWARD_COLUMNS = ("r", "z")


@kernel
def measure_reach(n: int, r: Array, z: Array, reach: Array) -> None:
    for hit in prange(n):
        reach[hit] = r[hit] * r[hit] + z[hit] * z[hit]


@kernel
def turn_outward(n: int, edge_index: Array, reach: Array, outward: Array, turned: Array) -> None:
    for edge in prange(n):
        a, b = edge_index[0, edge], edge_index[1, edge]
        if reach[a] > reach[b]:
            atomic_add(turned, 0, 1)
        is_inward = reach[a] > reach[b] or (reach[a] == reach[b] and a > b)
        outward[0, edge], outward[1, edge] = (b, a) if is_inward else (a, b)


def squared_reach(context: ExecutionContext, hits: Columns) -> Tensor:
    """[N] float32: r² + z², as acorn and ACTS have it; or the frame's flight coordinate, if the hits have one."""
    if "flight" in hits:
        return hits["flight"].to(context, float32)
    reach = context.empty((hits.rows,), float32)
    measure_reach(context, hits.rows, *(hits[name].to(context, float32) for name in OUTWARD_COLUMNS), reach)
    return reach


def pointed_outward(context: ExecutionContext, reach: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
    """Point each edge to its greater `reach`, or else its higher node, and count the edges that pointed inward."""
    outward, turned = context.empty(edge_index.shape, int64), context.zeros((1,), int64)
    turn_outward(context, edge_index.shape[1], edge_index, reach, outward, turned)
    return outward, turned
