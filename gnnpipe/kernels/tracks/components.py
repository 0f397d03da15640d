"""Connected components, and the numbering of clusters of hits as tracks.

The components are found by a lock-free union-find, in which the lower node always becomes the parent.
"""

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import offsets
from gnnpipe.kernels.runtime.atomics import atomic_add, atomic_max, compare_and_swap
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.tensor import ExecutionContext, Tensor, int32, int64


@inline
def find_root(parent: Array, node: int) -> int:
    # Halving the path races with other threads, harmlessly: whoever wins writes an ancestor.
    while parent[node] != node:
        above = signed(parent[node])
        grandparent = parent[above]
        if grandparent != above:
            parent[node] = grandparent
        node = above
    return node


@kernel
def start_components(n: int, parent: Array) -> None:
    for node in prange(n):
        parent[node] = node


@kernel
def join_components(n: int, sources: Array, targets: Array, track_id: Array, parent: Array) -> None:
    for edge in prange(n):
        a, b = sources[edge], targets[edge]
        joined = track_id[a] != 0 or track_id[b] != 0
        while not joined:
            a, b = find_root(parent, a), find_root(parent, b)
            high = max(a, b)
            joined = a == b or compare_and_swap(parent, high, high, min(a, b)) == high


@kernel
def find_roots(n: int, parent: Array, roots: Array) -> None:
    for node in prange(n):
        roots[node] = find_root(parent, signed(node))


def components(context: ExecutionContext, edge_index: Tensor, track_id: Tensor) -> Tensor:
    """[N] int32: the lowest node of each node's component. Edges to hits that have a track do not count."""
    n = len(track_id)
    roots = context.empty((n,), int32)
    with context.arena.borrow(((n,), int32)) as (parent,):
        start_components(context, n, parent)
        join_components(context, edge_index.shape[1], edge_index[0], edge_index[1], track_id, parent)
        find_roots(context, n, parent, roots)
    return roots


@kernel
def measure_clusters(n: int, roots: Array, track_id: Array, sizes: Array, last_track: Array) -> None:
    for hit in prange(n):
        if track_id[hit] == 0:
            atomic_add(sizes, roots[hit], 1)
        elif track_id[hit] > last_track[0]:
            atomic_max(last_track, 0, track_id[hit])


@kernel
def accept_clusters(n: int, sizes: Array, min_hits: int, accepted: Array) -> None:
    for root in prange(n):
        accepted[root] = sizes[root] >= min_hits


@kernel
def write_labels(n: int, roots: Array, track_id: Array, before: Array, last_track: Array, labels: Array) -> None:
    for hit in prange(n):
        root = roots[hit]
        is_new = before[root + 1] > before[root]
        labels[hit] = last_track[0] + before[root + 1] if is_new else track_id[hit]


@kernel
def count_borrowed(n: int, borrowers: Array, sizes: Array) -> None:
    for hit in prange(n):
        if borrowers[hit] < n:
            atomic_add(sizes, borrowers[hit], 1)


@kernel
def label_borrowed(n: int, borrowers: Array, labels: Array, earlier: Array, shared: Array) -> None:
    for hit in prange(n):
        shared[hit] = labels[borrowers[hit]] if borrowers[hit] < n else earlier[hit]


def label_tracks(
    context: ExecutionContext, roots: Tensor, track_id: Tensor, min_hits: int, borrowers: Tensor | None = None
) -> Tensor:
    """`track_id` with each large enough cluster as a further track, numbered in the order of their roots.

    A hit also counts for the size of the cluster that borrows it.
    """
    n = len(roots)
    counters = context.zeros((n + 1,), int32)
    sizes, last_track = counters[:n], counters[n:]
    accepted, labels = context.empty((n,), int32), context.empty((n,), int64)
    measure_clusters(context, n, roots, track_id, sizes, last_track)
    if borrowers is not None:
        count_borrowed(context, n, borrowers, sizes)
    accept_clusters(context, n, sizes, min_hits, accepted)
    write_labels(context, n, roots, track_id, offsets(context, accepted), last_track, labels)
    return labels


def label_shared(context: ExecutionContext, borrowers: Tensor, labels: Tensor, earlier: Tensor) -> Tensor:
    """[N] int32: each hit's second track, or 0. `earlier` holds those of the passes before."""
    shared = context.empty((len(labels),), int32)
    label_borrowed(context, len(labels), borrowers, labels, earlier, shared)
    return shared
