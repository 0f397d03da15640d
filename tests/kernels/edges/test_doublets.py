"""Locating hits on layers, and pairing them."""

from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.errors import EventError
from gnnpipe.kernels.edges.doublets import KEPT_BLOCK, doublets
from gnnpipe.kernels.edges.trajectory import HELIX, measure_steps
from gnnpipe.kernels.edges.window import MAX_DPHI
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.models.windows import open_bounds
from gnnpipe.tensor import ExecutionContext
from tests.support.barrel import (
    RADII,
    SIZES,
    columns_of,
    exact_helices,
    located,
    random_edges,
    random_hits,
    windows_model,
)


def doublets_of(context, hits, model=None, track_id=None):
    columns, _, found = located(context, hits)
    taken = None if track_id is None else context.upload(track_id)
    windows = (model or windows_model()).upload(context)
    return context.download(doublets(context, found, columns["phi"], windows, taken))


def helices(hits, edges):
    points = np.column_stack([hits[name] for name in "xyzr"])
    return measure_steps(HELIX, points, np.zeros(len(points), np.float32), np.ascontiguousarray(edges)).T[:2]


def every_pair_tried(hits, model, free):
    pairs = []
    for (inner, outer), window in zip(model.gate.pairs, model.bounds, strict=True):
        ends = (np.flatnonzero(free & (hits["layer_id"] == layer)) for layer in (inner, outer))
        edges = np.reshape(np.meshgrid(*ends), (2, -1))
        z, r, phi = (hits[name][edges] for name in ("z", "r", "phi"))
        curvature, z0 = helices(hits, edges)
        max_dphi, max_curvature, *ranges = window[:8]
        inside = (r[1] > r[0]) & (np.abs(curvature) <= max_curvature)
        inside &= np.abs(np.angle(np.exp(1j * (phi[1].astype(np.float64) - phi[0])))) <= max_dphi
        for value, low, high in zip((z0, r[0], z[0]), ranges[::2], ranges[1::2], strict=True):
            inside &= (low <= value) & (value <= high)
        pairs += edges[:, inside].T.tolist()
    return sorted(pairs)


def with_dphi(max_dphi):
    """Nothing else limits the pairs."""
    bounds = open_bounds(len(windows_model().bounds))
    bounds[:, MAX_DPHI] = max_dphi
    return replace(windows_model(), bounds=bounds)


@pytest.mark.parametrize("count", SIZES)
def test_hits_are_packed_and_those_on_unknown_layers_marked(context, count):
    hits = random_hits(count)
    hits["layer_id"][::7], hits["layer_id"][1::11], hits["volume_id"][2::13] = 9, -1, 7
    known = np.isin(hits["layer_id"], range(len(RADII))) & (hits["volume_id"] != 7)
    found = located(context, hits)[2]
    points, layer = context.download_all([found.points, found.layer])
    np.testing.assert_array_equal(points.T, [hits[name] for name in "xyzr"])
    np.testing.assert_array_equal(layer, np.where(known, hits["layer_id"], len(RADII)))


def test_the_helix_is_close_to_the_exact_one():
    hits, edges = random_hits(200), random_edges(500)
    curvature, _, z0 = exact_helices(hits, edges)
    gentle = np.abs(curvature) < 2e-3
    found = helices(hits, edges)
    np.testing.assert_allclose(found[0], curvature, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(found[1, gentle], z0[gentle], atol=0.05)


@pytest.mark.parametrize("count", [*SIZES, 4200])
def test_doublets_are_those_of_brute_force_in_the_cpus_order(context, count):
    hits = random_hits(count, seed=count)
    hits["layer_id"][::17] = 9
    track_id = (np.arange(count) % 13 == 0).astype(np.int64)
    edges = doublets_of(context, hits, track_id=track_id)
    assert sorted(edges.T.tolist()) == every_pair_tried(hits, windows_model(), track_id == 0)
    assert edges.shape[1] >= count // 2
    np.testing.assert_array_equal(edges, doublets_of(ExecutionContext(), hits, track_id=track_id))


@pytest.mark.parametrize("turns", [(0, 0), (0, 1), (-3, 5)])
@pytest.mark.parametrize("side", [1, -1])
def test_from_phi_3_1_to_minus_3_1_is_0_0832(context, side, turns):
    phi = side * np.array([3.1, -3.1])
    hits = columns_of(RADII[:2] * np.cos(phi), RADII[:2] * np.sin(phi), [0, 0], [0, 1])
    hits["phi"] += np.float32(2 * np.pi * np.array(turns))
    assert doublets_of(context, hits, with_dphi(0.0833)).tolist() == [[0], [1]]
    assert doublets_of(context, hits, with_dphi(0.0831)).size == 0


def test_hits_at_either_end_of_phi_are_paired_once(context):
    hits = columns_of(-RADII[[0, 0, 1, 1]], [0.0, -0.0, 0.0, -0.0], [0] * 4, [0, 0, 1, 1])
    for max_dphi in (0.01, 100):
        assert sorted(doublets_of(context, hits, with_dphi(max_dphi)).T.tolist()) == [[0, 2], [0, 3], [1, 2], [1, 3]]


def test_a_hit_with_more_doublets_than_the_count_can_keep(context):
    count = 3 * KEPT_BLOCK
    radius, phi = np.append(50, np.random.default_rng(0).choice([40, 90], count)), np.linspace(0, 0.05, count + 1)
    hits = columns_of(radius * np.cos(phi), radius * np.sin(phi), 0 * phi, np.arange(count + 1) > 0)
    assert doublets_of(context, hits, with_dphi(0.1))[1].tolist() == np.flatnonzero(radius == 90).tolist()


def test_edges_point_outwards_only(context):
    hits = columns_of([60, 50, 60, 70], [0] * 4, [0] * 4, [0, 1, 1, 1])
    assert doublets_of(context, hits, with_dphi(0.1)).tolist() == [[0], [3]]


def test_more_pairs_than_the_limit_are_refused_by_their_count(context):
    hits = random_hits(300)
    count = doublets_of(context, hits).shape[1]
    with applying_limits(Limits(max_edges=count)):
        assert doublets_of(context, hits).shape[1] == count > 1
    with applying_limits(Limits(max_edges=count - 1)), pytest.raises(EventError, match=f"{count:,} edges.*max_edges"):
        doublets_of(context, hits)
