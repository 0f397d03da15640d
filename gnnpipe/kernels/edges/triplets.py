"""Triplets: an edge that arrives at a hit and one that leaves it, with a small kink between them.

An edge has a *bearing* at either end: the trajectory's two angles, which are named DIP and DIRECTION as in a barrel,
and the variance of each. Two edges pass the gate if the chi2 of their difference is small enough.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import ALONG_Z, LocatedHits, locate_hits
from gnnpipe.kernels.edges.trajectory import Trajectory, bearing
from gnnpipe.kernels.runtime.arrays import group_by, lower_bound
from gnnpipe.kernels.runtime.gathers import RUN, fetch, first_lanes, gather, gather_quads, listed
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, QUAD, at_most, load, spread, store, tile
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, boolean, float32

SOURCE, TARGET = 0, 1
DIP, DIRECTION, DIP_VARIANCE, DIRECTION_VARIANCE, RARITY = range(5)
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
def meets_piece(starts: Array, in_piece: Array, first: int, stop: int) -> bool:
    """Whether any of these slots is at a hit of the piece."""
    hit = lower_bound(starts, 0, len(starts), first + 1) - 1
    while starts[hit] < stop and not (in_piece[hit] and starts[hit] < starts[hit + 1]):
        hit += 1
    return bool(starts[hit] < stop)


@kernel
def edge_bearings(
    n: int, kind: int, edges: Array, sources: Array, targets: Array, points: Array, layer: Array, pair_of: Array,
    layer_count: int, variances: Array, has_rarities: bool, rarities: Array, starts: Array, is_piece: bool,
    in_piece: Array, end: int, stride: int, bearings: Array,
) -> None:  # fmt: skip
    """With `is_piece`, only the bearings at some hits are needed."""
    found = tile(3, RUN, np.int32)
    for run in prange((n + RUN - 1) // RUN):
        first = signed(run) * RUN
        if is_piece and not meets_piece(starts, in_piece, first, min(first + RUN, n)):
            continue
        for place in range(RUN):
            edge = unsigned(edges[unsigned(min(first + place, n - 1))])
            source, target = unsigned(sources[edge]), unsigned(targets[edge])
            found[0, place], found[1, place] = source, target
            found[2, place] = pair_of[unsigned(layer[source]), unsigned(layer[target])]
            fetch(points, source if end == TARGET else target)
        for at in range(first, min(first + RUN, n), LANES):
            x1, y1, z1, r1 = gather_quads(points, listed(found[0], at - first), 0)
            x2, y2, z2, r2 = gather_quads(points, listed(found[1], at - first), 0)
            pairs = listed(found[2], at - first)
            a, b, c, d = gather_quads(variances, pairs, end * QUAD)
            if has_rarities:
                store(bearings, RARITY, at, gather(rarities, pairs))
            dip, direction, dip_scale, direction_scale = bearing(kind, end == TARGET, x1, y1, z1, r1, x2, y2, z2, r2)
            store(bearings, DIP, at, dip)
            store(bearings, DIRECTION, at, direction)
            store(bearings, DIP_VARIANCE, at, a + b * (dip_scale * dip_scale))
            store(bearings, DIRECTION_VARIANCE, at, c + d * (direction_scale * direction_scale))


@inline
def scaled_chi2(own: Array, slot: int, other: Array, start: int) -> tuple[Any, Any]:
    """The chi2 of edge `slot` with each of the next LANES edges, as a numerator and a denominator."""
    dip_kink = load(other, DIP, start) - spread(own, DIP, slot)
    turn = load(other, DIRECTION, start) - spread(own, DIRECTION, slot)
    dip_variance = load(other, DIP_VARIANCE, start) + spread(own, DIP_VARIANCE, slot)
    turn_variance = load(other, DIRECTION_VARIANCE, start) + spread(own, DIRECTION_VARIANCE, slot)
    return dip_kink * dip_kink * turn_variance + turn * turn * dip_variance, dip_variance * turn_variance


@inline
def passing(own: Array, slot: int, other: Array, start: int, stop: int, max_chi2: float) -> int:
    """A bit for each of the next LANES edges before `stop` that passes the gate with edge `slot`."""
    scaled, scale = scaled_chi2(own, slot, other, start)
    return int(at_most(scaled, scale * max_chi2) & first_lanes(stop - start))


@contextmanager
def grouped_ends(
    context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate, rarities: Tensor | None = None,
    in_piece: Tensor | None = None,
) -> Iterator[list[End]]:  # fmt: skip
    """With `rarities`, one for each row of the gate's variances, the bearings get a last row for those.

    With `in_piece`, [N] bool, the bearings at other hits may be left out.
    """
    n, variances = edge_index.shape[1], gate.variances.reshape(-1, 2 * QUAD)
    stride = n + LANES  # The last lanes read past the edges, and are masked.
    table = ((RARITY + (rarities is not None), stride), float32)
    weighing = (False, variances[0]) if rarities is None else (True, rarities)
    piece = (False, context.empty((0,), boolean)) if in_piece is None else (True, in_piece)
    with context.arena.borrow(table, table) as workspaces:
        ends = []
        for end, bearings in enumerate(workspaces):
            starts, edges = group_by(context, edge_index[end], len(hits.layer))
            edge_bearings(
                context, n, hits.trajectory.kind, edges, *edge_index, hits.points, hits.layer, gate.pair_of,
                len(gate.pair_of), variances, *weighing, starts, *piece, end, stride, bearings,
            )  # fmt: skip
            ends.append(End(edge_index[end], edge_index[1 - end], starts, edges, bearings))
        yield ends


def bearings_by_edge(context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate) -> Array:
    """[end,4,E] on the host, for fitting a gate."""
    n = edge_index.shape[1]
    result = np.empty((2, 4, n), np.float32)
    with grouped_ends(context, hits, edge_index, gate) as ends:
        for rows, end in zip(result, ends, strict=True):
            rows[:, context.download(end.edges)] = context.download(end.bearings)[:, :n]
    return result
