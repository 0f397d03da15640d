"""The search for doublets: outward pairs of hits that lie inside their layers' window and fit their shapes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.shapes import SHAPE_WIDTH
from gnnpipe.kernels.edges.trajectory import HELIX
from gnnpipe.kernels.edges.window import MAX_DPHI, MAX_R, MAX_Z, MIN_R, MIN_Z, may_pass, passing, rough_bounds
from gnnpipe.kernels.events.group import Group
from gnnpipe.kernels.runtime.arrays import argsort, lower_bound, offsets
from gnnpipe.kernels.runtime.atomics import atomic_add, atomic_max
from gnnpipe.kernels.runtime.gathers import append_from, counted, first_lanes, look_up
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, QUAD, count_bits, tile
from gnnpipe.limits import check_edges
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, float32, float64, int32, int64

LAYER_SPAN = 8.0  # A sort key is layer * LAYER_SPAN + phi, so layers cannot overlap.
# In a group, each event has layers of its own. Keys lie on a grid, so that they round alike wherever an event stands.
STEPS_PER_RADIAN = 2.0**30
MOST_LAYERS = 2**20  # With more, float64 could not hold every step.
CELLS_PER_LAYER = 1024  # A power of two, so that a key's cell is found without rounding.
CELLS_PER_RADIAN = CELLS_PER_LAYER / LAYER_SPAN
BATCH = 16 * LANES  # So many hits pass the rough test before they are given the exact one.
# A CPU keeps the targets that it counts, in blocks that its threads claim, so that it need not search a second time.
KEPT_PER_HIT, KEPT_BLOCK, SPARE_BLOCKS, FEWEST_FREE, NOT_KEPT = 32, 8192, 128, 768, -1
FIRST, LAST, MOST_LEAVING, TALLY_WIDTH = range(4)
PI = np.pi
TAKEN_PHI = 3.25  # Hits with a track share this key, just past every other, which makes them quick to sort.
PHI_END = PI + 1e-6  # The margin takes in float32's pi, which is the larger.


@dataclass(frozen=True)
class Windows:
    """Layer pairs sorted by inner layer: those of layer l are rows `first_pair[l]` to `first_pair[l + 1]`.

    `first_pair` (int32) ends with an empty range for unknown layers. `bounds` is [P,WINDOW_COLUMNS] float32.
    """

    first_pair: Tensor
    outer_layer: Tensor
    bounds: Tensor


@dataclass(frozen=True)
class ShapeCheck:
    """`packed_shapes`, and in `limits[layer, axis]` the lowest and the highest residual, either side of zero."""

    shapes: Tensor
    limits: Tensor


@inline
def wrapped(phi: float) -> float:
    """Bring phi into range. A loaded graph may hold any value, which would move its sort key into another layer."""
    if abs(phi) < PHI_END:
        return phi
    phi -= 2 * PI * np.floor(phi / (2 * PI) + 0.5)
    return phi if abs(phi) < PHI_END else 0.0


@inline
def on_grid(phi: float) -> float:
    return float(np.ceil(phi * STEPS_PER_RADIAN) / STEPS_PER_RADIAN)


@kernel
def search_keys(n: int, layer: Array, phi: Array, track_id: Array, event: Array, layer_count: int, keys: Array) -> None:
    for hit in prange(n):
        is_free = track_id[hit] == 0
        place = event[hit] * layer_count + (layer[hit] if is_free else layer_count - 1)
        keys[hit] = place * LAYER_SPAN + (on_grid(wrapped(np.float64(phi[hit]))) if is_free else TAKEN_PHI)


@kernel
def gather_sorted(n: int, order: Array, points: Array, stride: int, slot_hits: Array, columns: Array) -> None:
    for slot in prange(n):
        slot_hits[slot] = hit = unsigned(order[slot])
        for axis in range(QUAD):
            columns[axis, slot] = points[hit, axis]


@kernel
def start_cells(n: int, keys: Array, key_count: int, cells: Array) -> None:
    for layer in prange((n + CELLS_PER_LAYER - 1) // CELLS_PER_LAYER):
        first = signed(layer) * CELLS_PER_LAYER
        slot = lower_bound(keys, 0, key_count, first / CELLS_PER_RADIAN - LAYER_SPAN / 2)
        for cell in range(first, min(first + CELLS_PER_LAYER, n)):
            while slot < key_count and keys[unsigned(slot)] < cell / CELLS_PER_RADIAN - LAYER_SPAN / 2:
                slot += 1
            cells[unsigned(cell)] = slot


@inline
def first_slot(keys: Array, cells: Array, key: float) -> int:
    """`lower_bound`, among the few keys of one cell."""
    cell = int(np.floor(key * CELLS_PER_RADIAN)) + CELLS_PER_LAYER // 2
    return lower_bound(keys, cells[cell], cells[cell + 1], key)


@inline
def search(
    slot: int, hits: Any, keys: Array, cells: Array, slot_hits: Array, columns: Array, first_pair: Array,
    outer_layer: Array, bounds: Array, limits: Array, piece_start: int, piece_stop: int, most: int, targets: Array,
) -> int:  # fmt: skip
    """Count the edges from one sorted hit, and write their targets if there is room. It gives up past `most`."""
    place = int(keys[slot] / LAYER_SPAN + 0.5)
    layer, hit = place % (len(first_pair) - 1), slot_hits[slot]
    phi, z, r = keys[slot] - place * LAYER_SPAN, columns[2, slot], columns[3, slot]
    inner, batch = (columns[0, slot], columns[1, slot], z, r), tile(1, BATCH, np.int32)[0]
    lowest, highest = (0, len(keys)) if piece_start <= slot < piece_stop else (piece_start, piece_stop)
    found = 0
    for pair in range(first_pair[layer], first_pair[layer + 1]):
        window, outer = bounds[unsigned(pair)], outer_layer[unsigned(pair)]
        if not (window[MIN_R] <= r) & (r <= window[MAX_R]) & (window[MIN_Z] <= z) & (z <= window[MAX_Z]):
            continue
        there = place - layer + outer
        if cells[there * CELLS_PER_LAYER] >= highest or cells[(there + 1) * CELLS_PER_LAYER] <= lowest:
            continue
        centre, reach, rough = there * LAYER_SPAN, np.float64(window[MAX_DPHI]), rough_bounds(inner, window)
        for turn in range(-1, 2):
            low = max(phi - reach + turn * 2 * PI, -PHI_END)
            high = min(phi + reach + turn * 2 * PI, PHI_END)
            if low >= high:
                continue
            start = max(first_slot(keys, cells, centre + on_grid(low)), lowest)
            stop = min(first_slot(keys, cells, centre + on_grid(high)), highest)
            while start < stop:
                count = 0
                while start < stop and count <= BATCH - LANES:
                    bits = first_lanes(stop - start)
                    if hits[0] == HELIX:
                        bits &= may_pass(inner, rough, columns, start)
                    append_from(batch, count, bits, slot_hits, start)
                    count, start = count + count_bits(bits), start + LANES
                for at in range(0, count, LANES):
                    others = look_up(batch, counted(at, count))
                    bits = passing(hits, hit, inner, others, window, limits, layer, outer) & first_lanes(count - at)
                    fits = found + count_bits(bits) <= len(targets)
                    append_from(targets, found, bits if fits else 0, batch, at)
                    found += count_bits(bits)
                if found > most:
                    return found
    return found


@kernel
def count_doublets(
    n: int, kind: int, is_timed: bool, has_shapes: bool, points: Array, time: Array, shapes: Array, keys: Array,
    cells: Array, slot_hits: Array, columns: Array, stride: int, layer_count: int, first_pair: Array,
    outer_layer: Array, bounds: Array, limits: Array, piece_start: int, piece_stop: int, kept: Array, places: Array,
    claimed: Array, most: int, is_crowded: Array, counts: Array,
) -> None:  # fmt: skip
    """A slot with more than `most` doublets gets none. It is marked, since a piece sees only some of them."""
    at, stop, is_full = 0, 0, False
    for item in prange(n):
        slot = signed(item)
        if stop - at < FEWEST_FREE and not is_full:
            block = atomic_add(claimed, 0, KEPT_BLOCK)
            is_full = block + KEPT_BLOCK > len(kept)
            at, stop = (at, stop) if is_full else (block, block + KEPT_BLOCK)
        found = 0 if is_crowded[item] else search(
            slot, (kind, points, time, shapes), keys, cells, slot_hits, columns, first_pair, outer_layer, bounds,
            limits, piece_start, piece_stop, most, kept[at:stop],
        )  # fmt: skip
        if found > most:
            is_crowded[item], found = True, 0
        counts[item] = found
        places[item] = at if at + found <= stop else NOT_KEPT
        at += found if at + found <= stop else 0


@inline
def copy_edges(hit: int, found: Array, count: int, sources: Array, targets: Array) -> None:
    for edge in range(unsigned(count)):
        sources[edge], targets[edge] = hit, found[edge]


@kernel
def fill_doublets(
    n: int, kind: int, is_timed: bool, has_shapes: bool, points: Array, time: Array, shapes: Array, keys: Array,
    cells: Array, slot_hits: Array, columns: Array, stride: int, layer_count: int, first_pair: Array,
    outer_layer: Array, bounds: Array, limits: Array, piece_start: int, piece_stop: int, kept: Array, places: Array,
    starts: Array, sources: Array, targets: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        slot = signed(item)
        first, count = starts[slot], starts[slot + 1] - starts[slot]
        if places[slot] != NOT_KEPT:
            copy_edges(slot_hits[slot], kept[places[slot] :], count, sources[first:], targets[first:])
            continue
        found = np.empty(count, np.int32)
        search(
            slot, (kind, points, time, shapes), keys, cells, slot_hits, columns, first_pair, outer_layer, bounds,
            limits, piece_start, piece_stop, count, found,
        )  # fmt: skip
        copy_edges(slot_hits[slot], found, count, sources[first:], targets[first:])


@kernel
def tally_doublets(n: int, starts: Array, event: Array, tally: Array) -> None:
    """For each event: where its doublets begin and end, and the most that leave one hit."""
    for item in prange(n):
        slot = signed(item)
        row = event[slot] * TALLY_WIDTH
        if slot == 0 or event[slot - 1] != event[slot]:
            tally[row + FIRST] = starts[slot]
        if slot == n - 1 or event[slot + 1] != event[slot]:
            tally[row + LAST] = starts[slot + 1]
        if starts[slot + 1] - starts[slot] > tally[row + MOST_LEAVING]:
            atomic_max(tally, row + MOST_LEAVING, starts[slot + 1] - starts[slot])


@dataclass(frozen=True)
class Census:
    """The counts of a piece's doublets. `starts`, [N+1] int64, gives the place of each slot's first one.

    For each event, `totals` has their number, and `most_leaving` the most that start at one hit. On a CPU, a
    slot's targets are in `kept` from its place on.
    """

    piece: range
    starts: Tensor
    total: int
    kept: Tensor
    places: Tensor
    totals: list[int]
    most_leaving: list[int]


class DoubletSearch:
    """The hits in *slots*, sorted by event, by layer and then across it. `order` holds each slot's hit.

    A *piece* is a range of slots, and has the doublets that start or end in it. Hits with a track get no edges, and
    none starts at a hit that would have more than `most`.
    """

    def __init__(
        self, context: ExecutionContext, hits: LocatedHits, phi: Tensor, windows: Windows,
        track_id: Tensor | None = None, check: ShapeCheck | None = None, group: Group | None = None,
        most: int | None = None,
    ) -> None:  # fmt: skip
        n, layer_count = len(phi), len(windows.first_pair) - 1  # The last stands for the unknown layers.
        self.group = group or Group.single(context, n)
        if len(self.group) * layer_count > MOST_LAYERS:
            raise MemoryError(f"{len(self.group)} events of {layer_count} layers are too many for one search")
        taken = context.zeros((n,), int64) if track_id is None else track_id
        check = check or ShapeCheck(context.empty((0, SHAPE_WIDTH)), context.empty((0, 2, 2)))
        with context.arena.borrow(((n,), float64)) as (unsorted,):
            across = phi.to(context, float32) if hits.across is None else hits.across
            search_keys(context, n, hits.layer, across, taken, self.group.event, layer_count, unsorted)
            keys, self.order = argsort(context, unsorted, plain=True)
        cells = context.empty((len(self.group) * layer_count * CELLS_PER_LAYER + 1,), int32)
        start_cells(context, len(cells), keys, n, cells)
        stride = n + LANES  # The last lanes read past the hits, and are masked.
        self._slot_hits, columns = context.empty((stride,), int32), context.empty((QUAD, stride), float32)
        gather_sorted(context, n, self.order, hits.points, stride, self._slot_hits, columns)
        self._context = context
        self._inputs = (
            hits.trajectory.kind, hits.trajectory.is_timed, len(check.shapes) > 0, hits.points, hits.time, check.shapes,
            keys, cells, self._slot_hits, columns, stride, layer_count,
            windows.first_pair, windows.outer_layer, windows.bounds, check.limits,
        )  # fmt: skip
        self._crowding = (most or n, context.zeros((n,), boolean))
        self.whole = range(n)

    def count(self, piece: range) -> Census:
        context, n = self._context, len(self.order)
        room = 0 if context.uses_twins else min(KEPT_PER_HIT * n + SPARE_BLOCKS * KEPT_BLOCK, 2**31 - 1)
        kept, places = context.empty((room,), int32), context.empty((n,), int32)
        counters = context.zeros((len(self.group) * TALLY_WIDTH + 1,), int64)
        tally, claimed = counters[:-1], counters[-1:]
        with context.arena.borrow(((n,), int32)) as (counts,):
            count_doublets(
                context, n, *self._inputs, piece.start, piece.stop, kept, places, claimed, *self._crowding, counts
            )
            starts = offsets(context, counts)
        tally_doublets(context, n, starts, self.group.event, tally)
        first, last, most_leaving = context.download(tally).reshape(-1, TALLY_WIDTH).T
        totals = (last - first).tolist()
        check_edges(max(totals), "the graph of candidate pairs")
        return Census(piece, starts, sum(totals), kept, places, totals, most_leaving.tolist())

    def edges(self, census: Census) -> Tensor:
        """[2,E] int64, ascending in the source's slot and then in the target's."""
        context, n, piece = self._context, len(self.order), census.piece
        edge_index, counts = context.empty((2, census.total), int64), (census.kept, census.places, census.starts)
        fill_doublets(context, n, *self._inputs, piece.start, piece.stop, *counts, *edge_index)
        return edge_index


def doublets(
    context: ExecutionContext, hits: LocatedHits, phi: Tensor, windows: Windows, track_id: Tensor | None = None,
    check: ShapeCheck | None = None,
) -> Tensor:  # fmt: skip
    """All the edges of a `DoubletSearch`."""
    search = DoubletSearch(context, hits, phi, windows, track_id, check)
    return search.edges(search.count(search.whole))
