"""The gate and the line graph's links, against every pair of edges."""

import numpy as np
import pytest

from gnnpipe.kernels.edges.continuations import Choice, continued
from gnnpipe.kernels.edges.triplets import SOURCE, TARGET, bearings_by_edge
from gnnpipe.kernels.network.triplet_links import line_graph_links
from gnnpipe.tensor import ExecutionContext
from tests.support.barrel import (
    RADII,
    SIZES,
    columns_of,
    exact_helices,
    gate_model,
    located,
    random_edges,
    random_hits,
)


def run(function, context, hits, edges, *more):
    _, gate, found = located(context, hits)
    return function(context, found, context.upload(edges), gate, *more)


def links_of(context, hits, edges, most):
    triplets, rivals = run(line_graph_links, context, hits, edges, most)
    return [context.download_all([each.starts, each.partners, each.kinks]) for each in triplets + rivals]


def pulls_of_all_pairs(hits, edges, end):
    """[bearing, own edge, other edge], infinite where the other does not continue the own at `end`."""
    bearings = run(bearings_by_edge, ExecutionContext(), hits, edges).astype(np.float64)
    own, other = bearings[end][:, :, None], bearings[1 - end][:, None, :]
    pulls = (other[:2] - own[:2]) / np.sqrt(other[2:] + own[2:]) * np.where(other[:2] + own[:2] >= 0, 1, -1)
    return np.where(edges[end][:, None] == edges[1 - end], pulls, np.inf)


