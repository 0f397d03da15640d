"""Runs with groups: their data sets, and what happens when they are resumed, shared out or damaged."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from pyarrow import parquet

from gnnpipe.batch import clerk, prepare, worker
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.tracks.result import EventResult, GroupResult
from gnnpipe.pipeline import Pipeline
from gnnpipe.tensor import threads
from gnnpipe.tracks import Tracks
from tests.support.hazards import gnnpipe, status_of
from tests.toy import TRACKS, members, toy_event

DEMO = Path(__file__).parents[2] / "data/demo"


@pytest.fixture
def eight(project):
    """Events 1 to 8. `expected` holds the rows of a run without groups, which is in `alone`."""
    for number in range(4, 9):
        write_event(project.events, toy_event(number, number))
    project.alone = project.folder / "alone"
    project.run("--output", project.alone, "--dump", "--format", "submission")
    project.expected = project.table(out=project.alone)
    return project


def ranges(project):
    """The first and the last event of each file of tracks."""
    return sorted((int(file.name[5:14]), int(file.name[15:24])) for file in project.out.glob("tracks/*"))


def sizes_of_graphs(monkeypatch, most=99):
    """Records how many events each graph has. One with more than `most` runs out of memory."""
    sizes, process = [], Pipeline.process_group

    def watched(pipeline, arrivals, *arguments):
        sizes.append(len(arrivals))
        if len(arrivals) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return process(pipeline, arrivals, *arguments)

    monkeypatch.setattr(Pipeline, "process_group", watched)
    return sizes


@pytest.mark.parametrize("options", [(), ("--set", "streams=3"), ("--threads", 1)])
def test_a_group_has_one_file_and_an_event_has_none(eight, options, monkeypatch):
    monkeypatch.setattr(threads, "_process_limit", None)
    monkeypatch.setattr("gnnpipe.pipeline.driver.limit_threads", lambda count: None)
    eight.run("--group", 3, "--format", "submission,parquet", *options)
    assert (eight.table(), ranges(eight)) == (eight.expected, [(1, 3), (4, 6), (7, 8)])
    assert parquet.read_schema(next(eight.out.glob("tracks/*"))).names == ["event_id", "hit_id", "track_id", "order"]
    assert (list(eight.out.rglob("event*")), len(list(eight.out.glob("records/groups/*")))) == ([], 3)
    assert (eight.out / "submission.csv").read_bytes() == (eight.alone / "submission.csv").read_bytes()
    assert members(RunFolder(eight.out).tracks(5)) == TRACKS
    ours, theirs = eight.summary(), eight.summary(eight.alone)
    assert [stage["edges"] for stage in ours["stages"]] == [stage["edges"] for stage in theirs["stages"]]
    assert (ours["group"], ours["tracks"], status_of(eight.out)["complete"]) == (3, 16, True)


def test_a_run_goes_on_with_other_groups_and_shards(eight):
    eight.run("--group", 3, "--shard", "1/2")
    assert status_of(eight.out)["missing_ranges"] == "1,3,5,7"
    assert "4 done, 4 skipped" in eight.run("--group", 8).stdout
    before = eight.stamps("*/**/group*")
    assert "8 skipped" in eight.run("--group", 2).stdout
    assert (eight.table(), eight.stamps("*/**/group*")) == (eight.expected, before)


@pytest.mark.parametrize(("first", "then", "files"), [(1, 4, 0), (4, 1, 5)])
def test_a_folder_keeps_its_layout_until_it_is_overwritten(eight, first, then, files):
    eight.run("--group", first, "--events", "1-4")
    assert "--overwrite would start afresh" in eight.run("--group", then).stderr
    assert (eight.table(), len(ranges(eight))) == (eight.expected, files)
    eight.run("--group", then, "--overwrite")
    assert eight.table() == eight.expected
    assert ((eight.out / "tracks").exists(), bool(eight.tracks_bytes())) == (then > 1, then == 1)
    assert status_of(eight.out)["done"] == 8


def test_shards_that_overwrite_leave_each_event_once(eight):
    eight.run("--group", 4)
    for shard in range(3):
        eight.run("--group", 2, "--shard", f"{shard}/3", "--overwrite")
    assert (eight.table(), status_of(eight.out)["done"]) == (eight.expected, 8)


def test_bad_events_fail_alone_and_are_done_later(eight, monkeypatch):
    def refuse_event_6(graph, context):
        assert graph.num_nodes != 12, "no"

    (eight.events / "event000000002-hits.csv").write_text("x\n")
    eight.with_hook(monkeypatch, refuse_event_6)
    eight.run("--group", 8, status=1)
    causes = {failure["event"][-1]: failure["cause"] for failure in status_of(eight.out)["failed_events"]}
    assert (sorted(causes), "missing column" in causes["2"], "stage 4 (hook)" in causes["6"]) == (
        ["2", "6"],
        True,
        True,
    )
    assert eight.table() == [row for row in eight.expected if row[0] not in (2, 6)]
    write_event(eight.events, toy_event(2, 2))
    eight.with_hook(monkeypatch, lambda *_: None)
    assert "2 done, 6 skipped" in eight.run("--group", 8).stdout
    assert (eight.table(), ranges(eight), eight.summary()["failed"]) == (eight.expected, [(1, 8), (2, 6)], [])


def test_a_group_stays_when_its_repaired_event_gets_a_dump_with_it(eight):
    (eight.events / "event000000002-hits.csv").write_text("x\n")
    eight.run("--group", 8, status=1)
    write_event(eight.events, toy_event(2, 2))
    eight.run("--group", 8)
    eight.run("--group", 8, "--dump")
    eight.run("--group", 8, "--events", 2)
    assert (eight.table(), ranges(eight)) == (eight.expected, [(1, 8), (2, 2)])


def test_a_run_over_part_of_a_damaged_group_names_the_other_events(eight):
    eight.run("--group", 4)
    min(eight.out.glob("tracks/*")).write_bytes(b"")
    assert "the events 2-4 need another run" in eight.run("--group", 4, "--events", 1).stderr


def test_a_group_too_large_for_memory_is_split_and_so_are_the_next(eight, monkeypatch):
    sizes = sizes_of_graphs(monkeypatch, most=2)
    eight.run("--group", 4)
    assert (sizes, eight.table(), ranges(eight)) == ([4, 2, 2, 1, 1, 1, 1], eight.expected, [(1, 4), (5, 8)])


def test_a_graph_takes_as_many_events_as_the_device_has_room_for(eight, monkeypatch):
    monkeypatch.setattr(worker, "HITS_OF_A_LARGE_EVENT", 35)
    sizes = sizes_of_graphs(monkeypatch)
    eight.run("--group", 8)
    assert (sizes, eight.table(), ranges(eight)) == ([4, 2, 2], eight.expected, [(1, 8)])


@pytest.mark.parametrize("place", ["tracks", "records/groups"])
@pytest.mark.parametrize("kept", [None, 0, 300])
def test_a_group_with_a_lost_or_damaged_file_is_made_again(eight, place, kept):
    eight.run("--group", 4)
    file = min(eight.out.glob(f"{place}/*"))
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[:kept])
    assert status_of(eight.out)["missing_ranges"] == "1-4"
    result = eight.run("--group", 3)
    assert ("4 done, 4 skipped" in result.stdout, "cut short" in result.stderr) == (
        True,
        place == "tracks" and kept is not None,
    )
    assert (eight.table(), ranges(eight)) == (eight.expected, [(1, 3), (4, 4), (5, 8)])


def test_a_group_that_a_worker_commits_after_being_given_up_is_removed(eight):
    eight.run("--group", 4, "--output", late := eight.folder / "late")
    eight.run("--group", 3)
    for place in ("tracks", "records/groups"):
        shutil.copytree(late / place, eight.out / place, dirs_exist_ok=True)
    assert "8 skipped" in eight.run("--group", 3).stdout
    assert eight.table() == eight.expected


def test_a_changed_input_is_refused_until_its_group_is_deleted(eight):
    eight.run("--group", 4)
    write_event(eight.events, toy_event(6, 1))
    file = max(eight.out.glob("tracks/*"))
    assert f"delete tracks/{file.name} to make only that group again" in eight.run("--group", 4, status=2).stderr
    file.unlink()
    assert "4 done, 4 skipped" in eight.run("--group", 4).stdout


def test_events_that_another_run_finishes_meanwhile_are_not_done_again(eight, monkeypatch):
    leased = prepare.leased

    def after_another_run(*arguments, **options):
        monkeypatch.setattr(prepare, "leased", leased)
        eight.run("--group", 3, "--events", "1-5")
        return leased(*arguments, **options)

    monkeypatch.setattr(prepare, "leased", after_another_run)
    eight.run("--group", 4)
    assert (eight.table(), ranges(eight)) == (eight.expected, [(1, 3), (4, 5), (6, 8)])


def test_two_runs_may_not_have_the_same_event_at_once(eight, monkeypatch):
    refusals = []

    def start_another(graph, context):
        if not refusals:
            refusals.append(None)
            refusals.append(eight.run("--group", 3, status=2).stderr)

    eight.with_hook(monkeypatch, start_another)
    eight.run("--group", 4)
    assert ("is at work on some of the same events" in refusals[1], eight.table()) == (True, eight.expected)


def test_dumps_are_each_events_own_and_can_be_added_and_restarted_from(eight):
    def dumps(out):
        return {path.relative_to(out): path.read_bytes() for path in out.glob("dump/*/*/*")}

    eight.run("--group", 4, "--events", "1-6")
    before = eight.stamps("tracks/*")
    eight.run("--group", 4, "--dump")
    assert (dumps(eight.out), eight.table()) == (dumps(eight.alone), eight.expected)
    assert before.items() <= eight.stamps("tracks/*").items()
    assert "8 skipped" in eight.run("--group", 4, "--dump").stdout
    eight.run("--group", 5, "--input", eight.out, "--from", "the_cut", "--output", again := eight.folder / "again")
    assert eight.table(out=again) == eight.expected


def test_several_readers_work_ahead_at_once(eight, monkeypatch):
    monkeypatch.setattr(worker.Worker, "_count_readers", lambda _: 3)
    all_three, load = threading.Barrier(3, timeout=60), clerk._load

    def meeting(job):
        if job.source.number in (2, 3, 4):
            all_three.wait()
        return load(job)

    monkeypatch.setattr(clerk, "_load", meeting)
    eight.run("--group", 2)
    assert eight.table() == eight.expected


def test_the_analysis_hits_keep_the_modules_of_an_event_with_one_on_each_layer():
    event = toy_event()
    tracks = Tracks(np.sort(event.hits["hit_id"]), *np.zeros((2, len(event)), np.int64))
    columns = GroupResult.of([EventResult(0, event, tracks)]).analysis_hits()
    np.testing.assert_array_equal(columns["module_id"], np.argsort(event.hits["hit_id"]).astype(np.int32), strict=True)


def test_fitted_tracks_reach_every_format_and_command(project):
    options = ("--input", DEMO, "--events", "0-1", "--format", "analysis,root,prototracks", "--dump-stages", "cut")
    alone, out = project.folder / "alone", project.out
    project.run(*options, "--output", alone, config="trackml-fast")
    project.run(*options, "--output", out, "--group", 2, config="trackml-fast")
    for name in ("analysis/tracks", "analysis/hits"):
        assert len(list(out.glob(f"{name}/*"))) == 1
        assert parquet.read_table(out / name).equals(parquet.read_table(alone / name))
    names = sorted(path.name for path in out.glob("*-*"))
    assert [name[:5] + name[-5:] for name in names] == ["events.csv", "events.csv", "group.root"]

    def scores(tracks):
        report = json.loads(gnnpipe("evaluate", DEMO, tracks, "--events", "0-1", "--json").stdout)
        return json.dumps(report).replace(str(tracks), "")

    assert scores(out) == scores(alone)
    for number in (0, 1):
        ours, theirs = (RunFolder(folder).tracks(number).parameters for folder in (out, alone))
        assert {name: each.tobytes() for name, each in ours.items()} == {
            name: each.tobytes() for name, each in theirs.items()
        }
    gnnpipe("diff", out, alone)
    gnnpipe("report", out, "--output", project.folder / "report.html")
    assert "tracks" in gnnpipe("inspect", out).stdout
