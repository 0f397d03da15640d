"""Eight float64 lanes as a Numba type, so that a formula written for one track serves eight at once.

The operators, `abs` and `math.sqrt` round as the scalar ones do. A comparison gives a mask, which `pick` takes in place
of an `if`. These names work in compiled code only, and most take scalars too.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gnnpipe.kernels.runtime.simd import define_function

DOUBLES = 8

_VECTOR, _INT = ir.VectorType(ir.DoubleType(), DOUBLES), ir.IntType(32)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_literal_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic(prefer_literal=True)


class DoublesType(types.Type):  # type: ignore[misc]
    value_type = _VECTOR

    def __init__(self) -> None:
        super().__init__("Doubles")


class MaskType(types.Type):  # type: ignore[misc]
    value_type = ir.VectorType(ir.IntType(1), DOUBLES)

    def __init__(self) -> None:
        super().__init__("Mask")


class WideTableType(types.Type):  # type: ignore[misc]
    """Rows of lanes. `table[row, column]` is unchecked, and `table[column]` is in the first row."""

    value_type = ir.LiteralStructType([_VECTOR.as_pointer(), cgutils.intp_t])

    def __init__(self) -> None:
        super().__init__("WideTable")


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.value_type)


for _kind in (DoublesType, MaskType, WideTableType):
    register_model(_kind)(_Model)
_doubles, _mask, _table = DoublesType(), MaskType(), WideTableType()


def _wide(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _doubles:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), context.cast(builder, value, kind, types.float64), _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, DOUBLES)([0] * DOUBLES))


def _define(function: Any, arity: int, result: Any, emit: Callable[..., Any]) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_wide(context, builder, *each) for each in zip(signature.args, values, strict=True)))

    define_function(function, DoublesType, arity, result, generate)


def _llvm_function(name: str) -> Callable[..., Any]:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return lambda builder, value: builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


_define(operator.add, 2, _doubles, ir.IRBuilder.fadd)
_define(operator.sub, 2, _doubles, ir.IRBuilder.fsub)
_define(operator.mul, 2, _doubles, ir.IRBuilder.fmul)
_define(operator.truediv, 2, _doubles, ir.IRBuilder.fdiv)
_define(operator.neg, 1, _doubles, ir.IRBuilder.fneg)
_define(abs, 1, _doubles, _llvm_function("llvm.fabs.v8f64"))
_define(math.sqrt, 1, _doubles, _llvm_function("llvm.sqrt.v8f64"))
_define(operator.lt, 2, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, 2, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))


@_intrinsic
def pick(_: Any, test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = list(zip(signature.args[1:], values[1:], strict=True))
        if test == _mask:
            return builder.select(values[0], *(_wide(context, builder, *each) for each in pairs))
        return builder.select(values[0], *(context.cast(builder, value, kind, types.float64) for kind, value in pairs))

    return (_doubles(test, a, b) if test == _mask else types.float64(types.boolean, a, b)), generate


@_intrinsic
def in_any_lane(_: Any, test: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(DOUBLES if test == _mask else 1)))

    return types.boolean(test), generate


@_intrinsic
def alike(_: Any, model: Any, value: Any) -> Any:
    """A scalar in the form of `model`, for a variable that a loop will give lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _wide(context, builder, types.float64, values[1]) if model == _doubles else values[1]

    return (_doubles if model == _doubles else types.float64)(model, types.float64), generate


@_literal_intrinsic
def wide_table(_: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised table of constant shape on the stack, which lasts until the function returns."""
    if not isinstance(rows, types.IntegerLiteral) or not isinstance(columns, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(ir.ArrayType(_VECTOR, rows.literal_value * columns.literal_value))
        parts = [builder.bitcast(data, _VECTOR.as_pointer()), cgutils.intp_t(columns.literal_value)]
        return cgutils.make_anonymous_struct(builder, parts)

    return _table(rows, columns), generate


def _entry(builder: Any, table: Any, row: Any, column: Any) -> Any:
    data, width = cgutils.unpack_tuple(builder, table, 2)
    return builder.gep(data, [builder.add(builder.mul(row, width), column)], inbounds=True)


def _load_entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[1]
    is_pair = isinstance(kind, types.BaseTuple)
    index = zip(cgutils.unpack_tuple(builder, values[1]), kind, strict=True) if is_pair else [(values[1], kind)]
    *row, column = (context.cast(builder, value, each, types.intp) for value, each in index)
    return builder.load(_entry(builder, values[0], row[0] if is_pair else cgutils.intp_t(0), column))


define_function(operator.getitem, WideTableType, 2, _doubles, _load_entry)


@_intrinsic
def lane_of(_: Any, table: Any, lane: Any) -> Any:
    """One lane of a wide table, as a matrix of unknown height."""
    kind = types.Array(types.float64, 2, "A")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (data, width), step = cgutils.unpack_tuple(builder, values[0], 2), cgutils.intp_t(8 * DOUBLES)
        first = builder.gep(builder.bitcast(data, ir.DoubleType().as_pointer()), [values[1]], inbounds=True)
        array, shape, strides = (
            context.make_array(kind)(context, builder),
            [cgutils.intp_t(2**31), width],
            [builder.mul(width, step), step],
        )
        context.populate_array(array, data=first, shape=shape, strides=strides, itemsize=8, meminfo=None)
        return array._getvalue()

    return kind(_table, types.intp), generate


@_intrinsic
def store(_: Any, table: Any, row: Any, first: Any, values: Any) -> Any:
    """`table[row, first : first + len(values)] = values`, unchecked, for a matrix or a wide table.

    Numba would not unroll a loop over the tuple.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = None if table == _table else context.make_array(table)(context, builder, arguments[0])
        for place, value in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
            index = [arguments[1], builder.add(arguments[2], cgutils.intp_t(place))]
            if array is None:
                builder.store(_wide(context, builder, values[place], value), _entry(builder, arguments[0], *index))
            else:
                target = cgutils.get_item_pointer(context, builder, table, array, index)
                builder.store(context.cast(builder, value, values[place], table.dtype), target)

    return types.void(table, types.intp, types.intp, values), generate
