import errno
import json
import shutil
from hashlib import sha256
from types import SimpleNamespace

import numpy as np
import pytest

from gnnpipe.batch import commit, worker
from gnnpipe.batch.identity import run_identity
from gnnpipe.batch.prepare import new_plan
from gnnpipe.batch.summary import Tally
from gnnpipe.config import load_config
from gnnpipe.errors import MisfitError
from gnnpipe.event import Event
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from gnnpipe.kernels.runtime.cache import compiling_message
from gnnpipe.tensor import Device
from tests.toy import TRACKS, toy_event, toy_stages


def test_a_run_writes_tracks_a_summary_and_a_table(project):
    result = project.run("--device", "cpu", "--all-stages")
    assert [project.tracks(number) for number in (1, 2, 3)] == [TRACKS] * 3
    summary = project.summary()
    assert [(stage["nodes"], stage["edges"]) for stage in summary["stages"]] == [(8, 8)] * 3 + [(8, 4)] * 2
    assert (summary["events"], summary["tracks"], summary["failed"], summary["device"]) == (3, 6, [], "cpu")
    assert summary["weight_hashes"] == {"stages.1.model": sha256(b"4").hexdigest()}
    assert summary["peak_memory_bytes"]["host"] > 10**7
    assert {"gnnpipe", "torch", "numba"} <= summary["versions"].keys()
    assert "the_cut (score_cut)" in result.stdout
    assert result.stderr.removeprefix(f"{compiling_message()}\n") == "3/3 events\n"
    assert not (project.out / "dump").exists()


@pytest.mark.parametrize(
    ("runs", "seconds", "expected"),
    [("a", [9], 9), ("aaaa", [9, 1, 2, 6], 2), ("aabb", [9, 1, 9, 2], 1.5), ("abc", [9, 1, 2], 1.5)],
)
def test_seconds_per_event_leaves_out_first_events(project, runs, seconds, expected):
    config = load_config(project.config)
    records = [Record(event=n, status="done", files=[], run=run, seconds=seconds[n]) for n, run in enumerate(runs)]
    plan = new_plan(config, run_identity(config), {}, "0-3", 1)
    assert Tally(reversed(records)).summary(plan)["seconds_per_event"] == expected


def test_the_resolved_config_reproduces_the_run(project):
    project.run("--set", "stages.the_cut.cut=0.001")
    assert project.tracks(1) == {frozenset().union(*TRACKS)}
    project.run("--output", "again", config=project.out / "config.yaml")
    assert project.tracks_bytes(project.folder / "again") == project.tracks_bytes()
    assert "3 skipped" in project.run(config=project.out / "config.yaml").stdout


def test_output_defaults_to_the_working_directory_and_auto_says_what_it_chose(project, monkeypatch):
    (here := project.folder / "here").mkdir()
    monkeypatch.chdir(here)
    result = project.run("--set", "output=null", "--input", "../events/*2-hits.csv")
    assert list(project.tracks_bytes(here / "out")) == ["event000000002-tracks.csv"]
    assert f"Device: {project.summary(here / 'out')['device']}" in result.stderr


def test_events_with_no_hits_or_one_are_not_errors(project):
    for hits in (0, 1):
        write_event(project.events, Event(10 + hits, {name: x[:hits] for name, x in toy_event().hits.items()}))
    project.run("--dump")
    assert (project.out / "event000000010-tracks.csv").read_text() == "hit_id,track_id,order\n"
    assert (project.out / "event000000011-tracks.csv").read_text() == "hit_id,track_id,order\n5,0,0\n"


def test_a_broken_event_fails_alone_and_is_tried_again(project):
    (project.events / "event000000002-hits.csv").write_text("hit_id,x,y\n1,2,3\n")
    assert "event000000002 failed" in project.run(status=1).stderr
    [failure] = project.summary()["failed"]
    assert (failure["event"], "event000000002-hits.csv" in failure["cause"]) == ("event000000002", True)
    assert len(project.tracks_bytes()) == 2
    write_event(project.events, toy_event(2))
    assert "1 done, 2 skipped" in project.run().stdout
    assert project.summary()["failed"] == []


@pytest.mark.parametrize("error", [KeyError, OSError, SystemExit])
def test_a_bug_in_a_stage_fails_one_event_and_only_debug_shows_the_traceback(project, monkeypatch, error):
    def fail_event_2(graph, context):
        if graph.num_nodes == 8:
            raise error("[bold]oops")

    project.with_hook(monkeypatch, fail_event_2)
    stderr = project.run(status=1).stderr
    assert f"event000000002 failed: stage 4 (hook): unexpected {error.__name__}" in stderr
    assert ("[bold]oops" in stderr, "Traceback" in stderr, len(project.tracks_bytes())) == (True, False, 2)
    assert "in fail_event_2" in project.run("--debug", status=1).stderr


def test_notes_are_added_up_in_the_summary(project):
    stages = toy_stages()
    project.write_config([stages[0], {"type": "edge_limit", "name": "[red]limit", "max_edges": 6}, *stages[1:]])
    result = project.run("--all-stages")
    assert project.summary()["stages"][1]["notes"] == {"dropped_edges": 6}
    assert "event000000001, stage 1 ([red]limit): dropped 2" in result.stderr
    assert "[red]limit (edge_limit)" in result.stdout


