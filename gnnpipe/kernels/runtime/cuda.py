"""A kernel's CUDA twin: reading its source, checking its arguments, and launching it with CuPy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gnnpipe.tensor import DType, ExecutionContext, Tensor, dtypes
from gnnpipe.tensor.device import import_cupy

BLOCK_SIZE, _WARP = 256, 32
_FEWEST_BLOCKS = 4 * 132  # Four for each multiprocessor of an H100.
# A fused multiply-add rounds once where the CPU rounds twice, which would move values across cuts.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")

_ELEMENTS = {
    "bool": dtypes.boolean,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "signed char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long long": dtypes.int64,
    "unsigned char": dtypes.uint8,
    "unsigned short": dtypes.uint16,
    "unsigned int": dtypes.uint32,
    "unsigned long long": dtypes.uint64,
}
_SCALARS: dict[type, DType] = {np.bool_: dtypes.boolean, np.int64: dtypes.int64, np.float32: dtypes.float32}

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*(?:include[ \t]*"([^"]+)"|pragma[ \t]+once).*$', re.MULTILINE)
_CONSTANTS = re.compile(r"^[ \t]*#pragma constants ([\w, ]+)", re.MULTILINE)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?(\w+)\s*\(([^)]*)\)')


@dataclass(frozen=True)
class Parameter:
    declaration: str
    name: str
    dtype: DType
    is_pointer: bool
    is_const: bool


@dataclass(frozen=True)
class Twin:
    """An `extern "C" __global__` function. Its `source` holds the headers that it includes."""

    name: str
    path: Path
    source: str
    parameters: tuple[Parameter, ...]

    def marshal(self, arguments: Sequence[Tensor | np.generic], stream: Any = None) -> tuple[np.generic, ...]:
        """The bytes of each argument, checked against the declaration, for a launch on this torch stream."""
        if len(arguments) != len(self.parameters):
            raise TypeError(
                f"{self.path.name}: {self.name} takes {len(self.parameters)} arguments, but got {len(arguments)}."
            )
        values: list[Any] = []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            dtype = argument.dtype if isinstance(argument, Tensor) else _SCALARS[type(argument)]
            if (isinstance(argument, Tensor), dtype) != (parameter.is_pointer, parameter.dtype):
                raise TypeError(f"{self.path.name}: {self.name} takes `{parameter.declaration}`, but got {argument!r}.")
            if isinstance(argument, Tensor):
                values.append(np.uint64(argument.address(stream, read_only=parameter.is_const)))
            else:
                values.append(argument)
        return tuple(values)


def blocks_for(items: int) -> int:
    """The grid's size: one thread for each item."""
    return (items + BLOCK_SIZE - 1) // BLOCK_SIZE


@cache
def read_twins(path: Path) -> dict[str, Twin]:
    """The twins in a .cu file, by name; none if there is no such file."""
    return parse_twins(read_source(path), path) if path.is_file() else {}


def parse_twins(source: str, path: Path) -> dict[str, Twin]:
    return {
        name: Twin(name, path, source, tuple(_parse_parameter(text, path) for text in parameters.split(",")))
        for name, parameters in _ENTRY.findall(_COMMENT.sub(" ", source))
    }


def read_source(path: Path, included: set[Path] | None = None) -> str:
    """The file with each quoted include pasted in once, so that a cache keyed on the text sees edits to headers.

    A line `#pragma constants A, B` becomes the definitions of those constants of the Python module beside the file.
    """
    seen = set() if included is None else included
    text = _CONSTANTS.sub(lambda match: _define_constants(path, match[1]), path.read_text(encoding="utf-8"))

    def paste(match: re.Match[str]) -> str:
        if match[1] is None or (header := (path.parent / match[1]).resolve()) in seen:
            return ""
        seen.add(header)
        next_line = text.count("\n", 0, match.end()) + 2
        return f'{read_source(header, seen)}\n#line {next_line} "{path.name}"'

    return f'#line 1 "{path.name}"\n{_INCLUDE.sub(paste, text)}'


def _define_constants(path: Path, names: str) -> str:
    """All are defined on one line, so that the compiler's line numbers stay right."""
    packages = [folder.name for folder in takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)]
    module = import_module(".".join([*reversed(packages), path.stem]))
    definitions = []
    for name in names.replace(",", " ").split():
        value = getattr(module, name)
        kind = {int: "int", float: "double", np.float32: "float"}[type(value)]
        literal = f"{float(value)!r}f" if kind == "float" else repr(value)
        definitions.append(f"constexpr {kind} {name}{{{literal}}};")
    return " ".join(definitions)


def _parse_parameter(text: str, path: Path) -> Parameter:
    declaration = " ".join(text.split())
    words = [word for word in re.findall(r"\w+", text) if word not in ("const", "__restrict__")]
    element = " ".join(words[:-1])
    if element not in _ELEMENTS or text.count("*") > 1:
        raise TypeError(f"{path.name}: `{declaration}` must be a value of, or a pointer to: {', '.join(_ELEMENTS)}.")
    return Parameter(declaration, words[-1], _ELEMENTS[element], "*" in text, "const" in text.split("*")[0].split())


def launch_twin(context: ExecutionContext, twin: Twin, blocks: int, arguments: tuple[np.generic, ...]) -> None:
    assert context.stream is not None
    cupy = import_cupy()
    # CuPy has a current stream of its own, which knows nothing of torch's.
    with cupy.cuda.Device(context.device.index), _external_stream(context.stream.cuda_stream):
        _function(twin.source, twin.name, context.device.index)(*spread_out(blocks), arguments)


def spread_out(blocks: int) -> tuple[tuple[int], tuple[int]]:
    """The grid and the block for these threads. A narrow launch gets smaller blocks, to reach every multiprocessor."""
    size = BLOCK_SIZE
    while blocks < _FEWEST_BLOCKS and size > _WARP:
        blocks, size = 2 * blocks, size // 2
    return (blocks,), (size,)


@cache
def _function(source: str, name: str, device_index: int) -> Any:
    """A loaded function belongs to one device, hence the index in the key."""
    return import_cupy().RawModule(code=source, options=NVRTC_OPTIONS).get_function(name)


@cache
def _external_stream(handle: int) -> Any:
    """torch's streams come from a small pool and are never destroyed, so their handles stay valid."""
    cuda = import_cupy().cuda
    if hasattr(cuda.Stream, "from_external"):  # from CuPy 14
        return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cuda.ExternalStream(handle)
