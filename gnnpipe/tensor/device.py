"""Where a tensor lives, and which of those places this machine can use."""

import importlib
import os
import re
import socket
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import torch as _torch

from gnnpipe.errors import ConfigError

_NAME = re.compile(r"cpu|cuda(?::([0-9]+))?")


@dataclass(frozen=True, init=False, repr=False)
class Device:
    """`Device("cpu")` or `Device("cuda:N")`; plain `cuda` is `cuda:0`. Naming a device does not touch it."""

    index: int | None

    def __init__(self, name: "str | Device | _torch.device" = "cpu") -> None:
        match = _NAME.fullmatch(str(name))
        if match is None:
            raise ConfigError(f"device: {str(name)!r} is not a device. Use auto, cpu, cuda or cuda:N.")
        object.__setattr__(self, "index", None if match[0] == "cpu" else int(match[1] or 0))

    @property
    def is_cuda(self) -> bool:
        return self.index is not None

    @property
    def torch(self) -> _torch.device:
        return _torch.device(str(self))

    def __str__(self) -> str:
        return "cpu" if self.index is None else f"cuda:{self.index}"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"


def resolve_device(name: str | Device = "auto") -> Device:
    """The device meant by `auto`, `cpu` or `cuda[:N]`. Raises ConfigError if it cannot be used."""
    if name == "auto":
        return Device("cpu" if cuda_problem() else "cuda")
    device = Device(name)
    if device.index is not None and (problem := cuda_problem(device.index)):
        raise ConfigError(f"device {name}: {problem}")
    return device


def cuda_problem(index: int = 0, *, compiles: bool = True) -> str | None:
    """Why this GPU cannot be used and what to do about it, or None if it can.

    Unless `compiles` is false, a kernel is compiled and loaded, which takes some of that GPU's memory.
    """
    if _torch.version.cuda is None:
        return (
            f"no GPU can be used, because torch {_torch.__version__} was built without CUDA. "
            "Install a CUDA build of torch, or use --device cpu."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    granted = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
    if not _torch.cuda.is_available():
        return f"no GPU was found{granted}. Check the driver with nvidia-smi, or use --device cpu."
    if index >= (count := _torch.cuda.device_count()):
        choices = ", ".join(f"cuda:{number}" for number in range(count))
        return f"there is no GPU with index {index}{granted}. Use one of {choices}."
    try:
        import_cupy()
    except ConfigError as error:
        return str(error)
    return _compile_problem(index) if compiles else None


@cache
def _compile_problem(index: int) -> str | None:
    """CuPy imports without NVRTC or the CUDA runtime's headers, and misses them only at its first compile."""
    # With the host's name in it, the kernel is not found in a cache that a sound machine has filled.
    source = f'// {socket.gethostname()}\nextern "C" __global__ void probe(float* x) {{ *x = sqrtf(*x); }}'
    cupy = import_cupy()
    try:
        with cupy.cuda.Device(index):
            cupy.RawModule(code=source, options=("--std=c++17",)).get_function("probe")
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        return (
            f"CuPy cannot compile kernels for cuda:{index} ({type(error).__name__}: {cause}). "
            "Install the CUDA toolkit that suits CuPy and the driver, and set CUDA_PATH to it; or use --device cpu."
        )
    return None


def import_cupy() -> ModuleType:
    _find_kernel_cache()
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        # CuPy's wheel must be for the same major version of CUDA as torch's.
        wheel = f"cupy-cuda{(_torch.version.cuda or '13').split('.')[0]}x"
        raise ConfigError(
            f"CuPy, which compiles the CUDA kernels, {'is not installed' if absent else 'fails to load'}. "
            f"Run `pip install {wheel}`, or use --device cpu."
        ) from error


@cache
def _find_kernel_cache() -> tempfile.TemporaryDirectory[str] | None:
    """CuPy fails where it cannot write its cache, as in a read-only home. It then gets a folder for this process."""
    try:
        folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        private = tempfile.TemporaryDirectory(prefix="gnnpipe-cupy-")
        os.environ["CUPY_CACHE_DIR"] = private.name
        return private
    return None
