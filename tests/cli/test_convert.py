"""Converted events are the events, with their shapes and their truth."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from gnnpipe import EventError, Graph, read_events
from gnnpipe.graph.hits import with_cluster_features
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.tensor import ExecutionContext
from tests.io.readers.test_formats import SAMPLES
from tests.support.hazards import gnnpipe
from tests.toy import Project, toy_event

DEMO = Path(__file__).parents[2] / "data/demo"


@pytest.fixture(autouse=True)
def _leave_the_threads_alone(monkeypatch):
    monkeypatch.setattr("gnnpipe.tensor.threads.limit_threads", lambda count: None)


def check_same(source, converted):
    context, ours = ExecutionContext("cpu"), find_labelled(converted)
    for theirs, own in zip(find_labelled(source), ours, strict=False):
        for with_cells in (True, False):
            pairs = (each.read(with_cells=with_cells) for each in (own, theirs))
            found, expected = ((Graph.from_event(event, context).snapshot(context), truth) for event, truth in pairs)
            np.testing.assert_equal([own.number, *map(asdict, found)], [theirs.number, *map(asdict, expected)])
    return ours


def test_the_stages_get_the_same_hits_and_shapes_and_evaluation_the_same_truth(tmp_path):
    assert gnnpipe("convert", DEMO, tmp_path, "--events", "0-1").stdout == "Events: 2 done.\n"
    assert check_same(DEMO, tmp_path)[0].read()[0].hits["size_u"].min() == 1


@pytest.mark.parametrize("name", ["root_spacepoints", "edm4hep", "lists", "table", "spacepoints", "pyg"])
def test_other_formats(tmp_path, name):
    (events := tmp_path / "events").mkdir()
    SAMPLES[name](events)
    gnnpipe("convert", "--input", events, "--output", tmp_path / "out")
    check_same(events, tmp_path / "out")


@pytest.mark.parametrize("sample", ["test", "timed-test"])
def test_shared_hits_times_and_the_particles_own_columns(shared, tmp_path, sample):
    events = shared / "data/velo" / sample
    gnnpipe("convert", events, tmp_path, "--set", "limits.max_hits=99999", "--events", find_labelled(events)[0].number)
    event, truth = check_same(events, tmp_path)[0].read()
    assert truth.link_hit_id is not None
    assert "t" in event.hits if sample == "timed-test" else truth.particles.columns


def test_cluster_features_are_stored_on_request_and_truth_is_left_out(tmp_path):
    gnnpipe("convert", DEMO, tmp_path, "--events", 0, "--cluster-features", "--no-truth")
    expected = with_cluster_features(next(read_events(DEMO)), ["leta"]).hits
    np.testing.assert_array_equal(next(read_events(tmp_path)).hits["leta"], expected["leta"])
    assert [path.name for path in tmp_path.iterdir()] == ["event000000000.parquet"]


def test_a_rerun_does_what_is_missing_and_refuses_other_events(tmp_path):
    project, out = Project(tmp_path), tmp_path / "converted"
    (project.events / "event000000002-hits.csv").write_text("x\n")
    result = gnnpipe("convert", project.events, out, status=1)
    assert ("2 done, 1 failed" in result.stdout, "event000000002 failed" in result.stderr) == (True, True)
    write_event(project.events, toy_event(2, 2))
    assert "1 done, 2 skipped" in gnnpipe("convert", project.events, out).stdout
    project.run()
    project.run("--input", out, "--output", tmp_path / "again")
    assert project.tracks_bytes(tmp_path / "again") == project.tracks_bytes()
    write_event(project.events, toy_event(3, 9))
    assert "--overwrite" in gnnpipe("convert", project.events, out, status=2).stderr
    assert "3 done" in gnnpipe("convert", project.events, out, "--overwrite").stdout
    assert "holds the input" in gnnpipe("convert", out, out, status=2).stderr


def test_a_users_truth_is_not_replaced(tmp_path):
    own = tmp_path / "out/truth/particles/event000000001.parquet"
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    assert str(own) in gnnpipe("convert", Project(tmp_path).events, tmp_path / "out", status=2).stderr
    assert own.read_text() == "mine"


def test_damage_is_noticed(tmp_path):
    gnnpipe("convert", DEMO, tmp_path, "--events", "0-1")
    first, second = find_labelled(tmp_path)
    shutil.copy(tmp_path / "truth/hits" / second.path.name, tmp_path / "truth/hits" / first.path.name)
    with pytest.raises(EventError, match="another event's hits"):
        first.read()
    content = bytearray(second.path.read_bytes())
    content[len(content) // 3] ^= 1
    second.path.write_bytes(content)
    with pytest.raises(EventError, match="truncated or damaged"):
        second.read()
