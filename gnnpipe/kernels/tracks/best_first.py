"""Merge edges into clusters from the best down, refusing merges whose hits conflict on a layer.

A CPU takes the edges one by one. So does a GPU, with a thread for each connected component. If a component is too large
for that, it works in rounds: every cluster chooses its best edge that is still possible, and clusters that chose each
other merge. A refusal is final, so the result is the same.

A cluster is a ring of hits, linked by `following`, and goes by its lowest hit.
"""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.select import rank_edges
from gnnpipe.kernels.runtime.arrays import argsort, group_by
from gnnpipe.kernels.runtime.gathers import fetch
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, serial, signed
from gnnpipe.kernels.tracks.components import components
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32, int32, int64

MOST_FOR_A_THREAD = 4096  # The edges of a component.
ROUNDS_PER_WAIT = 8  # Asking a GPU whether anything merged means waiting for it.
NONE = -1
_AHEAD = 16


@kernel
def ranked_ends(n: int, ranking: Array, sources: Array, targets: Array, ends: Array) -> None:
    for rank in prange(n):
        ends[2 * rank], ends[2 * rank + 1] = sources[ranking[rank]], targets[ranking[rank]]


@kernel
def start_clusters(n: int, starts: Array, track_id: Array, roots: Array, following: Array, cursor: Array) -> None:
    for hit in prange(n):
        roots[hit] = hit
        following[hit] = hit
        cursor[hit] = starts[hit] if track_id[hit] == 0 else starts[hit + 1]


@inline
def far_apart(x: Array, y: Array, z: Array, a: int, b: int, overlap: float) -> bool:
    dx, dy, dz = x[a] - x[b], y[a] - y[b], z[a] - z[b]
    reach = max(x[a] * x[a] + y[a] * y[a] + z[a] * z[a], x[b] * x[b] + y[b] * y[b] + z[b] * z[b])
    return bool(dx * dx + dy * dy + dz * dz >= overlap * overlap * reach)


@inline
def conflict(
    first: int, second: int, following: Array, volume_id: Array, layer_id: Array, module_id: Array,
    x: Array, y: Array, z: Array, overlap: float,
) -> bool:  # fmt: skip
    """A particle leaves two hits in a layer only where two modules overlap."""
    a = first
    while True:
        b = second
        while True:
            same_layer = layer_id[a] == layer_id[b] and volume_id[a] == volume_id[b]
            if same_layer and (module_id[a] == module_id[b] or far_apart(x, y, z, a, b, overlap)):
                return True
            b = following[b]
            if b == second:
                break
        a = following[a]
        if a == first:
            return False


@inline
def absorb(root: int, other: int, roots: Array, following: Array) -> None:
    hit = other
    while roots[hit] != root:
        roots[hit] = root
        hit = following[hit]
    following[root], following[other] = following[other], following[root]


@serial
def merge_in_order(
    ends: Array, track_id: Array, roots: Array, overlap: Any, volume_id: Array, layer_id: Array, module_id: Array,
    x: Array, y: Array, z: Array,
) -> None:  # fmt: skip
    """Take the edges one by one. Clusters that share none of their `layer_bits` need no test for a conflict.

    A hit with a track has no bit.
    """
    following, layer_bits = np.empty_like(roots), np.empty(len(roots), np.int64)
    for hit in range(len(roots)):
        roots[hit] = following[hit] = hit
        layer_bits[hit] = signed(track_id[hit] == 0) << ((19 * volume_id[hit] + layer_id[hit]) & 63)
    for end in range(0, len(ends), 2):
        # The edges come in order of score, so their hits lie anywhere in memory.
        for later in ends[end + 2 * _AHEAD : end + 2 * _AHEAD + 2]:
            fetch(roots, later)
        for later in ends[end + _AHEAD : end + _AHEAD + 2]:
            fetch(following, roots[later])
            fetch(layer_bits, roots[later])
        a, b = roots[ends[end]], roots[ends[end + 1]]
        root, other = min(a, b), max(a, b)
        if root == other or not (layer_bits[root] and layer_bits[other]):
            continue
        may_conflict = layer_bits[root] & layer_bits[other]
        if not (may_conflict and conflict(root, other, following, volume_id, layer_id, module_id, x, y, z, overlap)):
            absorb(root, other, roots, following)
            layer_bits[root] |= layer_bits[other]


@kernel
def component_keys(n: int, sources: Array, score_bits: Array, component: Array, keys: Array) -> None:
    """Keys that sort the edges by component, and then as `rank_edges` does."""
    for edge in prange(n):
        magnitude = signed(score_bits[edge] & 0x7FFFFFFF)
        merit = 0x7FFFFFFF if magnitude > 0x7F800000 else magnitude if score_bits[edge] >= 0 else -magnitude
        keys[edge] = (signed(component[sources[edge]]) << 32) + 0x7FFFFFFF - merit


@kernel
def start_rings(n: int, roots: Array, following: Array, is_too_large: Array) -> None:
    for hit in prange(n):
        roots[hit] = following[hit] = hit
        is_too_large[0] = 0


