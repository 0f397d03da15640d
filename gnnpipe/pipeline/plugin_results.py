"""Kernels index without checks, so the graph that a user's stage gives is checked before they see it."""

from dataclasses import replace
from typing import Any

import torch

from gnnpipe.errors import EventError
from gnnpipe.graph import Graph
from gnnpipe.stages.base import Stage
from gnnpipe.tensor import DType, ExecutionContext, Tensor, float32, int64


def checked_result(stage: Stage, label: str, graph: Graph, context: ExecutionContext) -> Graph:
    """The graph in the layout that `Graph` promises. Torch tensors, other widths of number and [E] scores will do."""

    def conformed(name: str, dtype: DType, *shape: int | None) -> Any:
        if (value := getattr(graph, name)) is None:
            return None
        if not isinstance(value, Tensor | torch.Tensor):
            raise EventError(
                f"{label} set {name} to a {type(value).__name__}; give a torch tensor, or context.upload it"
            )
        tensor = value if isinstance(value, Tensor) else Tensor(value)
        tensor = tensor[:, None] if name == "scores" and len(tensor.shape) == 1 else tensor
        fits = len(tensor.shape) == len(shape) and all(
            shape[axis] in (None, size) for axis, size in enumerate(tensor.shape)
        )
        if not fits or tensor.dtype.is_floating_point != dtype.is_floating_point:
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            numbers = "floats" if dtype.is_floating_point else "integers"
            raise EventError(f"{label} set {name} to {tensor!r}; it must be {numbers} of shape [{wanted}]")
        return tensor.to(context, dtype).contiguous(context)

    edge_index = conformed("edge_index", int64, 2, None)
    edges, nodes = edge_index.shape[1], graph.num_nodes
    graph = replace(
        graph,
        edge_index=edge_index,
        edge_features=conformed("edge_features", float32, edges, None),
        scores=conformed("scores", float32, edges, 1),
        track_id=conformed("track_id", int64, nodes),
    )
    if edges:
        low, high = map(int, edge_index.torch(read_only=True).aminmax())
        if low < 0 or high >= nodes:
            raise EventError(f"{label} put {low if low < 0 else high} in edge_index, which goes from 0 to {nodes - 1}")
    if graph.track_id is not None:
        graph = replace(graph, track_id=_without_gaps(graph.track_id.torch(read_only=True), label))
    if stage.gives.scores and graph.scores is not None:
        return replace(graph, score_kind=stage.gives.scores)
    return graph


def _without_gaps(track_id: torch.Tensor, label: str) -> Tensor:
    labels, numbers = torch.cat([track_id.new_zeros(1), track_id]).unique(return_inverse=True)
    if labels[0] < 0:
        raise EventError(f"{label} put {int(labels[0])} in track_id, where 0 is no track and tracks count from 1")
    return Tensor(numbers[1:])
