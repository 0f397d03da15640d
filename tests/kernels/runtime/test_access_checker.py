"""The checker that watches every launch on `host-cuda` finds planted faults, and no twin escapes it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gnnpipe.kernels.runtime import cuda
from tests.support.access_checker import TwinFault
from tests.support.host_cuda import HostCudaContext

CHECKOUT = Path(__file__).parents[3]
TWINS = cuda.read_twins(CHECKOUT / "tests/support/planted_faults.cu")
N = 300


def launch(name, *, in_place=False):
    """The two arrays are neighbours in memory, as those of one upload are."""
    context, twin = HostCudaContext(), TWINS[name]
    memory = context.upload(np.concatenate([np.zeros(N), np.arange(N)]).astype(np.int32))
    source, target = memory[N:], memory[N:] if in_place else memory[:N]
    with context:
        cuda.launch_twin(context, twin, cuda.blocks_for(N), twin.marshal([np.int64(N), source, target]))
    return context.download(target)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sum_without_atomics", r"reads target\[3\], in a race with thread \d+"),
        ("write_different_values", r"writes target\[\d+\], in a race"),
        ("read_the_neighbours_result", r"thread (7 writes|290 reads) target\[7\], in a race with thread (290|7)\b"),
        ("read_beside_an_atomic", r"target\[0\], in a race"),
        ("write_one_too_many", r"thread 300 writes target\[300\], out of the bounds of `int\* target`, which has 300"),
        ("read_before_the_start", r"thread 0 reads source\[-1\], out of the bounds"),
        ("read_far_away", "out of the bounds"),
        ("copy_a_struct_over_the_end", r"reads source\[298\], out of the bounds"),
        ("overrun_a_local_array", r"thread 4 indexes a fixed array at 4, at planted_faults.cu:\d+"),
        ("load_a_misaligned_vector", "misaligned"),
    ],
)
def test_a_planted_fault_is_found(name, message):
    with pytest.raises(TwinFault, match=message):
        launch(name)


def test_two_arguments_that_are_one_array_can_race():
    assert launch("shift").tolist() == [*range(1, N), 0]
    with pytest.raises(TwinFault, match="in a race"):
        launch("shift", in_place=True)


def test_atomics_volatile_reads_and_equal_writes_are_allowed():
    assert launch("share_harmlessly")[:4].tolist() == [sum(range(N)), N - 1, 7, 0]


def test_in_ci_the_suite_fails_for_the_twins_that_no_worker_ran(tmp_path):
    (tmp_path / "conftest.py").write_text("from tests.support.twin_coverage import *\n")
    (tmp_path / "test_one.py").write_text(
        "from tests.support.host_cuda import CHECKED\ndef test_it(): CHECKED.add('select.cu: apply_sigmoid')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--numprocesses=1"]
    environment = os.environ | {"CI": "true", "PYTHONPATH": str(CHECKOUT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, "1 passed" in result.stdout) == (1, True)
    assert re.search("No test ran these twins.*select.cu: mark_at_least", result.stdout)
    assert "apply_sigmoid" not in result.stdout
