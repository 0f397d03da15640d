"""Triplets: an edge that arrives at a hit and one that leaves it, with a small kink between them.

An edge has a *bearing* at either end: the trajectory's two angles, which are named DIP and DIRECTION as in a barrel,
and the variance of each. Two edges pass the gate if the chi2 of their difference is small enough.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import ALONG_Z, LocatedHits, locate_hits
from gnnpipe.kernels.edges.trajectory import Trajectory, bearing
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.kernels.runtime.launch import interleaved, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import (
    LANES,
    QUAD,
    at_most,
    copy_quad,
    load,
    load_quads,
    lowest_bit,
    spread,
    store,
    tile,
)
from gnnpipe.kernels.runtime.uncounted import inline
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, boolean, float32

SOURCE, TARGET = 0, 1
DIP, DIRECTION, DIP_VARIANCE, DIRECTION_VARIANCE = range(4)
RUN = 4 * LANES
KINK_COUNT = 3  # The pulls in dip and in direction, and what the three hits say of their curve.


@dataclass(frozen=True)
class Gate:
    """`layers` holds ascending layer keys; `pair_of[inner, outer]` (int32, [L+1,L+1]) is an edge's row of `variances`.

    `variances[pair, end]` holds four terms: a + b scale^2 for the dip, and c + d scale^2 for the direction, with the
    scales of `bearing`. `response` is [L+1,2], for `packed_shapes`.
    """

    layers: Tensor
    pair_of: Tensor
    variances: Tensor
    max_chi2: float
    response: Tensor
    trajectory: Trajectory = ALONG_Z

    def locate(self, context: ExecutionContext, hits: Columns) -> LocatedHits:
        return locate_hits(context, hits, self.layers, self.trajectory)


@dataclass(frozen=True)
class Links:
    """Row i is linked to `partners[starts[i]:starts[i + 1]]` (int32). `kinks` is [T,KINK_COUNT], or [T,0]."""

    starts: Tensor
    partners: Tensor
    kinks: Tensor


@dataclass(frozen=True)
class End:
    """The edges grouped by their hit at one end, and their bearings there in the same order."""

    hit: Tensor
    far_hit: Tensor
    starts: Tensor
    edges: Tensor
    bearings: Tensor


@inline
def write_bearings(
    first: int, count: int, kind: int, edges: Array, sources: Array, targets: Array, points: Array, layer: Array,
    pair_of: Array, variances: Array, end: int, bearings: Array,
) -> None:  # fmt: skip
    """Compute the bearings of up to RUN slots from `first` on. Their inputs are first gathered for the lanes."""
    inner, outer, terms = tile(RUN, QUAD, np.float32), tile(RUN, QUAD, np.float32), tile(RUN, QUAD, np.float32)
    for place in range(RUN):
        edge = unsigned(edges[unsigned(first + min(place, count - 1))])
        source, target = unsigned(sources[edge]), unsigned(targets[edge])
        copy_quad(inner, place, points, source)
        copy_quad(outer, place, points, target)
        copy_quad(terms, place, variances, 2 * pair_of[unsigned(layer[source]), unsigned(layer[target])] + end)
    for at in range(0, count, LANES):
        (x1, y1, z1, r1), (x2, y2, z2, r2) = load_quads(inner, at), load_quads(outer, at)
        a, b, c, d = load_quads(terms, at)
        dip, direction, dip_scale, direction_scale = bearing(kind, end == TARGET, x1, y1, z1, r1, x2, y2, z2, r2)
        store(bearings, DIP, first + at, dip)
        store(bearings, DIRECTION, first + at, direction)
        store(bearings, DIP_VARIANCE, first + at, a + b * (dip_scale * dip_scale))
        store(bearings, DIRECTION_VARIANCE, first + at, c + d * (direction_scale * direction_scale))


@kernel
def edge_bearings(
    n: int, kind: int, edges: Array, sources: Array, targets: Array, points: Array, layer: Array,
    pair_of: Array, layer_count: int, variances: Array, end: int, stride: int, bearings: Array,
) -> None:  # fmt: skip
    for run in prange((n + RUN - 1) // RUN):
        first = signed(run) * RUN
        count = min(RUN, n - first)
        write_bearings(first, count, kind, edges, sources, targets, points, layer, pair_of, variances, end, bearings)


@inline
def passing(own: Array, slot: int, other: Array, start: int, stop: int, max_chi2: float) -> int:
    """A bit for each of the next LANES edges before `stop` that passes the gate with edge `slot`."""
    dip_kink = load(other, DIP, start) - spread(own, DIP, slot)
    turn = load(other, DIRECTION, start) - spread(own, DIRECTION, slot)
    dip_variance = load(other, DIP_VARIANCE, start) + spread(own, DIP_VARIANCE, slot)
    turn_variance = load(other, DIRECTION_VARIANCE, start) + spread(own, DIRECTION_VARIANCE, slot)
    scaled_chi2 = dip_kink * dip_kink * turn_variance + turn * turn * dip_variance
    bits: int = at_most(scaled_chi2, dip_variance * turn_variance * max_chi2)
    return bits & ((1 << min(stop - start, LANES)) - 1)


@kernel
def mark_continued(
    n: int, targets: Array, arriving_starts: Array, arriving_edges: Array, arriving: Array, leaving_starts: Array,
    leaving_edges: Array, leaving: Array, stride: int, max_chi2: float, at_source: Array, at_target: Array,
) -> None:  # fmt: skip
    """Each pair of edges at a hit is tried once, and marks both."""
    hit_count = len(leaving_starts) - 1
    for item in prange(hit_count):
        hit = interleaved(signed(item), hit_count, 64)
        stop = leaving_starts[hit + 1]
        for start in range(leaving_starts[hit], stop, LANES):
            continuing = 0
            for slot in range(arriving_starts[hit], arriving_starts[hit + 1]):
                bits = passing(arriving, slot, leaving, start, stop, max_chi2)
                at_target[unsigned(arriving_edges[unsigned(slot)])] |= bits != 0
                continuing |= bits
            while continuing:
                at_source[leaving_edges[start + lowest_bit(continuing)]] = True
                continuing &= continuing - 1


@contextmanager
def grouped_ends(context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate) -> Iterator[list[End]]:
    n = edge_index.shape[1]
    stride = n + LANES  # The last lanes read past the edges, and are masked.
    with context.arena.borrow(((4, stride), float32), ((4, stride), float32)) as workspaces:
        ends = []
        for end, bearings in enumerate(workspaces):
            starts, edges = group_by(context, edge_index[end], len(hits.layer))
            edge_bearings(
                context, n, hits.trajectory.kind, edges, *edge_index, hits.points, hits.layer,
                gate.pair_of, len(gate.pair_of), gate.variances.reshape(-1, QUAD), end, stride, bearings,
            )  # fmt: skip
            ends.append(End(edge_index[end], edge_index[1 - end], starts, edges, bearings))
        yield ends


def continued(context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate) -> Tensor:
    """[E] bool: whether the edge is part of any triplet."""
    n = edge_index.shape[1]
    at_source, at_target = context.zeros((2, n), boolean)
    with grouped_ends(context, hits, edge_index, gate) as (leaving, arriving):
        groups = [part for end in (arriving, leaving) for part in (end.starts, end.edges, end.bearings)]
        mark_continued(context, n, arriving.hit, *groups, n + LANES, gate.max_chi2, at_source, at_target)
    return at_source.map(context, lambda marks: marks.logical_or_(at_target.torch(read_only=True)))


def bearings_by_edge(context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate) -> Array:
    """[end,4,E] on the host, for fitting a gate."""
    n = edge_index.shape[1]
    result = np.empty((2, 4, n), np.float32)
    with grouped_ends(context, hits, edge_index, gate) as ends:
        for rows, end in zip(result, ends, strict=True):
            rows[:, context.download(end.edges)] = context.download(end.bearings)[:, :n]
    return result
