"""Running a kernel: as a parallel Numba function on the CPU, or as its twin on CUDA."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, TypeAlias, cast

import numpy as np

from gnnpipe.errors import note
from gnnpipe.kernels.runtime import cuda
from gnnpipe.kernels.runtime.compile import inline, parallel, serial
from gnnpipe.kernels.runtime.parallel import prange
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.tensor.threads import numba_turn

__all__ = ["Kernel", "inline", "kernel", "prange", "serial", "signed", "unsigned"]

Argument: TypeAlias = Tensor | bool | int | float | np.generic

# prange counts unsigned, and Numba makes a float of a variable that is both signed and unsigned.
signed: Callable[[Any], int] = cast(Any, np.int64)
# An unsigned index spares Numba's check for a negative one.
unsigned: Callable[[Any], int] = cast(Any, np.uint64)


class Kernel:
    """`def name(n, ...)` that loops `for i in prange(n)`, called as `name(context, n, ...)`.

    Arguments are contiguous tensors, or scalars: an int arrives as int64, a float as float32. The twin is the
    `extern "C" __global__` function of the same name and parameters in the .cu file beside the module. It has one
    thread an item, in whole blocks, so it must return where its index reaches `n`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.name = function.__name__
        self.parameters = tuple(inspect.signature(function).parameters)
        self.path = Path(inspect.getfile(function))
        self.compiled = parallel(function)
        self.__doc__ = function.__doc__

    @cached_property
    def twin(self) -> cuda.Twin | None:
        return cuda.read_twins(self.path.with_suffix(".cu")).get(self.name)

    def __call__(self, context: ExecutionContext, items: int, *arguments: Argument) -> None:
        if 1 + len(arguments) != (wanted := len(self.parameters)):
            expected = ", ".join(self.parameters)
            raise TypeError(f"{self.name}({expected}) takes {wanted} arguments, not {1 + len(arguments)}.")
        if items < 0:
            raise ValueError(f"{self.name} cannot run on {items} items.")
        checked = [np.int64(items), *map(self._check, [context] * len(arguments), self.parameters[1:], arguments)]
        if items == 0:
            return
        context.usage.launches += 1
        with context:
            if not context.uses_twins:
                values = [value.numpy() if isinstance(value, Tensor) else value for value in checked]
                context.usage.device_seconds += self._run(values)
            elif self.twin is None:
                self._fall_back(context, checked)
            else:
                marshalled = self.twin.marshal(checked, context.stream)
                cuda.launch_twin(context, self.twin, cuda.blocks_for(int(items)), marshalled)

    def _check(self, context: ExecutionContext, name: str, argument: Argument) -> Any:
        if isinstance(argument, Tensor):
            context.check_device(argument, f"{self.name}: `{name}`")
            if not argument.is_contiguous:
                raise ValueError(f"{self.name}: `{name}` is {argument!r}, but a kernel needs `.contiguous(context)`.")
            return argument
        if isinstance(argument, bool | np.bool_):
            return np.bool_(argument)
        if isinstance(argument, int | np.integer):
            return np.int64(argument)
        if isinstance(argument, float | np.floating):
            return np.float32(argument)
        raise TypeError(
            f"{self.name}: `{name}` is a {type(argument).__name__}, but a kernel takes tensors and scalars."
        )

    def _run(self, values: Sequence[Any]) -> float:
        """Returns the seconds taken."""
        with numba_turn():
            began = perf_counter()
            self.compiled(*values)
            return perf_counter() - began

    def _fall_back(self, context: ExecutionContext, arguments: Sequence[Any]) -> None:
        note(f"fallback:{self.name}", 1, f"The kernel {self.name} has no CUDA twin, so it ran on the CPU.")
        # Memory passed twice must stay one array, for kernels that work in place.
        tensors = {_identity(value): value for value in arguments if isinstance(value, Tensor)}
        before = dict(zip(tensors, context.download_all(list(tensors.values())), strict=True))
        after = {key: array.copy() for key, array in before.items()}
        self._run([after[_identity(value)] if isinstance(value, Tensor) else value for value in arguments])
        for key, tensor in tensors.items():
            if after[key].tobytes() != before[key].tobytes():
                tensor.copy_from(context, Tensor.from_dlpack(after[key]))


def kernel(function: Callable[..., None]) -> Kernel:
    """Make a `Kernel` of a function."""
    return Kernel(function)


def _identity(tensor: Tensor) -> tuple[object, ...]:
    return tensor.torch(read_only=True).data_ptr(), tensor.shape, tensor.dtype
