"""The graph that joins each point to its nearest neighbours within a radius."""

from gnnpipe.event import Array
from gnnpipe.kernels._launch import kernel, prange, signed
from gnnpipe.kernels._library import argsort, true_rows
from gnnpipe.kernels.neighbours import ROW_MASK, NeighbourSearch, build_tree
from gnnpipe.limits import check_edges
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, int64


@kernel
def name_pairs(n: int, rows: Array, starts: Array, found: Array) -> None:
    """In place: each neighbour becomes a number that is the same from either end of the pair."""
    for query in prange(n):
        for slot in range(starts[query], starts[query + 1]):
            other = found[slot] & ROW_MASK
            found[slot] = min(rows[query], other) * n + max(rows[query], other)


@kernel
def mark_distinct(n: int, pairs: Array, is_first: Array) -> None:
    for slot in prange(n):
        is_first[slot] = slot == 0 or pairs[slot] != pairs[signed(slot) - 1]


@kernel
def write_pairs(n: int, pairs: Array, slots: Array, count: int, shuffles: bool, edge_index: Array) -> None:
    for edge in prange(n):
        low, high = divmod(pairs[slots[edge]], count)
        mixed = (low * 1103515245 + high * 1664525) & 0x7FFFFFFF
        is_flipped = shuffles and (((mixed ^ (mixed >> 15)) * 1540483477) >> 30) & 1 == 1
        edge_index[0, edge], edge_index[1, edge] = (high, low) if is_flipped else (low, high)


def radius_graph(context: ExecutionContext, points: Tensor, radius: float, most: int, shuffles: bool = False) -> Tensor:
    """[2,E] in ascending order: each pair, once, in which either point is among the other's `most` nearest.

    The lower row comes first. If it `shuffles`, a hash of the pair turns half of the edges round.
    """
    if len(points) < 2:
        return context.empty((2, 0), int64)
    tree = build_tree(context, points)
    search = NeighbourSearch(context, tree, radius, most)
    check_edges((search.total + 1) // 2)  # The fewest that there can be: every pair found from both its ends.
    pairs = search.find()
    name_pairs(context, len(points), tree.rows, search.starts, pairs)
    pairs = argsort(context, pairs)[0]
    is_first = context.empty((len(pairs),), boolean)
    mark_distinct(context, len(pairs), pairs, is_first)
    slots = true_rows(context, is_first)
    check_edges(len(slots))
    edge_index = context.empty((2, len(slots)), int64)
    write_pairs(context, len(slots), pairs, slots, len(points), shuffles, edge_index)
    return edge_index
