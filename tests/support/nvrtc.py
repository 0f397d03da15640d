"""NVIDIA's run-time compiler, which needs no GPU."""

import ctypes
import importlib.util
from functools import cache
from pathlib import Path

from gnnpipe.kernels.runtime.cuda import NVRTC_OPTIONS
from tests.support.required import require

_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


@cache
def _library():
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else []
    found = sorted(path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*"))
    require(found, "NVRTC is not installed; it comes with the `test` extra")
    for builtins in found[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))  # NVRTC opens it by bare name.
    return ctypes.CDLL(str(found[0]))


def compile_to_ptx(source, architecture):
    """Compile down to machine code with the launcher's options and those that CuPy adds. Raises ValueError."""
    nvrtc, program = _library(), ctypes.c_void_p()
    options = [option.encode() for option in (*NVRTC_OPTIONS, *_CUPY_OPTIONS, f"-arch={architecture}")]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"twin.cu", 0, None, None) == 0

    def read(part):
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{part}"](program, text)
        return text.value.decode()

    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
            raise ValueError(read("ProgramLog"))
        return read("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
