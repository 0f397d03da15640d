import numpy as np
import pytest

from gnnpipe.frame import Frame, count_planes

TILTED = (0.6, 0.0, 0.8)
HITS = {"x": np.array([3.0, 1.0]), "y": np.array([6.0, 2.0]), "z": np.array([-10.0, 20.0])}


@pytest.mark.parametrize("axis", [(0, 0, 1), (0, 0, -1), (1, 0, 0), (0, 1, 0), TILTED])
def test_the_axes_are_right_handed_and_end_with_the_beam(axis):
    axes = Frame("planes", tuple(map(float, axis))).axes
    np.testing.assert_allclose(axes @ axes.T, np.eye(3), atol=1e-12)
    assert (np.linalg.det(axes), *axes[2]) == pytest.approx((1, *axis))


@pytest.mark.parametrize(
    ("frame", "flight", "edges"),
    [
        (Frame(beam=(0, 2)), [5, 1], [5, 1]),
        (Frame("planes", beam=(0, 2)), [5, 1], [-10, 20]),
        (Frame("planes", (-1.0, 0.0, 0.0), "forward"), [-3, -1], [-3, -1]),
    ],
)
def test_outward_depends_on_the_frame(frame, flight, edges):
    assert (frame.flight_coordinate(HITS).tolist(), frame.edge_coordinate(HITS).tolist()) == (flight, edges)


@pytest.mark.parametrize("frame", [Frame(), Frame("planes", TILTED, "forward", (1.5, -2.0), (0.0, 0.5, 0.0))])
def test_a_frame_is_stored_whole(frame):
    assert Frame.from_arrays(frame.arrays()) == frame


def test_a_file_without_a_frame_is_a_barrel_and_a_damaged_frame_is_refused():
    assert Frame.from_arrays({}) == Frame()
    with pytest.raises(ValueError, match="impossible"):
        Frame.from_arrays(Frame().arrays() | {"frame_axis": np.zeros(3)})


def test_planes_are_counted_only_where_the_hits_gather_on_them():
    random = np.random.default_rng(0)
    on_planes = random.choice([0, 20, 40, 500, 520], 500) + random.normal(0, 0.1, 500)
    counts = [count_planes(w) for w in (on_planes, random.uniform(0, 500, 500), np.zeros(9), np.empty(0))]
    assert counts == [5, 0, 0, 0]
