import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.event import SHAPE_COLUMNS, Event
from gnnpipe.inspection.rerun import graph_parts
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.run.dump import dump_folder, read_dump
from gnnpipe.models.line_graph.file import GateModel
from gnnpipe.models.windows import WindowsModel
from tests.evaluation.toy import toy_event

STAGES = "stages: [{type: layer_graph, windows: windows.npz}, {type: connected_components}]"


def save_windows(folder, max_z0=100):
    layers, pairs = (1 << 32) + np.arange(1, 4), np.array([[0, 1], [1, 2]], np.int32)
    gate = GateModel(
        layers, pairs, np.full((3, 2, 4), 1e-5, np.float32), 10, np.tile(np.float32([1, 0]), (len(layers) + 1, 1))
    )
    bounds = np.array([[0.1, 0.01, -max_z0, max_z0, 0, 1000, -1000, 1000]] * 2, np.float32)
    WindowsModel(bounds, np.tile(np.float32([-1, 1]), (4, 2, 1)), gate).save(folder / "windows.npz")


def invoke(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.stdout


def budget(folder, *options):
    figures = json.loads(invoke("evaluate", folder / "events", folder / "out", "--json", *options))["budget"]
    return {place["cause"]: place["lost"]["all"] for place in figures["losses_0"]["places"]}, figures["notes"]


@pytest.fixture
def folder(tmp_path):
    """A run on three radial tracks: a straight one, one with a kink, and one from outside the windows."""
    event, truth = toy_event(np.repeat([1, 2, 3], 3))
    point = np.tile([50, 100, 150], 3) * np.exp(1j * np.repeat([0, 1, 2], 3))
    z = np.array([0, 0, 0, 0, 0, 30, 500, 500, 500.0])
    write_event(tmp_path / "events", Event(0, {**event.hits, "x": point.real, "y": point.imag, "z": z}))
    write_truth(tmp_path / "events", 0, truth)
    save_windows(tmp_path)
    (tmp_path / "config.yaml").write_text(STAGES)
    paths = ["--input", tmp_path / "events", "--output", tmp_path / "out"]
    invoke("run", tmp_path / "config.yaml", *paths, "--dump", "--device", "cpu")
    return tmp_path


def test_the_windows_are_told_from_the_gate(folder):
    assert budget(folder) == ({"windows": 1, "gate": 1}, [])
    assert budget(folder, "--no-replay")[0] == {"graph": 2}


def test_shapes_are_a_part_of_their_own_where_the_hits_have_them(folder):
    dump = read_dump(dump_folder(folder / "out", 0, 0, "layer_graph"))
    is_kinked = np.isin(dump.hits["hit_id"], [3, 4, 5])
    values = {"u_y": 1, "v_z": 1, "size_u": 30 * is_kinked, "size_v": is_kinked}
    shapes = {name: np.full(9, values.get(name, 0), np.float32) for name in SHAPE_COLUMNS}
    parts = graph_parts(folder / "out", 0, replace(dump, hits={**dump.hits, **shapes}))
    assert [(name, edges.shape[1]) for name, edges in parts.items()] == [("windows", 4), ("shapes", 2), ("gate", 2)]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda folder: (folder / "windows.npz").unlink(), "windows.npz is missing"),
        (lambda folder: save_windows(folder, max_z0=900), "windows.npz has changed"),
        (lambda folder: (folder / "out/config.yaml").unlink(), "config.yaml cannot be read"),
        (lambda folder: (folder / "out/config.yaml").write_text("stages: 3"), "does not describe"),
        (lambda folder: (folder / "out/records/run.json").unlink(), "run.json is missing"),
    ],
)
def test_without_the_runs_own_model_the_parts_are_reported_together(folder, damage, reason):
    damage(folder)
    losses, (note,) = budget(folder)
    assert losses == {"graph": 2}
    assert reason in note
