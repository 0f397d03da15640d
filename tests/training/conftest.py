import pytest

from tests.models.outside.test_plugins import forget_plugins
from tests.training.barrel import write_barrel
from tests.training.test_train import gnnpipe


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A folder with four small events in `events`, and their windows in `graph/windows.npz`."""
    folder = tmp_path_factory.mktemp("small")
    write_barrel(folder / "events", range(4))
    (folder / "graph.yaml").write_text(
        "{device: cpu, train: {augment: false}, stages: [{type: layer_graph, name: graph, windows: windows.npz}]}"
    )
    gnnpipe("train", folder / "graph.yaml", "--input", folder / "events", "--output", folder / "graph")
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory whose plugins are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    forget_plugins(tmp_path)
