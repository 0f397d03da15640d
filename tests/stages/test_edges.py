"""The stages that make, score and cut edges."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.models.windows import WindowsModel
from gnnpipe.stages import EdgeClassifier, EdgeLimit, LayerGraph, ScoreCut, Sigmoid
from tests.support.barrel import RADII, columns_of, graph_of, random_edges, random_hits


def chain(context, scores, kind="probabilities"):
    """Edge i joins hits i and i + 1, and has the feature 10 (i + 1)."""
    first = np.arange(len(scores))
    fields = {"edge_features": 10.0 * first[:, None] + 10, "edge_feature_names": ("tag",), "scores": np.array(scores)}
    return graph_of(context, random_hits(len(scores) + 1), [first, first + 1], score_kind=kind, **fields)


def straight_track(first_layer=0):
    return columns_of(RADII[:3], [0, 0, 0], RADII[:3], first_layer + np.arange(3))


def pairs(snapshot):
    return set(map(tuple, snapshot.edge_index.T.tolist()))


def test_layers_are_known_only_from_the_windows(context, run, models):
    for windows, first_layer in (("windows.npz", 0), ("layers-7-up.npz", 7)):
        result, notes = run(graph_of(context, straight_track(first_layer)), LayerGraph(windows=models / windows))
        assert (pairs(result), notes) == ({(0, 1), (1, 2)}, {})
    result, notes = run(graph_of(context, straight_track(7)), LayerGraph(windows=models / "windows.npz"))
    assert (pairs(result), notes) == (set(), {"unknown_layer_hits": 3, "no_edges": 1})


def test_shapes_and_the_gate_each_remove_edges(context, run, models):
    def edges(**settings):
        stage = LayerGraph(windows=models / "windows.npz", **settings)
        return pairs(run(graph_of(context, random_hits(300)), stage)[0])

    windowed, gated, shaped = edges(shapes=False, gate=False), edges(shapes=False), edges(gate=False)
    assert windowed > gated > edges() > set()
    assert windowed > shaped > edges()
    assert gated >= {(hit, hit + 1) for hit in range(300) if hit % 5 != 4} & windowed


@pytest.mark.parametrize(("hits", "reaches_taken_hits"), [("all", True), ("unused", False)])
def test_a_new_graph_keeps_the_tracks_and_drops_the_old_edges_data(context, run, models, hits, reaches_taken_hits):
    track_id = (np.arange(100) < 50).astype(np.int64)
    old = {"scores": np.ones(1), "score_kind": "logits", "edge_features": np.ones((1, 1)), "track_id": track_id}
    graph = graph_of(context, random_hits(100), [[0], [1]], **old)
    result, _ = run(graph, LayerGraph(windows=models / "windows.npz", hits=hits))
    assert (result.scores, result.score_kind, result.edge_features) == (None, None, None)
    assert (result.edge_index.min() < 50) == reaches_taken_hits
    np.testing.assert_array_equal(result.track_id, track_id)


def test_a_classifier_replaces_the_scores_and_nothing_else(context, run, models):
    graph = chain(context, [0.9, 0.1, 0.8])
    expected = vars(graph.snapshot(context)) | {"scores": np.full((3, 1), 3), "score_kind": "logits"}
    np.testing.assert_equal(vars(run(graph, EdgeClassifier(model=models / "yes.safetensors"))[0]), expected)


def test_only_components_in_doubt_are_scored_again(context, run, models):
    hits, edges = random_hits(200), np.array([[0, 1, 10, 11, 20], [1, 2, 11, 12, 21]])
    probabilities = np.float32([0.9, 1.0, 0.99, 0.6, 0.8])

    def logits(kind="probabilities", **keys):
        graph = graph_of(context, hits, edges, scores=probabilities, score_kind=kind)
        return run(graph, EdgeClassifier(model=models / "random.safetensors", **keys))[0].scores[:, 0]

    found, everywhere = logits(sure=0.8), logits()
    np.testing.assert_array_equal(found[2:4], everywhere[2:4])
    np.testing.assert_allclose(found[[0, 1, 4]], np.log([9, 1e7, 4]), rtol=1e-5)
    np.testing.assert_array_equal(logits("logits", sure=0.8), everywhere)


def test_continuations_bound_the_graph_in_pieces_too(context, run, models):
    def edges(**keys):
        return run(graph_of(context, random_hits(1500)), LayerGraph(windows=models / "windows.npz", **keys))[
            0
        ].edge_index

    every, bounded = edges(), edges(continuations=1, max_odds=10)
    assert 0 < bounded.shape[1] <= min(2 * 1500, every.shape[1] - 1)
    assert set(map(tuple, bounded.T)) < set(map(tuple, every.T))
    context.batch_rows = 2000
    np.testing.assert_array_equal(edges(continuations=1, max_odds=10), bounded)


def test_no_edge_starts_at_a_crowded_hit(context, run, models):
    def edges(**keys):
        stage = LayerGraph(windows=models / "windows.npz", **keys)
        return run(graph_of(context, random_hits(1500)), stage)[0].edge_index

    every, gated = edges(gate=False), edges(max_doublets=5)
    is_calm = np.bincount(every[0])[every[0]] <= 5
    assert 0 < is_calm.mean() < 1
    np.testing.assert_array_equal(edges(gate=False, max_doublets=5), every[:, is_calm])
    context.batch_rows = 300
    np.testing.assert_array_equal(edges(max_doublets=5), gated)


def test_impure_windows_are_left_out(context, run, models, tmp_path):
    model, hits = WindowsModel.load(models / "windows.npz"), random_hits(600)
    is_step = np.diff(model.gate.pairs)[:, 0] == 1
    replace(model, rarities=np.where(is_step, 5, 50).astype(np.float32)).save(tmp_path / "rated.npz")
    for limit, spans in ((50, {1, 2}), (49, {1})):
        stage = LayerGraph(windows=tmp_path / "rated.npz", gate=False, max_rarity=limit)
        assert set(np.diff(hits["layer_id"][run(graph_of(context, hits), stage)[0].edge_index], axis=0)[0]) == spans
    with pytest.raises(ConfigError, match="remove `max_rarity`"):
        LayerGraph(windows=models / "windows.npz", max_rarity=5).load(context)


def test_precision_is_reduced_only_when_asked_for(context, run, models):
    def scores(**settings):
        stage = EdgeClassifier(model=models / "random.safetensors", **settings)
        return run(graph_of(context, random_hits(200), random_edges(600)), stage)[0].scores

    full = scores()
    torch.set_float32_matmul_precision("medium")
    np.testing.assert_array_equal(scores(), full)
    assert torch.get_float32_matmul_precision() == "highest"
    assert 1e-4 < np.abs(scores(precision="bfloat16") - full).max() < 0.1


def test_a_logit_of_minus_four_is_0_018_and_is_cut(context, run):
    result, _ = run(chain(context, [-4], "logits"), Sigmoid())
    assert (result.scores.item(), result.score_kind) == (pytest.approx(0.018, abs=1e-4), "probabilities")
    result, notes = run(chain(context, [-4], "logits"), Sigmoid(), ScoreCut())
    assert (result.edge_index.shape, result.scores.shape, notes) == ((2, 0), (0, 1), {"no_edges": 1})


@pytest.mark.parametrize("stages", [(Sigmoid(), Sigmoid()), (ScoreCut(),)], ids=["twice", "never"])
def test_a_sigmoid_is_needed_exactly_once(context, run, stages):
    with pytest.raises(EventError, match=r"needs (logits|probabilities)"):
        run(chain(context, [-4], "logits"), *stages)


@pytest.mark.parametrize(
    ("scores", "kind", "cut"), [([0.9, 0.1, 0.5], "probabilities", 0.5), ([7, -4, -3], "logits", -3)]
)
def test_a_cut_keeps_edge_data_in_step(context, run, scores, kind, cut):
    result, _ = run(chain(context, scores, kind), ScoreCut(cut=cut, scores=kind))
    assert (result.edge_index.tolist(), result.edge_features.tolist()) == ([[0, 2], [1, 3]], [[10], [30]])
    np.testing.assert_array_equal(result.scores[:, 0], np.float32(scores)[[0, 2]])


def test_bare_scores_outside_0_to_1_are_counted(context, run):
    assert run(chain(context, [3, 0.2, -4, 1], None), ScoreCut())[1] == {"not_probabilities": 2}


@pytest.mark.parametrize(
    ("keep", "limit", "kept"),
    [
        ("best", 3, [0, 2, 4]),
        ("first", 3, [0, 1, 2]),
        ("best", 5, range(5)),
        ("best", 6, range(5)),
        ("first", 2**70, range(5)),
        ("best", 0, []),
    ],
)
def test_a_limit_says_how_many_it_dropped(context, run, keep, limit, kept):
    scores, kept = np.float32([0.5, 0.1, 0.7, 0.5, 0.9]), list(kept)
    result, notes = run(chain(context, scores), EdgeLimit(max_edges=limit, keep=keep))
    assert (result.edge_index[0].tolist(), result.scores[:, 0].tolist()) == (kept, scores[kept].tolist())
    assert result.edge_features[:, 0].tolist() == [10 * edge + 10 for edge in kept]
    assert notes.get("dropped_edges", 0) == 5 - len(kept)


def test_only_the_best_need_scores(context, run):
    graph = graph_of(context, random_hits(200), random_edges(5))
    np.testing.assert_array_equal(run(graph, EdgeLimit(max_edges=2))[0].edge_index, random_edges(5)[:, :2])
    with pytest.raises(EventError, match="needs scores"):
        run(graph, EdgeLimit(max_edges=2, keep="best"))
