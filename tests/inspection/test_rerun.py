from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.event import SHAPE_COLUMNS
from gnnpipe.inspection.rerun import graph_parts
from gnnpipe.io.run.dump import dump_folder
from gnnpipe.io.run.dump_reading import read_dump
from tests.inspection.small_run import report, save_windows


def budget(folder, *options):
    figures = report("evaluate", folder / "events", folder / "out", *options)["budget"]
    return {place["cause"]: place["lost"]["all"] for place in figures["losses_0"]["places"]}, figures["notes"]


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
