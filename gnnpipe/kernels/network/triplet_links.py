"""The links of the line graph. A link joins two edges that form a triplet, and carries the kink between them."""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE, TINY, TWO, compressed
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.trajectory import HELIX, PLANAR_CHORD
from gnnpipe.kernels.edges.triplets import DIP, DIRECTION, KINK_COUNT, End, Gate, Links, grouped_ends, passing
from gnnpipe.kernels.runtime.arrays import offsets
from gnnpipe.kernels.runtime.gathers import RUN, append_counted, counted, fetch, gather, gather_quads, listed, scatter
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, at_most, choose, count_bits, lowest_bit, sqrt, tile
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, float32, int32

# Typical values: a sagitta of 20 micrometres, and the curvature of 2 GeV in 2 T.
SAGITTA_UNIT, CURVATURE_UNIT = np.float32(0.02), np.float32(3e-4)
_ROUNDING = np.float32(1.001)  # The gate and the ranking compute a χ² in different ways.
_MOST_RESERVED = 16  # Up to so many links an edge, a GPU reserves room for them all rather than wait for their count.


@kernel
def count_triplets(
    n: int, hit: Array, edges: Array, own: Array, other_starts: Array, other: Array, stride: int, max_chi2: float,
    most: int, is_partial: bool, wanted: Array, counts: Array,
) -> None:  # fmt: skip
    """With `is_partial`, only the `wanted` edges get any."""
    for slot in prange(n):
        edge = unsigned(edges[slot])
        start, stop = other_starts[unsigned(hit[edge])], other_starts[unsigned(hit[edge] + 1)]
        room = 0 if is_partial and not wanted[edge] else most
        found = count_bits(passing(own, signed(slot), other, start, stop, max_chi2))
        while start + LANES < stop and found < room:
            start += LANES
            found += count_bits(passing(own, signed(slot), other, start, stop, max_chi2))
        counts[edge] = min(found, room)


@inline
def squared_pull(own: Array, slot: int, other: Array, partner: int, row: int) -> Any:
    difference = other[row, partner] - own[row, slot]
    return difference * difference / (other[row + 2, partner] + own[row + 2, slot])


@inline
def insert(partner: int, chi2: Any, first: int, link: int, stop: int, partners: Array, kinks: Array) -> None:
    """Insert a partner among the links `first` to `link`, in order of chi2, which `kinks[:, 0]` holds for now."""
    while link > first and chi2 < kinks[link - 1, 0]:
        if link < stop:
            partners[link], kinks[link, 0] = partners[link - 1], kinks[link - 1, 0]
        link -= 1
    if link < stop:
        partners[link], kinks[link, 0] = partner, chi2


@kernel
def choose_triplets(
    n: int, hit: Array, edges: Array, own: Array, other_starts: Array, other: Array, stride: int, max_chi2: float,
    most: int, starts: Array, owners: Array, partners: Array, kinks: Array,
) -> None:  # fmt: skip
    """`owners` and `partners` get the slots of each link's two edges. Only an edge with `most` links ranks them."""
    for item in prange(n):
        slot, edge = signed(item), unsigned(edges[item])
        first, last = starts[edge], starts[edge + unsigned(1)]
        start, stop = other_starts[unsigned(hit[edge])], other_starts[unsigned(hit[edge] + 1)]
        filled = first
        if last - first < most:
            while True:
                bits = passing(own, slot, other, start, stop, max_chi2) & -signed(last > first)
                append_counted(partners, filled, bits, start, 1)
                append_counted(owners, filled, bits, slot, 0)
                filled, start = filled + count_bits(bits), start + LANES
                if filled == last:
                    break
            continue
        for at in range(start, stop, LANES):
            # Once the list is full, only a partner that may beat its last need be looked at.
            worst = min(max_chi2, kinks[unsigned(last - 1), 0] * _ROUNDING) if filled == last > first else max_chi2
            bits = passing(own, slot, other, at, stop, worst)
            while bits:
                theirs = unsigned(at + lowest_bit(bits))
                chi2 = squared_pull(own, item, other, theirs, DIP) + squared_pull(own, item, other, theirs, DIRECTION)
                insert(theirs, chi2, first, filled, last, partners, kinks)
                filled = min(filled + 1, last)
                owners[unsigned(filled - 1)] = slot
                bits &= bits - 1


@inline
def kink(kind: int, own: Any, other: Any, row: int) -> Any:
    """The partner's pull in one angle, with its tails compressed. For a helix, a mirror leaves it unchanged."""
    pull = compressed((other[row] - own[row]) / sqrt(other[row + 2] + own[row + 2]))
    return choose(at_most(0.0, other[row] + own[row]), pull, pull * -ONE) if kind == HELIX else pull


