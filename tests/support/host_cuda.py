"""CUDA twins compiled by g++ and run on the CPU. Only the last step of a launch differs from a GPU's."""

import ctypes
import itertools
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from gnnpipe.kernels.runtime import cuda as _cuda
from gnnpipe.kernels.runtime.cuda import BLOCK_SIZE, parse_twins
from gnnpipe.tensor import ExecutionContext
from tests.support.required import require

HEADER = Path(__file__).with_suffix(".h")
_ENTRY = """
extern "C" void run_grid_of_{name}(
    unsigned int blocks, unsigned int threads, unsigned int* block_order, unsigned int* thread_order, void** arguments
) {{ run_grid({name}, {{blocks, threads, block_order, thread_order}}, arguments); }}
"""


class HostCudaContext(ExecutionContext):
    """CPU tensors on the CUDA code paths. Each launch runs its blocks and threads in another, seeded, order."""

    def __init__(self, threads=None):
        super().__init__("cpu", threads)
        self.uses_twins = True
        self.launches = itertools.count()


def context_named(name, threads=None):
    """On a device, or on `host-cuda`."""
    return HostCudaContext(threads) if name == "host-cuda" else ExecutionContext(name, threads)


def run_on_host(source, name, blocks, threads, arguments, seed):
    """`arguments` are NumPy scalars, whose bytes are passed as CuPy passes them."""
    random = np.random.default_rng(seed)
    orders = [random.permutation(count).astype(np.uint32) for count in (blocks, threads)]
    values = [np.array(argument) for argument in arguments]
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    entry = _compile(source)[f"run_grid_of_{name}"]
    entry.restype = None
    entry(ctypes.c_uint(blocks), ctypes.c_uint(threads), *(order.ctypes for order in orders), pointers)


@cache
def _compile(source):
    require(shutil.which("g++"), "running CUDA sources on the host needs g++")
    entries = "".join(_ENTRY.format(name=name) for name in parse_twins(source, Path("source.cu")))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "twins.so")
        # -Bsymbolic: a twin may share its name with a function of libc.
        options = ["-std=c++17", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC", "-Wl,-Bsymbolic"]
        command = ["g++", *options, "-shared", "-include", HEADER, "-x", "c++", "-", "-o", library]
        result = subprocess.run(command, input=source + entries, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return ctypes.CDLL(str(library))


def _launch_twin(context, twin, blocks, arguments, launch_on_gpu=_cuda.launch_twin):
    if isinstance(context, HostCudaContext):
        run_on_host(twin.source, twin.name, blocks, BLOCK_SIZE, arguments, next(context.launches))
    else:
        launch_on_gpu(context, twin, blocks, arguments)


_cuda.launch_twin = _launch_twin
