"""Fixtures for every test: the sample data, and a context on each back end."""

from pathlib import Path

import pytest
import torch

from gnnpipe.tensor import ExecutionContext
from gnnpipe.tensor.device import cuda_problem
from tests.support.host_cuda import context_named
from tests.support.recording_cuda import recording_cuda
from tests.support.required import require
from tests.support.twin_coverage import pytest_sessionfinish, pytest_testnodedown  # noqa: F401

GPUS = [] if cuda_problem() else [f"cuda:{index}" for index in range(torch.cuda.device_count())]


@pytest.fixture(scope="session")
def shared():
    """The folder of sample data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    require(folder.is_dir(), f"the sample data is not in {folder}")
    return folder


@pytest.fixture(params=["cpu", *GPUS, "host-cuda"])
def context(request):
    """Each back end present. `host-cuda` runs the CUDA sources and code paths on the CPU."""
    return context_named(request.param)


@pytest.fixture(params=[*GPUS, "host-cuda"])
def twins(request):
    """Each back end that runs the CUDA sources."""
    return context_named(request.param)


@pytest.fixture(params=GPUS or [None], ids=GPUS or ["no-gpu"])
def gpu(request):
    """Each real GPU."""
    if request.param is None:
        pytest.skip("needs a GPU and CuPy")
    return ExecutionContext(request.param)


@pytest.fixture
def recorder():
    """Two pretended GPUs for this thread. The test fails if it leaves a race between their streams."""
    with recording_cuda() as recording:
        yield recording
    assert recording.faults == []
