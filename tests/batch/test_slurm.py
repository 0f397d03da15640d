"""Against a real Slurm."""

import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gnnpipe.batch.cluster import pools
from gnnpipe.batch.cluster.request import Request
from gnnpipe.batch.cluster.slurm import send
from gnnpipe.config.blocks import Cluster
from tests.support.hazards import gnnpipe, listening, status_of
from tests.support.slurm import running_slurm
from tests.support.waiting import wait_until

AWKWARD = "out $(touch oops) `touch oops`; 'a' \"b\" #c %j"


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def slurm(daemons, monkeypatch):
    for name, value in daemons.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(pools, "SECONDS_BETWEEN_QUERIES", 0.5)
    yield daemons
    daemons.empty_the_queue()


def test_the_daemons_listen_on_loopback_only(slurm):
    assert listening(psutil.Process(daemon.pid) for daemon in slurm.daemons) == {"127.0.0.1"}


def test_an_array_with_a_cancelled_task_is_finished_by_submitting_again(hazardous, slurm):
    out = hazardous.folder / AWKWARD
    hazardous.configure(cluster={"partition": "main", "time": "1h", "memory": "1G", "setup": "echo set up"})
    submit = ["submit", hazardous.config, "--output", out, "--option", "comment=it's; $(touch oops) \\ #"]
    hazardous.arm("hang", 4)
    assert "shards 0-1 of 2, with 8 events" in gnnpipe(*submit, "--shards", 2).stdout
    hazardous.hanging_process(4)
    [task] = wait_until(lambda: len(queue := slurm.queue()) == 1 and queue, "the other task to end")
    assert " ".join(slurm("squeue", "--noheader", "--format=%k")) == "it's; $(touch oops) \\ #"
    assert "Shards 1 are still in the queue" in gnnpipe(*submit).stdout
    assert "scancel" in gnnpipe(*submit, "--overwrite", status=2).stderr

    slurm("scancel", task)
    wait_until(lambda: not slurm.queue(), "the task to end")
    report, finished = status_of(out), {path: path.stat().st_mtime_ns for path in out.glob("*.csv")}
    assert (report["done"], report["missing_ranges"], report["unfinished_shards"]) == (5, "4,6,8", [1])
    assert "shards 1 of 2, with 3 events" in gnnpipe(*submit, "--wait").stdout
    assert (hazardous.tracks_bytes(out), hazardous.summary(out)["events"]) == (hazardous.serial, 8)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    (out / "summary.json").unlink()
    assert ("Every event is done" in gnnpipe(*submit).stdout, hazardous.summary(out)["events"]) == (True, 8)
    log = (out / "jobs/shard-1.log").read_text()
    assert (log.count("set up"), "Finished events are kept" in log) == (2, True)
    assert [threads for _, threads, _ in hazardous.loads()] == [1] * 3
    assert not list(hazardous.folder.rglob("oops"))


def test_slurms_refusal_is_passed_on(hazardous, slurm):
    assert "invalid partition" in gnnpipe("submit", hazardous.config, "--partition", "none", status=2).stderr
    hazardous.configure(cluster={"partition": "none", "interface": "lo"})
    assert "invalid partition" in hazardous.run("--cluster", status=2).stderr


def test_tasks_past_the_largest_array_go_in_another(slurm, tmp_path):
    request = Request(Cluster(), 1, tmp_path, "shard", lambda task: f"echo {task}")
    assert [offset for _, offset in send(request, [2, 1500, 1502])] == [0, 1500]
    wait_until(lambda: not slurm.queue(), "the tasks to end")
    logs = {path.name: path.read_text() for path in tmp_path.glob("*.log")}
    assert logs == {"shard-2.log": "2\n", "shard-1500+0.log": "1500\n", "shard-1500+2.log": "1502\n"}


def test_shards_are_read_from_what_slurm_really_sets(slurm, tmp_path):
    program = "from gnnpipe.batch.cluster.shards import parse_shard; print(parse_shard('auto'))"
    python = shlex.join([sys.executable, "-c", program])
    jobs = {"range": ["--array=3-7:2"], "list": ["--array=1,4,9"], "alone": ["--ntasks=2"]}
    for name, options in jobs.items():
        slurm("sbatch", *options, f"--output={tmp_path}/{name}-%a", "--wrap", python)
    slurm("sbatch", "--array=1-2", "--ntasks=2", f"--output={tmp_path}/srun-%a", "--wrap", f"srun {python}")
    wait_until(lambda: not slurm.queue(), "the jobs to end")

    def said(name):
        return [path.read_text().splitlines()[-1] for path in sorted(tmp_path.glob(f"{name}-*"))]

    assert (said("range"), said("alone")) == (["0/3", "1/3", "2/3"], ["0/1"])
    in_arrays = [sorted(re.findall(r"\b\d/\d\b", (tmp_path / f"srun-{task}").read_text())) for task in (1, 2)]
    assert in_arrays == [["0/4", "1/4"], ["2/4", "3/4"]]
    assert ["not a plain range" in line for line in said("list")] == [True] * 3


def test_dask_workers_run_in_jobs_and_a_cancelled_job_is_replaced(hazardous, slurm):
    def cancel_in_mid_event():
        hazardous.hanging_process(3)
        slurm("scancel", "--full", "--signal=KILL", *slurm.queue())

    out = hazardous.folder / AWKWARD
    hazardous.configure(cluster={"jobs": 1, "memory": "1G", "interface": "lo"})
    hazardous.arm("hang", 3)
    with ThreadPoolExecutor(1) as pool:
        cancelling = pool.submit(cancel_in_mid_event)
        stderr = hazardous.run("--cluster", "--output", out).stderr
    cancelling.result()
    assert (hazardous.tracks_bytes(out), "trying event000000003" in stderr) == (hazardous.serial, True)
    logs = [path.read_text() for path in out.glob("jobs/*.log")]
    assert ["tls://127.0.0.1" in log for log in logs] == [True, True]
    wait_until(lambda: not slurm.queue(), "the worker's job to be cancelled")
    assert not list(hazardous.folder.rglob("oops"))


def test_jobs_that_end_before_they_connect_end_the_run(hazardous, slurm):
    hazardous.configure(cluster={"setup": "exit 1", "interface": "lo"})
    assert "see the log of job" in hazardous.run("--cluster", status=1).stderr
