"""What a model is given, and what is made of its answer, on graphs small enough to work out on paper."""

import math

import numpy as np
import pytest
import torch

from gnnpipe.config import load_config, save_config
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.models.outside.inputs import EDGE_FEATURE_NAMES
from gnnpipe.tensor import ExecutionContext
from tests.support.outside_models import bare_graph, random_graph

SPY = f"{__name__}:Spy"
CYLINDRICAL = ("r", "phi", "z")
HITS = [[30, 3.1, 40], [80, -3.1, 60], [80, 0.5, -60], [50, 1, 0]]


class Spy(torch.nn.Module):
    """Keeps its inputs, and by default scores each edge by its two nodes' numbers."""

    def __init__(self, calls, answer=lambda edges: 10.0 * edges[0] + edges[1]):
        super().__init__()
        self.calls, self.answer = calls, answer

    def forward(self, nodes, edge_index, features=None):
        self.calls.append([each.numpy().copy() for each in (nodes, edge_index, features) if each is not None])
        return self.answer(edge_index)


@pytest.fixture
def shown(classify):
    """The inputs of each call. The scores are left in `shown.scores`."""

    def shown(graph, **keys):
        calls = []
        shown.scores = classify(graph, SPY, arguments={"calls": calls}, **keys).tolist()
        return calls

    return shown


def test_features_by_name_and_position_are_divided_by_their_scales(shown, cpu):
    graph = bare_graph(cpu, HITS, [[0], [1]], CYLINDRICAL)
    [[nodes, _]] = shown(graph, features=[2, "ETA", "phi", 0, "x", "distance"], scales=[10, 1, "pi", -2, 1, 1])
    np.testing.assert_allclose(nodes[0], [4, math.log(3), 3.1 / math.pi, -15, 30 * math.cos(3.1), 50], rtol=1e-6)
    [[nodes, _]] = shown(graph, scales={"z": 20})
    np.testing.assert_allclose(nodes[0], [30, 3.1, 2])


def test_cylindrical_features_follow_from_cartesian_ones_also_on_the_beam_line(shown, cpu):
    graph = bare_graph(cpu, [[0, 3, 4], [0, 0, -5], [0, 0, 0]], [[0], [1]], "xyz")
    [[nodes, _]] = shown(graph, features=["r", "phi", "eta"])
    np.testing.assert_allclose(nodes[[0, 2]], [[3, math.pi / 2, math.log(3)], [0, 0, 0]], rtol=1e-6)
    assert -30 < nodes[1, 2] < -10


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (
            CYLINDRICAL,
            {"features": ["cell_count"]},
            "'cell_count', which this input lacks .*eta.* made from an event's cells",
        ),
        (CYLINDRICAL, {"features": [3]}, "no position 3"),
        (CYLINDRICAL, {"scales": [1, 2]}, "2 scales for the 3 features r, phi, z"),
        (CYLINDRICAL, {"scales": {"rr": 2}}, "'rr' is not among the features"),
        (CYLINDRICAL, {"edge_features": "graph"}, "has none of its own"),
        (None, {"features": ["layer_id"]}, "feature_names in meta.json"),
        (None, {"edge_features": "acts"}, "first four node features, but there are 3"),
    ],
)
def test_what_the_graph_lacks_is_named(shown, cpu, names, keys, message):
    with pytest.raises(EventError, match=message):
        shown(bare_graph(cpu, HITS, [[0], [1]], names), **keys)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("is_scaled", [True, False])
def test_the_six_edge_features(shown, cpu, is_named, is_scaled):
    nodes = np.column_stack([HITS, [math.log(3), math.log(2), -math.log(2), 0]])
    scales, edges = [1000, math.pi, 1000, 1], [[0, 1], [1, 2]]
    if is_named:
        graph = bare_graph(cpu, HITS, edges, CYLINDRICAL)
        keys = {"features": ["eta", "z", "phi", "r"], "scales": scales[::-1] if is_scaled else None}
    else:
        graph = bare_graph(cpu, nodes if is_scaled else nodes / scales, edges)
        keys = {"features": [2, 1, 0], "scales": scales[:3] if is_scaled else None}
    [[_, _, features]] = shown(graph, edge_features=True, **keys)

    length, angle = (1, 1) if is_named and not is_scaled else (1000, math.pi)
    dr, dphi = 50 / length, 0.0831853 / angle
    across_pi = [dr, dphi, 20 / length, math.log(2 / 3), dphi / dr, dphi / dr * 55 / length]
    same_radius = [0, (3.6 - 2 * math.pi) / angle, -120 / length, -math.log(4), 0, 0]
    np.testing.assert_allclose(features, [across_pi, same_radius], rtol=1e-4)


