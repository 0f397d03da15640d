"""Atomic updates of one element of a 1-D integer array, as CUDA has them. Each returns the old value."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, [values[1]])


def _update(operation: str, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(operation, _element(context, builder, signature, values), values[2], "monotonic")

    return array.dtype(array, types.intp, array.dtype), generate


@_intrinsic
def atomic_add(_: Any, array: Any, index: Any, value: Any) -> Any:
    return _update("add", array)


@_intrinsic
def atomic_max(_: Any, array: Any, index: Any, value: Any) -> Any:
    return _update("max", array)


@_intrinsic
def compare_and_swap(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = builder.cmpxchg(_element(context, builder, signature, values), values[2], values[3], "seq_cst")
        return builder.extract_value(result, 0)

    return array.dtype(array, types.intp, array.dtype, array.dtype), generate
