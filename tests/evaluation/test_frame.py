from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.evaluation.frame import measure_frame
from gnnpipe.frame import Frame
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation.settings import TelescopeSettings
from gnnpipe.simulation.telescope import simulate_telescope
from tests.training.barrel import barrel_event


def telescope(**settings):
    return [simulate_telescope(TelescopeSettings(**settings), number) for number in range(3)]


def moved(labelled, matrix, shift=(0, 0, 0)):
    for event, truth in labelled:
        points = np.column_stack([event.hits[name] for name in "xyz"]) @ np.transpose(matrix) + shift
        particles = replace(truth.particles, momentum=truth.particles.momentum @ np.transpose(matrix))
        hits = event.hits | dict(zip("xyz", points.T.astype(np.float32), strict=True))
        yield replace(event, hits=hits), replace(truth, particles=particles)


@pytest.mark.parametrize(
    ("axis", "dipole", "field"),
    [("z", 0, (0, 0, 0)), ("z", 1, (0, 1, 0)), ("x", -0.5, (0, -0.5, 0)), ("y", 2, (0, 0, 2))],
)
def test_a_telescope_shows_its_axis_and_its_field(axis, dipole, field):
    frame = measure_frame(telescope(axis=axis, dipole=dipole))
    assert (frame.layout, frame.flight, frame.axis) == ("planes", "forward", tuple(name == axis for name in "xyz"))
    assert frame.field == pytest.approx(field, abs=0.02)


@pytest.mark.parametrize("angle", [0.4, np.pi])
def test_a_turned_telescope_is_followed(angle):
    cosine, sine = np.cos(angle), np.sin(angle)
    frame = measure_frame(moved(telescope(dipole=1), [[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]]))
    assert (*frame.axis, *frame.field) == pytest.approx((sine, 0, cosine, 0, 1, 0), abs=0.02)


def test_no_field_is_invented_without_momenta():
    def blind(truth):
        return replace(truth, particles=replace(truth.particles, momentum=np.nan * truth.particles.momentum))

    assert measure_frame((event, blind(truth)) for event, truth in telescope(dipole=1)).field is None


@pytest.mark.parametrize("beam", [(0, 0), (-2, 1.2)])
def test_a_barrel_shows_its_beam_and_its_field(beam):
    frame = measure_frame(moved(map(barrel_event, range(8)), np.eye(3), (*beam, 0)))
    assert (frame.layout, frame.flight) == ("barrel", "outward")
    assert (*frame.beam, *frame.field) == pytest.approx((*beam, 0, 0, 2), abs=0.1)


def test_the_velo_has_collisions_between_its_planes(shared):
    frame = measure_frame(source.read() for source in find_labelled(shared / "data/velo/train")[:20])
    assert frame == Frame("planes", field=(0, 0, 0))


def test_no_events_give_the_default():
    assert measure_frame([]) == Frame()
