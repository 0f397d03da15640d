"""The job scripts, with no batch system."""

import json
import os
import subprocess
import sys

import pytest
from dask_jobqueue.htcondor import HTCondorJob

from gnnpipe.batch.cluster.pools import job_options
from gnnpipe.config import load_config
from tests.support.hazards import CHECKOUT, gnnpipe
from tests.toy import toy_stages

CLUSTER = {"jobs": 3, "gpus": "a100:2", "cores": 8, "mem": "1.5GB", "walltime": "2h", "queue": "gpu", "setup": "true"}


def script(project, *arguments, status=0):
    return gnnpipe("submit", project.config, "--dry-run", *arguments, status=status)


def test_flags_go_before_the_cluster_block_and_nothing_is_written(project):
    project.write_config(toy_stages(), cluster=CLUSTER)
    lines = script(project, "--time", "1-00:00", "--setup", "echo 2", "--max-running", 2).stdout.splitlines()
    options = ["array=0-2%2", "gres=gpu:a100:2", "cpus-per-task=8", "mem=1536M", "time=1-00:00", "partition=gpu"]
    assert {f"#SBATCH --{option}" for option in options} <= set(lines)
    assert (lines[-3:-1], "--workers 2" in lines[-1], project.out.exists()) == (["true", "echo 2"], True, False)


def test_a_plain_run_ignores_the_cluster_block_and_it_is_no_part_of_the_identity(project):
    project.write_config(toy_stages(), cluster=CLUSTER)
    project.run()
    assert not (project.out / "jobs").exists()
    project.write_config(toy_stages(), workers=2, limits={"max_hits": 100})
    assert "3 skipped" in project.run().stdout


def test_only_unfinished_shards_are_sent(project):
    project.run("--shard", "1/3")
    assert "#SBATCH --array=0,2\n" in script(project).stdout
    assert "#SBATCH --array=0-2\n" in script(project, "--shards", 3, "--overwrite").stdout
    assert "holds another run" in script(project, "--set", "stages.the_cut.cut=0.1", status=2).stderr


@pytest.mark.parametrize("text", ["a b;$(touch oops)`touch oops`'\"*", "a\ntouch oops\n#SBATCH -p x", "a\\b"])
def test_paths_and_options_reach_the_run_as_text(project, text):
    (echo := project.folder / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv))")
    out, name = project.folder / text, f"stages.0.name={json.dumps(text)}"
    shell = script(
        project, "--output", out, "--set", name, "--python", f"{sys.executable} {echo}", "--overwrite"
    ).stdout
    said = subprocess.run(
        ["bash"], input=shell, env={"SLURM_ARRAY_TASK_ID": "0"}, capture_output=True, text=True
    ).stdout
    assert json.loads(said)[-6:] == ["--output", str(out), "--set", name, "--shard", "0/1"]
    assert not list(project.folder.rglob("oops"))


@pytest.mark.parametrize("option", ["--partition", "--account", "--time", "--gpus", "--memory", "--option"])
def test_a_directive_cannot_hold_a_second_line(project, option):
    assert script(project, option, "1\ntouch oops", status=2).stderr.startswith("Error: cluster.")


def test_without_slurm_nothing_is_changed(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.folder))
    assert "sbatch was not found" in gnnpipe("submit", project.config, status=2).stderr
    assert not project.out.exists()


def test_htcondor_jobs_ask_for_what_the_block_says(project):
    block = CLUSTER | {"type": "htcondor", "options": ['+JobFlavour = "tomorrow"']}
    project.write_config(toy_stages(), cluster=block, output="$(out)")
    config = load_config(project.config)
    options = job_options(config.cluster, None, config.output / "jobs")
    lines = HTCondorJob("tcp://127.0.0.1:1", **options).job_script().splitlines()
    memory = f"MY.DaskWorkerMemory = {1536 * 2**20}"
    assert {"request_gpus = 2", "MY.DaskWorkerCores = 8", memory, '+JobFlavour = "tomorrow"'} <= set(lines)
    assert f"LogDirectory = {project.folder}/$(DOLLAR)(out)/jobs" in lines
    assert any("true; " in line and "--nworkers 2" in line for line in lines)
    asked = {"request_gpus = 2", "request_cpus = 8", "request_memory = 1536M", "MY.MaxRuntime = 7200"}
    assert asked | {'+JobFlavour = "tomorrow"', "queue task in (0 1 2)"} <= set(script(project).stdout.splitlines())
    assert "KEY = VALUE" in script(project, "--option", "queue 5", status=2).stderr


def test_the_example_job_script_runs_its_shard(project):
    (apptainer := project.folder / "apptainer").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    apptainer.chmod(0o755)
    environment = {"PATH": f"{project.folder}:{os.defpath}", "SLURM_ARRAY_TASK_ID": "1"}
    command = ["bash", CHECKOUT / "deploy/job.sbatch", project.config, project.events, project.out]
    words = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()
    gnnpipe(*words[words.index("gnnpipe") + 1 :], "--device", "cpu")
    assert {row[0] for row in project.table()} == {2}
