"""The graph that joins each point to its nearest neighbours within a radius, found exactly with a k-d tree.

The tree is implicit: cell 1 holds all the points, and cell c's halves are cells 2c and 2c + 1. A neighbour is an int64,
its squared distance's bits above its row, so that integers order neighbours by distance and ties go to the lower row.
Distances to points and to boxes are summed in one order, so rounding never hides a point behind its box.
"""

from dataclasses import dataclass

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import argsort, offsets, take
from gnnpipe.kernels.runtime.launch import Argument, inline, kernel, prange, signed
from gnnpipe.limits import check_combinations, check_edges, current_limits, most_combinations
from gnnpipe.tensor import ExecutionContext, Tensor, float32, int32, int64

LEAF_POINTS = 16
ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1
NO_ROW = -1
_SAMPLED_QUERIES = 128


@dataclass(frozen=True)
class Tree:
    """`points` [N,D] in the tree's order, and their `rows`. By cell: `boxes` [2,D], widest axis and lowest row."""

    depth: int
    points: Tensor
    rows: Tensor
    boxes: Tensor
    axes: Tensor
    lowest: Tensor


@inline
def first_point(cell: int, level: int, count: int) -> int:
    return ((cell - (1 << level)) * count) >> level


@inline
def bits_of(value: float) -> int:
    return signed(np.float32(value).view(np.int32))


@kernel
def measure_cells(
    n: int, level: int, count: int, dims: int, points: Array, rows: Array,
    boxes: Array, axes: Array, lowest: Array, keys: Array,
) -> None:  # fmt: skip
    """The boxes of one level's cells, and the keys that sort each cell's points along its widest axis."""
    for item in prange(n):
        cell = n + signed(item)
        first, end = first_point(cell, level, count), first_point(cell + 1, level, count)
        axes[cell], lowest[cell] = 0, rows[first]
        for axis in range(dims):
            boxes[cell, 0, axis] = boxes[cell, 1, axis] = points[first, axis]
            for point in range(first, end):
                boxes[cell, 0, axis] = min(boxes[cell, 0, axis], points[point, axis])
                boxes[cell, 1, axis] = max(boxes[cell, 1, axis], points[point, axis])
            if boxes[cell, 1, axis] - boxes[cell, 0, axis] > boxes[cell, 1, axes[cell]] - boxes[cell, 0, axes[cell]]:
                axes[cell] = axis
        for point in range(first, end):
            lowest[cell] = min(lowest[cell], rows[point])
            bits = bits_of(points[point, axes[cell]])
            keys[point] = (signed(item) << 32) + (bits if bits >= 0 else -(bits & 0x7FFFFFFF))


