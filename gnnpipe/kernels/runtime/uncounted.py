"""Helpers without reference counting, for kernels that pass many arrays and tuples around."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gnnpipe.kernels.runtime.compile import inline

__all__ = ["inline", "store"]

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


@_intrinsic
def store(_: Any, table: Any, row: Any, first: Any, values: Any) -> Any:
    """`table[row, first : first + len(values)] = values`, unchecked. Numba would not unroll a loop over the tuple."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(table)(context, builder, arguments[0])
        start = cgutils.get_item_pointer(context, builder, table, array, arguments[1:3])
        for place, value in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
            target = builder.gep(start, [context.get_constant(types.intp, place)])
            builder.store(context.cast(builder, value, values[place], table.dtype), target)

    return (types.void(table, types.intp, types.intp, values), generate) if table.layout == "C" else None
