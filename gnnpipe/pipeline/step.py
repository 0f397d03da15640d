"""One stage on one graph, between the checks that can only be made with the event in hand."""

from dataclasses import replace

from gnnpipe.config.chain import Contents
from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.graph import Graph
from gnnpipe.notes import note
from gnnpipe.pipeline.memory import is_out_of_memory
from gnnpipe.pipeline.plugin_results import checked_result
from gnnpipe.stages.base import Stage
from gnnpipe.tensor import ExecutionContext, Tensor


def apply_stage(stage: Stage, label: str, graph: Graph, context: ExecutionContext) -> Graph:
    """Whatever goes wrong becomes an EventError that names the stage, except running out of memory."""
    graph = _meet_needs(stage, label, graph, context)
    edges_before, had_tracks = graph.num_edges, graph.track_id is not None
    try:
        graph = stage(graph, context)
    except GnnpipeError as error:
        raise EventError(f"{label}: {error}") from error
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            error.add_note(f"in {label}")
            raise
        raise EventError(f"{label}: unexpected {type(error).__name__}: {error}") from error
    if not isinstance(graph, Graph):
        raise EventError(f"{label} returned {type(graph).__name__}; a stage must return a Graph")
    if not type(stage).__module__.startswith("gnnpipe."):
        graph = checked_result(stage, label, graph, context)
    if graph.track_parameters is not None and not stage.gives.leaves_parameters(had_them=True):
        graph = replace(graph, track_parameters=None)

    if graph.num_edges == 0:
        if not stage.gives.edges and edges_before:
            note("no_edges", 1, f"removed every edge (there were {edges_before:,})")
        elif stage.gives.edges and graph.num_nodes > 1 and not had_tracks:
            note("no_edges", 1, f"found no edge between the {graph.num_nodes:,} hits")
    return graph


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

    # Scores that came without their kind are of the kind that the first stage to care needs.
    if needs.scores == "logits":
        return replace(graph, score_kind="logits")
    values = graph.scores[:, 0].torch(read_only=True)
    if outside := len(graph.scores.select(context, Tensor((values < 0) | (values > 1)))):
        message = f"{outside:,} scores are outside 0 to 1, yet are taken as probabilities; logits need a sigmoid first"
        note("not_probabilities", outside, message)
    return replace(graph, score_kind="probabilities")
