"""Count things for each event of a group, so that the host need look closer only at the events that stand out."""

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.atomics import atomic_add
from gnnpipe.kernels.runtime.launch import kernel, prange


@kernel
def count_misfits(
    n: int, points: Array, layer: Array, masked: Array, has_mask: bool, event: Array, bounds: Array, known: int,
    counts: Array,
) -> None:  # fmt: skip
    """Each event has two `counts`: its hits on unknown layers, and those outside their layer's bounds in r and z."""
    for hit in prange(n):
        at, r, z = layer[hit], points[hit, 3], points[hit, 2]
        if at == known:
            if not (has_mask and masked[hit] != 0):
                atomic_add(counts, 2 * event[hit], 1)
        elif not (bounds[at, 0] <= r <= bounds[at, 1] and bounds[at, 2] <= z <= bounds[at, 3]):
            atomic_add(counts, 2 * event[hit] + 1, 1)


@kernel
def mark_tracked(n: int, event: Array, before: Array, after: Array, is_tracked: Array) -> None:
    """Whether each event has any track in `before`, and in `after`."""
    for hit in prange(n):
        if before[hit] != 0:
            is_tracked[event[hit], 0] = True
        if after[hit] != 0:
            is_tracked[event[hit], 1] = True


@kernel
def find_edge_starts(n: int, event: Array, sources: Array, edge_count: int, starts: Array) -> None:
    """Where each event's edges begin. They must be in order of event."""
    for item in prange(n):
        low, high = 0, edge_count
        while low < high:
            middle = (low + high) // 2
            if event[sources[middle]] < item:
                low = middle + 1
            else:
                high = middle
        starts[item] = low
