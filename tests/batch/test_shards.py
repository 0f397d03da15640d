"""Shares of the events, and what many shards in one folder cost each other."""

import errno
import fcntl
import json
import signal

import pytest

from gnnpipe.batch import closing, identity, placement, resume
from gnnpipe.batch.cluster.shards import parse_shard
from gnnpipe.errors import ConfigError
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run.folder import OutputFolder
from tests.toy import toy_event


def slurm(text):
    """From `ID=5 NTASKS=2`: an array's keys are short for SLURM_ARRAY_TASK_*."""
    pairs = (pair.split("=") for pair in text.split())
    of_arrays = ("ID", "MIN", "MAX", "STEP", "COUNT")
    return {f"SLURM_{'ARRAY_TASK_' * (key in of_arrays)}{key}": value for key, value in pairs}


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        ("ID=5 MIN=1 MAX=7 STEP=2 COUNT=4", "2/4"),
        ("ID=1 MIN=0 MAX=1 STEP=1 COUNT=2 PROCID=0 NTASKS=8", "1/2"),
        ("PROCID=0 NTASKS=4 STEP_ID=0", "0/4"),
        ("PROCID=1 NTASKS=8 STEP_ID=3 STEP_NUM_TASKS=2", "1/2"),
        ("ID=1 MIN=0 MAX=2 STEP=1 COUNT=3 PROCID=1 NTASKS=2 STEP_ID=0", "3/6"),
        ("PROCID=0 NTASKS=4 JOB_ID=1", "0/1"),
        ("PROCID=0 NTASKS=4 JOB_ID=1 STEP_ID=4294967290", "0/1"),
        ("PROCID=0 NTASKS=4", "0/4"),
    ],
)
def test_auto_reads_arrays_and_srun(variables, shard):
    assert str(parse_shard("auto", slurm(variables))) == shard


@pytest.mark.parametrize("variables", ["", "ID=1 MIN=1 MAX=9 STEP=1 COUNT=3", "ID=1", "PROCID=4 NTASKS=4", "PROCID=x"])
def test_auto_refuses_to_guess(variables):
    with pytest.raises(ConfigError, match="pass --shard I/N"):
        parse_shard("auto", slurm(variables))


def test_auto_refuses_an_array_that_repeats_part_of_a_larger_one(project, monkeypatch):
    def run_task(variables, status):
        for name, value in slurm(variables).items():
            monkeypatch.setenv(name, value)
        return project.run("--shard", "auto", status=status)

    run_task("ID=1 MIN=0 MAX=2 STEP=1 COUNT=3", 0)
    assert list(project.tracks_bytes()) == ["event000000002-tracks.csv"]
    assert "--shard I/3" in run_task("ID=2 MIN=2 MAX=2 STEP=1 COUNT=1", 2).stderr


def test_threads_default_to_slurms_grant(project, monkeypatch):
    bounds = []
    monkeypatch.setattr(placement, "usable_threads", lambda: 16)
    monkeypatch.setattr(placement, "limit_threads", bounds.append)
    project.run()
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    project.run()
    assert bounds == [3]


def test_in_a_large_folder_only_the_last_shard_reads_the_others_records(project, monkeypatch):
    for number in range(4, 13):
        write_event(project.events, toy_event(number))
    read, record = [], OutputFolder.record
    monkeypatch.setattr(OutputFolder, "record", lambda self, event: read.append(event) or record(self, event))
    monkeypatch.setattr(closing, "FEW_RECORDS", 0)
    monkeypatch.setattr(resume, "OTHERS_CHECKED", 0)

    def records_read(shard):
        read.clear()
        project.run("--shard", f"{shard}/4", "--format", "submission")
        return sorted(set(read))

    assert [records_read(shard) for shard in (3, 0, 1)] == [[4, 8, 12], [1, 5, 9], [2, 6, 10]]
    assert not (project.out / "summary.json").exists()
    assert records_read(2) == list(range(1, 13))
    assert (project.summary()["events"], (project.out / "submission.csv").read_text().count("\n12,")) == (12, 7)
    assert records_read(0) == [1, 5, 9]


def test_a_large_folders_summary_covers_all_whatever_the_shards_and_wherever_they_stop(project, monkeypatch):
    def stopped_before_the_summary(shard):
        with monkeypatch.context() as patch:
            patch.setattr(closing, "_write_summary", lambda *_: signal.default_int_handler(signal.SIGINT, None))
            project.run("--shard", shard, status=130)

    monkeypatch.setattr(closing, "FEW_RECORDS", 0)
    (project.events / "event000000002-hits.csv").write_text("x\n")
    project.run("--shard", "0/2")
    project.run("--shard", "1/3", status=1)
    assert (project.summary()["events"], len(project.summary()["failed"])) == (2, 1)
    write_event(project.events, toy_event(2))
    stopped_before_the_summary("1/3")
    assert "1 skipped" in project.run("--shard", "1/3").stdout
    assert (project.summary()["events"], project.summary()["failed"]) == (3, [])


def test_a_resume_hashes_no_unchanged_input_and_a_shared_file_is_hashed_once(project, monkeypatch):
    rows = [f"{event},{hit},{hit},0,0,{hit}" for event in (1, 2, 3) for hit in (1, 2)]
    (table := project.folder / "table.csv").write_text("\n".join(["event_id,hit_id,x,y,z,layer_id", *rows]) + "\n")
    hashed, path_hash = [], identity.path_hash
    monkeypatch.setattr(identity, "path_hash", lambda path: hashed.append(path) or path_hash(path))
    project.run("--input", table)
    identity._hash_in_state.cache_clear()
    assert "3 skipped" in project.run("--input", table).stdout
    assert hashed.count(table) == 1


def test_json_logs_parse_line_by_line(project):
    (project.events / "event000000002-hits.csv").write_text("x\n")
    result = project.run("--log-format", "json", status=1)
    events = {line["event"]: line for line in map(json.loads, result.stderr.splitlines()) if "event" in line}
    assert [(line["level"], line["status"]) for line in events.values()][:2] == [("info", "done"), ("error", "failed")]
    assert (events["event000000003"]["tracks"], json.loads(result.stdout)["failed"]) == (2, 1)
    refusal = json.loads(project.run("--log-format", "json", "--input", "nowhere", status=2).stderr)
    assert (refusal["level"], "nowhere" in refusal["message"]) == ("error", True)


def test_a_file_system_without_locks_is_no_obstacle(project, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    assert "3 done" in project.run().stdout