@kernel
def merge_components(
    n: int, keys: Array, ranking: Array, sources: Array, targets: Array, track_id: Array, volume_id: Array,
    layer_id: Array, module_id: Array, x: Array, y: Array, z: Array, overlap: float, most_edges: int, roots: Array,
    following: Array, is_too_large: Array,
) -> None:  # fmt: skip
    """The thread of a component's best edge takes all its edges."""
    for item in prange(n):
        slot = signed(item)
        component = keys[slot] >> 32
        if slot > 0 and keys[slot - 1] >> 32 == component:
            continue
        if slot + most_edges < n and keys[slot + most_edges] >> 32 == component:
            is_too_large[0] = 1
            continue
        while slot < n and keys[slot] >> 32 == component:
            a, b = sources[ranking[slot]], targets[ranking[slot]]
            slot += 1
            if track_id[a] == 0 and track_id[b] == 0 and roots[a] != roots[b]:
                root, other = signed(min(roots[a], roots[b])), signed(max(roots[a], roots[b]))
                if not conflict(root, other, following, volume_id, layer_id, module_id, x, y, z, overlap):
                    absorb(root, other, roots, following)


@kernel
def choose_partners(
    n: int, starts: Array, slots: Array, ends: Array, track_id: Array, roots: Array, following: Array,
    volume_id: Array, layer_id: Array, module_id: Array, x: Array, y: Array, z: Array, overlap: float,
    cursor: Array, partners: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        root = signed(item)
        partners[root] = NONE
        best, hit = starts[n], root
        while roots[root] == root:
            # A hit's slots ascend in rank, and its cursor never returns to those that were refused.
            while cursor[hit] < starts[hit + 1] and slots[cursor[hit]] < best:
                other = signed(roots[ends[slots[cursor[hit]] ^ 1]])
                if (
                    other == root
                    or track_id[other] != 0
                    or conflict(root, other, following, volume_id, layer_id, module_id, x, y, z, overlap)
                ):
                    cursor[hit] += 1
                else:
                    best = slots[cursor[hit]]
                    partners[root] = other
            hit = following[hit]
            if hit == root:
                break


@kernel
def merge_partners(n: int, partners: Array, round_number: int, roots: Array, following: Array, last: Array) -> None:
    for item in prange(n):
        root = signed(item)
        other = partners[root]
        if other > root and partners[other] == root:
            absorb(root, other, roots, following)
            last[0] = round_number


def best_first(
    context: ExecutionContext, hits: Columns, edge_index: Tensor, scores: Tensor, track_id: Tensor, overlap: float
) -> Tensor:
    """[N] int32: the lowest hit of each hit's cluster. Edges to hits that have a track do not count.

    Two hits of a layer conflict unless they are on different modules, and closer together than `overlap` times their
    distance from the origin.
    """
    n = hits.rows
    # Without module numbers, every hit counts as on a module of its own.
    modules = (
        hits["module_id"].to(context, int32) if "module_id" in hits else context.upload(np.arange(n, dtype=np.int32))
    )
    places = [*(hits[name].to(context, int32) for name in ("volume_id", "layer_id")), modules]
    places += [hits[name].to(context, float32) for name in "xyz"]
    roots = by_component(context, edge_index, scores, track_id, places, float(overlap)) if context.uses_twins else None
    if roots is not None:
        return roots
    ends = ends_by_rank(context, edge_index, scores)
    return (in_rounds if context.uses_twins else in_order)(context, ends, track_id, places, float(overlap))


def ends_by_rank(context: ExecutionContext, edge_index: Tensor, scores: Tensor) -> Tensor:
    """[2E] int64: the source and the target of each edge in turn, from the best edge down."""
    ends = context.empty((2 * len(scores),), int64)
    ranked_ends(context, len(scores), rank_edges(context, scores), edge_index[0], edge_index[1], ends)
    return ends


def in_order(context: ExecutionContext, ends: Tensor, track_id: Tensor, places: list[Tensor], overlap: float) -> Tensor:
    roots = context.empty((len(track_id),), int32)
    merge_in_order(
        ends.numpy(), track_id.numpy(), roots.numpy(), np.float32(overlap), *(each.numpy() for each in places)
    )
    return roots


def by_component(
    context: ExecutionContext,
    edge_index: Tensor,
    scores: Tensor,
    track_id: Tensor,
    places: list[Tensor],
    overlap: float,
) -> Tensor | None:
    """Returns None if some component is too large for one thread."""
    n, edges = len(track_id), len(scores)
    (roots, following), is_too_large = context.empty((2, n), int32), context.empty((1,), int32)
    keys, component = context.empty((edges,), int64), components(context, edge_index, track_id)
    component_keys(context, edges, edge_index[0], scores.reshape(edges).reinterpret(int32), component, keys)
    start_rings(context, n, roots, following, is_too_large)
    merge_components(
        context, edges, *argsort(context, keys), *edge_index, track_id, *places, overlap, MOST_FOR_A_THREAD, roots,
        following, is_too_large,
    )  # fmt: skip
    return None if edges > MOST_FOR_A_THREAD and context.item(is_too_large) else roots


def in_rounds(
    context: ExecutionContext, ends: Tensor, track_id: Tensor, places: list[Tensor], overlap: float
) -> Tensor:
    n = len(track_id)
    roots, last = context.empty((n,), int32), context.zeros((1,), int32)
    with context.arena.borrow(((n,), int32), ((n,), int64), ((n,), int32)) as (following, cursor, partners):
        starts, slots = group_by(context, ends, n)
        start_clusters(context, n, starts, track_id, roots, following, cursor)
        rounds = 0
        while rounds == 0 or context.item(last) == rounds:
            for _ in range(ROUNDS_PER_WAIT):
                rounds += 1
                choose_partners(
                    context, n, starts, slots, ends, track_id, roots, following, *places, overlap, cursor, partners
                )
                merge_partners(context, n, partners, rounds, roots, following, last)
    return roots
