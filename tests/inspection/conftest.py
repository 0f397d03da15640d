"""A run small enough to follow on paper: four particles of four hits, and a ready graph with known scores."""

import numpy as np
import pytest

from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.run.dump import write_dump
from tests.inspection.small_run import STAGES, gnnpipe, small_event, small_graph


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
def save(tmp_path):
    def saved(name, values):
        (path := tmp_path / f"{name}.npy").parent.mkdir(exist_ok=True)
        np.save(path, values)
        return path

    return saved
