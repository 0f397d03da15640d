"""Dense events are worked through in pieces, which changes no edge, no order and no bit of a score."""

import numpy as np
import pytest

from gnnpipe.errors import ConfigError
from gnnpipe.kernels.edges import gated
from gnnpipe.models.line_graph import pieces
from gnnpipe.models.line_graph.fused import WIDEST_TWIN, FusedNetwork
from gnnpipe.stages import EdgeClassifier, LayerGraph
from tests.support.barrel import classifier_model, graph_of, random_edges, random_hits


def sizes_seen(monkeypatch, owner, name, position):
    """The number of edges in each later call of a function, which has them in this argument."""
    function, sizes = getattr(owner, name), []

    def spy(*arguments):
        sizes.append(arguments[position].shape[1])
        return function(*arguments)

    monkeypatch.setattr(owner, name, spy)
    return sizes


@pytest.mark.parametrize(("hits", "limit"), [(1500, 2000), (40, 1)])
@pytest.mark.parametrize("shapes", [True, False])
def test_a_graph_built_in_pieces_is_the_whole(context, run, models, monkeypatch, hits, limit, shapes):
    def edges():
        graph = graph_of(context, random_hits(hits), track_id=(np.arange(hits) % 11 == 0).astype(np.int64))
        return run(graph, LayerGraph(windows=models / "windows.npz", hits="unused", shapes=shapes))[0].edge_index

    whole, sizes = edges(), sizes_seen(monkeypatch, gated, "continued", 2)
    monkeypatch.setattr(gated, "PIECE_DOUBLETS", limit)
    monkeypatch.setattr(gated, "PIECE_DOUBLETS_PER_HIT", 0)
    np.testing.assert_array_equal(edges(), whole)
    assert whole.size
    assert len(sizes) > 3
    assert max(sizes) <= max(limit, 10)  # One hit's doublets cannot be split.


@pytest.mark.parametrize(("width", "rounds", "rows"), [(16, 2, 400), (32, 3, 1500), (16, 0, 1500)])
def test_logits_from_pieces_are_those_of_the_whole(context, run, models, monkeypatch, tmp_path, width, rounds, rows):
    classifier_model(width, rounds).save(tmp_path / "model.safetensors")
    hits = random_hits(1500)
    edges = run(graph_of(context, hits), LayerGraph(windows=models / "windows.npz"))[0].edge_index[:, ::-1]

    def scores():
        stage = EdgeClassifier(model=tmp_path / "model.safetensors", inference="fused")
        return run(graph_of(context, hits, edges), stage)[0].scores

    whole, sizes = scores(), sizes_seen(monkeypatch, FusedNetwork, "advance", 3)
    context.batch_rows = rows
    np.testing.assert_array_equal(scores(), whole)
    assert len(sizes) == rounds * pieces.piece_count(edges.shape[1], context) >= rounds * 2
    assert max(sizes, default=0) < edges.shape[1]


def test_pieces_of_a_graph_without_locality_and_with_empty_sectors(context, run, models):
    def scores():
        stage = EdgeClassifier(model=models / "random.safetensors", inference="fused")
        return run(graph_of(context, random_hits(10), random_edges(200, hits=10)), stage)[0].scores

    whole = scores()
    context.batch_rows = 12
    np.testing.assert_array_equal(scores(), whole)


def test_fused_is_the_default(context, run, models):
    def scores(inference):
        stage = EdgeClassifier(model=models / "random.safetensors", inference=inference)
        return run(graph_of(context, random_hits(200), random_edges(600)), stage)[0].scores

    np.testing.assert_array_equal(scores(None), scores("fused"))
    assert 0 < np.abs(scores("fused") - scores("torch")).max() < 1e-4


def test_what_cannot_be_fused_is_refused(twins, models, tmp_path):
    with pytest.raises(ConfigError, match="float32 only"):
        EdgeClassifier(model=models / "random.safetensors", inference="fused", precision="float16").load(twins)
    classifier_model(WIDEST_TWIN + 16, 0).save(tmp_path / "wide.safetensors")
    with pytest.raises(ConfigError, match="widths up to 128"):
        EdgeClassifier(model=tmp_path / "wide.safetensors", inference="fused").load(twins)
