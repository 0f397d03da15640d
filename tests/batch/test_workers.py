"""Real Dask workers, on loopback."""

import multiprocessing.spawn
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
import torch
from distributed import LocalCluster

from gnnpipe.batch import placement
from gnnpipe.batch.cluster import dispatch, pools, tasks
from gnnpipe.batch.jobs import find_jobs
from gnnpipe.batch.worker import DeviceLostError
from gnnpipe.config import load_config
from gnnpipe.errors import ConfigError
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.pipeline import driver
from tests.support.hazards import Hazard, listening, status_of
from tests.support.waiting import wait_until
from tests.toy import toy_event


def test_a_killed_workers_event_is_done_again_by_spawned_workers_with_a_gpu_each(hazardous, monkeypatch):
    """The serial run came first in this process, so a fork would inherit its OpenMP."""

    def kill_in_mid_event():
        workers = [psutil.Process(hazardous.hanging_process(number)) for number in (2, 5)]
        try:
            return listening([psutil.Process(), *workers]), {worker.pid for worker in workers}
        finally:
            for worker in workers:
                worker.kill()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    hazardous.arm("hang", 2), hazardous.arm("hang", 5)
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_in_mid_event)
        result = hazardous.run("--workers", 2, "--threads", 1)
    addresses, killed = killing.result()
    assert hazardous.tracks_bytes() == hazardous.serial
    assert ("8 done" in result.stdout, "died (it was killed by SIGKILL)" in result.stderr) == (True, True)
    assert addresses == {"127.0.0.1"}
    processes = [process for process, _, _ in hazardous.loads()]
    assert len(processes) == len(set(processes))
    assert {load[1:] for load in hazardous.loads() if load[0] in killed} == {(1, "2"), (1, "3")}
    assert not any(map(psutil.pid_exists, processes))


def test_an_event_that_always_kills_its_worker_fails_alone(hazardous, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_DEATHS", 2)  # Each costs a start-up.
    hazardous.arm("die", 3)
    assert "event000000003 failed: its worker died each of 2 times" in hazardous.run("--workers", 1, status=1).stderr
    report = status_of(hazardous.out)
    assert (report["done"], [failure["event"] for failure in report["failed_events"]]) == (7, ["event000000003"])
    (hazardous.control / "die-3").unlink()
    assert "1 done, 7 skipped" in hazardous.run().stdout
    assert hazardous.tracks_bytes() == hazardous.serial


def test_an_event_that_kills_its_worker_fails_alone_in_a_group(hazardous):
    hazardous.arm("die", 3)
    stderr = hazardous.run("--workers", 1, "--group", 4, status=1).stderr
    assert ("event000000003 failed: its worker died" in stderr, "and 3 more again" in stderr) == (True, True)
    assert hazardous.table() == [row for row in hazardous.table(out=hazardous.folder / "serial") if row[0] != 3]
    assert (status_of(hazardous.out)["done"], len(list(hazardous.out.glob("tracks/*5-*8-*")))) == (7, 1)


def test_an_older_record_does_not_pass_for_a_dead_workers_work(project):
    project.run()
    (project.out / "event000000002-tracks.csv").unlink()
    config, folder = load_config(project.config), OutputFolder(project.out)
    jobs, assignment = find_jobs(config)[:2], SimpleNamespace(folder=folder, config_hash=folder.plan().config_hash)
    dispatcher = dispatch._Dispatcher(pools.Pool(None, 1, 1), assignment, [], 1)
    dispatcher._seats["dead"] = seat = dispatch._Seat("dead", jobs=jobs)
    assert [record.event for record in dispatcher._handle_death(seat)] == [1]
    assert [job.source.number for job in dispatcher._waiting] == [2]


def test_a_worker_that_cannot_join_does_not_stand_in_for_one_that_died():
    wanted = []
    pool = SimpleNamespace(addresses=lambda: {"broken"}, tend=wanted.append, client=Mock())
    dispatcher = dispatch._Dispatcher(pool, None, ["the last event"], 1)
    dispatcher._seats["broken"] = dispatch._Seat("broken", refusal="no GPU")
    assert (list(dispatcher._update_seats()), wanted) == ([], [2])


def test_workers_that_cannot_start_end_the_run(hazardous, monkeypatch):
    monkeypatch.setattr(multiprocessing.spawn, "_python_exe", b"/bin/false")
    assert "ended before they did any work" in hazardous.run("--workers", 2, status=1).stderr


def test_sigterm_ends_busy_workers_and_keeps_what_is_finished(hazardous):
    hazardous.arm("hang", 4)
    with hazardous.start("--workers", 1) as run:
        worker = hazardous.hanging_process(4)
        run.terminate()
        assert "Finished events are kept" in run.communicate(timeout=120)[1]
    assert (run.returncode, status_of(hazardous.out)["done"]) == (128 + signal.SIGTERM, 3)
    wait_until(lambda: has_ended(worker), "the worker to end")


def test_no_worker_outlives_a_killed_parent(hazardous):
    hazardous.arm("hang", 1)
    with hazardous.start("--workers", 1) as run:
        worker = hazardous.hanging_process(1)
        run.kill()
    wait_until(lambda: has_ended(worker), "the worker to end")
    assert status_of(hazardous.out)["started_events"][0]["event"] == "event000000001"


def has_ended(process):
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def scheduler(monkeypatch):
    """Somebody else's cluster, with its two workers in this process."""
    monkeypatch.setattr(driver, "limit_threads", lambda threads: None)
    addresses = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=2, processes=False, memory_limit=0, **addresses) as cluster:
        yield cluster


