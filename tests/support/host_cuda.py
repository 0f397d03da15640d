"""CUDA twins compiled by g++ and run on the CPU, where every launch is checked for races and overruns.

Only the last step of a launch differs from a GPU's.
"""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from gnnpipe.kernels.runtime import cuda as _cuda
from gnnpipe.kernels.runtime.cuda import BLOCK_SIZE, Twin, parse_twins
from gnnpipe.tensor import ExecutionContext, Tensor
from tests.support.access_checker import run_checked
from tests.support.required import require

HEADER = Path(__file__).with_suffix(".h")
CHECKER = Path(__file__).with_name("access_checker.cpp")
_OPTIONS = ("-std=c++17", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC")
_INSTRUMENTATION = (
    "-fsanitize=thread,bounds,alignment",
    "-fno-sanitize-recover=all",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
)
# The names of the twins that have passed the checker in this process.
CHECKED = set()


class HostCudaContext(ExecutionContext):
    """CPU tensors on the CUDA code paths. Each launch runs its blocks and threads in another, seeded, order."""

    def __init__(self, threads=None):
        super().__init__("cpu", threads)
        self.uses_twins = True
        self.launched = []


class Arguments(tuple):
    """A launch's arguments as CuPy gets them. `twin` and the arrays' `sizes` in bytes are for the checker."""


def context_named(name, threads=None):
    """A context on a device, or on `host-cuda`."""
    return HostCudaContext(threads) if name == "host-cuda" else ExecutionContext(name, threads)


def run_on_host(source, blocks, threads, arguments, seed):
    random = np.random.default_rng(seed)
    order = np.add.outer(random.permutation(blocks) * threads, random.permutation(threads)).astype(np.uint32)
    run_checked(_compile(source), arguments.twin, blocks, threads, order, arguments, arguments.sizes)
    CHECKED.add(f"{arguments.twin.path.name}: {arguments.twin.name}")


def _gpp(*arguments, source=None):
    require(shutil.which("g++"), "running CUDA sources on the host needs g++")
    result = subprocess.run(["g++", *_OPTIONS, *arguments], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@cache
def _checker_object():
    with tempfile.TemporaryDirectory() as folder:
        _gpp("-fvisibility=hidden", "-c", CHECKER, "-o", Path(folder, "checker.o"))
        return Path(folder, "checker.o").read_bytes()


@cache
def _compile(source):
    entries = "".join(f"\nENTRY({name})" for name in parse_twins(source, Path("source.cu")))
    with tempfile.TemporaryDirectory() as folder:
        twins, checker, library = (Path(folder, name) for name in ("twins.o", "checker.o", "twins.so"))
        _gpp(*_INSTRUMENTATION, "-c", "-include", HEADER, "-x", "c++", "-", "-o", twins, source=source + entries)
        checker.write_bytes(_checker_object())
        # -Bsymbolic: a twin may share its name with a function of libc.
        _gpp("-shared", "-Wl,-Bsymbolic,--no-undefined", twins, checker, "-o", library)
        # PyDLL keeps the GIL, so the checker's state needs no lock.
        return ctypes.PyDLL(str(library))


def _marshal(twin, values, stream=None, marshal=Twin.marshal):
    arguments = Arguments(marshal(twin, values, stream))
    arguments.twin = twin
    arguments.sizes = [value.size * value.dtype.itemsize if isinstance(value, Tensor) else 0 for value in values]
    return arguments


def _launch_twin(context, twin, blocks, arguments, launch_on_gpu=_cuda.launch_twin):
    if isinstance(context, HostCudaContext):
        run_on_host(twin.source, blocks, BLOCK_SIZE, arguments, len(context.launched))
        context.launched.append(twin.name)
    else:
        launch_on_gpu(context, twin, blocks, arguments)


Twin.marshal = _marshal
_cuda.launch_twin = _launch_twin