def test_unnamed_features_stand_for_the_coordinates_in_acts_order(shown, classify, cpu):
    graph = bare_graph(cpu, HITS, [[0], [1]])
    [[nodes, _]] = shown(graph, features=["z", "r", "eta"], scales=[10, 1, 1])
    np.testing.assert_allclose(nodes[0], [4, 30, math.log(3)], rtol=1e-6)
    assert classify.notes == ["unnamed_features"]
    for features in (None, ["R", "phi", "Z"]):
        [[nodes, _]] = shown(graph, features=features, scales={"z": 20})
        np.testing.assert_allclose(nodes[0], [30, 3.1, 2])


@pytest.mark.parametrize("keys", [{}, {"features": ["r", "phi", "z", "eta"]}])
@pytest.mark.parametrize(("scale", "dphi"), [(1, -0.6), (2, 0.7)])
def test_an_unnamed_phi_is_in_units_of_pi_once_scaled(shown, cpu, keys, scale, dphi):
    graph = bare_graph(cpu, [[1, -2, 0, 0], [2, 3.4, 0, 0]], [[0], [1]])
    [[_, _, features]] = shown(graph, edge_features="acts", scales=[1, scale, 1, 1], **keys)
    assert features[0, 1] == pytest.approx(dphi, abs=1e-6)


@pytest.mark.parametrize(("all_threads", "expected"), [(False, 1), (True, 2)])
def test_a_model_has_one_thread_unless_it_is_given_all(classify, all_threads, expected):
    wide = ExecutionContext("cpu", 2)
    arguments = {"calls": [], "answer": lambda _: torch.tensor([float(torch.get_num_threads())])}
    scores = classify(bare_graph(wide, HITS, [[0], [1]]), SPY, wide, arguments=arguments, all_threads=all_threads)
    assert scores.tolist() == [min(expected, wide.threads)]


def test_the_slope_in_phi_is_limited(shown, cpu):
    graph = bare_graph(cpu, [[1, 0, 0, 0], [1.001, -0.5, 0, 0]], [[0], [1]])
    np.testing.assert_allclose(shown(graph, edge_features="acts")[0][2][0, 4:], [-100, -100.05], rtol=1e-6)


def test_undirected_shows_both_directions_and_keeps_the_first(shown, cpu):
    graph = bare_graph(cpu, HITS, [[0, 3], [1, 2]], CYLINDRICAL)
    [[_, edges, computed]] = shown(graph, undirected=True, edge_features="acts")
    assert (edges.tolist(), shown.scores) == ([[0, 3, 1, 2], [1, 2, 0, 3]], [1, 32])
    np.testing.assert_allclose(computed[2:], computed[:2] * [-1, -1, -1, -1, 1, 1])
    for names, expected in ((EDGE_FEATURE_NAMES, computed[2:]), ((), computed[:2])):
        graph = bare_graph(cpu, HITS, edges[:, :2], edge_features=computed[:2], edge_feature_names=names)
        np.testing.assert_array_equal(shown(graph, undirected=True, edge_features=True)[0][2][2:], expected)


@pytest.mark.parametrize(("chunks", "sizes"), [(2, [3, 2]), (4, [2, 2, 1]), (9, [1] * 5)])
def test_chunks_split_the_edges_with_their_features_and_not_the_nodes(shown, cpu, chunks, sizes):
    graph = bare_graph(cpu, HITS, [[0, 0, 1, 2, 3], [1, 2, 2, 3, 0]], edge_features=np.arange(5.0)[:, None])
    calls = shown(graph, chunks=chunks, edge_features=True)
    assert [(len(nodes), edges.shape[1], len(features)) for nodes, edges, features in calls] == [
        (4, n, n) for n in sizes
    ]
    assert np.concatenate([call[2] for call in calls]).ravel().tolist() == [0, 1, 2, 3, 4]
    assert shown.scores == [1, 2, 12, 23, 30]


