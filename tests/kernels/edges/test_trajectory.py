"""Chords, times and frames, in every kernel that reads hits through a trajectory."""

from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.errors import EventError
from gnnpipe.frame import Frame
from gnnpipe.kernels.edges import window as columns
from gnnpipe.kernels.edges.doublets import doublets
from gnnpipe.kernels.edges.nearest_layer import nearest_layers
from gnnpipe.kernels.edges.trajectory import Trajectory
from gnnpipe.kernels.edges.triplets import bearings_by_edge
from gnnpipe.models.line_graph.network import LineGraph
from gnnpipe.models.windows import measure_edges, open_bounds, window_tests
from gnnpipe.tensor import ExecutionContext
from tests.support.barrel import (
    PAIRS,
    RADII,
    columns_of,
    gate_model,
    graph_of,
    random_edges,
    random_hits,
    windows_model,
)

LIGHT = 299.792458
ALONG_X = Frame("planes", (1.0, 0.0, 0.0), "forward", (3.0, -2.0))
TRAJECTORIES = {
    "planes": Trajectory("chord", ALONG_X),
    "timed planes": Trajectory("chord", ALONG_X, 0.05),
    "barrel": Trajectory("chord"),
    "timed helix off the axis": Trajectory("helix", Frame(beam=(-2.0, 1.25)), 0.05),
}
every_trajectory = pytest.mark.parametrize("trajectory", TRAJECTORIES.values(), ids=TRAJECTORIES)


def hits_for(trajectory, count=400):
    """As `random_hits`, with times; between planes, straight tracks along x."""
    random, hits = np.random.default_rng(5), random_hits(count)
    particle, layer = np.divmod(np.arange(count), len(RADII))
    if trajectory.frame.is_planar:
        y, z, slope_y, slope_z = random.normal(0, [5, 5, 0.05, 0.05], (count, 4))[particle].T
        x = RADII[layer]
        hits |= columns_of(x, *random.normal([y + slope_y * x, z + slope_z * x], 0.02), layer)
    return hits | {"t": np.float32(random.normal(0, 0.2, count)[particle] + RADII[layer] / LIGHT)}


def located(context, hits, trajectory):
    graph, gate = graph_of(context, hits), replace(gate_model(), trajectory=trajectory).upload(context)
    return graph, gate, gate.locate(context, graph.hits)


@every_trajectory
def test_hits_are_moved_into_the_frame(context, trajectory):
    hits = hits_for(trajectory)
    found = located(context, hits, trajectory)[2]
    (bu, bv), x, y, z = trajectory.frame.beam, *(hits[name].astype(float) for name in "xyz")
    u, v, w = (y - bu, z - bv, x) if trajectory.frame.is_planar else (x - bu, y - bv, z)
    np.testing.assert_allclose(context.download(found.points).T, [u, v, w, np.hypot(u, v)], atol=1e-4)
    if found.across is not None:
        expected = u / 1024 if trajectory.frame.is_planar else np.arctan2(v, u)
        np.testing.assert_allclose(context.download(found.across), expected, atol=3e-5)


def test_a_chord_is_measured_as_on_paper():
    context, trajectory = ExecutionContext("cpu"), Trajectory("chord", Frame("planes"), 0.05)
    hits = columns_of(np.array([3.0, 3.0]), np.array([4.0, 10.0]), np.array([20.0, 28.0]), [0, 1])
    graph, _, found = located(context, hits | {"t": np.float32([1.0, 0.5])}, trajectory)
    (edge,) = measure_edges(found, graph.hits["phi"], np.array([[0], [1]]), context)
    expected = {"d0": 3, "z0": 20 - 4 / 0.75, "slope_x": 0, "slope_y": 0.75, "delay": 0.5 - 10 / LIGHT, "curvature": 0}
    assert {name: edge[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@every_trajectory
def test_the_search_finds_what_the_windows_hold(context, trajectory):
    hits, bounds = hits_for(trajectory), open_bounds(len(PAIRS))
    bounds[:, [columns.MAX_DPHI, columns.MAX_CURVATURE, columns.MAX_D0]] = 0.3, 2e-3, 8
    bounds[:, [columns.MIN_Z0, columns.MAX_Z0, columns.MIN_DELAY, columns.MAX_DELAY]] = -80, 100, -0.1, 0.2
    bounds[:, columns.MIN_SLOPE_X :] = -0.08, 0.06, 0.004, -0.05, 0.09, -0.001
    graph, _, found = located(context, hits, trajectory)
    windows = replace(windows_model(), bounds=bounds).upload(context)
    edges = context.download(doublets(context, found, graph.hits["phi"], windows))

    on_layer = [np.flatnonzero(hits["layer_id"] == layer) for layer in range(len(RADII))]
    tried = np.hstack([np.reshape(np.meshgrid(on_layer[a], on_layer[b]), (2, -1)) for a, b in PAIRS])
    tests = window_tests(measure_edges(found, graph.hits["phi"], tried, context), bounds[0 * tried[0]], trajectory)
    passes = np.array([test.passes for test in tests])
    assert sorted(edges.T.tolist()) == sorted(tried[:, passes.all(axis=0)].T.tolist())
    assert edges.shape[1] > 100
    assert (~passes).any(axis=1).sum() == 3 + trajectory.frame.is_planar + trajectory.is_timed


def test_the_kinks_of_straight_tracks_between_planes_are_small(context):
    trajectory = TRAJECTORIES["planes"]
    hits, first = hits_for(trajectory), np.arange(0, 400, len(RADII))
    _, gate, found = located(context, hits, trajectory)
    inner, outer = (bearings_by_edge(context, found, context.upload(first + np.c_[[k, k + 1]]), gate) for k in (0, 1))
    slopes = [(hits[name][first + 1] - hits[name][first]) / (RADII[1] - RADII[0]) for name in "yz"]
    np.testing.assert_allclose(inner[1, :2], np.arctan(slopes), atol=1e-3)
    assert abs(inner[1, :2] - outer[0, :2]).max() < 5e-3


@every_trajectory
def test_the_twins_give_the_cpus_line_graph(twins, trajectory):
    def arrays(context):
        graph = graph_of(context, hits_for(trajectory), random_edges(700, hits=400))
        line = LineGraph.of(graph, replace(gate_model(), trajectory=trajectory).upload(context), 4, context)
        return context.download_all([line.inputs, *(part for each in line.triplets for part in vars(each).values())])

    for found, expected in zip(arrays(twins), arrays(ExecutionContext("cpu")), strict=True):
        assert len(expected) > 100
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_a_timed_model_refuses_hits_without_times(context):
    with pytest.raises(EventError, match="no column t"):
        located(context, random_hits(10), TRAJECTORIES["timed planes"])


def test_a_hit_gets_the_nearest_layer_within_reach(context):
    x = np.array([100.0, 101.5, 103.1, 107.9, 108.1, 92.0])
    hits = graph_of(context, columns_of(x, 0 * x, np.array([0, 0, 0, 0, 0, 500.0]), [0] * 6)).hits
    extents = context.upload(np.float32([[0, 1e30, 99, 101], [0, 1e30, 105, 105]]))
    assert context.download(nearest_layers(context, hits, ALONG_X, extents, 3.0)).tolist() == [0, 0, 1, 1, -1, -1]
