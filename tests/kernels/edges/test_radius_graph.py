"""The radius search, against all pairs."""

import numpy as np
import pytest

from gnnpipe.errors import EventError
from gnnpipe.kernels.edges.radius_graph import ROW_MASK, NeighbourSearch, build_tree, radius_graph
from gnnpipe.limits import Limits, applying_limits


def neighbours(context, points, radius, most, queries=None):
    """Sorted rows, for each query."""
    tree = build_tree(context, context.upload(np.float32(points)))
    asked = None if queries is None else context.upload(np.float32(queries))
    search = NeighbourSearch(context, tree, radius, most, asked)
    found, starts, rows = context.download_all([search.find(), search.starts, tree.rows])
    lists = [sorted(part.tolist()) for part in np.split(found & ROW_MASK, starts[1:-1])]
    return lists if queries is not None else [lists[place] for place in np.argsort(rows)]


def all_pairs(points, radius, most):
    squares = np.zeros((len(points), len(points)), np.float32)
    for axis in points.T:
        squares += (axis[:, None] - axis) ** 2
    np.fill_diagonal(squares, np.inf)
    nearest = np.argsort(squares, axis=1, kind="stable")[:, :most]
    return [sorted(row[squares[query, row] <= np.float32(radius) ** 2].tolist()) for query, row in enumerate(nearest)]


def edges(context, points, *settings):
    return context.download(radius_graph(context, context.upload(np.float32(points)), *settings)).T.tolist()


def test_a_capped_search_keeps_the_nearest(context):
    assert neighbours(context, [[0], [0.9], [0.5], [0.1]], 1, 1)[0] == [3]
    assert neighbours(context, [[0.9], [0.5], [0.1]], np.inf, 1, queries=[[0], [7]]) == [[2], [0]]


def test_identical_points_give_neither_the_query_nor_one_too_many(context):
    assert neighbours(context, np.ones((100, 3)), 1, 2) == [[1, 2], [0, 2], *[[0, 1]] * 98]


def test_a_point_on_the_radius_is_within_it(context):
    assert edges(context, [[0, 0], [3, 4], [3, 9.001]], 5, 9) == [[0, 1]]


@pytest.mark.parametrize(
    ("count", "dims", "radius", "most"),
    [
        (2, 1, 9, 1),
        (16, 2, 1, 3),
        (17, 3, 9, 500),
        (257, 8, 3, 5),
        (600, 12, 4, 500),
        (600, 2, 0.5, 7),
        (99, 4, 1e-3, 7),
    ],
)
@pytest.mark.parametrize("step", [1e-6, 0.5], ids=["apart", "tied"])
def test_it_equals_all_pairs(context, count, dims, radius, most, step):
    points = np.float32(np.round(np.random.default_rng(count).normal(size=(count, dims)) / step) * step)
    expected = all_pairs(points, radius, most)
    assert neighbours(context, points, radius, most) == expected
    pairs = {(min(query, row), max(query, row)) for query, rows in enumerate(expected) for row in rows}
    assert edges(context, points, radius, most) == sorted(map(list, pairs))


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_points_give_no_edges(context, count):
    assert edges(context, np.zeros((count, 8)), 1, 5) == []


def test_shuffling_turns_about_half_of_the_edges(context):
    points = np.arange(500)[:, None]
    shuffled = np.array(edges(context, points, 2, 9, True))
    assert np.sort(shuffled).tolist() == edges(context, points, 2, 9)
    assert (shuffled[:, 0] > shuffled[:, 1]).mean() == pytest.approx(0.5, abs=0.06)


def test_the_edge_limit_is_checked_before_the_neighbours_are_stored(context, monkeypatch):
    with applying_limits(Limits(max_edges=45)):
        assert len(edges(context, np.zeros((10, 2)), 1, 99)) == 45
        monkeypatch.delattr(NeighbourSearch, "find")
        with pytest.raises(EventError, match=r"limits\.max_edges"):
            edges(context, np.zeros((11, 2)), 1, 99)
