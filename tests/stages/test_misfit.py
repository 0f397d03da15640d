"""Events that mostly do not fit the model fail, those that partly fit get a warning, and the others get neither."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gnnpipe import Pipeline, load_config
from gnnpipe.config.paths import shipped_configs
from gnnpipe.errors import MisfitError, collect_notes
from gnnpipe.graph import Graph
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.events.group import Group
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.models.windows import WindowsModel
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.misfit import LayerCheck
from gnnpipe.tensor import ExecutionContext

DEMO = Path(__file__).resolve().parents[2] / "data/demo"


def first_event(path):
    return find_labelled(path)[0].read(with_cells=False)[0]


@pytest.fixture(scope="module")
def demo():
    return first_event(DEMO)


def misplaced(event, context=None, extents=None):
    context, path = context or ExecutionContext("cpu"), load_config("trackml").stages[0].windows
    model = WindowsModel.load(path)
    with context, applying_limits(Limits(max_misfit=1)), collect_notes() as notes:
        columns = Graph.from_event(event, context).hits
        extents = model.extents if extents is None else extents
        check, group = LayerCheck(model.gate.layers, extents, path, context), Group.of(context, columns)
        hits = locate_hits(context, columns, context.upload(model.gate.layers))
        with check.during(columns, hits, group, context, note_unknown=False):
            pass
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


def tracks_of(event, name="trackml-fast", *changes):
    return Pipeline(load_config(name, ["device=cpu", *changes])).run(event)


def test_another_detector_fails(shared, caplog):
    with pytest.raises(MisfitError, match=r"does not fit the model.*gnnpipe train.*--set limits.max_misfit=1"):
        tracks_of(first_event(shared / "data/colliderml"))
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda event: scaled(event, 0.1), "if they were in cm"),
        (lambda event: scaled(event, 1.3), "another detector"),
        (lambda event: replace(event, hits=event.hits | {"volume_id": 0 * event.hits["volume_id"]}), "volume_id"),
    ],
)
def test_an_event_that_does_not_fit_fails_unless_the_key_is_set(demo, caplog, change, words):
    event = change(some_hits(demo, slice(None, None, 10)))
    with pytest.raises(MisfitError, match=words):
        tracks_of(event)
    assert len(tracks_of(event, "trackml-fast", "limits.max_misfit=1").hit_id) == len(event)
    assert sum(words in message for message in caplog.messages) == 1


def test_a_model_of_a_small_part_of_the_detector_works_and_warns_once(demo, caplog):
    is_pixel = demo.hits["volume_id"] < 10
    event = some_hits(demo, ~is_pixel | (np.arctan2(demo.hits["y"], demo.hits["x"]) > 2))
    assert (event.hits["volume_id"] < 10).mean() < 0.2
    assert len(tracks_of(event, "trackml-pixels")) > 100
    (message,) = caplog.messages
    assert "was not trained on" in message
    assert "another detector" not in message


def test_a_narrower_training_sample_is_not_another_detector(demo):
    barrel = some_hits(demo, np.isin(demo.hits["volume_id"], [8, 13, 17]))
    central = WindowsModel.load(load_config("trackml").stages[0].windows).extents * [1, 1, 0.1, 0.1]
    message = misplaced(barrel, extents=central)
    assert int(message.partition("% of the hits lie further along their layers")[0]) > 50
    assert "another detector" not in message


def test_a_few_hits_outside_the_trained_part_do_not_fail(demo):
    assert len(tracks_of(some_hits(demo, np.flatnonzero(demo.hits["volume_id"] > 10)[:8]), "trackml-pixels")) == 0
