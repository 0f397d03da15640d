"""Compiling functions with Numba. Nothing uses fastmath, whose rounding would move values across cuts."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core.errors import NumbaError

from gnnpipe.kernels.runtime.internals import cache_on_disk, lean_compiler, supported_options, without_literals
from gnnpipe.kernels.runtime.parallel import launcher

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", **supported_options(no_cfunc_wrapper=True)}
_ALLOCATORS = frozenset(("empty", "empty_like", "zeros", "full"))


def inline(function: Function) -> Function:
    """A helper for kernels to call. It is compiled into each of them, and only compiled code can call it."""
    return cast(Function, _helper(function, is_counted=_allocates(function)))


def serial(function: Function) -> Function:
    """A compiled function for one thread, called directly with NumPy arrays."""
    return cast(Function, _cached(function, function))


def parallel(function: Callable[..., None]) -> Callable[..., None]:
    """A compiled function whose `prange` loop is shared among the caller's threads."""
    if numba.config.DISABLE_JIT:
        return function

    @cache
    def body_for(arguments: tuple[Any, ...]) -> Any:
        try:
            body = _helper(function, is_counted=_allocates(function), is_body=True)
            body.compile(arguments)
        except NumbaError:  # It may allocate in another way, as a copy of a slice does.
            body = _helper(function, is_counted=True, is_body=True)
            body.compile(arguments)
        return body.overloads[arguments]

    launch = launcher(body_for, is_split="prange" in function.__code__.co_names)
    # The machine code's symbols are named after these, and those of two kernels must differ.
    launch.__module__, launch.__name__, launch.__qualname__ = function.__module__, *[f"launch_{function.__name__}"] * 2
    return cast(Callable[..., None], _cached(launch, function))


def _allocates(function: Callable[..., Any]) -> bool:
    return not _ALLOCATORS.isdisjoint(function.__code__.co_names)


def _helper(function: Callable[..., Any], *, is_counted: bool, is_body: bool = False) -> Any:
    """Reference counting is slow, so only a function that allocates has it."""
    options = supported_options(_nrt=is_counted, no_cpython_wrapper=True) | lean_compiler(noalias=is_body)
    # LLVM inlines it, rather than Numba, whose own pass compiles slowly.
    return without_literals(numba.njit(function, forceinline=not is_body, **_OPTIONS, **options))


def _cached(function: Callable[..., Any], source: Callable[..., Any]) -> Any:
    """A function that is compiled on its first call, unless the kernel cache has it under the name of `source`."""
    compiled = numba.njit(function, **_OPTIONS, **lean_compiler())
    if not numba.config.DISABLE_JIT:
        cache_on_disk(compiled, source)
    return compiled
