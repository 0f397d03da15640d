"""Helpers for kernels that pass many arrays and tuples around."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gnnpipe.kernels.runtime.compile import Function

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def inline(function: Function) -> Function:
    """Like `_compile.inline`, but it counts no references, which is atomic and slow. It must not allocate.

    Python cannot call it: wrappers that unpack tuples are slow to compile.
    """
    bare = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, nogil=True, error_model="numpy", forceinline=True, **bare))


@_intrinsic
def store(_: Any, table: Any, row: Any, first: Any, values: Any) -> Any:
    """`table[row, first : first + len(values)] = values`, unchecked, for a tuple. A loop over one is not unrolled."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(table)(context, builder, arguments[0])
        start = cgutils.get_item_pointer(context, builder, table, array, arguments[1:3])
        for place, value in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
            target = builder.gep(start, [context.get_constant(types.intp, place)])
            builder.store(context.cast(builder, value, values[place], table.dtype), target)

    return (types.void(table, types.intp, types.intp, values), generate) if table.layout == "C" else None
