"""Tracks as the longest paths through a graph whose edges point outward.

Components share nothing, so each is one item of work. The edges open at a hit do not depend on the path to it, so each
hit's longest continuation is found once for a start, rather than once for each of exponentially many paths.
"""

from gnnpipe.event import Array
from gnnpipe.kernels.edges.outward import pointed_outward
from gnnpipe.kernels.edges.select import rank_edges
from gnnpipe.kernels.runtime.arrays import argsort, group_by, take
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.kernels.tracks.components import components
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, int32, int64

NONE = -1
# A hit's row of `state`: its track's lowest hit; the start for which the rest holds; the hit that the search came
# from; its longest path's next hit and length; and how many of its edges have been tried.
ROOT, START, PREVIOUS, NEXT, LENGTH, TRIED = range(6)
STATE_COLUMNS = 6


@kernel
def mark_walkable(n: int, edge_index: Array, scores: Array, cut: float, track_id: Array, keep: Array) -> None:
    for edge in prange(n):
        a, b = edge_index[0, edge], edge_index[1, edge]
        keep[edge] = scores[edge, 0] > cut and a != b and track_id[a] == 0 and track_id[b] == 0


def walkable(context: ExecutionContext, edge_index: Tensor, scores: Tensor, cut: float, track_id: Tensor) -> Tensor:
    """[E] bool: above the cut, and between two different hits that have no track."""
    keep = context.empty((len(scores),), boolean)
    mark_walkable(context, len(scores), edge_index, scores, cut, track_id, keep)
    return keep


@inline
def is_unbranched(hits: Array, first: int, end: int, starts: Array, targets: Array, state: Array) -> bool:
    """Repeats of an edge are no branch."""
    for slot in range(first, end):
        hit = hits[slot]
        for edge in range(starts[hit], starts[hit + 1]):
            target = targets[edge]
            if target != targets[starts[hit]] or (state[target, PREVIOUS] != NONE and state[target, PREVIOUS] != hit):
                return False
            state[target, PREVIOUS] = hit
    return True


@inline
def visit(hit: int, previous: int, start: int, state: Array) -> None:
    state[hit, START], state[hit, PREVIOUS] = start, previous
    state[hit, NEXT], state[hit, LENGTH], state[hit, TRIED] = NONE, 1, 0


@inline
def search(
    start: int, starts: Array, targets: Array, scores: Array, follow: float, branch: float, state: Array
) -> None:
    """Depth first. A hit's edges come best first, so of equally long paths the one by the better edge stays."""
    hit = start
    visit(start, NONE, start, state)
    while hit != NONE:
        edge = starts[hit] + state[hit, TRIED]
        if edge == starts[hit + 1] or not scores[edge] > (follow if state[hit, NEXT] == NONE else branch):
            hit = signed(state[hit, PREVIOUS])
            continue
        target = targets[edge]
        is_free = state[target, ROOT] == NONE
        if is_free and state[target, START] != start:
            visit(target, hit, start, state)
            hit = target
            continue
        if is_free and state[target, LENGTH] >= state[hit, LENGTH]:
            state[hit, NEXT], state[hit, LENGTH] = target, state[target, LENGTH] + 1
        state[hit, TRIED] += 1


@inline
def claim_path(start: int, state: Array) -> None:
    lowest, hit = start, start
    while hit != NONE:
        lowest, hit = min(lowest, hit), signed(state[hit, NEXT])
    hit = start
    while hit != NONE:
        state[hit, ROOT] = lowest
        hit = signed(state[hit, NEXT])


@kernel
def walk_components(
    n: int, bounds: Array, hits: Array, starts: Array, targets: Array, scores: Array,
    follow: float, branch: float, min_hits: int, state: Array, roots: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        component = signed(item)
        first, end = bounds[component], bounds[component + 1]
        is_whole = end - first < min_hits or is_unbranched(hits, first, end, starts, targets, state)
        for slot in range(first, end):
            hit = hits[slot]
            if is_whole:
                state[hit, ROOT] = component
            elif state[hit, ROOT] == NONE:
                search(hit, starts, targets, scores, follow, branch, state)
                if state[hit, LENGTH] >= min_hits:
                    claim_path(hit, state)
            # No later start can reach this hit, so it is settled.
            roots[hit] = hit if state[hit, ROOT] == NONE else state[hit, ROOT]


def walkthrough(
    context: ExecutionContext, reach: Tensor, edge_index: Tensor, scores: Tensor,
    follow: float, branch: float, min_hits: int,
) -> Tensor:  # fmt: skip
    """[N] int32: the lowest hit of each hit's cluster. The edges have no loops. Starts go in the order of `reach`."""
    n, ranking = len(reach), rank_edges(context, scores)
    ranked, _ = pointed_outward(context, reach, take(context, edge_index, ranking, axis=1))
    starts, edges = group_by(context, ranked[0], n)
    targets = take(context, ranked[1], edges)
    ordered_scores = take(context, scores.reshape((len(scores),)), take(context, ranking, edges))

    outward_order = argsort(context, reach)[1]
    component = components(context, ranked, context.zeros((n,), int64))
    bounds, members = group_by(context, take(context, component, outward_order), n)
    hits = take(context, outward_order, members)

    state, roots = context.full((n, STATE_COLUMNS), NONE, int32), context.empty((n,), int32)
    walk_components(context, n, bounds, hits, starts, targets, ordered_scores, follow, branch, min_hits, state, roots)
    return roots
