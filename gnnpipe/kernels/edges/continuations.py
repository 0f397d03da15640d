"""The gate: which edges another edge continues, and which of those at a hit are the likeliest.

A triplet's *cost* is in proportion to the odds against it: the inverse of its kink's density under Student's
distribution, times the rarity of true edges between each pair of layers. At either end, an edge costs as much as its
cheapest triplet there. Keeping each hit's cheapest few bounds the graph, however dense the event is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE, TINY
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.triplets import DIP, DIP_VARIANCE, RARITY, Gate, grouped_ends, scaled_chi2
from gnnpipe.kernels.runtime.gathers import first_lanes, least
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, at_most, choose, load, lowest_bit, splat, spread, sqrt, store, tile
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, float32

DEAREST, NEVER = np.float32(1e30), np.float32(3e38)  # The most that a triplet costs, and the cost without any.
QUARTER = np.float32(0.25)
MOST_CONTINUATIONS = 64
_CHUNK, _PADDED_CHUNK, _BUCKETS = 1024, 1024 + LANES, 256
_FEWEST_SORTED, _FEWEST_ARRIVING = 48, 24  # For fewer edges, sorting takes longer than trying every pair.
_COST, _ROWS = RARITY + 1, RARITY + 2
_SLACK = np.float32(1.01)


@dataclass(frozen=True)
class Choice:
    """Which continued edges a hit keeps, among those that arrive and again among those that leave.

    Attributes:
        rarities: For each row of the gate's variances, the doublets for each true one.
        most: It keeps so many of the cheapest, or all if this is 0.
        odds: It keeps none that costs over so many times the cheapest.
    """

    rarities: Tensor
    most: int = 0
    odds: float = float(NEVER)


@inline
def cheapest(arriving: Array, slot: int, leaving: Array, start: int, stop: int, max_chi2: float) -> Any:
    """The cost of one arriving edge. It lowers the costs of the leaving ones from `start` to `stop`."""
    best = NEVER
    for at in range(start, stop, LANES):
        scaled, scale = scaled_chi2(arriving, slot, leaving, at)
        bits = at_most(scaled, scale * max_chi2) & first_lanes(stop - at)
        if bits:
            tail = ONE + QUARTER * (scaled / scale)
            cost = sqrt(scale) * (tail * tail * tail) * (load(leaving, RARITY, at) * spread(arriving, RARITY, slot))
            cost, before = choose(bits, choose(at_most(cost, DEAREST), cost, DEAREST), NEVER), load(leaving, _COST, at)
            store(leaving, _COST, at, choose(at_most(cost, before), cost, before))
            best = min(best, least(cost))
    return best


@inline
def bucket_of(dip: Any, lowest: Any, scale: Any) -> int:
    place = (dip - lowest) * scale
    return unsigned(min(place, np.float32(_BUCKETS - 1)) if place > 0 else np.float32(0))


@inline
def price_chunk(
    arriving: Array, first: int, last: int, leaving: Array, start: int, count: int, max_chi2: float, costs: Array
) -> None:
    """Price the arriving edges `first` to `last` against up to _CHUNK leaving ones, which are copied to the stack."""
    near = tile(_ROWS, _PADDED_CHUNK, np.float32)
    for at in range(0, count, LANES):
        store(near, _COST, at, splat(NEVER))
    if count < _FEWEST_SORTED or last - first < _FEWEST_ARRIVING:
        for at in range(0, count, LANES):
            for row in range(_COST):
                store(near, row, at, load(leaving, row, start + at))
        for slot in range(unsigned(first), unsigned(last)):
            costs[1, slot] = min(costs[1, slot], cheapest(arriving, signed(slot), near, 0, count, max_chi2))
        for at in range(unsigned(count)):
            costs[0, unsigned(start) + at] = near[_COST, at]
        return

    # The leaving edges are put in order of dip, so that each arriving edge meets only those within its reach.
    places, bounds = tile(1, _CHUNK, np.int32)[0], tile(1, _PADDED_CHUNK, np.int32)[0]
    edges, lowest, highest, widest = range(unsigned(start), unsigned(start + count)), NEVER, -NEVER, TINY
    for slot in edges:
        lowest, highest = min(lowest, leaving[DIP, slot]), max(highest, leaving[DIP, slot])
        widest = max(widest, leaving[DIP_VARIANCE, slot])
    scale = np.float32(_BUCKETS) / (highest - lowest + TINY)
    for bucket in range(_BUCKETS + 2):
        bounds[bucket] = 0
    for slot in edges:
        bounds[2:][bucket_of(leaving[DIP, slot], lowest, scale)] += 1
    for bucket in range(2, _BUCKETS + 2):
        bounds[bucket] += bounds[bucket - 1]
    for slot in edges:
        cursor = bucket_of(leaving[DIP, slot], lowest, scale) + unsigned(1)
        places[slot - unsigned(start)] = place = unsigned(bounds[cursor])
        bounds[cursor] += 1
        for row in range(_COST):
            near[row, place] = leaving[row, slot]
    for slot in range(unsigned(first), unsigned(last)):
        dip, reach = arriving[DIP, slot], _SLACK * sqrt((arriving[DIP_VARIANCE, slot] + widest) * max_chi2)
        low, high = bounds[bucket_of(dip - reach, lowest, scale)], bounds[1:][bucket_of(dip + reach, lowest, scale)]
        costs[1, slot] = min(
            costs[1, slot], cheapest(arriving, signed(slot), near, signed(low), signed(high), max_chi2)
        )
    for slot in edges:
        costs[0, slot] = near[_COST, unsigned(places[slot - unsigned(start)])]


@kernel
def price_edges(
    n: int, sources: Array, leaving_starts: Array, leaving_edges: Array, leaving: Array, targets: Array,
    arriving_starts: Array, arriving_edges: Array, arriving: Array, stride: int, max_chi2: float, is_piece: bool,
    in_piece: Array, costs: Array,
) -> None:  # fmt: skip
    """`costs` is [end,stride], in the order of the bearings. With `is_piece`, only some hits have triplets."""
    for item in prange(len(leaving_starts) - 1):
        hit = signed(item)
        first, last, stop = arriving_starts[hit], arriving_starts[hit + 1], leaving_starts[hit + 1]
        for slot in range(unsigned(first), unsigned(last)):
            costs[1, slot] = NEVER
        if first == last or (is_piece and not in_piece[hit]):
            for slot in range(unsigned(leaving_starts[hit]), unsigned(stop)):
                costs[0, slot] = NEVER
            continue
        for start in range(leaving_starts[hit], stop, _CHUNK):
            price_chunk(arriving, first, last, leaving, start, min(stop - start, _CHUNK), max_chi2, costs)


@inline
def highest_kept(costs: Array, end: int, start: int, stop: int, most: int, odds: float) -> Any:
    """The highest cost that a hit accepts among these edges. Those that tie for the last place all stay."""
    lowest = splat(NEVER)
    for at in range(start, stop, LANES):
        cost = load(costs, end, at)
        lowest = choose(at_most(cost, lowest) & first_lanes(stop - at), cost, lowest)
    limit = min(least(lowest) * odds, DEAREST)
    if not 0 < most < stop - start:
        return limit
    best, count = tile(1, MOST_CONTINUATIONS, np.float32)[0], 0
    for at in range(start, stop, LANES):
        bits = at_most(load(costs, end, at), limit) & first_lanes(stop - at)
        while bits:
            found, place = costs[end, unsigned(at + lowest_bit(bits))], min(count, most - 1)
            bits &= bits - 1
            if found > limit:
                continue
            while place > 0 and best[unsigned(place - 1)] > found:
                best[unsigned(place)] = best[unsigned(place - 1)]
                place -= 1
            best[unsigned(place)], count = found, count + 1
            limit = best[unsigned(most - 1)] if count >= most else limit
    return limit


@inline
def keep_up_to(limit: Any, costs: Array, end: int, start: int, stop: int, edges: Array, keep: Array) -> None:
    for at in range(start, stop, LANES):
        bits = at_most(load(costs, end, at), limit) & first_lanes(stop - at)
        while bits:
            keep[unsigned(edges[unsigned(at + lowest_bit(bits))])] = True
            bits &= bits - 1


@kernel
def keep_cheapest(
    n: int, sources: Array, leaving_starts: Array, leaving_edges: Array, targets: Array, arriving_starts: Array,
    arriving_edges: Array, stride: int, costs: Array, most: int, odds: float, keep: Array,
) -> None:  # fmt: skip
    for end in range(2):
        starts, edges = (arriving_starts, arriving_edges) if end else (leaving_starts, leaving_edges)
        if most == 0 and odds >= NEVER:
            for run in prange((n + _CHUNK - 1) // _CHUNK):
                keep_up_to(DEAREST, costs, end, signed(run) * _CHUNK, min((signed(run) + 1) * _CHUNK, n), edges, keep)
            continue
        for hit in prange(len(starts) - 1):
            start, stop = starts[hit], starts[signed(hit) + 1]
            if start < stop:
                keep_up_to(highest_kept(costs, end, start, stop, most, odds), costs, end, start, stop, edges, keep)


def continued(
    context: ExecutionContext, hits: LocatedHits, edge_index: Tensor, gate: Gate, choice: Choice | None = None,
    in_piece: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """[E] bool: whether either hit keeps the edge. `in_piece`, [N] bool, limits the hits that are asked."""
    n, choice = edge_index.shape[1], choice or Choice(context.full((len(gate.variances),), 1.0))
    keep, stride = context.zeros((n,), boolean), n + LANES
    piece = (False, keep) if in_piece is None else (True, in_piece)
    with (
        grouped_ends(context, hits, edge_index, gate, choice.rarities, in_piece) as ends,
        context.arena.borrow(((2, stride), float32)) as (costs,),
    ):
        leaving, arriving = ((end.hit, end.starts, end.edges, end.bearings) for end in ends)
        price_edges(context, n, *leaving, *arriving, stride, gate.max_chi2, *piece, costs)
        keep_cheapest(context, n, *leaving[:3], *arriving[:3], stride, costs, choice.most, float(choice.odds), keep)
    return keep
