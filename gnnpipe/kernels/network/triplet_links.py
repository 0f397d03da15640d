"""The links of the line graph. A link joins two edges that form a triplet, and carries the kink between them."""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE, TINY, TWO, compressed
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.trajectory import HELIX, PLANAR_CHORD
from gnnpipe.kernels.edges.triplets import DIP, DIRECTION, KINK_COUNT, RUN, End, Gate, Links, grouped_ends, passing
from gnnpipe.kernels.runtime.arrays import offsets
from gnnpipe.kernels.runtime.launch import interleaved, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import (
    LANES,
    QUAD,
    at_most,
    choose,
    copy_quad,
    count_bits,
    load_quads,
    lowest_bit,
    sqrt,
    store,
    tile,
)
from gnnpipe.kernels.runtime.uncounted import inline
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int32

# Typical values: a sagitta of 20 micrometres, and the curvature of 2 GeV in 2 T.
SAGITTA_UNIT, CURVATURE_UNIT = np.float32(0.02), np.float32(3e-4)


@kernel
def count_triplets(
    n: int, hit: Array, edges: Array, own: Array, other_starts: Array, other: Array, stride: int, max_chi2: float,
    counts: Array,
) -> None:  # fmt: skip
    """On entry, `counts` holds the most triplets that each edge may have."""
    for item in prange(n):
        slot = interleaved(signed(item), n, 256)
        edge = edges[slot]
        found, most, start, stop = 0, counts[edge], other_starts[hit[edge]], other_starts[hit[edge] + 1]
        while start < stop and found < most:
            found += count_bits(passing(own, slot, other, start, stop, max_chi2))
            start += LANES
        counts[edge] = min(found, most)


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
    starts: Array, owners: Array, partners: Array, kinks: Array,
) -> None:  # fmt: skip
    """`owners` and `partners` get the slots of each link's two edges."""
    for item in prange(n):
        slot = interleaved(signed(item), n, 256)
        edge = unsigned(edges[slot])
        first, last, middle = starts[edge], starts[signed(edge) + 1], hit[edge]
        filled, stop = first, other_starts[middle + 1] if last > first else 0
        for start in range(other_starts[middle], stop, LANES):
            bits = passing(own, slot, other, start, stop, max_chi2)
            while bits:
                mine, theirs = unsigned(slot), unsigned(start + lowest_bit(bits))
                chi2 = squared_pull(own, mine, other, theirs, DIP) + squared_pull(own, mine, other, theirs, DIRECTION)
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
def measure_run(
    first: int, count: int, kind: int, owners: Array, hit: Array, far_hit: Array, edges: Array, own: Array,
    other_edges: Array, other: Array, points: Array, partners: Array, kinks: Array,
) -> None:  # fmt: skip
    near, middle, beyond = tile(RUN, QUAD, np.float32), tile(RUN, QUAD, np.float32), tile(RUN, QUAD, np.float32)
    mine, theirs, found = tile(RUN, QUAD, np.float32), tile(RUN, QUAD, np.float32), tile(KINK_COUNT, RUN, np.float32)
    for place in range(RUN):
        link = unsigned(first + min(place, count - 1))
        slot, partner = unsigned(owners[link]), unsigned(partners[link])
        edge = unsigned(edges[slot])
        copy_quad(near, place, points, far_hit[edge])
        copy_quad(middle, place, points, hit[edge])
        copy_quad(beyond, place, points, hit[unsigned(other_edges[partner])])
        for row in range(QUAD):
            mine[place, row], theirs[place, row] = own[row, slot], other[row, partner]
    for at in range(0, count, LANES):
        store(found, 0, at, kink(kind, load_quads(mine, at), load_quads(theirs, at), DIP))
        store(found, 1, at, kink(kind, load_quads(mine, at), load_quads(theirs, at), DIRECTION))
        bend = curve(kind, load_quads(near, at), load_quads(middle, at), load_quads(beyond, at))
        store(found, 2, at, compressed(bend))
    for place in range(count):
        link = unsigned(first + place)
        partners[link] = other_edges[unsigned(partners[link])]
        for column in range(KINK_COUNT):
            kinks[link, column] = found[column, place]


@kernel
def measure_kinks(
    n: int, kind: int, owners: Array, hit: Array, far_hit: Array, edges: Array, own: Array, other_edges: Array,
    other: Array, stride: int, points: Array, partners: Array, kinks: Array,
) -> None:  # fmt: skip
    """Compute each link's kinks, and turn `partners` from slots into edges."""
    for run in prange((n + RUN - 1) // RUN):
        at = signed(run) * RUN
        count = min(RUN, n - at)
        measure_run(at, count, kind, owners, hit, far_hit, edges, own, other_edges, other, points, partners, kinks)


def _meeting(own: End, other: End, gate: Gate) -> tuple[Tensor | int | float, ...]:
    return own.hit, own.edges, own.bearings, other.starts, other.bearings, own.bearings.shape[1], gate.max_chi2


def triplet_counts(context: ExecutionContext, own: End, other: End, gate: Gate, most: int | Tensor) -> Tensor:
    """[E] int32: how many links each edge has at its `own` end. `most` is one bound for all, or one an edge."""
    n = len(own.edges)
    counts = most.clone(context, int32) if isinstance(most, Tensor) else context.full((n,), most, int32)
    count_triplets(context, n, *_meeting(own, other, gate), counts)
    return counts


def line_graph_links(
    context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate, most: int | Tensor
) -> tuple[list[Links], list[Links]]:
    """Each edge's `most` best triplets at its source, and at its target; and each hit's edges, leaving and arriving."""
    n = edge_index.shape[1]
    links = []
    with grouped_ends(context, hits, edge_index, gate) as ends:
        meetings = (ends, ends[::-1])
        scans = [offsets(context, triplet_counts(context, own, other, gate, most)) for own, other in meetings]
        sizes = map(int, context.download_all([starts[n] for starts in scans]))
        for (own, other), starts, size in zip(meetings, scans, sizes, strict=True):
            partners, kinks = context.empty((size,), int32), context.empty((size, KINK_COUNT), float32)
            with context.arena.borrow(((size,), int32)) as (owners,):
                choose_triplets(context, n, *_meeting(own, other, gate), starts, owners, partners, kinks)
                measure_kinks(
                    context, size, hits.trajectory.kind, owners, own.hit, own.far_hit, own.edges, own.bearings,
                    other.edges, other.bearings, n + LANES, hits.points, partners, kinks,
                )  # fmt: skip
            links.append(Links(starts, partners, kinks))
    return links, [Links(end.starts, end.edges, context.empty((n, 0), float32)) for end in ends]
