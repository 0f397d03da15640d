"""A run small enough to follow on paper: four particles of four hits, and a ready graph with known scores."""

import numpy as np
import pytest

from gnnpipe.event import Event
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.run.dump import write_dump
from tests.evaluation.toy import toy_event
from tests.inspection.small_run import STAGES, gnnpipe, save_windows, small_event, small_graph


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Only to be read: `dumped`, `plain` (no dumps) and `tight` (cut 0.85), with their `events` and `graph`."""
    folder = tmp_path_factory.mktemp("runs")
    event, truth = small_event()
    write_event(folder / "events", event)
    write_truth(folder / "events", event.number, truth)
    write_dump(folder / "graph", small_graph(event), event=event.number, stage=99, stage_type="mine")
    (folder / "config.yaml").write_text(STAGES)
    options = {"dumped": ["--dump"], "plain": [], "tight": ["--dump", "--set", "stages.cut[b].cut=0.85"]}
    for name, words in options.items():
        paths = ["--input", folder / "graph", "--output", folder / name]
        gnnpipe("run", folder / "config.yaml", *paths, "--device", "cpu", *words)
    return folder


@pytest.fixture
def folder(tmp_path):
    """A run on three radial tracks: a straight one, one with a kink, and one from outside the windows."""
    event, truth = toy_event(np.repeat([1, 2, 3], 3))
    point = np.tile([50, 100, 150], 3) * np.exp(1j * np.repeat([0, 1, 2], 3))
    z = np.array([0, 0, 0, 0, 0, 30, 500, 500, 500.0])
    write_event(tmp_path / "events", Event(0, {**event.hits, "x": point.real, "y": point.imag, "z": z}))
    write_truth(tmp_path / "events", 0, truth)
    save_windows(tmp_path)
    (tmp_path / "config.yaml").write_text(
        "stages: [{type: layer_graph, windows: windows.npz}, {type: connected_components}]"
    )
    paths = ["--input", tmp_path / "events", "--output", tmp_path / "out"]
    gnnpipe("run", tmp_path / "config.yaml", *paths, "--dump", "--device", "cpu")
    return tmp_path


@pytest.fixture
def save(tmp_path):
    def saved(name, values):
        (path := tmp_path / f"{name}.npy").parent.mkdir(exist_ok=True)
        np.save(path, values)
        return path

    return saved
