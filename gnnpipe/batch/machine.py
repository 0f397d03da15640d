"""The software, processor and memory that a run used."""

import platform
import re
import resource
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from gnnpipe import __version__
from gnnpipe.tensor import Device

_LIBRARIES = ("torch", "numpy", "numba", "pyarrow", "torch-geometric")
_EXTRAS = ("cupy", "cupy-cuda12x", "cupy-cuda13x", "pyacts")


def versions() -> dict[str, str]:
    found = {"gnnpipe": __version__, "python": platform.python_version()}
    for name in _LIBRARIES + _EXTRAS:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found | ({"cuda": torch.version.cuda} if torch.version.cuda else {})


def processor() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def peak_memory(device: Device) -> dict[str, int]:
    """The most bytes that this process has held so far."""
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with suppress(OSError):  # On Linux, getrusage also counts the process that started this one.
        if match := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            host = int(match[1]) * 1024
    return {"host": host} | ({"gpu": torch.cuda.max_memory_allocated(device.index)} if device.is_cuda else {})
