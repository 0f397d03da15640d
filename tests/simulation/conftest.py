import pytest

from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation.detector import Detector
from gnnpipe.simulation.events import simulate_event
from gnnpipe.simulation.settings import Settings


@pytest.fixture(scope="session")
def detector():
    return Detector()


@pytest.fixture(scope="session")
def simulated(detector):
    """A full event in TrackML's conditions, with its truth."""
    return simulate_event(detector, Settings(field="solenoid", beam="wide"), 0)


@pytest.fixture(scope="session")
def real(shared):
    return find_labelled(shared / "data/trackml/full")[0].read()