def test_unused_nodes_are_hidden_from_the_model_alone(shown, cpu):
    graph = bare_graph(cpu, np.arange(6)[:, None], [[4, 1], [1, 3]])
    [[nodes, edges]] = shown(graph, hide_unused_nodes=True)
    assert (nodes.ravel().tolist(), edges.tolist(), shown.scores) == ([1, 3, 4], [[2, 0], [0, 1]], [20, 1])
    assert graph.edge_index.numpy().tolist() == [[4, 1], [1, 3]]


def test_a_graph_without_edges_is_not_shown(shown, cpu):
    assert shown(bare_graph(cpu, HITS, [[], []]), hide_unused_nodes=True, undirected=True, chunks=3) == []


@pytest.fixture
def answered(classify, cpu):
    def answered(answer, edges=4, **keys):
        graph = bare_graph(cpu, *random_graph(edges=edges))
        return classify(graph, SPY, arguments={"calls": [], "answer": answer}, **keys)

    return answered


def test_a_model_that_overwrites_its_inputs_leaves_the_graph_alone(classify, cpu):
    graph = bare_graph(cpu, HITS, [[0, 1], [1, 2]])
    classify(graph, SPY, arguments={"calls": [], "answer": lambda edges: edges.zero_()[0].float()})
    assert graph.edge_index.numpy().tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    "answer", [torch.ones(4), torch.ones(4, 1), torch.ones(1, 4).half(), (torch.ones(4),), {"scores": torch.ones(4)}]
)
def test_one_score_an_edge_in_any_wrapping(answered, answer):
    assert answered(lambda _: answer).tolist() == [1] * 4


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (torch.ones(20), r"gave shape \[20\] for 4 edges and 20 nodes"),
        (torch.ones(4, 2), r"gave shape \[4, 2\]"),
        (torch.ones(2, 2), r"gave shape \[2, 2\]"),
        ((torch.ones(4), torch.ones(4)), "gave 2 outputs"),
        (torch.ones(4).long(), "gave torch.int64"),
        (None, "gave NoneType"),
        (torch.tensor([0, math.nan, 0, 0]), "NaN for 1 of 4 edges"),
    ],
)
def test_any_other_answer_fails_the_event(answered, answer, message):
    with pytest.raises(EventError, match=message):
        answered(lambda _: answer)


def test_infinite_logits_become_finite(answered):
    scores = answered(lambda _: torch.tensor([math.inf, -math.inf, 0, 0]))
    assert scores[0] == -scores[1] == np.finfo(np.float32).max


def test_running_out_of_memory_stays_that(answered):
    with pytest.raises(MemoryError):
        answered(lambda _: torch.empty(2**55))


def test_logits_and_probabilities_are_not_mixed_up(answered, classify):
    shares = torch.linspace(0, 1, 200)
    np.testing.assert_array_equal(answered(lambda _: shares, 200, output="probabilities"), shares)
    assert classify.notes == []
    answered(lambda _: shares, 200)
    assert classify.notes == ["like_probabilities"]
    with pytest.raises(EventError, match="from -1 to 0, which are not probabilities"):
        answered(lambda _: shares - 1, 200, output="probabilities")


def config_of(folder, keys, then=""):
    (folder / "my.yaml").write_text(f"stages: [{{type: edge_classifier, model: m.pt, {keys}}}, {then}]")
    return load_config(folder / "my.yaml")


def test_acts_spellings_are_read_and_saved_as_ours(tmp_path):
    config = config_of(
        tmp_path, "selectedFeatures: [0, eta], featureScales: [1e3, π], nChunks: 2, useEdgeFeatures: true"
    )
    save_config(config, tmp_path / "saved.yaml")
    [stage] = load_config(tmp_path / "saved.yaml").stages
    assert (stage.features, stage.node_features.scales, stage.chunks) == ((0, "eta"), [1000, math.pi], 2)
    assert stage.edge_features is True


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("features: [r, z], scales: [1]", "1 scales for the 2 features"),
        ("scales: [1, 0, 1]", "none can be 0"),
        ("scales: [1, tau]", "scales.1: should be a number"),
        ("features: [-1]", "features.0"),
        ("features: []", "features"),
        ("chunks: 0", "chunks"),
        ("weights: w.pt", "goes with a torch module"),
        ("output: probabilities", "already probabilities"),
    ],
)
def test_bad_keys(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=message):
        config_of(tmp_path, keys, then="{type: sigmoid}")
