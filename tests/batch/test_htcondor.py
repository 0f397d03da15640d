"""Against a real HTCondor pool."""

import psutil
import pytest

from gnnpipe.batch.cluster import htcondor
from tests.support.hazards import gnnpipe, listening, status_of
from tests.support.htcondor import running_htcondor
from tests.support.waiting import wait_until

AWKWARD = "out $(touch oops) `touch oops`; 'a' \"b\" #c"


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with running_htcondor(tmp_path_factory.mktemp("htcondor")) as pool:
        yield pool


@pytest.fixture
def pool(daemons, monkeypatch):
    for name, value in daemons.environment.items():
        monkeypatch.setenv(name, value)
    yield daemons
    daemons.empty_the_queue()


def test_the_daemons_listen_on_loopback_only(pool):
    master = psutil.Process(pool.master.pid)
    assert listening([master, *master.children()]) == {"127.0.0.1"}


def test_a_run_with_a_removed_job_is_finished_by_submitting_again(hazardous, pool):
    out = hazardous.folder / AWKWARD
    hazardous.configure(
        cluster={"type": "htcondor", "time": "1h", "memory": "2G", "disk": "1M", "setup": "echo set up"}
    )
    submit = ["submit", hazardous.config, "--output", out]
    hazardous.arm("hang", 3)
    assert "shards 0-1 of 2, with 8 events" in gnnpipe(*submit, "--shards", 2, "--max-running", 1).stdout
    hazardous.hanging_process(3)
    assert pool("condor_q", "-af", "GnnpipeTask", "RequestMemory", "AllowedExecuteDuration") == ["0", "2048", "3600"]
    assert "Shards 0-1 are still in the queue" in gnnpipe(*submit).stdout
    assert "condor_rm" in gnnpipe(*submit, "--overwrite", status=2).stderr

    pool.empty_the_queue()
    assert status_of(out)["missing_ranges"] == "2-8"
    assert "8 done, 0 failed, 0 missing" in gnnpipe(*submit, "--wait").stdout
    assert (hazardous.tracks_bytes(out), hazardous.summary(out)["events"]) == (hazardous.serial, 8)
    log = (out / "jobs/shard-0.log").read_text()
    assert ("set up" in log, "3 done, 1 skipped" in log, list(hazardous.folder.rglob("oops"))) == (True, True, [])


def test_a_held_job_is_not_waited_for(project, pool):
    result = gnnpipe("submit", project.config, "--system", "htcondor", "--option", "hold = true", "--wait", status=1)
    assert ("HTCondor holds a job" in result.stderr, "3 missing" in result.stdout) == (True, True)


def test_a_refusal_is_passed_on(project, pool):
    arguments = "--system", "htcondor", "--option", "requirements = ((("
    assert "Parse error" in gnnpipe("submit", project.config, *arguments, status=2).stderr


def test_only_waiting_jobs_count_as_queued(project, pool):
    arguments = "--system", "htcondor", "--shards", 3, "--option", "requirements = false"
    job = gnnpipe("submit", project.config, *arguments).stdout.split()[2].removesuffix(":")
    pool("condor_rm", f"{job}.1")
    wait_until(lambda: len(pool.queue()) == 2, "the job to go")
    assert htcondor.queued([job, "999"]) == {job: {0, 2}}
    assert "shards 1 of 3" in gnnpipe("submit", project.config, *arguments).stdout
    assert "Shards 0-2 are still in the queue" in gnnpipe("submit", project.config, *arguments).stdout


def test_dask_workers_run_in_jobs(hazardous, pool):
    hazardous.configure(cluster={"type": "htcondor", "jobs": 1, "memory": "2G", "disk": "1M", "interface": "lo"})
    hazardous.run("--cluster")
    assert hazardous.tracks_bytes() == hazardous.serial
    wait_until(lambda: not pool.queue(), "the worker's job to be removed")