def build_tree(context: ExecutionContext, points: Tensor) -> Tree:
    """The tree of one or more finite float32 points [N,D]."""
    count, dims = points.shape
    depth = ((count - 1) // LEAF_POINTS).bit_length()
    boxes = context.empty((2 << depth, 2, dims), float32)
    axes, lowest = context.empty((2 << depth,), int32), context.empty((2 << depth,), int64)
    points, rows, keys = points.contiguous(context), context.upload(np.arange(count)), context.empty((count,), int64)
    for level in range(depth + 1):
        measure_cells(context, 1 << level, level, count, dims, points, rows, boxes, axes, lowest, keys)
        if level < depth:
            order = argsort(context, keys)[1]
            points, rows = take(context, points, order), take(context, rows, order)
    return Tree(depth, points, rows, boxes, axes, lowest)


@inline
def replace_farthest(heap: Array, first: int, size: int, key: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap[first + child + 1] > heap[first + child]:
            child += 1
        if heap[first + child] <= key:
            break
        heap[first + place] = heap[first + child]
        place = child
    heap[first + place] = key


@inline
def box_distance(queries: Array, query: int, boxes: Array, cell: int, dims: int) -> float:
    total = np.float32(0)
    for axis in range(dims):
        value = queries[query, axis]
        gap = value - min(max(value, boxes[cell, 0, axis]), boxes[cell, 1, axis])
        total += gap * gap
    return total  # type: ignore[return-value]


@kernel
def search_tree(
    n: int, queries: Array, own_rows: Array, depth: int, count: int, dims: int, points: Array, rows: Array,
    boxes: Array, axes: Array, lowest: Array, squared_radius: float, most: int, fills: bool,
    counts: Array, starts: Array, found: Array, tried: Array,
) -> None:  # fmt: skip
    """Count each query's neighbours, up to `most`. Called again with `fills`, it writes them out as a heap."""
    for item in prange(n):
        query = signed(item)
        bound, seen = (bits_of(squared_radius) + 1) << ROW_BITS, 0
        tried[query] = 0
        if fills:
            for slot in range(starts[query], starts[query + 1]):
                found[slot] = bound
        # `pending` has a bit for each level above the cell, set while the other half there is still to be searched.
        cell, pending, is_done = 1, 0, fills and counts[query] == 0
        while not is_done:
            is_near = (bits_of(box_distance(queries, query, boxes, cell, dims)) << ROW_BITS) + lowest[cell] < bound
            if is_near and cell < (1 << depth):
                is_above = queries[query, axes[cell]] > boxes[2 * cell, 1, axes[cell]]
                cell, pending = 2 * cell + (1 if is_above else 0), 2 * pending + 1
                continue
            if is_near:
                tried[query] += LEAF_POINTS
                for point in range(first_point(cell, depth, count), first_point(cell + 1, depth, count)):
                    distance = np.float32(0)
                    for axis in range(dims):
                        gap = queries[query, axis] - points[point, axis]
                        distance += gap * gap
                    key = (bits_of(distance) << ROW_BITS) + rows[point]  # type: ignore[arg-type]
                    if key < bound and rows[point] != own_rows[query]:
                        seen += 1
                        if fills:
                            replace_farthest(found, starts[query], counts[query], key)
                            bound = found[starts[query]]
            is_done = pending == 0 or (not fills and seen >= most)
            while pending != 0 and (pending & 1) == 0:
                cell, pending = cell >> 1, pending >> 1
            cell, pending = cell ^ 1, pending ^ 1
        if not fills:
            counts[query] = min(seen, most)


class NeighbourSearch:
    """Each query's `most` nearest points at a distance of at most `radius`. They are counted, and then found.

    Without `queries`, they are the tree's own points in its order, and none is its own neighbour.

    Attributes:
        starts: [Q+1] int64. Query q's neighbours will be at starts[q]:starts[q+1], in no particular order.
        total: How many there are in all.
        tried: [Q] int64. About how many points each query was compared with, in the latest step.
    """

    def __init__(
        self, context: ExecutionContext, tree: Tree, radius: float, most: int, queries: Tensor | None = None
    ) -> None:
        own_rows = tree.rows if queries is None else context.full((len(queries),), NO_ROW, int64)
        with np.errstate(over="ignore"):
            squared_radius = np.float32(radius) ** 2
        self._context, self._counts = context, context.empty((len(own_rows),), int64)
        self._arguments: tuple[Argument, ...] = (
            tree.points if queries is None else queries, own_rows, tree.depth, *tree.points.shape, tree.points,
            tree.rows, tree.boxes, tree.axes, tree.lowest, squared_radius, most,
        )  # fmt: skip
        unused, self.tried = context.empty((0,), int64), context.empty((len(own_rows),), int64)
        search_tree(context, len(own_rows), *self._arguments, False, self._counts, unused, unused, self.tried)
        self.starts = offsets(context, self._counts)
        with context:
            self.total = int(self.starts[-1].item())

    def find(self) -> Tensor:
        """[total] int64. A neighbour's row is its value under ROW_MASK."""
        found = self._context.empty((self.total,), int64)
        outputs = self._counts, self.starts, found, self.tried
        search_tree(self._context, len(self._counts), *self._arguments, True, *outputs)
        return found


@kernel
def name_pairs(n: int, rows: Array, starts: Array, found: Array) -> None:
    """In place: each neighbour becomes a number that is the same from either end of the pair."""
    for query in prange(n):
        for slot in range(starts[query], starts[query + 1]):
            other = found[slot] & ROW_MASK
            found[slot] = min(rows[query], other) * n + max(rows[query], other)


@kernel
def write_pairs(n: int, pairs: Array, count: int, shuffles: bool, edge_index: Array) -> None:
    for edge in prange(n):
        low, high = divmod(pairs[edge], count)
        mixed = (low * 1103515245 + high * 1664525) & 0x7FFFFFFF
        is_flipped = shuffles and (((mixed ^ (mixed >> 15)) * 1540483477) >> 30) & 1 == 1
        edge_index[0, edge], edge_index[1, edge] = (high, low) if is_flipped else (low, high)


def _check_work(context: ExecutionContext, tree: Tree, radius: float, most: int) -> None:
    """Search from a sample of the points. In many dimensions, a tree may have to try nearly every pair."""
    count = len(tree.rows)
    if count * count <= min(most_combinations(count), current_limits().max_edges):
        return
    step = 1 + count // _SAMPLED_QUERIES
    sample = NeighbourSearch(context, tree, radius, most, tree.points[::step].contiguous(context))
    if (fewest := (sample.total - len(sample.tried)) * step // 2) > 2 * current_limits().max_edges:
        check_edges(fewest, "by an estimate, the graph")
    if count * count > most_combinations(count):
        sample.find()
        check_combinations(int(context.download(sample.tried).sum()) * step, count, "pairs")


def radius_graph(context: ExecutionContext, points: Tensor, radius: float, most: int, shuffles: bool = False) -> Tensor:
    """[2,E] in ascending order: each pair, once, in which either point is among the other's `most` nearest.

    The lower row comes first. If it `shuffles`, a hash of the pair turns half of the edges round.
    """
    if len(points) < 2:
        return context.empty((2, 0), int64)
    tree = build_tree(context, points)
    _check_work(context, tree, radius, most)
    search = NeighbourSearch(context, tree, radius, most)
    check_edges((search.total + 1) // 2)  # The fewest that there can be: every pair found from both its ends.
    pairs = search.find()
    name_pairs(context, len(points), tree.rows, search.starts, pairs)
    with context:
        pairs = Tensor(argsort(context, pairs)[0].torch().unique_consecutive())
    check_edges(len(pairs))
    edge_index = context.empty((2, len(pairs)), int64)
    write_pairs(context, len(pairs), pairs, len(points), shuffles, edge_index)
    return edge_index
