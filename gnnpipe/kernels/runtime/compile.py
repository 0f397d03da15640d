"""Compiling functions with Numba. Nothing uses fastmath, whose rounding would move values across cuts."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from gnnpipe.kernels.runtime.internals import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


def inline(function: Function, **options: bool) -> Function:
    """A helper for kernels to call. It is compiled into each of them."""
    # LLVM inlines it, rather than Numba, whose own pass compiles slowly and takes locals for prange reductions.
    return cast(Function, numba.njit(function, nogil=True, error_model="numpy", forceinline=True, **options))


def serial(function: Function) -> Function:
    """A compiled function for one thread, called directly with NumPy arrays."""
    return compile_cached(function, parallel=False)


def compile_cached(function: Function, *, parallel: bool) -> Function:
    """A function that is compiled on its first call, unless the kernel cache has it."""
    compiled = numba.njit(function, parallel=parallel, nogil=True, error_model="numpy")
    if not numba.config.DISABLE_JIT:
        cache_on_disk(compiled)
    return cast(Function, compiled)