def test_a_pipeline_that_ends_before_tracks_dumps_its_last_graph(project):
    project.write_config(toy_stages()[:4])
    project.run()
    assert (project.tracks_bytes(), project.dumps(1)) == ({}, ["03-score_cut"])
    assert np.load(project.out / "dump/event000000001/03-score_cut/edge_index.npy").shape == (2, 4)
    assert "3 skipped" in project.run().stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set stages.1.model=none.txt", "none.txt does not exist"),
        ("--set stages.1.model=toy.yaml", "stage 1 (level): cannot load"),
        ("--set stages.4.type=tests.toy:Picky", "stage 4 (hook): it takes no such device"),
        ("--set stages.0.type=tests.toy:Hook", "holds hits, but stage 0 (hook) needs edges"),
        ("--set input=null", "pass --input"),
        ("--input nowhere", "nowhere"),
        ("--from the_cut", "dumps of a run made with --dump"),
        ("--from thecut", "did you mean 'the_cut'"),
        ("--format analysis", "analysis holds fitted tracks"),
        ("--device tpu", "tpu"),
        ("--device cuda:99", "cuda:99"),
        ("--threads 0", "--threads"),
        ("--shard 2/2", "I/N"),
        ("--output=", "empty"),
        ("--output toy.yaml", "is not a folder"),
        ("--output toy.yaml/out", "cannot write"),
    ],
)
def test_what_cannot_run_stops_before_any_event(project, arguments, message):
    result = project.run(*arguments.split(), status=2)
    assert (message in result.stderr, "Traceback" in result.stderr, result.stdout) == (True, False, "")
    assert not project.out.exists()


def test_a_full_disk_stops_the_run_and_the_same_command_goes_on(project, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(commit, "write_tracks", no_space)
        assert "cannot write event000000001" in project.run(status=1).stderr
    assert "3 done" in project.run().stdout


def test_shards_are_disjoint_and_together_the_whole_run(project):
    project.run("--output", "whole")
    project.run("--shard", "1/2")
    assert list(project.tracks_bytes()) == ["event000000002-tracks.csv"]
    assert "2 done." in project.run("--shard", "0/2").stdout
    assert (project.tracks_bytes(), project.summary()["events"]) == (project.tracks_bytes(project.folder / "whole"), 3)
    assert "none" in project.run("--shard", "7/8").stdout


def test_an_output_folder_can_be_moved(project):
    project.run("--dump")
    shutil.move(project.out, project.folder / "moved")
    assert "3 skipped" in project.run("--dump", "--output", "moved").stdout


def test_roles_are_recorded_but_a_folder_without_them_is_the_same_run(project):
    project.run()
    assert [stage.role.kind for stage in RunFolder(project.out).stages] == [
        "graph",
        "score",
        "sigmoid",
        "select",
        "tracks",
    ]
    folder = OutputFolder(project.out)
    folder.identity_path.write_text(folder.identity().model_dump_json(exclude={"roles"}))
    assert [stage.role.kind for stage in RunFolder(project.out).stages][:3] == ["other", "other", "sigmoid"]
    assert "3 skipped" in project.run().stdout


def test_a_run_ends_with_a_row_for_each_pass(project):
    stages = toy_stages()
    project.write_config([*stages, *(stage | {"name": None} for stage in stages)])
    rows = [line.split() for line in project.run().stdout.splitlines()[2:-2]]
    assert [row[:-1] for row in rows] == [
        ["1", "0-4:", "pairs", "to", "connected_components", "8", "4"],
        ["2", "5-9:", "pairs", "to", "connected_components", "8", "4"],
    ]


def test_the_summary_counts_events_without_tracks(project):
    write_event(project.events, Event(10, {name: column[:1] for name, column in toy_event().hits.items()}))
    assert "of 4 events (1 without any track)" in project.run().stdout
    assert project.summary()["events_without_tracks"] == 1


def test_events_that_do_not_fit_the_model_fail_with_one_message(project, monkeypatch):
    def misfit(graph, context):
        raise MisfitError("most hits do not fit")

    project.with_hook(monkeypatch, misfit)
    stderr = project.run(status=1).stderr
    assert (stderr.count("most hits do not fit"), "2 more of the events failed" in stderr) == (1, True)
    assert len(project.summary()["failed"]) == 3


def test_a_dump_names_its_stage_and_every_column(project):
    project.run("--dump-stages", "the_cut")
    folder = project.out / "dump/event000000001/03-score_cut"
    meta = json.loads((folder / "meta.json").read_text())
    assert (meta["stage_name"], meta["columns"]["scores"]) == ("the_cut", ["probability"])
    assert meta["columns"].keys() == {path.stem for path in folder.glob("*.npy")}
    assert len(meta["columns"]["node_features"]) == np.load(folder / "node_features.npy").shape[1]


@pytest.mark.parametrize("is_poisoned", [False, True])
def test_an_error_that_poisons_the_gpu_stops_the_run_and_any_other_fails_its_event(project, monkeypatch, is_poisoned):
    """Only the probe sees a pretended GPU."""

    def synchronize(index):
        if is_poisoned:
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nmore")

    gpu, probe = SimpleNamespace(device=Device("cuda:0")), worker._device_problem
    monkeypatch.setattr(worker, "_device_problem", lambda context: probe(gpu))
    monkeypatch.setattr(worker.torch.cuda, "synchronize", synchronize)
    project.with_hook(monkeypatch, lambda graph, _: 1 / (graph.num_nodes - 8))
    assert ("event000000002 left cpu unusable" in project.run(status=1).stderr) == is_poisoned
    assert (project.summary()["events"], len(project.summary()["failed"])) == ((1, 0) if is_poisoned else (2, 1))
