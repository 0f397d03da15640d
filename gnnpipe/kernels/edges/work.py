"""Estimates of a search's work, made before it starts, so that a hopelessly dense event is refused at once."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.doublets import Census, DoubletSearch
from gnnpipe.limits import check_combinations, check_edges, current_limits, most_combinations
from gnnpipe.tensor import ExecutionContext, Tensor

QUICKLY_COUNTED_HITS = 400_000  # The doublets of so many hits are counted in seconds, however dense they are.
_SAMPLED_HITS = 32  # Each costs a pass over all the hits.
_SAMPLED_EDGES = 1 << 14


def whole_census(search: DoubletSearch) -> Census:
    """Count all the doublets, unless a sample of the hits shows that they are far past `limits.max_edges`."""
    for slots in search.group.rows:
        if len(slots) > QUICKLY_COUNTED_HITS:
            estimate = len(slots) * _doublets_at(search, slots.start + _evenly_spaced(len(slots))).mean() / 2
            if estimate > 2 * current_limits().max_edges:
                check_edges(int(float(f"{estimate:.2g}")), "by an estimate, the graph of candidate pairs")
    return search.count(search.whole)


def check_doublet_triplets(context: ExecutionContext, search: DoubletSearch, whole: Census) -> None:
    """The gate tries every doublet that ends at a hit with every one that starts there."""
    for own, total, most_leaving in zip(search.group.rows, whole.totals, whole.most_leaving, strict=True):
        if min(total**2 // 4, total * most_leaving) <= most_combinations(len(own)):
            continue
        # Only the doublets that start at each hit are known. Those that end there are counted for a sample of them.
        starts = context.download(whole.starts[own.start : own.stop + 1])
        slots = np.searchsorted(starts, starts[0] + _evenly_spaced(total), side="right") - 1
        arriving = _doublets_at(search, own.start + slots) - np.diff(starts)[slots]
        check_combinations(total * arriving.mean(), len(own), "triplets")


def check_graph_triplets(context: ExecutionContext, edge_index: Tensor, *events: int) -> None:
    """The same for a graph that is already built, from a sample of its edges. `events` has each event's hits.

    A group is held to the limit of its smallest event, so that it passes only if each event would.
    """
    hits, fewest = sum(events), min(events)
    if (edges := edge_index.shape[1]) ** 2 // 4 <= most_combinations(fewest):
        return
    step = max(edges // _SAMPLED_EDGES, 1)
    with context:
        sources, targets = edge_index.torch(read_only=True)[:, ::step]
        sampled = context.item(Tensor(sources.bincount(minlength=hits)[targets].sum()))
    check_combinations(sampled * step**2, fewest, "triplets")


def _evenly_spaced(count: int) -> Array:
    return (2 * np.arange(_SAMPLED_HITS) + 1) * count // (2 * _SAMPLED_HITS)


def _doublets_at(search: DoubletSearch, slots: Array) -> Array:
    """How many doublets start or end at each slot's hit."""
    return np.array([search.count(range(slot, slot + 1)).total for slot in slots.tolist()])
