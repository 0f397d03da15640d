"""`metric_learning` and `interaction_network` with given weights."""

import numpy as np
import pytest
import safetensors.numpy
import torch

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.models.outside.inputs import acts_edge_features
from gnnpipe.models.standard import DEFAULT_FEATURES, Design, Embedding
from gnnpipe.stages import InteractionNetwork, MetricLearning
from gnnpipe.stages.interaction_network import CYLINDRICAL
from gnnpipe.tensor import ExecutionContext
from tests.support.barrel import columns_of, graph_of, random_edges, random_hits

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Same(torch.nn.Module):
    def forward(self, nodes):
        return nodes


class Root(torch.nn.Module):
    def forward(self, nodes):
        return (nodes - 20).sqrt()


class Flat(torch.nn.Module):
    def forward(self, nodes):
        return nodes[:, 0]


class Classifier(torch.nn.Module):
    def forward(self, nodes, edge_index):
        return nodes[edge_index[0], 0]


def interaction_net():
    from gnnpipe.models.interaction import InteractionNet

    sizes = {"width": 8, "depth": 2, "outputs": 1, "extent": (1, 1000, 1000)}
    return InteractionNet.seeded(Design(features=tuple(CYLINDRICAL), scales=tuple(CYLINDRICAL.values()), **sizes), 0)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embeddings")
    for module in (Same, Root, Flat, Classifier):
        torch.jit.save(torch.jit.script(module()), folder / module.__name__)
    design = Design(features=DEFAULT_FEATURES, scales=None, width=32, depth=2, outputs=8, extent=(30, 400, 500))
    Embedding.seeded(design, 0).save(folder / "own")
    interaction_net().save(folder / "interaction")
    return folder


def on_a_line(context, radii, **fields):
    """With no layer numbers."""
    radii = np.array(radii, float)
    hits = columns_of(radii, 0 * radii, 0 * radii, np.zeros(len(radii), int))
    return graph_of(context, {name: hits[name] for name in ("r", "phi", "z", "x", "y", "hit_id")}, **fields)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[0, 1], [1, 2]]),
        ({"direction": "outward"}, [[1, 0], [2, 1]]),
        ({"rVal": 3}, [[0, 1], [0, 2], [1, 2]]),
        ({"rVal": 99, "knnVal": 1}, [[0, 1], [0, 3], [1, 2]]),
        ({"scales": [10, 1, 1]}, [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]),
        ({"features": ["z"], "neighbours": 1}, [[0, 1], [0, 2], [0, 3]]),
        ({"hits": "unused", "radius": 3}, [[0, 2]]),
    ],
)
def test_an_outside_model_under_acts_conventions(context, run, files, settings, expected):
    graph = on_a_line(context, [12.5, 11, 10, 25], track_id=np.array([0, 1, 0, 0]))
    result, _ = run(graph, MetricLearning(model=files / "Same", **settings))
    assert (result.edge_index.T.tolist(), result.track_id.tolist()) == (expected, [0, 1, 0, 0])


def test_an_onnx_embedding(context, run, tmp_path):
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
    torch.onnx.export(Same(), torch.ones(5, 3), tmp_path / "model", dynamo=False, **axes)
    result, _ = run(on_a_line(context, [10, 11, 25]), MetricLearning(model=tmp_path / "model"))
    assert result.edge_index.T.tolist() == [[0, 1]]
    with pytest.raises(ConfigError, match="list its columns under `features`"):
        MetricLearning(model=tmp_path / "model", features=["r"]).load(context)


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_hits_give_an_empty_graph(context, run, files, count):
    stages = MetricLearning(model=files / "own", direction="outward"), InteractionNetwork(model=files / "interaction")
    result, _ = run(on_a_line(context, [50] * count), *stages)
    assert (result.edge_index.shape, result.scores.shape) == ((2, 0), (0, 1))


