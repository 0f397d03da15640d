"""Hits that two tracks share. The second track is in a hit column, which is absent unless sharing was asked for."""

import torch

from gnnpipe.event import SHARED_TRACK_COLUMN
from gnnpipe.graph import Graph
from gnnpipe.kernels.runtime.arrays import take, true_rows
from gnnpipe.tensor import Columns, ExecutionContext, Tensor


def hits_on_tracks(graph: Graph, context: ExecutionContext) -> tuple[Columns, Tensor]:
    """The hit columns and the track numbers, with a further row for each shared hit after the graph's own rows."""
    assert graph.track_id is not None
    if SHARED_TRACK_COLUMN not in graph.hits or graph.num_nodes == 0:
        return graph.hits, graph.track_id
    with context:
        own, second = graph.track_id.torch(read_only=True), graph.hits[SHARED_TRACK_COLUMN].torch(read_only=True).long()
        is_shared = (own > 0) & (second > 0) & (second != own) & (second <= own.max())
        shared = true_rows(context, Tensor(is_shared)).torch()
        rows = Tensor(torch.cat([torch.arange(len(own), device=own.device), shared]))
        columns = {name: take(context, graph.hits[name].contiguous(context), rows) for name in graph.hits}
        return Columns(columns, graph.hits.event_starts), Tensor(torch.cat([own, second[shared]]))
