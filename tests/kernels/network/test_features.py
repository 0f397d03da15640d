"""Cluster shapes against edges, and a classifier's inputs."""

import numpy as np
import pytest

from gnnpipe.event import SHAPE_COLUMNS
from gnnpipe.kernels.edges.doublets import ShapeCheck, doublets
from gnnpipe.kernels.edges.shapes import SPREAD, packed_shapes, shape_residuals
from gnnpipe.tensor import ExecutionContext
from tests.support.barrel import (
    SIZES,
    columns_of,
    exact_helices,
    gate_model,
    line_graph_of,
    located,
    random_edges,
    random_hits,
    windows_model,
)


def shapes_of(context, hits, edges):
    """The packed shapes and the residuals."""
    columns, gate, found = located(context, hits)
    shapes, edge_index = packed_shapes(context, columns, found.layer, gate.response), context.upload(edges)
    return context.download_all([shapes, shape_residuals(context, found, shapes, edge_index)])


def exact_residuals(hits, edges):
    curvature, arc, _ = exact_helices(hits, edges)
    columns = []
    for hit in edges:
        heading = hits["phi"][hit] + np.arcsin(np.clip(curvature * hits["r"][hit] / 2, -1, 1))
        direction = np.array([np.cos(heading), np.sin(heading), np.diff(hits["z"][edges], axis=0)[0] / arc])
        u, v, sizes = np.split(np.array([hits[name][hit] for name in SHAPE_COLUMNS], np.float64), [3, 6])
        normal = np.cross(u, v, axis=0) / 6
        depth, drift = gate_model().response[hits["layer_id"][hit]].T
        for axis, size in zip((depth * u - drift * normal, depth * v), sizes, strict=True):
            extent = np.abs((axis * direction).sum(axis=0) / ((normal * direction).sum(axis=0) + 1e-30))
            columns.append((size > 0) * (size - 1 - extent) / (1 + SPREAD * extent))
    return np.transpose(columns)


def inputs_of(context, hits, edges):
    graph = line_graph_of(context, hits, edges)
    return context.download_all([graph.inputs, graph.pairs])


@pytest.mark.parametrize("count", SIZES)
def test_residuals(context, count):
    hits, edges = random_hits(max(count, 5)), random_edges(count, hits=max(count, 5))
    _, residuals = found = shapes_of(context, hits, edges)
    np.testing.assert_equal(found, shapes_of(ExecutionContext(), hits, edges))
    gentle = np.abs(exact_helices(hits, edges)[0]) < 2e-3
    np.testing.assert_allclose(residuals[gentle], exact_residuals(hits, edges)[gentle], atol=2e-3)


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("left_out", [(), SHAPE_COLUMNS], ids=["shapes", "no-shapes"])
def test_the_search_keeps_the_edges_whose_residuals_are_within_limits(context, count, left_out):
    hits, model = {name: column for name, column in random_hits(count).items() if name not in left_out}, windows_model()
    columns, gate, found = located(context, hits)
    check = ShapeCheck(packed_shapes(context, columns, found.layer, gate.response), context.upload(model.shape_limits))
    edges, fitting = (
        context.download(doublets(context, found, columns["phi"], model.upload(context), check=each))
        for each in (None, check)
    )
    residuals = shapes_of(context, hits, edges)[1]
    low, high = model.shape_limits[hits["layer_id"][edges.T]].reshape(-1, 4, 2).transpose(2, 0, 1)
    np.testing.assert_array_equal(fitting, edges[:, ((low <= residuals) & (residuals <= high)).all(axis=1)])
    assert fitting.size == edges.size if left_out or count < 2 else 0 < fitting.size < edges.size


@pytest.mark.parametrize("count", SIZES)
def test_inputs_are_the_cpus_to_the_bit(context, count):
    hits, edges = random_hits(200), random_edges(count)
    hits["layer_id"][::9] = 5
    inputs, pairs = inputs_of(context, hits, edges)
    np.testing.assert_array_equal(inputs, inputs_of(ExecutionContext(), hits, edges)[0])
    np.testing.assert_array_equal(pairs, gate_model().pair_table()[tuple(hits["layer_id"][edges])])
    assert count < 2 or inputs.std(axis=0).all()


def test_inputs_describe_the_helix_and_the_crowd(context):
    hits, edges = random_hits(200), random_edges(500)
    inputs = inputs_of(context, hits, edges)[0]
    curvature, arc, _ = exact_helices(hits, edges)
    crowds = [np.bincount(hit)[hit] ** 0.25 for hit in edges]
    expected = np.column_stack([*np.sqrt(hits["r"][edges]), np.sqrt(arc), np.abs(curvature), *crowds])
    np.testing.assert_allclose(inputs[:, [0, 1, 4, 5, 14, 15]], expected, rtol=2e-2, atol=1e-7)


def test_loops_coincident_hits_and_the_beam_line_give_finite_values(context):
    hits = random_hits(6) | columns_of([0, 0, 50, 50, 50, -50], [0] * 6, [0, 9, 0, 0, 9, 0], [0, 1, 1, 2, 2, 3])
    graph = line_graph_of(context, hits, np.indices((6, 6)).reshape(2, -1))
    for values in context.download_all([graph.inputs, *(links.kinks for links in graph.triplets)]):
        assert values.size
        assert np.isfinite(values).all()