@inline
def curve(kind: int, first: Any, middle: Any, last: Any) -> Any:
    """What three points say of the curve through them.

    Between planes it is the sagitta, and for a chord in a barrel the signed curvature. For a helix it is roughly how
    far, in mm, their circle passes from the beam line. The sign of that tells on which side of the first two points'
    helix the last one lies, so a mirror does not change it.
    """
    x, y = middle[0], middle[1]
    ax, ay, bx, by = first[0] - x, first[1] - y, last[0] - x, last[1] - y
    if kind == PLANAR_CHORD:
        before, after = abs(first[2] - middle[2]), abs(last[2] - middle[2])
        off_x, off_y = ax * after + bx * before, ay * after + by * before
        return sqrt(off_x * off_x + off_y * off_y) / (SAGITTA_UNIT * (before + after) + TINY)
    a2, b2, turn = ax * ax + ay * ay, bx * bx + by * by, ax * by - ay * bx
    sides = sqrt(a2 * b2 * ((ax - bx) * (ax - bx) + (ay - by) * (ay - by))) + TINY
    if kind != HELIX:
        return TWO * turn / sides / CURVATURE_UNIT
    # The origin's power with respect to the circle, over its diameter.
    distance = (turn * (x * x + y * y) + x * (a2 * by - b2 * ay) + y * (b2 * ax - a2 * bx)) / sides
    return choose(at_most(0.0, x * ay - y * ax), distance, distance * -ONE)


@inline
def gather_bearings(bearings: Array, slots: Any) -> Any:
    return (
        gather(bearings[0], slots),
        gather(bearings[1], slots),
        gather(bearings[2], slots),
        gather(bearings[3], slots),
    )


@kernel
def measure_kinks(
    n: int, size: Array, kind: int, owners: Array, hit: Array, far_hit: Array, edges: Array, own: Array,
    other_edges: Array, other: Array, stride: int, points: Array, partners: Array, kinks: Array,
) -> None:  # fmt: skip
    """Compute the kinks of the first `size[0]` links, and turn their `partners` from slots into edges."""
    found, count = tile(5, RUN, np.int32), size[0]
    for run in prange((count + RUN - 1) // RUN):
        first, stop = signed(run) * RUN, min((signed(run) + 1) * RUN, count)
        for place in range(RUN):
            link = unsigned(min(first + place, stop - 1))
            slot, partner = unsigned(owners[link]), unsigned(partners[link])
            edge, their_edge = unsigned(edges[slot]), unsigned(other_edges[partner])
            found[0, place], found[1, place] = slot, partner
            found[2, place], found[3, place], found[4, place] = far_hit[edge], hit[edge], hit[their_edge]
            fetch(points, hit[their_edge])
        for link in range(unsigned(first), unsigned(stop)):
            partners[link] = other_edges[unsigned(partners[link])]
        for at in range(0, stop - first, LANES):
            mine, theirs = gather_bearings(own, listed(found[0], at)), gather_bearings(other, listed(found[1], at))
            near, middle = gather_quads(points, listed(found[2], at), 0), gather_quads(points, listed(found[3], at), 0)
            bend = compressed(curve(kind, near, middle, gather_quads(points, listed(found[4], at), 0)))
            pulls = kink(kind, mine, theirs, DIP), kink(kind, mine, theirs, DIRECTION)
            scatter(kinks, counted(first + at, stop), 0, (pulls[0], pulls[1], bend))


def _meeting(own: End, other: End, gate: Gate) -> tuple[Tensor | int | float, ...]:
    return own.hit, own.edges, own.bearings, other.starts, other.bearings, own.bearings.shape[1], gate.max_chi2


def triplet_counts(
    context: ExecutionContext, own: End, other: End, gate: Gate, most: int, wanted: Tensor | None = None
) -> Tensor:
    """[E] int32: how many links each edge has at its `own` end. With `wanted`, [E] bool, the other edges have none."""
    counts = context.empty((len(own.edges),), int32)
    partial = (False, context.empty((0,), boolean)) if wanted is None else (True, wanted)
    count_triplets(context, len(counts), *_meeting(own, other, gate), most, *partial, counts)
    return counts


def line_graph_links(
    context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate, most: int,
    wanted: Tensor | None = None, *, may_reserve: bool = False,
) -> tuple[list[Links], list[Links]]:  # fmt: skip
    """Each edge's `most` best triplets at its source, and at its target; and each hit's edges, leaving and arriving.

    With `may_reserve`, the lists of triplets may end in unused rows.
    """
    n = edge_index.shape[1]
    links = []
    with grouped_ends(context, hits, edge_index, gate) as ends:
        meetings = (ends, ends[::-1])
        scans = [offsets(context, triplet_counts(context, own, other, gate, most, wanted)) for own, other in meetings]
        if may_reserve and context.uses_twins and most <= _MOST_RESERVED:
            sizes = [n * most] * 2
        else:
            sizes = [int(size) for size in context.download_all([starts[n] for starts in scans])]
        for (own, other), starts, size in zip(meetings, scans, sizes, strict=True):
            partners, kinks = context.empty((size,), int32), context.empty((size, KINK_COUNT), float32)
            with context.arena.borrow(((size,), int32)) as (owners,):
                choose_triplets(context, n, *_meeting(own, other, gate), most, starts, owners, partners, kinks)
                measure_kinks(
                    context, size, starts[n:], hits.trajectory.kind, owners, own.hit, own.far_hit, own.edges,
                    own.bearings, other.edges, other.bearings, n + LANES, hits.points, partners, kinks,
                )  # fmt: skip
            links.append(Links(starts, partners, kinks))
    return links, [Links(end.starts, end.edges, context.empty((n, 0), float32)) for end in ends]
