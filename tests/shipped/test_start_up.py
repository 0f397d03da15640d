"""A second run compiles nothing, and imports none of what only slows it down."""

import subprocess
import sys

import pytest

from tests.shipped.conftest import TRACKML_CONFIGS

SECOND_RUN = """
import sys
from numba.core import event
from gnnpipe.cli import main

with event.install_recorder("numba:compile") as recorder:
    for config in sys.argv[3:]:
        arguments = ["--input", sys.argv[1], "--output", f"{sys.argv[2]}/{config}", "--device=cpu", "--threads=1"]
        main(["run", config, *arguments], standalone_mode=False)
print([str(each.data["dispatcher"]) for _, each in recorder.buffer if each.is_start])
slow = ("torch._dynamo", "torch_geometric", "pandas", "scipy.linalg", "awkward", "distributed", "onnxruntime")
print([name for name in slow if name in sys.modules])
"""


@pytest.fixture(scope="module")
def second_run(run, checkout, tmp_path_factory):
    """The first run is on another event, and with other threads."""
    first, *_, last = sorted(checkout.glob("data/demo/*-hits.csv.gz"))
    configs, folder = TRACKML_CONFIGS, tmp_path_factory.mktemp("runs")
    for config in configs:
        run(config, first, folder / "first" / config)
    command = [sys.executable, "-c", SECOND_RUN, last, folder, *configs]
    process = subprocess.run(command, capture_output=True, text=True, check=True, cwd=checkout)
    assert process.stdout.count("Events: 1 done.") == len(configs)
    return process.stdout.splitlines()[-2:]


def test_nothing_is_compiled(second_run):
    assert second_run[0] == "[]"


def test_nothing_slow_is_imported(second_run):
    assert second_run[1] == "[]"
