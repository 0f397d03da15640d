import json
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.stages.select import Sigmoid
from tests.toy import Project


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_help_imports_nothing_heavy():
    output = python(
        "import sys, gnnpipe.cli as cli\n"
        "for name in [], *([name] for name in cli.COMMANDS): cli.main([*name, '--help'], standalone_mode=False)\n"
        "print({'torch', 'numba'} & set(sys.modules))"
    )
    assert "--overwrite" in output
    assert output.endswith("set()\n")


@pytest.mark.parametrize("arguments", ["run no.yaml", "--debug run no.yaml", "run no.yaml --debug"])
def test_a_traceback_comes_only_with_debug(arguments):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, "Traceback" in result.stderr) == (2, "--debug" in arguments)
    assert result.stderr.splitlines()[-1].startswith("Error: no.yaml is neither")


def test_threads_bounds_every_pool_and_the_streams(tmp_path):
    project = Project(tmp_path)
    project.write_config([{"type": "tests.toy:Pairs"}, {"type": "connected_components"}, {"type": "tests.toy:Hook"}])
    output = python(
        "import numba, pyarrow, threadpoolctl, torch\n"
        "from gnnpipe.cli import main\n"
        "from tests.toy import Hook\n"
        "pools = lambda: [pool['num_threads'] for pool in threadpoolctl.threadpool_info()]\n"
        "Hook.action = lambda *_: print("
        "{torch.get_num_threads(), numba.get_num_threads(), pyarrow.cpu_count(), *pools()})\n"
        f"main(['run', {str(project.config)!r}, '--threads=1', '--set=streams=2', '--device=cpu'])"
    )
    assert output.startswith("{1}\n" * 3)
    assert json.loads((project.out / "summary.json").read_text())["streams"] == 1


def test_compiling_is_announced_once_and_only_when_it_happens(tmp_path, monkeypatch):
    project, kernels = Project(tmp_path), [numba.njit(lambda x: x + 1), numba.njit(lambda x: x + 2)]
    project.with_hook(monkeypatch, lambda *_: [kernel(1) for kernel in kernels])
    assert [project.run("--overwrite").stderr.count("Compiling kernels") for _ in range(2)] == [1, 0]


def test_doctor_reports_and_passes():
    result = CliRunner().invoke(main, "doctor")
    assert result.exit_code == 0, result.output
    assert all(word in result.stdout for word in ("torch", "Threads", "Self-test on cpu: passed"))


def test_doctor_fails_on_a_wrong_result(monkeypatch):
    monkeypatch.setattr(Sigmoid, "__call__", lambda self, graph, context: graph)
    result = CliRunner().invoke(main, "doctor")
    assert (result.exit_code, "Self-test on cpu: FAILED" in result.stdout) == (1, True)
