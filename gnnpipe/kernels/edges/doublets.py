"""The search for doublets: outward pairs of hits that lie inside their layers' window and fit their shapes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.shapes import directions, fitting_lanes
from gnnpipe.kernels.edges.trajectory import HELIX, PLANAR_CHORD, chord_d0, delay, slope, step
from gnnpipe.kernels.events.group import Group
from gnnpipe.kernels.runtime.arrays import argsort, lower_bound, offsets
from gnnpipe.kernels.runtime.atomics import atomic_max
from gnnpipe.kernels.runtime.launch import interleaved, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, at_most, count_bits, load, lowest_bit
from gnnpipe.kernels.runtime.uncounted import inline
from gnnpipe.limits import check_edges
from gnnpipe.tensor import ExecutionContext, Tensor, float32, float64, int16, int32, int64

# A window's columns. MIN_R to MAX_Z bound the inner hit, so that most hits can skip most pairs of layers.
MAX_DPHI, MAX_CURVATURE, MIN_Z0, MAX_Z0, MIN_R, MAX_R, MIN_Z, MAX_Z = range(8)
MIN_DELAY, MAX_DELAY = range(8, 10)
# These are for chords. Between planes, a slope is bounded about FOCUS times the inner hit's coordinate, which is the
# slope of a particle from a target.
MAX_D0, MIN_SLOPE_X, MAX_SLOPE_X, FOCUS_X, MIN_SLOPE_Y, MAX_SLOPE_Y, FOCUS_Y = range(10, 17)
WINDOW_COLUMNS = range(17)
LAYER_SPAN = 8.0  # A sort key is layer * LAYER_SPAN + phi, so layers cannot overlap.
# In a group, each event has layers of its own. Keys lie on a grid, so that they round alike wherever an event stands.
STEPS_PER_RADIAN = 2.0**30
MOST_LAYERS = 2**20  # With more, float64 could not hold every step.
CELLS_PER_LAYER = 1024  # A power of two, so that a key's cell is found without rounding.
CELLS_PER_RADIAN = CELLS_PER_LAYER / LAYER_SPAN
KEPT_VERDICTS = 96
TIME_ROW, SHAPE_ROW = 4, 5  # The sorted columns are x, y, z, r, t and then, if they are checked, the packed shapes.
FIRST, LAST, MOST_LEAVING, TALLY_WIDTH = range(4)
PI = np.pi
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
        place = event[hit] * layer_count + (layer[hit] if track_id[hit] == 0 else layer_count - 1)
        keys[hit] = place * LAYER_SPAN + on_grid(wrapped(np.float64(phi[hit])))


@kernel
def gather_sorted(
    n: int, order: Array, points: Array, time: Array, is_timed: bool, shapes: Array, shape_width: int, stride: int,
    columns: Array,
) -> None:  # fmt: skip
    for slot in prange(n):
        for axis in range(TIME_ROW):
            columns[axis, slot] = points[order[slot], axis]
        if is_timed:
            columns[TIME_ROW, slot] = time[order[slot]]
        for column in range(shape_width):
            columns[SHAPE_ROW + column, slot] = shapes[order[slot], column]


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
def between(values: Any, bounds: Array, pair: int, lower: int) -> int:
    """A bit for each lane within the bounds in column `lower` and in the next."""
    return int(at_most(bounds[pair, lower], values) & at_most(values, bounds[pair, lower + 1]))


@inline
def passing(
    kind: int, is_timed: bool, columns: Array, inner: int, start: int, stop: int, bounds: Array, pair: int,
    limits: Array, layer: int, outer: int,
) -> int:  # fmt: skip
    """A bit for each of the next LANES hits before `stop` that the window and the shapes accept."""
    x1, y1, z1, r1 = columns[0, inner], columns[1, inner], columns[2, inner], columns[3, inner]
    x2, y2, z2, r2 = load(columns, 0, start), load(columns, 1, start), load(columns, 2, start), load(columns, 3, start)
    curvature, arc, z0 = step(kind, x1, y1, z1, r1, x2, y2, z2, r2)
    bits = between(z0, bounds, pair, MIN_Z0) & ((1 << min(stop - start, LANES)) - 1)
    if kind == HELIX:
        bits &= at_most(abs(curvature), bounds[pair, MAX_CURVATURE])
    else:
        bits &= at_most(chord_d0(x1, y1, x2, y2, arc), bounds[pair, MAX_D0])
    if kind == PLANAR_CHORD:
        bits &= ~at_most(z2, z1)
        bits &= between(slope(x1, x2, z2 - z1) - bounds[pair, FOCUS_X] * x1, bounds, pair, MIN_SLOPE_X)
        bits &= between(slope(y1, y2, z2 - z1) - bounds[pair, FOCUS_Y] * y1, bounds, pair, MIN_SLOPE_Y)
    else:
        bits &= ~at_most(r2, r1)
    if is_timed:
        dt = load(columns, TIME_ROW, start) - columns[TIME_ROW, inner]
        bits &= between(delay(kind, dt, arc, z2 - z1), bounds, pair, MIN_DELAY)
    if len(columns) > SHAPE_ROW and bits:
        leaving, arriving = directions(x2 - x1, y2 - y1, z2 - z1, curvature, arc)
        bits &= fitting_lanes(columns, SHAPE_ROW, inner, True, leaving, limits, layer)
        bits &= fitting_lanes(columns, SHAPE_ROW, start, False, arriving, limits, outer)
    return int(bits)


@inline
def search(
    inner: int, kind: int, is_timed: bool, keys: Array, cells: Array, order: Array, columns: Array, first_pair: Array,
    outer_layer: Array, bounds: Array, limits: Array, piece_start: int, piece_stop: int, verdicts: Array,
    targets: Array, first: int,
) -> int:  # fmt: skip
    """Count the edges from one sorted hit and, unless `first` is negative, write their targets from there on.

    Counting stores the first results of `passing` in the hit's `verdicts`, so that writing need not repeat them.
    """
    place = int(keys[inner] / LAYER_SPAN + 0.5)
    layer = place % (len(first_pair) - 1)
    phi, z, r = keys[inner] - place * LAYER_SPAN, columns[2, inner], columns[3, inner]
    lowest, highest = (0, len(keys)) if piece_start <= inner < piece_stop else (piece_start, piece_stop)
    found, group = 0, 0
    for pair in range(first_pair[layer], first_pair[layer + 1]):
        outer = outer_layer[pair]
        there = place - layer + outer
        if cells[there * CELLS_PER_LAYER] >= highest or cells[(there + 1) * CELLS_PER_LAYER] <= lowest:
            continue
        if not (bounds[pair, MIN_R] <= r <= bounds[pair, MAX_R] and bounds[pair, MIN_Z] <= z <= bounds[pair, MAX_Z]):
            continue
        centre, reach = there * LAYER_SPAN, np.float64(bounds[pair, MAX_DPHI])
        for turn in range(-1, 2):
            low = max(phi - reach + turn * 2 * PI, -PHI_END)
            high = min(phi + reach + turn * 2 * PI, PHI_END)
            if low >= high:
                continue
            stop = min(first_slot(keys, cells, centre + on_grid(high)), highest)
            for start in range(max(first_slot(keys, cells, centre + on_grid(low)), lowest), stop, LANES):
                if first >= 0 and group < KEPT_VERDICTS:
                    bits = signed(verdicts[inner, group]) & 0xFFFF
                else:
                    bits = passing(kind, is_timed, columns, inner, start, stop, bounds, pair, limits, layer, outer)
                    if group < KEPT_VERDICTS:
                        verdicts[inner, group] = bits
                group += 1
                if first < 0:
                    found += count_bits(bits)
                    continue
                while bits:
                    targets[unsigned(first + found)] = order[unsigned(start + lowest_bit(bits))]
                    found += 1
                    bits &= bits - 1
    return found


@kernel
def count_doublets(
    n: int, kind: int, is_timed: bool, keys: Array, cells: Array, order: Array, columns: Array, stride: int,
    shape_width: int, layer_count: int, first_pair: Array, outer_layer: Array, bounds: Array, limits: Array,
    piece_start: int, piece_stop: int, verdicts: Array, counts: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        inner = interleaved(signed(item), n, 64)
        counts[inner] = search(
            inner, kind, is_timed, keys, cells, order, columns, first_pair, outer_layer, bounds, limits, piece_start,
            piece_stop, verdicts, order, -1,
        )  # fmt: skip


@kernel
def fill_doublets(
    n: int, kind: int, is_timed: bool, keys: Array, cells: Array, order: Array, columns: Array, stride: int,
    shape_width: int, layer_count: int, first_pair: Array, outer_layer: Array, bounds: Array, limits: Array,
    piece_start: int, piece_stop: int, verdicts: Array, starts: Array, sources: Array, targets: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        inner = interleaved(signed(item), n, 64)
        if starts[inner] < starts[inner + 1]:
            search(
                inner, kind, is_timed, keys, cells, order, columns, first_pair, outer_layer, bounds, limits,
                piece_start, piece_stop, verdicts, targets, starts[inner],
            )  # fmt: skip
            for edge in range(starts[inner], starts[inner + 1]):
                sources[unsigned(edge)] = order[inner]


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

    For each event, `totals` has their number, and `most_leaving` the most that start at one hit.
    """

    piece: range
    starts: Tensor
    total: int
    verdicts: Tensor
    totals: list[int]
    most_leaving: list[int]