@pytest.mark.parametrize(
    ("model", "settings", "error", "message"),
    [
        ("Root", {}, EventError, "NaN or infinity for 2 of 2 hits"),
        ("Flat", {}, EventError, r"gave shape \[2\]"),
        ("Same", {"features": ["cell_count"]}, EventError, "hit column 'cell_count'"),
        ("Classifier", {}, ConfigError, "takes 2 inputs"),
        ("interaction", {}, ConfigError, "for another stage"),
        ("own", {"features": ["r"]}, ConfigError, "trained with other `features`"),
    ],
)
def test_a_wrong_model_is_named(context, run, files, model, settings, error, message):
    with pytest.raises(error, match=message):
        run(on_a_line(context, [10, 11]), MetricLearning(model=files / model, **settings))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "newer"),
        ('"width": 32', '"width": 60000', "does not fit"),
        (": 8", ": 7", "shape"),
    ],
)
def test_a_damaged_header_is_refused(files, tmp_path, old, new, message):
    with safetensors.safe_open(files / "own", "np") as file:
        header = {key: text.replace(old, new) for key, text in file.metadata().items()}
    safetensors.numpy.save_file(safetensors.numpy.load_file(files / "own"), tmp_path / "bad", header)
    with pytest.raises(ConfigError, match=message):
        Embedding.load(tmp_path / "bad")


def test_hits_in_other_units_are_reported(context, run, files):
    stage = MetricLearning(model=files / "own", radius=9)
    assert run(on_a_line(context, [50, 90, 350]), stage)[1] == {}
    assert run(on_a_line(context, [5, 9, 35]), stage)[1] == {"misplaced_hits": 2}


def test_the_threads_change_no_byte(files):
    results = []
    for context in (ExecutionContext(threads=1), ExecutionContext(threads=2)):
        graph = graph_of(context, random_hits(3001))
        for stage in (
            MetricLearning(model=files / "own", neighbours=12),
            InteractionNetwork(model=files / "interaction"),
        ):
            stage.load(context)
            graph = stage(graph, context)
        results.append([each.tobytes() for each in context.download_all([graph.edge_index, graph.scores])])
    assert results[0] == results[1]
    assert graph.num_edges > 20_000


def test_a_round_sums_each_nodes_edges_and_shows_each_edge_its_nodes():
    interaction, random = interaction_net().rounds[0], torch.Generator().manual_seed(0)
    nodes, edges = torch.randn((4, 8), generator=random), torch.randn((3, 8), generator=random)
    edge_index, none = torch.tensor([[0, 1, 0], [2, 2, 1]]), torch.zeros(8)
    incoming = torch.stack([none, edges[2], edges[0] + edges[1], none])
    outgoing = torch.stack([edges[0] + edges[2], edges[1], none, none])
    new_nodes = nodes + interaction.node_update(torch.cat([nodes, incoming, outgoing], dim=1))
    new_edges = edges + interaction.edge_change(torch.cat([*new_nodes[edge_index], edges], dim=1))
    torch.testing.assert_close(interaction(nodes, edge_index, edges), (new_nodes, new_edges))


@pytest.mark.parametrize("hides", [True, False])
def test_the_scores_are_the_networks_whether_unused_nodes_are_hidden_or_not(context, run, files, hides, monkeypatch):
    hits, edges = random_hits(200), random_edges(50)
    columns = [hits["r"] / 1000, hits["phi"] / np.pi, hits["z"] / 1000, np.arcsinh(hits["z"] / hits["r"])]
    nodes, edge_index = torch.tensor(np.stack(columns, axis=1)), torch.tensor(edges)
    expected = interaction_net()(nodes, edge_index, acts_edge_features(nodes, edge_index)).detach()
    monkeypatch.setattr("gnnpipe.models.interaction._BLOCK_EDGES", 16)
    result, _ = run(
        graph_of(context, hits, edges), InteractionNetwork(model=files / "interaction", hide_unused_nodes=hides)
    )
    np.testing.assert_allclose(result.scores[:, 0], expected, atol=1e-4)
    assert (result.edge_index.tolist(), len(result.hits["r"])) == (edges.tolist(), 200)


def test_new_edges_come_without_the_old_scores(context, run, files):
    graph = on_a_line(context, [10, 11, 12], edges=[[0], [2]], scores=np.ones(1), score_kind="logits")
    result, _ = run(graph, MetricLearning(model=files / "Same"))
    assert (result.edge_index.shape, result.scores) == ((2, 2), None)