@pytest.mark.parametrize("count", SIZES)
def test_bearings(context, count):
    hits, edges, model = random_hits(200), random_edges(count), gate_model()
    bearings = run(bearings_by_edge, context, hits, edges)
    np.testing.assert_array_equal(bearings, run(bearings_by_edge, ExecutionContext(), hits, edges))
    curvature, arc, _ = exact_helices(hits, edges)
    dip, gentle = np.arctan2(np.diff(hits["z"][edges], axis=0)[0], arc), np.abs(curvature) < 2e-3
    for end in (SOURCE, TARGET):
        a, b, c, d = model.variances[model.pair_table()[tuple(hits["layer_id"][edges])], end].T
        direction = curvature * hits["r"][edges[end]] / 2
        expected = [2 * np.tan(dip / 2), direction, a + b * (curvature * np.cos(dip)) ** 2, c + d * curvature**2]
        np.testing.assert_allclose(bearings[end][:, gentle], np.array(expected)[:, gentle], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("count", SIZES)
def test_an_edge_is_continued_if_any_triplet_passes(context, count):
    hits, edges = random_hits(200), random_edges(count, seed=count)
    chi2 = [(pulls_of_all_pairs(hits, edges, end) ** 2).sum(axis=0) for end in (SOURCE, TARGET)]
    expected = (np.hstack(chi2) <= gate_model().max_chi2).any(axis=1)
    assert count < 2 or 0 < expected.sum() < count
    np.testing.assert_array_equal(context.download(run(continued, context, hits, edges)), expected)


@pytest.mark.parametrize(("most", "odds"), [(0, Choice.odds), (1, Choice.odds), (3, Choice.odds), (0, 5.0), (4, 30.0)])
@pytest.mark.parametrize("crowd", [0, 100, 1100])
def test_each_hit_keeps_its_likeliest_edges(context, most, odds, crowd):
    """A crowd of edges at one hit is sorted by dip, and a great one is taken in chunks."""
    hits, edges, model = random_hits(200), random_edges(900, seed=1), gate_model()
    others = np.random.default_rng(0).integers(1, 200, crowd + crowd // 8 + 20 * (crowd > 0))
    ends = np.array([np.zeros_like(others), others])
    edges = np.hstack([edges, ends[:, :crowd], ends[::-1, crowd:]])
    rarities = np.random.default_rng(1).uniform(1, 9, len(model.variances)).astype(np.float32)
    rarity = rarities[model.pair_table()[tuple(hits["layer_id"][edges])]].astype(np.float64)
    variances = run(bearings_by_edge, ExecutionContext(), hits, edges)[:, 2:].astype(np.float64)
    expected = np.zeros(edges.shape[1], bool)
    for end in (SOURCE, TARGET):
        chi2 = (pulls_of_all_pairs(hits, edges, end) ** 2).sum(axis=0)
        area = np.sqrt((variances[end][:, :, None] + variances[1 - end][:, None, :]).prod(axis=0))
        cost = np.where(chi2 <= model.max_chi2, area * (1 + chi2 / 4) ** 3 * np.outer(rarity, rarity), np.inf).min(1)
        rivals = np.where(edges[end][:, None] == edges[end], cost, np.inf)
        is_among_best = (rivals < cost[:, None]).sum(axis=1) < (most or np.inf)
        expected |= np.isfinite(cost) & is_among_best & (cost <= odds * rivals.min(axis=1))
    assert 0 < expected.sum() < len(expected)
    keep = run(continued, context, hits, edges, Choice(context.upload(rarities), most, odds))
    np.testing.assert_array_equal(context.download(keep), expected)


@pytest.mark.parametrize(("count", "most"), [*((count, 3) for count in SIZES), (1500, 1), (1500, 10**6)])
def test_links_are_the_best_triplets_with_ties_to_the_earlier_edge(context, count, most):
    hits, edges = random_hits(100), random_edges(count, seed=count, hits=100)
    links = links_of(context, hits, edges, most)
    np.testing.assert_equal(links, links_of(ExecutionContext(), hits, edges, most))
    for end, (starts, partners, kinks) in enumerate(links[:2]):
        pulls = pulls_of_all_pairs(hits, edges, end)
        chi2 = (pulls**2).sum(axis=0)
        best = np.argsort(chi2, axis=1, kind="stable")[:, :most]
        passes = np.take_along_axis(chi2, best, axis=1) <= gate_model().max_chi2
        unranked = passes.sum(axis=1, keepdims=True) < most  # These keep the edges' order.
        best = np.where(unranked, np.sort(np.where(passes, best, count), axis=1), best)
        own, place = np.nonzero(passes)
        np.testing.assert_array_equal(starts, np.searchsorted(own, np.arange(count + 1)))
        np.testing.assert_array_equal(partners, best[own, place])
        chosen = pulls[:, own, partners].T
        np.testing.assert_allclose(kinks[:, :2], chosen / np.sqrt(1 + np.abs(chosen)), atol=1e-5)
    for end, (starts, partners, _) in enumerate(links[2:]):
        np.testing.assert_array_equal(np.diff(starts), np.bincount(edges[end], minlength=100))
        np.testing.assert_array_equal(partners, np.argsort(edges[end], kind="stable"))


def test_enough_edges_for_many_parts(context):
    """Copies of one graph, side by side, have copies of its links."""
    copies, hits, edges = 60, random_hits(200), random_edges(300)
    many_hits = {name: np.tile(column, copies) for name, column in hits.items()}
    many_edges = np.hstack([edges + 200 * copy for copy in range(copies)])
    keep = context.download(run(continued, context, hits, edges))
    assert context.download(run(continued, context, many_hits, many_edges)).tolist() == keep.tolist() * copies
    for one, many in zip(links_of(context, hits, edges, 3), links_of(context, many_hits, many_edges, 3), strict=True):
        np.testing.assert_array_equal(many[2], np.tile(one[2], (copies, 1)))


def test_the_last_kink_is_how_far_a_straight_track_misses_the_beam_line(context):
    hits = columns_of(RADII[:3], [3, 3, 3], [0, 0, 0], [0, 1, 2])
    at_source, at_target = links_of(context, hits, np.array([[0, 1], [1, 2]]), 1)[:2]
    np.testing.assert_allclose(np.abs([at_source[2][0, 2], at_target[2][0, 2]]), 3 / np.sqrt(1 + 3), rtol=1e-5)