class DoubletSearch:
    """The hits in *slots*, sorted by event, by layer and then across it. `order` holds each slot's hit.

    A *piece* is a range of slots, and has the doublets that start or end in it. Hits with a track get no edges.
    """

    def __init__(
        self, context: ExecutionContext, hits: LocatedHits, phi: Tensor, windows: Windows,
        track_id: Tensor | None = None, check: ShapeCheck | None = None, group: Group | None = None,
    ) -> None:  # fmt: skip
        n, layer_count = len(phi), len(windows.first_pair) - 1  # The last stands for the unknown layers.
        self.group = group or Group.single(context, n)
        if len(self.group) * layer_count > MOST_LAYERS:
            raise MemoryError(f"{len(self.group)} events of {layer_count} layers are too many for one search")
        taken = context.zeros((n,), int64) if track_id is None else track_id
        check = check or ShapeCheck(context.empty((n, 0)), context.empty((0, 2, 2)))
        with context.arena.borrow(((n,), float64)) as (unsorted,):
            across = phi.to(context, float32) if hits.across is None else hits.across
            search_keys(context, n, hits.layer, across, taken, self.group.event, layer_count, unsorted)
            keys, self.order = argsort(context, unsorted, plain=True)
        cells = context.empty((len(self.group) * layer_count * CELLS_PER_LAYER + 1,), int32)
        start_cells(context, len(cells), keys, n, cells)
        stride, width = n + LANES, check.shapes.shape[1]  # The last lanes read past the hits, and are masked.
        columns = context.empty((SHAPE_ROW + width, stride), float32)
        kind, is_timed = hits.trajectory.kind, hits.trajectory.is_timed
        gather_sorted(context, n, self.order, hits.points, hits.time, is_timed, check.shapes, width, stride, columns)
        tables = (windows.first_pair, windows.outer_layer, windows.bounds, check.limits)
        self._context = context
        self._inputs = (kind, is_timed, keys, cells, self.order, columns, stride, width, layer_count, *tables)
        self.whole = range(n)

    def count(self, piece: range) -> Census:
        context, n = self._context, len(self.order)
        verdicts = context.empty((0 if context.uses_twins else n, KEPT_VERDICTS), int16)
        with context.arena.borrow(((n,), int32)) as (counts,):
            count_doublets(context, n, *self._inputs, piece.start, piece.stop, verdicts, counts)
            starts = offsets(context, counts)
        tally = context.zeros((len(self.group) * TALLY_WIDTH,), int64)
        tally_doublets(context, n, starts, self.group.event, tally)
        first, last, most_leaving = context.download(tally).reshape(-1, TALLY_WIDTH).T
        totals = (last - first).tolist()
        check_edges(max(totals), "the graph of candidate pairs")
        return Census(piece, starts, sum(totals), verdicts, totals, most_leaving.tolist())

    def edges(self, census: Census) -> Tensor:
        """[2,E] int64, ascending in the source's slot and then in the target's."""
        edge_index = self._context.empty((2, census.total), int64)
        counted = (census.piece.start, census.piece.stop, census.verdicts, census.starts)
        fill_doublets(self._context, len(self.order), *self._inputs, *counted, *edge_index)
        return edge_index


def doublets(
    context: ExecutionContext, hits: LocatedHits, phi: Tensor, windows: Windows, track_id: Tensor | None = None,
    check: ShapeCheck | None = None,
) -> Tensor:  # fmt: skip
    """All the edges of a `DoubletSearch`."""
    search = DoubletSearch(context, hits, phi, windows, track_id, check)
    return search.edges(search.count(search.whole))
