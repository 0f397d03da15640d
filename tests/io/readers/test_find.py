from pathlib import Path

import numpy as np
import pytest

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.run.dump import dump_folder, write_dump
from gnnpipe.io.snapshot import Snapshot


def touch(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()
    return folder


@pytest.fixture
def run(tmp_path):
    graph = Snapshot({"hit_id": np.arange(2), "r": np.float32([1, 2])}, ("r",), np.array([[0], [1]]))
    for event in (3, 8):
        for stage, stage_type in ((0, "layer_graph"), (2, "sigmoid")):
            folder = dump_folder(tmp_path, event, stage, stage_type)
            write_dump(folder, graph, event=event, stage=stage, stage_type=stage_type)
    return tmp_path


@pytest.mark.parametrize(
    ("path", "numbers"),
    [
        ("", [9, 10]),
        ("*", [9, 10]),
        ("*-hits.csv", [9]),
        ("event9-hits.csv", [9]),
        ("event9-truth.csv", [9]),
        ("event10", [10]),
    ],
)
def test_folders_files_and_globs(tmp_path, path, numbers):
    touch(tmp_path, "event9-hits.csv", "event9-truth.csv", "event10-hits.csv.gz", "._event9-hits.csv", "detectors.csv")
    sources = find_inputs(tmp_path / path)
    assert [(source.number, source.is_graph) for source in sources] == [(number, False) for number in numbers]


def test_a_folder_named_like_a_glob_is_taken_as_it_is(tmp_path):
    assert find_inputs(touch(tmp_path / "run [1]", "event5-hits.csv"))[0].name == "event000000005"


def test_events_without_numbers_take_their_sorted_position(tmp_path):
    touch(tmp_path, "b-hits.csv", "a-hits.csv", "mine.csv")
    assert [(s.number, s.path.name) for s in find_inputs(tmp_path)] == [(0, "a-hits.csv"), (1, "b-hits.csv")]
    assert [s.number for s in find_inputs(tmp_path / "mine.csv")] == [0]


def test_two_inputs_with_one_number_are_both_named(tmp_path):
    with pytest.raises(ConfigError, match=r"event01-hits.csv and .*event1-hits.csv.gz are both event 1"):
        find_inputs(touch(tmp_path, "event01-hits.csv", "event1-hits.csv.gz"))


@pytest.mark.parametrize(("path", "cause"), [("", "no events"), ("notes.txt", "no events"), ("x*", "no such file")])
def test_nothing_to_read(tmp_path, path, cause):
    with pytest.raises(ConfigError, match=cause):
        find_inputs(touch(tmp_path, "notes.txt") / path)


@pytest.mark.parametrize(
    ("path", "numbers"),
    [("", [3, 8]), ("dump", [3, 8]), ("dump/*/*", [3, 8]), ("dump/*8", [8]), ("dump/event000000003", [3])],
)
def test_the_dump_before_a_stage_is_chosen(run, path, numbers):
    sources = find_inputs(run / path, before_stage=3)
    assert [(s.number, s.is_graph, s.stage, s.stage_type) for s in sources] == [
        (n, True, 2, "sigmoid") for n in numbers
    ]


def test_a_moved_dump_keeps_its_event_and_stage(run):
    (source,) = find_inputs((run / "dump/event000000008/02-sigmoid").rename(run / "moved"))
    assert (source.number, source.stage, source.read().edge_index.tolist()) == (8, 2, [[0], [1]])


@pytest.mark.parametrize(("stage", "cause"), [(None, "dumps of 2 stages"), (2, "no dump of stage 1"), (0, "stage 0")])
def test_an_unclear_choice_says_what_to_pass(run, stage, cause):
    with pytest.raises(ConfigError, match=rf"{cause}.*--from with a stage that follows a dumped one \(0, 2\)"):
        find_inputs(run, before_stage=stage)


def test_a_broken_dump_fails_only_when_read(run):
    (run / "dump/event000000003/02-sigmoid/meta.json").write_text("{")
    broken, whole = find_inputs(run, before_stage=3)
    assert (broken.number, broken.stage, whole.read().feature_names) == (3, 2, ("r",))
    with pytest.raises(EventError, match=r"meta\.json: truncated"):
        broken.read()


def test_bare_graphs_named_like_dumps_are_separate_events(tmp_path):
    for name in ("01-first", "02-second", ".partial-1"):
        touch(tmp_path / name, "node_features.npy", "edge_index.npy")
    assert [(source.number, source.stage) for source in find_inputs(tmp_path)] == [(0, None), (1, None)]


def test_listing_opens_only_the_first_of_many_events(tmp_path, monkeypatch):
    for number in range(50):
        for part in ("hits", "cells", "truth"):
            (tmp_path / f"event{number}-{part}.csv").write_text("hit_id,x,y,z\n")
    opened, original = set(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *mode: opened.add(path.name) or original(path, *mode))
    sources = find_inputs(tmp_path)
    assert (len(sources), opened) == (50, {"event0-hits.csv"})
    assert [file.name for file in sources[7].files()] == ["event7-hits.csv", "event7-cells.csv"]


def test_a_run_with_dumps_is_not_taken_for_its_own_graph_files(run):
    (run / "event000000003-gnn-graph.csv").write_text("edge0,edge1,weight\n0,1,1\n")
    with pytest.raises(ConfigError, match="dumps of 2 stages"):
        find_inputs(run, graphs=True)
