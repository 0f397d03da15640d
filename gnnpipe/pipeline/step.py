"""Run one stage on one graph, and check its input and its result."""

from dataclasses import replace
from typing import Any

import torch

from gnnpipe.config.chain import Contents
from gnnpipe.errors import EventError, GnnpipeError, MisfitError, note
from gnnpipe.graph import Graph
from gnnpipe.pipeline.masking import without_masked_edges
from gnnpipe.pipeline.memory import is_out_of_memory
from gnnpipe.stages.base import Stage
from gnnpipe.tensor import DType, ExecutionContext, Tensor, float32, int64


def checked_result(stage: Stage, label: str, graph: Graph, context: ExecutionContext) -> Graph:
    """Check the graph of a user's stage, since kernels index without checks, and convert it to `Graph`'s layout."""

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
        triplets_checked=False,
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


def apply_stage(stage: Stage, label: str, graph: Graph, context: ExecutionContext) -> Graph:
    """Whatever goes wrong becomes an EventError that names the stage, except running out of memory."""
    graph = _meet_needs(stage, label, graph, context)
    edges_before, had_tracks = graph.num_edges, graph.track_id is not None
    try:
        graph = stage(graph, context)
    except GnnpipeError as error:
        raise (MisfitError if isinstance(error, MisfitError) else EventError)(f"{label}: {error}") from error
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            error.add_note(f"in {label}")
            raise
        raise EventError(f"{label}: unexpected {type(error).__name__}: {error}") from error
    if not isinstance(graph, Graph):
        raise EventError(f"{label} returned {type(graph).__name__}; a stage must return a Graph")
    if not type(stage).__module__.startswith("gnnpipe."):
        graph = checked_result(stage, label, graph, context)
    if stage.gives.edges:
        graph = without_masked_edges(graph, context)
    if graph.track_parameters is not None and not stage.gives.leaves_parameters(had_them=True):
        graph = replace(graph, track_parameters=None)
    if graph.num_edges == 0 and graph.num_events == 1:
        note_no_edges(stage, graph.num_nodes, edges_before, had_tracks)
    return graph


def note_no_edges(stage: Stage, nodes: int, edges_before: int, had_tracks: bool) -> None:
    """Warn, where that is worth it, that the stage has left an event without edges."""
    if not stage.gives.edges and edges_before:
        note("no_edges", 1, f"removed every edge (there were {edges_before:,})")
    elif stage.gives.edges and nodes > 1 and not had_tracks:
        note("no_edges", 1, f"found no edge between the {nodes:,} hits")


def _meet_needs(stage: Stage, label: str, graph: Graph, context: ExecutionContext) -> Graph:
    needs = stage.needs
    if missing := [name for name in needs.columns if name not in graph.hits]:
        unnamed = "feature_0" in graph.feature_names
        remedy = "; list the features' names under feature_names in meta.json, or add NAME.npy" if unnamed else ""
        raise EventError(f"{label} needs hit columns that this input lacks: {', '.join(missing)}{remedy}")
    scores = None if graph.scores is None else graph.score_kind or "any"
    if lack := Contents(edges=True, scores=scores, tracks=graph.track_id is not None).lack(needs):
        raise EventError(f"{label} {lack}")
    if graph.scores is None or graph.score_kind or needs.scores in (None, "any"):
        return graph

    # Scores of unknown kind are taken to be what the first stage that needs one kind asks for.
    if needs.scores == "logits":
        return replace(graph, score_kind="logits")
    values = graph.scores[:, 0].torch(read_only=True)
    if outside := len(graph.scores.select(context, Tensor((values < 0) | (values > 1)))):
        message = f"{outside:,} scores are outside 0 to 1, yet are taken as probabilities; logits need a sigmoid first"
        note("not_probabilities", outside, message)
    return replace(graph, score_kind="probabilities")
