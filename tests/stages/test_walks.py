"""`junction_removal` and `walkthrough`, on paper and against plain references."""

import numpy as np
import pytest

from gnnpipe.stages import ConnectedComponents, JunctionRemoval, Walkthrough
from tests.support.barrel import columns_of, graph_of


def scored(context, radii, edges, **fields):
    """`edges` are (source, target, score)."""
    radii, table = np.array(radii, float), np.reshape(edges, (-1, 3))
    hits = columns_of(radii, 0 * radii, 0 * radii, np.zeros(len(radii), int))
    return graph_of(context, hits, table[:, :2].T, scores=table[:, 2], score_kind="probabilities", **fields)


def random_graph(seed, hits=300, count=500):
    """Local edges with many ties, repeats, loops and hits at one distance."""
    random = np.random.default_rng(seed)
    sources = random.integers(hits, size=count)
    targets = (sources + random.integers(-4, 5, count)).clip(0, hits - 1)
    scores = random.choice(np.float32([0.01, 0.05, 0.1, 0.3, 0.6, 0.7, 0.9]), count)
    radii = np.arange(hits) // 2 + random.integers(1, 4, hits)
    return radii, list(zip(sources.tolist(), targets.tolist(), scores, strict=True))


def test_both_ends_are_judged_on_the_unpruned_graph(context, run):
    # 0 -> 2 loses at hit 2, but still beats 0 -> 3 at hit 0.
    edges = [(0, 2, 0.8), (1, 2, 0.9), (0, 3, 0.7), (2, 4, 0.1)]
    features = np.float32([[10], [20], [30], [40]])
    graph = scored(context, range(1, 6), edges, edge_features=features, edge_feature_names=("mark",))
    result, notes = run(graph, JunctionRemoval())
    assert result.edge_index.T.tolist() == [[1, 2], [2, 4]]
    assert (result.edge_features.ravel().tolist(), notes) == ([20, 40], {})


def test_junctions_take_negative_logits(context, run):
    hits = columns_of(*np.ones((3, 3)), np.zeros(3, int))
    graph = graph_of(context, hits, [[0, 0], [1, 2]], scores=np.array([-5, -2]), score_kind="logits")
    assert run(graph, JunctionRemoval())[0].edge_index.T.tolist() == [[0, 2]]


def test_junctions_equal_the_reference(context, run):
    radii, edges = random_graph(0)

    def wins(edge, end):
        rivals = [other for other in range(len(edges)) if edges[other][end] == edges[edge][end]]
        return max(rivals, key=lambda other: edges[other][2]) == edge

    expected = [list(edges[edge][:2]) for edge in range(len(edges)) if wins(edge, 0) and wins(edge, 1)]
    assert run(scored(context, radii, edges), JunctionRemoval())[0].edge_index.T.tolist() == expected


def test_mixed_directions_are_reported_or_judged_outward(context, run):
    edges = [(0, 1, 0.9), (2, 1, 0.8), (2, 3, 0.7)]
    assert run(scored(context, range(1, 5), edges), JunctionRemoval())[1] == {"inward_edges": 1}
    result, notes = run(scored(context, range(1, 5), edges), JunctionRemoval(direction="outward"))
    assert (result.edge_index.T.tolist(), notes) == ([[0, 1], [2, 1], [2, 3]], {})


@pytest.mark.parametrize("count", [0, 1, 3])
def test_no_edges_give_no_tracks(context, run, count):
    for stages in ([Walkthrough()], [JunctionRemoval(), ConnectedComponents()]):
        assert run(scored(context, range(count), []), *stages)[0].track_id.tolist() == [0] * count


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        pytest.param([(1, 0, 0.02), (1, 2, 0.02), (2, 1, 0.5)], [1, 1, 1, 0, 0, 0], id="weak, but unbranched"),
        pytest.param([(0, 1, 0.01), (1, 2, 0.9)], [0] * 6, id="on the cut"),
        pytest.param([(0, 1, 0.9), (1, 2, 0.9), (1, 3, 0.7), (3, 4, 0.2)], [1, 1, 0, 1, 1, 0], id="longer branch"),
        pytest.param([(0, 1, 0.9), (1, 2, 0.9), (1, 3, 0.6), (3, 4, 0.2)], [1, 1, 1, 0, 0, 0], id="weak branch"),
        pytest.param([(0, 1, 0.9), (1, 2, 0.7), (1, 3, 0.8)], [1, 1, 0, 1, 0, 0], id="better of equals"),
        pytest.param([(0, 1, 0.9), (1, 2, 0.1), (1, 3, 0.1)], [0] * 6, id="nothing to follow"),
        pytest.param(
            [(0, 2, 0.9), (2, 4, 0.9), (1, 2, 0.95), (1, 3, 0.2), (3, 5, 0.9)], [1, 2, 1, 2, 1, 2], id="best unused"
        ),
    ],
)
def test_walks_on_paper(context, run, edges, expected):
    assert run(scored(context, range(1, 7), edges), Walkthrough())[0].track_id.tolist() == expected


def test_earlier_tracks_are_left_alone(context, run):
    chain = [(hit, hit + 1, 0.9) for hit in range(6)]
    graph = scored(context, range(1, 8), chain, track_id=np.array([0, 0, 1, 0, 0, 0, 0]))
    assert run(graph, Walkthrough())[0].track_id.tolist() == [0, 0, 1, 2, 2, 2, 2]


def test_a_ladder_of_countless_paths_is_walked(context, run):
    edges = [(hit, hit - hit % 2 + step, 0.9) for hit in range(198) for step in (2, 3)]
    assert run(scored(context, range(1, 201), edges), Walkthrough())[0].track_id.tolist() == [1, 2] * 100


def walked(radii, edges):
    """Every path is listed."""
    order = sorted(range(len(radii)), key=lambda hit: radii[hit])
    onward, component = {hit: [] for hit in order}, {hit: {hit} for hit in order}
    for a, b, score in sorted(edges, key=lambda edge: -edge[2]):
        if score > np.float32(0.01) and a != b:
            inner, outer = sorted((a, b), key=order.index)
            onward[inner].append((outer, score))
            joined = component[a] | component[b]
            component |= dict.fromkeys(joined, joined)
    tracks, used = [], set()

    def paths(hit):
        free = [(other, score) for other, score in onward[hit] if other not in used]
        if not free or free[0][1] <= np.float32(0.1):
            return [[hit]]
        steps = [free[0][0], *(other for other, score in free[1:] if score > np.float32(0.6))]
        return [[hit, *rest] for other in steps for rest in paths(other)]

    for hit in order:
        links = {(inner, outer) for inner in component[hit] for outer, _ in onward[inner]}
        is_chain = len({a for a, _ in links}) == len({b for _, b in links}) == len(links)
        track = component[hit] if is_chain else set(max(paths(hit), key=len))
        if hit not in used and len(track) >= 3:
            tracks.append(sorted(track))
            used |= track
    return sorted(tracks)


@pytest.mark.parametrize(("seed", "count"), [(0, 250), (1, 500), (2, 900)])
def test_walks_equal_the_reference(context, run, seed, count):
    radii, edges = random_graph(seed, count=count)
    track_id = run(scored(context, radii, edges), Walkthrough())[0].track_id
    tracks = [np.flatnonzero(track_id == track).tolist() for track in range(1, track_id.max() + 1)]
    assert tracks == walked(radii, edges) != []
