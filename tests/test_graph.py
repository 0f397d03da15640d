from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gnnpipe.errors import EventError
from gnnpipe.event import Event
from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import Snapshot

SNAPSHOT = Snapshot(
    hits={"hit_id": 2**60 + np.arange(4), "b": np.arange(4, dtype=np.float32), "a": np.ones(4, np.float32)},
    feature_names=("a", "b"),
    edge_index=np.array([[0, 1, 2], [1, 2, 3]]),
    edge_features=np.array([[10], [20], [30]], np.float32),
    edge_feature_names=("length",),
    scores=np.array([[0.9], [0.1], [0.8]], np.float32),
    score_kind="probabilities",
    track_id=np.array([2, 2, 0, 1]),
)


def crowded_hits(n, layers=(2, 4)):
    """Few distinct values, so that ties of every depth occur."""
    random = np.random.default_rng(n)
    hits = {name: random.choice(np.array([-2, -1, -0.0, 0.0, 1, 2], np.float32), n) for name in "xyz"}
    hits |= {name: random.choice(np.array(layers, np.int32), n) for name in ("volume_id", "layer_id", "module_id")}
    return hits | {"hit_id": 2**53 + random.permutation(n)}


def ordered(hits, context):
    return Graph.from_event(Event(0, hits), context).snapshot(context).hits


@pytest.mark.parametrize("n", [0, 1, 30, 3000])
@pytest.mark.parametrize("layers", [(2, 4), (-(2**31), 0, 2**31 - 1)])
def test_hits_are_sorted_by_layer_then_phi_then_everything_else(context, n, layers):
    hits = crowded_hits(n, layers)
    result = ordered(hits, context)
    keys = ("volume_id", "layer_id", "phi", "r", "z", "x", "y", "module_id", "hit_id")
    rows = list(zip(*(result[name].tolist() for name in keys), strict=True))
    assert rows == sorted(rows)
    source = np.argsort(hits["hit_id"])[result["hit_id"] - 2**53]
    for name, column in hits.items():
        np.testing.assert_array_equal(result[name], column[source], strict=True)


def test_row_order_ids_and_the_sign_of_zero_change_no_bit(context):
    hits = crowded_hits(3000)
    other = {name: column[::-1] for name, column in reversed(hits.items())} | {"hit_id": np.arange(3000)}
    other |= {name: np.where(other[name] == 0, -other[name], other[name]) for name in "xyz"}
    first, second = ordered(hits, context), ordered(other, context)
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == ["hit_id"]


def test_features_are_cylindrical_and_need_no_layers(context):
    x, y, z = np.array([[0, 3], [2, -4], [7, 8]], np.float32)
    graph = Graph.from_event(Event(0, {"hit_id": np.arange(2), "x": x, "y": y, "z": z}), context)
    assert (graph.feature_names, graph.edge_index.shape) == (("r", "phi", "z"), (2, 0))
    np.testing.assert_allclose(context.download(graph.node_features), [[5, -0.927295, 8], [2, np.pi / 2, 7]], 1e-6)


@pytest.mark.parametrize("keep", [[True, False, True], [False] * 3, [True] * 3])
def test_edge_data_stays_in_step(context, keep):
    cut = Graph.from_snapshot(SNAPSHOT, context).select_edges(context.upload(np.array(keep)), context)
    expected = replace(
        SNAPSHOT,
        edge_index=SNAPSHOT.edge_index[:, keep],
        edge_features=SNAPSHOT.edge_features[keep],
        scores=SNAPSHOT.scores[keep],
    )
    np.testing.assert_equal(asdict(cut.snapshot(context)), asdict(expected))
    np.testing.assert_equal(asdict(Graph.from_data(cut.to_data(), context).snapshot(context)), asdict(expected))


def test_a_mask_of_the_wrong_length(context):
    with pytest.raises(ValueError, match=r"\[2\].*3 edges"):
        Graph.from_snapshot(SNAPSHOT, context).select_edges(context.upload(np.ones(2, bool)), context)


def test_data_is_a_valid_copy(context):
    graph = Graph.from_snapshot(SNAPSHOT, context)
    data = graph.to_data()
    assert data.validate()
    assert (data.num_nodes, data.num_edges, data.x[3].tolist()) == (4, 3, [1, 3])
    data.x.zero_(), data.edge_scores.zero_()
    np.testing.assert_equal(asdict(graph.snapshot(context)), asdict(SNAPSHOT))


def test_a_plain_data(context):
    data = Data(torch.eye(3, 2, dtype=torch.float64), torch.tensor([[0], [2]]), track_id=torch.tensor([9, 0, 4]))
    graph = Graph.from_data(data, context)
    assert context.download(graph.node_features).tolist() == data.x.tolist()
    assert context.download(graph.hits["hit_id"]).tolist() == [0, 1, 2]
    assert context.download(graph.track_id).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("x", None, "is missing"),
        ("x", torch.full((3, 1), torch.nan), "not finite"),
        ("edge_index", torch.tensor([[0], [3]]), "node 3.*3 nodes"),
        ("edge_index", torch.tensor([[0, 1]]), r"\[1, 2\].*\[2, E\]"),
        ("edge_scores", torch.zeros(2), r"\[2\].*\[1, 1\]"),
        ("hit_id", torch.arange(3.0), "float32.*integers"),
        ("hit_id", torch.tensor([5, 5, 6]), "repeats 5"),
        ("track_id", torch.tensor([-1, 1, 1]), "holds -1"),
        ("feature_names", ("r", "r"), "2 different names"),
    ],
)
def test_a_bad_data_is_named(context, field, value, words):
    data = Data(**{"x": torch.zeros(3, 2), "edge_index": torch.tensor([[0], [1]]), field: value})
    with pytest.raises(EventError, match=f"Data.{field} .*{words}"):
        Graph.from_data(data, context)
