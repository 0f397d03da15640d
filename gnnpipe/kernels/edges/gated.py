"""The doublets that pass the triplet gate, found in pieces where they are too many to hold at once.

A piece has all the doublets at its hits, and so all the triplets that have their middle hit there. Together, the
pieces' survivors are exactly those of the whole.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from gnnpipe.event import Array
from gnnpipe.kernels.edges.continuations import Choice, continued
from gnnpipe.kernels.edges.doublets import Census, DoubletSearch
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.triplets import Gate
from gnnpipe.kernels.edges.work import check_doublet_triplets
from gnnpipe.kernels.runtime.arrays import take, true_rows
from gnnpipe.tensor import ExecutionContext, Tensor, int64
from gnnpipe.tensor.heap import release_freed_memory

PIECE_DOUBLETS = 6_000_000  # About 75 bytes each.
PIECE_DOUBLETS_PER_HIT, MOST_PIECES = 16, 256  # Each piece costs a pass over all the hits.
_SLOT_BITS = 32


def gated_doublets(
    context: ExecutionContext, search: DoubletSearch, whole: Census, hits: LocatedHits, gate: Gate, choice: Choice
) -> Tensor:
    """[2,E] int64, in the search's order."""

    def survivors(census: Census, in_piece: Tensor | None = None) -> Tensor:
        edge_index = search.edges(census)
        keep = continued(context, hits, edge_index, gate, choice, in_piece)
        return take(context, edge_index, true_rows(context, keep), axis=1)

    check_doublet_triplets(context, search, whole)
    room = max(PIECE_DOUBLETS * context.room, PIECE_DOUBLETS_PER_HIT * len(search.whole))
    limit = max(context.batch_rows or room, whole.total // MOST_PIECES)
    if whole.total <= limit:
        return survivors(whole)
    with context:
        slot_of = search.order.torch(read_only=True).argsort()
        found = []
        for census in _pieces(search, context.download(whole.starts), limit):
            in_piece = Tensor((slot_of >= census.piece.start) & (slot_of < census.piece.stop))
            sources, targets = slot_of[survivors(census, in_piece).torch()]
            found.append((sources << _SLOT_BITS) | targets)
        if sum(map(len, found)) > limit:  # Merging will need the memory.
            context.arena.release()
            release_freed_memory()
        return _merged(context, found, search.order)


def _pieces(search: DoubletSearch, starts: Array, limit: int) -> Iterator[Census]:
    """Pieces are cut by the doublets that start in them. One in which too many others end is halved."""
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], max(limit // 3, 1)))
    pending = [range(*ends) for ends in pairwise(sorted({*cuts.tolist(), search.whole.stop}))]
    while pending:
        piece = pending.pop()
        census = search.count(piece)
        if census.total > limit and (half := len(piece) // 2):
            pending += [piece[:half], piece[half:]]
        else:
            yield census


def _merged(context: ExecutionContext, found: list[torch.Tensor], order: Tensor) -> Tensor:
    """The edges of all the pieces' keys, once each and ascending. It empties `found`, to save memory."""
    keys = torch.cat(found)
    found.clear()
    if context.uses_twins:
        keys = keys.sort().values
    else:
        keys.numpy().sort()
    keys = keys.unique_consecutive()
    edge_index = context.empty((2, len(keys)), int64)
    hit_of = order.torch(read_only=True)
    for part, out in zip(keys.split(PIECE_DOUBLETS), edge_index.torch().split(PIECE_DOUBLETS, dim=1), strict=True):
        out[0], out[1] = hit_of[part >> _SLOT_BITS], hit_of[part & ((1 << _SLOT_BITS) - 1)]
    return edge_index
