"""The plumbing of scripts/gpu-check. Its steps themselves need a GPU, or minutes without one."""

import os
import runpy
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

SCRIPTS = Path(__file__).parents[2] / "scripts"
HANGING = """
import os, pathlib, sys, time
def stuck_in_the_child():
    pathlib.Path(sys.argv[1]).touch()
    time.sleep(600)
def stuck_in_the_parent():
    os.wait()
stuck_in_the_parent() if os.fork() else stuck_in_the_child()
"""


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPTS / "gpu-check"))


def test_each_step_is_printed_as_it_ends(script, capsys):
    runner, deadline = script["Runner"](dict(os.environ)), time.monotonic() + 600
    runner.run("bad", [sys.executable, "-c", "raise SystemExit('the cause')"], deadline)
    assert capsys.readouterr().out.endswith(" s\nthe cause\n")
    runner.run("good", [sys.executable, "-c", ""], deadline)
    runner.run("absent", "no such tool", deadline)
    runner.run("late", [sys.executable, "-c", ""], deadline - 600)
    assert runner.verdicts == {
        "bad": "FAILED (status 1)",
        "good": "passed",
        "absent": "skipped (no such tool)",
        "late": "FAILED (no time was left to start it)",
    }


def test_a_step_that_runs_out_of_time_shows_where_its_processes_were(script, tmp_path, capsys, monkeypatch):
    def time_out(process, timeout=None, wait=subprocess.Popen.wait):
        if timeout is None:
            return wait(process)
        wait_until((tmp_path / "ready").exists, "the child to start")
        raise subprocess.TimeoutExpired(process.args, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", time_out)
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    command = [sys.executable, "-c", no_core + HANGING, tmp_path / "ready"]
    script["Runner"](dict(os.environ)).run("slow", command, time.monotonic() + 600)
    output = capsys.readouterr().out
    assert "slow: FAILED (out of time)" in output
    assert "in stuck_in_the_child" in output
    assert "in <module>" in output.partition("in <module>")[2]  # The parent's traceback is there too.


def test_wheels_come_first_and_one_that_cannot_be_imported_names_the_remedy(script, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.whl", "w") as wheel:
        for name in script["MODULES"].split():
            wheel.writestr(f"{name}.py", "raise ImportError('built for another Python')" * (name == "pydantic"))
    command = [sys.executable, SCRIPTS / "gpu-check", "--wheels", tmp_path, "--device", "cpu"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "pydantic: built for another Python\nRun `scripts/gpu-kit --python 3." in result.stdout
    assert result.stdout.endswith("FAILED: packages.\n")


def test_the_kit_has_the_small_dependencies_only():
    names = " ".join(runpy.run_path(str(SCRIPTS / "gpu-kit"))["requirements"]())
    assert ("pydantic" in names, "dask" in names, "torch" in names) == (True, True, False)
