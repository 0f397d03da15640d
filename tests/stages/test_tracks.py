"""The track builders, on graphs small enough to work out on paper."""

import numpy as np
import pytest

from gnnpipe.errors import EventError
from gnnpipe.graph import Graph
from gnnpipe.io.run.dump_reading import read_dump
from gnnpipe.pipeline.result import download_tracks
from gnnpipe.stages import BestFirst, ConnectedComponents
from tests.support.barrel import columns_of, graph_of
from tests.toy import write_bare_graph

each_builder = pytest.mark.parametrize("builder", [ConnectedComponents, BestFirst])


def scored(context, hits, edges, scores=None, **fields):
    scores = np.ones(len(edges)) if scores is None else np.array(scores)
    return graph_of(context, hits, np.reshape(edges, (-1, 2)).T, scores=scores, score_kind="logits", **fields)


def one_a_layer(count):
    layer = np.arange(count)
    return columns_of(50.0 * layer + 50, 0 * layer, 0 * layer, layer)


@each_builder
def test_duplicates_loops_and_directions_do_not_matter(context, run, builder):
    graph = scored(context, one_a_layer(5), [(0, 1), (2, 1), (2, 1), (2, 3), (3, 2), (4, 4)])
    assert run(graph, builder(min_hits=2))[0].track_id.tolist() == [1, 1, 1, 1, 0]


@each_builder
@pytest.mark.parametrize(
    ("min_hits", "expected"), [(1, [1, 2, 1, 2, 2, 3]), (2, [1, 2, 1, 2, 2, 0]), (3, [0, 1, 0, 1, 1, 0]), (4, [0] * 6)]
)
def test_tracks_are_numbered_by_their_lowest_hit(context, run, builder, min_hits, expected):
    graph = scored(context, one_a_layer(6), [(3, 4), (1, 3), (0, 2)])
    assert run(graph, builder(min_hits=min_hits))[0].track_id.tolist() == expected


@each_builder
def test_earlier_tracks_are_left_alone_and_bridge_nothing(context, run, builder):
    chain = [(hit, hit + 1) for hit in range(6)]
    graph = scored(context, one_a_layer(7), chain, track_id=np.array([0, 0, 2, 0, 0, 1, 0]))
    assert run(graph, builder(min_hits=2))[0].track_id.tolist() == [3, 3, 2, 4, 4, 1, 0]


@each_builder
@pytest.mark.parametrize("count", [0, 1, 3])
def test_no_edges_give_no_tracks(context, run, builder, count):
    assert run(scored(context, one_a_layer(count), []), builder())[0].track_id.tolist() == [0] * count


@pytest.mark.parametrize(
    ("apart", "module", "scores", "expected"),
    [
        (5, 9, [1, 2, 3], [1, 1, 1, 1]),
        (5, 2, [1, 2, 3], [1, 1, 0, 1]),
        (40, 9, [1, 2, 3], [1, 1, 0, 1]),
        (40, 9, [1, 3, 2], [1, 1, 1, 0]),
        (40, 9, [1, 2, 2], [1, 1, 1, 0]),
    ],
    ids=["overlap", "one-module", "far", "far-other-better", "tie"],
)
def test_a_fork_into_two_hits_of_one_layer(context, run, apart, module, scores, expected):
    hits = columns_of([50, 100, 150, 150], [0] * 4, [0, 0, 0, apart], [0, 1, 2, 2])
    hits["module_id"][3] = module
    assert run(scored(context, hits, [(0, 1), (1, 2), (1, 3)], scores), BestFirst())[0].track_id.tolist() == expected


@pytest.mark.parametrize(
    "track_id",
    [[1, -1, 0, 0, 0], [1, 1], [[1, 1]] * 5, [0.5] * 5, [np.nan] * 5, ["a"] * 5, np.full(5, 2**63, np.uint64)],
    ids=["negative", "short", "matrix", "fraction", "nan", "text", "huge"],
)
def test_a_dump_with_a_bad_track_id_is_refused(tmp_path, track_id):
    np.save(write_bare_graph(tmp_path / "bare") / "track_id.npy", track_id)
    with pytest.raises(EventError, match=r"bare.*track_id"):
        read_dump(tmp_path / "bare")


def test_a_dumps_track_id_may_be_a_column_as_in_acts(tmp_path):
    np.save(write_bare_graph(tmp_path / "bare") / "track_id.npy", [[2], [2], [0], [1], [1]])
    assert read_dump(tmp_path / "bare").track_id.tolist() == [2, 2, 0, 1, 1]


def test_a_dumps_track_numbers_may_exceed_its_hits(context, tmp_path):
    np.save(write_bare_graph(tmp_path / "bare") / "track_id.npy", [2**62, 0, 0, 0, 2**31])
    graph = ConnectedComponents()(Graph.from_snapshot(read_dump(tmp_path / "bare"), context), context)
    tracks = download_tracks(graph, context)
    assert (tracks.track_id.tolist(), tracks.order.tolist()) == ([2, 3, 3, 3, 1], [0, 0, 1, 2, 0])