def test_an_existing_scheduler_serves_one_run_after_another(hazardous, scheduler):
    (hazardous.events / "event000000009-hits.csv").write_text("x\n")
    stderr = hazardous.run("--scheduler", scheduler.scheduler_address, "--set", "streams=2", status=1).stderr
    assert (hazardous.tracks_bytes(), "event000000009 failed" in stderr) == (hazardous.serial, True)
    assert len((hazardous.control / "loads").read_text().splitlines()) <= 1 + 2
    assert tasks._loaded == {}
    changes = ["--set", "limits.max_hits=7", "--set", "stages.the_cut.cut=1", "--overwrite", "--events", "1-2"]
    stderr = hazardous.run("--scheduler", scheduler.scheduler_address, *changes, status=1).stderr
    assert ("removed every edge" in stderr, "limits.max_hits" in stderr, hazardous.tracks(1)) == (True, True, set())


def test_workers_that_cannot_load_the_pipeline_say_why(hazardous, scheduler, monkeypatch):
    def load_only_once(self, context):
        if loads.pop() == "on a worker":
            raise ConfigError("this node lacks something")

    loads = ["on a worker", "on a worker", "here"]
    monkeypatch.setattr(Hazard, "load", load_only_once)
    assert "this node lacks something" in hazardous.run("--scheduler", scheduler.scheduler_address, status=2).stderr


def test_what_goes_to_a_worker_does_not_grow_with_the_event(project):
    write_event(project.events, toy_event(2, lone_hits=10_000))
    small, large, _ = find_jobs(load_config(project.config))
    assert len(pickle.dumps(small)) == len(pickle.dumps(large)) < 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--cluster", "needs a `cluster:` block"),
        ("--cluster --scheduler x", "pass one"),
        ("--scheduler nonsense://127.0.0.1", "cannot connect"),
        ("--workers 2 --device cuda:99", "cuda:99"),
        ("--workers 2 --set stages.1.model=none.txt", "none.txt does not exist"),
    ],
)
def test_what_workers_cannot_run_stops_before_any_event(project, arguments, message):
    assert message in project.run(*arguments.split(), status=2).stderr


def test_a_missing_extra_is_named(project, monkeypatch):
    monkeypatch.setattr(placement, "find_spec", lambda module: None)
    assert ".[cluster]" in project.run("--workers", 2, status=2).stderr


def test_processes_that_see_the_same_gpus_take_them_in_turn(monkeypatch):
    monkeypatch.setattr(placement, "cuda_problem", lambda *index, **options: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delitem(os.environ, "CUDA_VISIBLE_DEVICES", raising=False)
    assert [placement.device_for("auto", rank) for rank in range(3)] == ["auto", "cuda:1", "cuda:0"]
    assert [placement.gpu_environment("cuda", 3, rank)["CUDA_VISIBLE_DEVICES"] for rank in range(3)] == ["0", "1", "0"]
    assert (placement.device_for("cuda:1", 2), placement.gpu_environment("cuda:1", 3, 2)) == ("cuda:1", {})


@pytest.mark.parametrize(("owns_process", "ending"), [(True, SystemExit), (False, DeviceLostError)])
def test_a_worker_whose_gpu_is_poisoned_ends_unless_it_is_somebody_elses(monkeypatch, owns_process, ending):
    poisoned = SimpleNamespace(work_through=Mock(side_effect=DeviceLostError))
    monkeypatch.setattr("distributed.get_worker", lambda: SimpleNamespace(address="here"))
    monkeypatch.setattr(tasks, "_loaded", {("run", "here"): poisoned})
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(ending):
        tasks.work(SimpleNamespace(token="run", log_level=20, owns_process=owns_process), 0, pickle.dumps([]))
