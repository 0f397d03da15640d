"""From edges to clusters, track numbers, and the order along each track."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gnnpipe.kernels.tracks import best_first as merging
from gnnpipe.kernels.tracks.best_first import ROUNDS_PER_WAIT, best_first
from gnnpipe.kernels.tracks.components import components, label_tracks
from gnnpipe.kernels.tracks.order import track_order
from gnnpipe.tensor import Columns
from tests.support.barrel import SIZES, columns_of, positions


def some_taken(count, random):
    return random.integers(1, 4, count) * (random.random(count) < 0.1)


def best_first_roots(context, hits, edges, scores, track_id, overlap):
    arrays = (edges, np.float32(scores).reshape(-1, 1), track_id)
    return context.download(best_first(context, Columns.upload(context, hits), *map(context.upload, arrays), overlap))


def merged_one_by_one(hits, edges, scores, track_id, overlap):
    points, roots = positions(hits), np.arange(len(track_id))
    modules, norms = hits.get("module_id", roots.copy()), np.linalg.norm(points, axis=1)

    def clash(a, b):
        if any(hits[name][a] != hits[name][b] for name in ("volume_id", "layer_id")):
            return False
        return modules[a] == modules[b] or np.linalg.norm(points[a] - points[b]) >= overlap * max(norms[[a, b]])

    for edge in edges.T[np.argsort(-scores, kind="stable")]:
        low, high = sorted(roots[edge])
        ours, theirs = np.flatnonzero(roots == low), np.flatnonzero(roots == high)
        if not track_id[edge].any() and not any(clash(a, b) for a in ours for b in theirs):
            roots[theirs] = low
    return roots


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("edges_per_node", [0, 0.5, 1, 3])
def test_components_are_scipys(context, count, edges_per_node):
    random = np.random.default_rng(count)
    edges = random.integers(max(count, 1), size=(2, int(edges_per_node * count)))
    track_id = some_taken(count, random)
    free = edges[:, ~track_id[edges].any(axis=0)]
    labels = connected_components(coo_array((np.ones(free.shape[1]), free), (count, count)), directed=False)[1]
    roots = context.download(components(context, context.upload(edges), context.upload(track_id)))
    np.testing.assert_array_equal(roots, np.unique(labels, return_index=True)[1][labels])


def test_a_shuffled_chain_and_a_lone_node_are_always_two_components(context):
    random, track_id = np.random.default_rng(0), context.upload(np.zeros(2001, np.int64))
    for _ in range(100):
        chain = random.permutation(2000)
        edges = random.permutation(np.stack([chain[:-1], chain[1:]]), axis=1)
        assert context.download(components(context, context.upload(edges), track_id)).tolist() == [0] * 2000 + [2000]


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("has_modules", [True, False])
@pytest.mark.parametrize("most_for_a_thread", [3, 10**6])
def test_merging_by_component_or_in_rounds_is_merging_one_by_one(
    context, count, has_modules, most_for_a_thread, monkeypatch
):
    monkeypatch.setattr(merging, "MOST_FOR_A_THREAD", most_for_a_thread)
    random = np.random.default_rng(count)
    hits = columns_of(*random.normal(100, 20, (3, count)), random.integers(4, size=count))
    hits["volume_id"], hits["module_id"] = random.integers(2, size=(2, count), dtype=np.int32)
    if not has_modules:
        del hits["module_id"]
    edges = random.integers(max(count, 1), size=(2, 2 * count))
    arguments = (hits, edges, random.normal(size=2 * count).round(1), some_taken(count, random), 0.25)
    np.testing.assert_array_equal(best_first_roots(context, *arguments), merged_one_by_one(*arguments))


@pytest.mark.parametrize("merges", [ROUNDS_PER_WAIT - 1, ROUNDS_PER_WAIT, ROUNDS_PER_WAIT + 1, 5 * ROUNDS_PER_WAIT])
def test_a_chain_that_needs_a_round_for_each_merge(context, merges, monkeypatch):
    monkeypatch.setattr(merging, "MOST_FOR_A_THREAD", 3)
    monkeypatch.setattr(merging, "in_order", merging.in_rounds)
    chain = np.arange(merges + 1)
    hits, edges = columns_of(chain, chain, chain, chain), np.stack([chain[:-1], chain[1:]])
    assert not best_first_roots(context, hits, edges, chain[1:], 0 * chain, 0.15).any()


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("min_hits", [1, 3])
def test_large_enough_clusters_are_numbered_after_the_earlier_tracks(context, count, min_hits):
    random = np.random.default_rng(count)
    track_id, cluster = some_taken(count, random), random.integers(count // 3 + 1, size=count)
    cluster[track_id > 0] = count + np.flatnonzero(track_id)
    _, lowest, inverse = np.unique(cluster, return_index=True, return_inverse=True)
    roots, expected = lowest[inverse], track_id.copy()
    for root in np.sort(lowest):
        if (roots == root).sum() >= min_hits and not track_id[root]:
            expected[roots == root] = expected.max() + 1
    labels = label_tracks(context, context.upload(roots.astype(np.int32)), context.upload(track_id), min_hits)
    np.testing.assert_array_equal(context.download(labels), expected)


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("has_positions", [True, False])
def test_hits_are_ordered_by_distance_from_the_innermost_and_ties_by_node(context, count, has_positions):
    random = np.random.default_rng(count)
    track_id = random.integers(count // 8 + 2, size=count).clip(max=count)
    points = np.float32(random.integers(-3, 4, (3, count)) * has_positions)
    expected = np.zeros(count, int)
    for track in set(track_id) - {0}:
        hits = np.flatnonzero(track_id == track)
        innermost = hits[np.argmin((points[:2, hits] ** 2).sum(axis=0))]
        distances = ((points[:, hits] - points[:, [innermost]]) ** 2).sum(axis=0)
        expected[hits[np.argsort(distances, kind="stable")]] = np.arange(len(hits))
    order = track_order(context, context.upload(track_id), tuple(context.upload(points)) if has_positions else None)
    np.testing.assert_array_equal(context.download(order), expected)
