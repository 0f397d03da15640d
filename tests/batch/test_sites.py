"""Slurm as sites have it. Shell scripts stand in for its commands, and note their calls."""

import os
import re
import subprocess

import pytest

from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run.folder import OutputFolder
from tests.support.hazards import gnnpipe
from tests.toy import toy_event

ARRAY_LIMIT = """
last=$(sed -n 's/^#SBATCH --array=//p' "$2" | sed 's/%.*//' | grep -oE '[0-9]+' | tail -1)
[ "$last" -lt LIMIT ] || { echo "sbatch: error: Invalid job array specification" >&2; exit 1; }
job=$((100 + $(ls sent | wc -l))); cp "$2" sent/$job; echo $job
"""


@pytest.fixture
def site(project, monkeypatch):
    (folder := project.folder / "bin").mkdir()
    (project.folder / "sent").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.defpath}")

    def install(**programs):
        for name, text in programs.items():
            (folder / name).write_text(f'#!/bin/sh\necho "$*" >> {name}.calls\n{text}\n')
            (folder / name).chmod(0o755)

    install(sbatch="echo 101", squeue="")
    return install


def submit(project, *arguments, status=0):
    return gnnpipe("submit", project.config, *arguments, status=status).output


@pytest.mark.parametrize(
    ("answer", "where"),
    [
        ("echo '101;second'", "--clusters=second"),
        ("echo 'Submitted batch job 101 on cluster second'", "--clusters=second"),
        ("echo 'Welcome to node 7'; echo 101; echo 'You have 5000 hours left in 2030'", ""),
        ("echo 101; echo Balance:; echo 5000", ""),
        (r"printf '\033[32mSubmitted batch job 101\033[0m\r\n'; echo 12", ""),
        ("echo 'Submitted batch job 101' >&2", ""),
    ],
)
def test_a_job_counts_as_queued_whatever_its_cluster_and_the_banners(project, site, answer, where):
    site(
        sbatch=answer,
        squeue=f"""case "$*" in *%i{where and "?"}{where}) echo 'CLUSTER: x'; echo '101_[0-1%4]';; esac""",
    )
    submit(project, "--shards", 2)
    assert "Nothing to submit. Shards 0-1 are still in the queue." in submit(project)
    assert " ".join(["scancel", *where.split(), "101"]) in submit(project, "--overwrite", status=2)


def test_an_answer_with_no_job_id_is_not_taken_for_one(project, site):
    site(sbatch="echo 'Down for maintenance until 12:00'")
    assert "gave no job id" in submit(project, status=2)


def test_an_array_past_the_limit_is_split_and_every_shard_runs_once(project, site):
    for number in range(4, 9):
        write_event(project.events, toy_event(number))
    site(sbatch=ARRAY_LIMIT.replace("LIMIT", "3"))
    assert "jobs 100, 101, 102, 103: shards 0-6 of 7" in submit(
        project, "--shards", 7, "--python=echo", "--max-running=2"
    )
    shards = []
    for script in sorted((project.folder / "sent").iterdir()):
        first, last = re.search(r"--array=(\d)-?(\d?)%2", script.read_text()).groups()
        for task in range(int(first), int(last or first) + 1):
            shards += subprocess.check_output(["bash", script], env={"SLURM_ARRAY_TASK_ID": str(task)}).split()[-1:]
    assert shards == [b"%d/7" % shard for shard in range(7)]
    assert "--dependency=afterany:102" in script.read_text()
    site(squeue="echo 101_1; echo 103_0")
    assert "Shards 3,6 are still in the queue" in submit(project, "--dry-run")


@pytest.mark.parametrize(
    ("sbatch", "advice"),
    [
        (ARRAY_LIMIT.replace("LIMIT", "0"), "MaxArraySize"),
        ("echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1", "fewer with --shards"),
        ("echo 'Please name a project'; exit 1", "Please name a project"),
    ],
    ids=["no arrays", "too many jobs", "a wrapper's refusal"],
)
def test_a_refused_number_of_shards_is_not_kept(project, site, sbatch, advice):
    site(sbatch=sbatch)
    assert advice in submit(project, "--shards", 3, status=2)
    assert list(OutputFolder(project.out).shards_path.iterdir()) == []
    site(sbatch="echo 101")
    assert "shards 0 of 1" in submit(project)


def test_a_users_variables_neither_undo_the_flags_nor_hide_the_job(project, site, monkeypatch):
    for name in ("SBATCH_PARTITION", "SBATCH_ACCOUNT", "SBATCH_ARRAY_INX", "SQUEUE_PARTITION"):
        monkeypatch.setenv(name, "7")
    site(sbatch="env | grep ^SBATCH_ > seen; echo 101", squeue='[ "$SQUEUE_PARTITION" ] || echo 101_0')
    submit(project, "--partition", "gpu")
    assert (project.folder / "seen").read_text() == "SBATCH_ACCOUNT=7\n"
    assert "Nothing to submit" in submit(project)


def test_waiting_outlasts_a_queue_that_fails_once(project, site):
    site(squeue="[ $(wc -l < squeue.calls) -gt 1 ]")
    assert "0 done, 0 failed, 3 missing" in submit(project, "--wait", status=1)


def test_a_training_is_one_job_that_starts_afresh_only_once(project, site):
    site(sbatch='bash "$2" > first; bash "$2" > requeued; echo 101')
    options = "--train", "--output", "model", "--gpus", 2, "--start-from", "demo", "--python", "echo"
    assert "Wrote" in submit(project, *options, "--overwrite", "--wait")
    first, requeued = ((project.folder / name).read_text().split() for name in ("first", "requeued"))
    assert (first[2], first[-5:]) == ("train", ["--start-from", "demo", "--workers", "2", "--overwrite"])
    assert requeued == first[:-1]
    site(squeue="echo 101_0")
    assert "The training is still in the queue" in submit(project, *options)
    site(squeue="")
    assert "did not finish" in submit(project, *options, "--python", "false", "--wait", status=1)
    assert "--shards is for runs" in submit(project, *options, "--shards", 2, status=2)
