"""Kills, signals, full disks and crashes of the machine."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gnnpipe.batch import stopping
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from tests.support.hazards import CHECKOUT, status_of


@pytest.mark.parametrize("layout", [[], ["groups"]], ids=["files", "groups"])
def test_fifty_kills_lose_no_event_and_leave_none_partial(tmp_path, layout):
    command = [sys.executable, "-m", "tests.support.killed_runs", tmp_path, "7", "50", *layout]
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "OMP_NUM_THREADS": "1"}  # These survive a fork.
    process = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    kills, kinds_of_state = map(int, process.stdout.split())
    assert (kills >= 50, kinds_of_state >= 8) == (True, True)


def test_sigterm_stops_a_run_inside_a_kernel_that_never_returns(hazardous):
    hazardous.arm("hang", 3)
    with hazardous.start("--threads", 1) as run:
        hazardous.hanging_process(3)
        run.terminate()
        assert "Finished events are kept" in run.communicate(timeout=120)[1]
    assert run.returncode == 128 + signal.SIGTERM
    assert "6 done, 2 skipped" in hazardous.run().stdout
    assert hazardous.tracks_bytes() == hazardous.serial


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_either_signal_stops_a_run_between_kernels_and_the_summary_is_written(project, monkeypatch, number):
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 600)
    earlier = signal.signal(number, signal.default_int_handler)
    try:
        project.with_hook(monkeypatch, lambda graph, _: graph.num_nodes == 8 and signal.raise_signal(number))
        project.run(status=128 + number)
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, earlier)
    assert project.summary()["events"] == 1


@pytest.mark.parametrize("group", [1, 2])
def test_a_disk_that_fills_at_any_write_loses_nothing(project, monkeypatch, group):
    """File systems that delay their writes report a full disk at fsync."""
    options = ("--events", "1-2", "--dump-stages", "the_cut", "--dump-arrays", "scores", "--format", "parquet")
    options, room = (*options, "--group", group), [10**6]

    def fill(descriptor):
        room[0] -= Path(f"/proc/self/fd/{descriptor}").is_file()
        if room[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill)
    project.run(*options)
    for files in range(10**6 - room[0]):
        out, room[0] = project.folder / f"full-{files}", files
        stderr = project.run(*options, "--output", out, status=2 if files < 3 else 1).stderr
        assert ("No space left" in stderr, "unexpected" in stderr, list(out.rglob(".partial-*"))) == (True, False, [])
        room[0] = 10**6
        project.run(*options, "--output", out)
        assert (project.table(out=out), status_of(out)["done"]) == (project.table(), 2)
    assert files >= 10


def test_each_file_is_on_disk_before_the_next_depends_on_it(project, monkeypatch):
    steps, replace = [], os.replace

    def renamed(source, target):
        steps.append(f"name {Path(target).name}")
        replace(source, target)

    def flushed(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        steps.append(f"flush {path.name if path.is_dir() else 'contents'}")

    monkeypatch.setattr(os, "replace", renamed)
    monkeypatch.setattr(os, "fsync", flushed)
    project.run("--events", "1")
    record = ["flush contents", "name event000000001.json"]
    tracks = ["flush contents", "name event000000001-tracks.csv", "flush out"]
    assert steps[9:17] == [*record, "flush records", *tracks, *record]


def test_an_event_that_keeps_killing_the_process_goes_last(project, monkeypatch):
    order = []
    project.with_hook(monkeypatch, lambda graph, _: order.append(graph.num_nodes - 6))
    project.run("--events", "3")
    OutputFolder(project.out).write_record(Record(event=1, status="started", files=[], tries=2))
    project.run()
    assert order == [3, 2, 1]


def test_what_a_job_writes_after_an_overwrite_does_not_count_for_the_new_run(project):
    project.run()
    folder = OutputFolder(project.out)
    late = folder.record(2)
    project.run("--overwrite", "--set", "stages.the_cut.cut=0.001")
    folder.write_record(late)
    assert status_of(project.out)["missing_events"] == ["event000000002"]
    assert "1 done, 2 skipped" in project.run("--set", "stages.the_cut.cut=0.001").stdout
