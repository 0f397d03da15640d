"""The graph that a run's tracks were built from, and its form as ACTS's `gnn-graph.csv`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnnpipe.event import Array
from gnnpipe.io.acts_ids import input_rows
from gnnpipe.io.checks import rows_of
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.csv import write_table
from gnnpipe.io.tracks.result import EventResult


def write_graph_csv(path: Path, result: EventResult) -> None:
    """Write `edge0,edge1,weight`. A node is a row of the input, like a spacepoint index in ACTS."""
    graph, hits = joined_passes(result.graphs), result.source.hits
    index = input_rows(hits)[rows_of(graph.hits["hit_id"], hits["hit_id"])]
    source, target = index[graph.edge_index]
    write_table(path, {"edge0": source, "edge1": target, "weight": _weights(graph)[:, 0]})


def joined_passes(graphs: Sequence[Snapshot]) -> Snapshot:
    """The last graph, with the edges of the earlier passes that built tracks put before its own.

    An edge that several passes have is the latest one's. Scores of different kinds become probabilities.
    """
    last = graphs[-1]
    passes = [*(graph for graph in graphs[:-1] if graph.track_id is not None), last]
    if len(passes) == 1:
        return last
    edge_index = np.concatenate([graph.edge_index for graph in passes], axis=1)
    pair = edge_index[0] * len(last.hits["hit_id"]) + edge_index[1]
    keep = np.sort(len(pair) - 1 - np.unique(pair[::-1], return_index=True)[1])

    def joined(arrays: list[Array | None]) -> Array | None:
        present = [array for array in arrays if array is not None]
        return np.concatenate(present)[keep] if len(present) == len(passes) else None

    same_scores = len({(graph.score_kind, graph.scores is None) for graph in passes}) == 1
    same_features = len({graph.edge_feature_names for graph in passes}) == 1
    return replace(
        last,
        edge_index=edge_index[:, keep],
        scores=joined([graph.scores if same_scores else _weights(graph) for graph in passes]),
        score_kind=last.score_kind if same_scores else "probabilities",
        edge_features=joined([graph.edge_features for graph in passes]) if same_features else None,
        edge_feature_names=last.edge_feature_names if same_features else (),
    )


def _weights(graph: Snapshot) -> Array:
    """The [E,1] weights as ACTS has them: the score after the sigmoid, or 1 if there is none."""
    if graph.scores is None:
        return np.ones((graph.edge_index.shape[1], 1), np.float32)
    if graph.score_kind != "logits":
        return graph.scores
    return np.asarray(np.exp(-np.logaddexp(0, -graph.scores.astype(np.float64))), np.float32)
