"""Events that do not fit the model are warned of, and no others."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gnnpipe import load_config
from gnnpipe.config.paths import shipped_configs
from gnnpipe.errors import collect_notes
from gnnpipe.graph import Graph
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.models.windows import WindowsModel
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.misfit import note_misplaced_hits
from gnnpipe.tensor import ExecutionContext

DEMO = Path(__file__).resolve().parents[2] / "data/demo"


def first_event(path):
    return find_labelled(path)[0].read(with_cells=False)[0]


@pytest.fixture(scope="module")
def demo():
    return first_event(DEMO)


def misplaced(event, context=None):
    context, path = context or ExecutionContext("cpu"), load_config("trackml").stages[0].windows
    model = WindowsModel.load(path)
    with context, collect_notes() as notes:
        hits = locate_hits(context, Graph.from_event(event, context).hits, context.upload(model.gate.layers))
        note_misplaced_hits(hits, model.gate.layers, model.extents, path, context)
    return "".join(note.message for note in notes)


def scaled(event, factor, axes="xyz"):
    return replace(event, hits=event.hits | {axis: (event.hits[axis] * factor).astype(np.float32) for axis in axes})


def some_hits(event, rows):
    return replace(event, hits={name: column[rows] for name, column in event.hits.items()})


def test_every_shipped_windows_file_knows_where_its_layers_are():
    stages = [stage for name in shipped_configs() for stage in load_config(name).stages]
    known = [WindowsModel.load(stage.windows).extents is not None for stage in stages if isinstance(stage, LayerGraph)]
    assert set(known) == {True}


@pytest.mark.parametrize(("factor", "unit"), [(0.1, "cm"), (0.001, "m"), (1000, "µm")])
def test_other_units_are_named(demo, context, factor, unit):
    message = misplaced(scaled(demo, factor), context)
    assert f"if they were in {unit}:" in message
    assert "gnnpipe train" in message


@pytest.mark.parametrize(("factor", "axes"), [(1.1, "xy"), (0.9, "xy"), (1.05, "z"), (-1, "z")])
def test_another_geometry_with_the_same_layer_numbers(demo, factor, axes):
    assert "another detector" in misplaced(scaled(demo, factor, axes))


def test_one_moved_layer_is_named(demo):
    moved = (demo.hits["volume_id"] == 8) & (demo.hits["layer_id"] == 4)
    assert "volume 8, layer 4 is at r 85" in misplaced(scaled(demo, np.where(moved, 1.2, 1), "xy"))


@pytest.mark.parametrize("count", [0, 1, 3, 30])
def test_tiny_events_are_judged_like_large_ones(demo, count):
    tiny = some_hits(demo, np.random.default_rng(count).choice(len(demo), count, replace=False))
    assert (misplaced(tiny), bool(misplaced(scaled(tiny, 0.1)))) == ("", count > 0)


def test_misalignment_and_a_few_stray_hits_raise_no_alarm(demo):
    assert misplaced(replace(demo, hits=demo.hits | {axis: demo.hits[axis] + 0.5 for axis in "xyz"})) == ""
    assert misplaced(scaled(demo, np.where(np.random.default_rng(0).random(len(demo)) < 0.02, 2, 1))) == ""


@pytest.mark.parametrize("sample", ["trackml/full", "trackml/pixels", "acts/current", "acts/parquet"])
def test_the_trackml_geometry_raises_no_alarm(shared, sample):
    assert misplaced(first_event(shared / "data" / sample)) == ""


def test_the_first_pass_warns_of_colliderml(shared):
    context, stage = ExecutionContext("cpu"), load_config("trackml").stages[0]
    stage.load(context)
    with context, collect_notes() as notes:
        stage(Graph.from_event(first_event(shared / "data/colliderml"), context), context)
    assert [note.key for note in notes] == ["unknown_layer_hits", "misplaced_hits"]
    assert all("DOES NOT FIT THE MODEL" in note.message and "gnnpipe train" in note.message for note in notes)
