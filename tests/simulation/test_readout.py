import numpy as np
import pytest

from gnnpipe.simulation.detector import Crossings
from gnnpipe.simulation.readout import Readout, cells_crossed


def crossing(geometry, volume, uv, slope, count=2000):
    """Parallel tracks through the first module of a volume, spread over a millimetre. `slope` is (du/dw, dv/dw)."""
    rows = np.full(count, np.argmax(geometry.volume_id == volume))
    direction = np.append(slope, 1) @ geometry.axes[rows[0]] / np.linalg.norm([*slope, 1])
    position = geometry.to_global(rows, uv + np.random.default_rng(0).uniform(-0.5, 0.5, (count, 2)))
    return Crossings(np.arange(count), rows, position, np.tile(direction, (count, 1)))


def extents(clusters):
    return np.array([np.ptp(cells, axis=0) + 1 for cells in np.split(clusters.channel, starts(clusters))])


def starts(clusters):
    return np.flatnonzero(np.diff(clusters.hit)) + 1


def test_cells_crossed_on_paper():
    segment, channel, share = cells_crossed(np.array([[0.5, 0.2], [3.5, 3.5]]), np.array([[2.5, 1.2], [3.5, 3.5]]))
    assert segment.tolist() == [0, 0, 0, 0, 1]
    assert channel.tolist() == [[0, 0], [1, 0], [2, 0], [2, 1], [3, 3]]
    assert share == pytest.approx([0.25, 0.5, 0.05, 0.2, 1])


@pytest.mark.parametrize(
    ("volume", "slope", "size", "depth"),
    [
        (7, (0, 0), (1, 1), 0.3),
        (7, (0.5, -0.75), (4, 5), 0.3),
        (8, (0.12, 3), (1, 9), 0.15),  # Along the charge's drift, ...
        (8, (-0.12, -3), (1.72, 9), 0.15),  # ... and against it.
    ],
)
def test_a_clusters_size_and_charge_follow_the_path_in_the_sensor(detector, volume, slope, size, depth):
    crossings = crossing(detector.geometry, volume, 0, slope)
    clusters = Readout(detector.geometry, channels=True).measure(np.random.default_rng(1), crossings)
    assert extents(clusters).mean(axis=0) == pytest.approx(size, abs=0.04)
    assert clusters.value.sum() / len(clusters) == pytest.approx(depth * np.linalg.norm([*slope, 1]), rel=0.01)
    assert np.abs(clusters.position - crossings.position).max() < 0.06


def test_a_cluster_ends_at_its_modules_edge(detector):
    crossings = crossing(detector.geometry, 8, np.array([0, 35.5]), (0, 8))
    clusters = Readout(detector.geometry, channels=True).measure(np.random.default_rng(1), crossings)
    assert clusters.channel[:, 1].max() == 72 / 0.05625 - 1
    assert extents(clusters)[:, 1].min() < 13


def test_only_trackmls_read_out_misses_grazing_particles(detector):
    crossings = crossing(detector.geometry, 8, 0, (0, 11), count=1)
    steeper = crossings._replace(direction=crossing(detector.geometry, 8, 0, (0, 9), count=1).direction)
    trackml, smearing = (Readout(detector.geometry, channels=channels) for channels in (True, False))
    assert [trackml.responds(crossings), trackml.responds(steeper), smearing.responds(crossings)] == [False, True, True]
