"""Make one graph of several events, and take it apart again.

In a group the hits and the edges are in order of event. Tracks are numbered through the whole group, and each event's
keep the order that they would have alone.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch

from gnnpipe.event import SHARED_TRACK_COLUMN, Event
from gnnpipe.graph import Graph
from gnnpipe.graph.hits import FEATURE_NAMES
from gnnpipe.graph.upload import upload_hits
from gnnpipe.kernels.events.canonical import number_events
from gnnpipe.kernels.events.counts import find_edge_starts
from gnnpipe.kernels.events.group import EVENT_COLUMN
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, int32, int64


def graph_of_events(events: Sequence[Event], context: ExecutionContext) -> Graph:
    """`Graph.from_event` for events of one `upload_kind`."""
    return Graph(upload_hits(events, context), FEATURE_NAMES, context.empty((2, 0), int64))


def count_edges(group: Graph, starts: Tensor, context: ExecutionContext) -> None:
    """Fill `starts` ([events+1] int64) with where each event's edges begin."""
    find_edge_starts(context, len(starts), group.hits[EVENT_COLUMN], group.edge_index[0], group.num_edges, starts)


def split(group: Graph, context: ExecutionContext) -> list[Graph]:
    """Each event's graph, as it would be had the event run alone. Hit columns and scores are views."""
    if group.num_events == 1:
        return [group]
    count_edges(group, starts := context.empty((group.num_events + 1,), int64), context)
    spans = zip(pairwise(group.hits.event_starts), pairwise(context.download(starts).tolist()), strict=True)
    with context:
        return [_part(group, slice(*nodes), slice(*edges)) for nodes, edges in spans]


def _part(group: Graph, nodes: slice, edges: slice) -> Graph:
    hits = {name: group.hits[name][nodes] for name in group.hits if name != EVENT_COLUMN}
    track_id = parameters = None
    if group.track_id is not None:
        own = group.track_id[nodes].torch(read_only=True)
        numbers, renumbered = torch.cat([own.new_zeros(1), own]).unique(return_inverse=True)
        track_id = Tensor(renumbered[1:].clone())
        if group.track_parameters is not None:
            parameters = Tensor(group.track_parameters.torch(read_only=True)[numbers[1:] - 1])
        if SHARED_TRACK_COLUMN in hits:
            second = hits[SHARED_TRACK_COLUMN].torch(read_only=True)
            hits[SHARED_TRACK_COLUMN] = Tensor(torch.searchsorted(numbers, second.long()).to(second.dtype))
    return replace(
        group,
        hits=Columns(hits),
        edge_index=Tensor((group.edge_index[:, edges].torch(read_only=True) - nodes.start).contiguous()),
        edge_features=None if group.edge_features is None else group.edge_features[edges],
        scores=None if group.scores is None else group.scores[edges],
        track_id=track_id,
        track_parameters=parameters,
    )


def can_join(graphs: Sequence[Graph]) -> bool:
    """Whether the graphs hold the same things. Scores of unknown kind and parameters are left to their own events."""
    first = graphs[0]
    is_plain = first.track_parameters is None and (first.scores is None or first.score_kind is not None)
    has_stray_column = EVENT_COLUMN in first.hits or (SHARED_TRACK_COLUMN in first.hits and first.track_id is None)
    return is_plain and not has_stray_column and len(set(map(_contents, graphs))) == 1


def _contents(graph: Graph) -> Hashable:
    tables = (graph.edge_features, graph.scores, graph.track_id, graph.track_parameters)
    columns = tuple((name, graph.hits[name].dtype) for name in graph.hits)
    shapes = tuple(None if table is None else table.shape[1:] for table in tables)
    return columns, shapes, graph.feature_names, graph.edge_feature_names, graph.score_kind


def join(graphs: Sequence[Graph], context: ExecutionContext) -> Graph:
    """The reverse of `split`, for two or more graphs that `can_join`."""
    first, starts = graphs[0], (0, *accumulate(graph.num_nodes for graph in graphs))

    def joined(tensors: Sequence[Tensor | None]) -> Tensor | None:
        values = [tensor.torch(read_only=True) for tensor in tensors if tensor is not None]
        return Tensor(torch.cat(values)) if values else None

    with context:
        # The features are laid side by side first, so that they can be seen as one matrix.
        dtypes = {name: first.hits[name].dtype for name in (*first.feature_names, *first.hits)}
        hits = Columns.empty(context, starts[-1], dtypes | {EVENT_COLUMN: int32})
        for name in dtypes:
            torch.cat([graph.hits[name].torch(read_only=True) for graph in graphs], out=hits[name].torch())
        number_events(context, hits.rows, context.upload(np.array(starts)), len(graphs), hits[EVENT_COLUMN])
        edges = [graph.edge_index.torch(read_only=True) + start for graph, start in zip(graphs, starts, strict=False)]
        if (track_id := joined([graph.track_id for graph in graphs])) is not None:
            _number_through(track_id.torch(), hits, len(graphs))
        return replace(
            first,
            hits=Columns({name: hits[name] for name in (*first.hits, EVENT_COLUMN)}, starts),
            edge_index=Tensor(torch.cat(edges, dim=1)),
            edge_features=joined([graph.edge_features for graph in graphs]),
            scores=joined([graph.scores for graph in graphs]),
            track_id=track_id,
            triplets_checked=all(graph.triplets_checked for graph in graphs),
        )


def _number_through(track_id: torch.Tensor, hits: Columns, events: int) -> None:
    """Number each event's tracks after those of the events before it, in place."""
    event = hits[EVENT_COLUMN].torch(read_only=True).long()
    counts = track_id.new_zeros(events).scatter_reduce_(0, event, track_id, "amax")
    before = (counts.cumsum(0) - counts)[event]
    track_id += before * (track_id > 0)
    if SHARED_TRACK_COLUMN in hits:
        second = hits[SHARED_TRACK_COLUMN].torch()
        second.copy_((second + before) * ((second > 0) & (second <= counts[event])))
