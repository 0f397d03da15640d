"""Sixteen float32 lanes as a Numba type, for the loops that LLVM does not vectorise well by itself.

LLVM splits the lanes over whatever registers the CPU has. The arithmetic operators round as the scalar ones do,
so a selection written with them agrees exactly with its scalar CUDA twin. These names work in compiled code only.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


register_model(LanesType)(_LanesModel)
_lanes = LanesType()
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _repeated(builder: Any, scalar: Any) -> Any:
    return _shuffle(builder, builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT(0)), [0] * LANES)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as vectors, with scalars repeated over the lanes."""
    vectors = []
    for kind, value in zip(signature.args, values, strict=True):
        if kind != _lanes:
            value = _repeated(builder, context.cast(builder, value, kind, types.float32))
        vectors.append(value)
    return vectors


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(values[0].type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _lanewise(emit: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    return result(*arguments), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    index = [context.cast(builder, values[axis], signature.args[axis], types.intp) for axis in (1, 2)]
    array = context.make_array(kind)(context, builder, values[0])
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, index), _VECTOR.as_pointer())


def _is_matrix(kind: Any) -> bool:
    return isinstance(kind, types.Array) and (kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C")


@_intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column:column + LANES]`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_lanes(matrix, row, column), generate) if _is_matrix(matrix) else None


@_intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return (types.void(matrix, row, column, _lanes), generate) if _is_matrix(matrix) else None


@_intrinsic
def spread(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in every lane, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = builder.load(builder.bitcast(_address(context, builder, signature, values), _FLOAT.as_pointer()))
        return _repeated(builder, scalar)

    return (_lanes(matrix, row, column), generate) if _is_matrix(matrix) else None


@_intrinsic
def splat(_: Any, scalar: Any) -> Any:
    return _lanewise(lambda builder, vector: vector, _lanes, scalar)


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it. Its rounding varies, so no cut may depend on it."""
    return _lanewise(lambda builder, *abc: _call(builder, "llvm.fmuladd.v16f32", *abc), _lanes, a, b, c)


@_intrinsic
def where_positive(_: Any, test: Any, value: Any) -> Any:
    """`value` where `test` is above zero, else zero. Takes lanes, or two scalars."""
    if test == types.float32:
        zero = _FLOAT(0.0)
        return test(test, test), lambda _, b, __, v: b.select(b.fcmp_ordered(">", v[0], zero), v[1], zero)
    zeros = _VECTOR([0.0] * LANES)
    return _lanewise(lambda b, t, v: b.select(b.fcmp_ordered(">", t, zeros), v, zeros), _lanes, test, value)


@_intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Takes lanes or a float32, so that one formula serves both."""
    name = {types.float32: "llvm.sqrt.f32", _lanes: "llvm.sqrt.v16f32"}[value]
    return value(value), lambda _, builder, __, values: _call(builder, name, *values)


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def emit(builder: Any, values: Any) -> Any:
        while (half := values.type.count // 2) > 0:
            low, high = (_shuffle(builder, values, list(range(start, start + half))) for start in (0, half))
            values = builder.fadd(low, high)
        return builder.extract_element(values, _INT(0))

    return _lanewise(emit, types.float32, vector)


@_intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a <= b in lane i."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _lanewise(emit, types.int64, a, b)


@_intrinsic
def choose(_: Any, bits: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes whose bit is set, and `b` in the others."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.bitcast(builder.trunc(values[0], ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, *_operands(context, builder, signature, values)[1:])

    return _lanes(types.int64, a, b), generate


@_intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


def define_function(function: Any, kind: type, arity: int, result: Any, generate: Callable[..., Any]) -> None:
    """Extend a function or an operator to a type. An `overload` would compile a call for each use, which is slow."""

    def typer(*arguments: Any) -> Any:
        return result if any(isinstance(each, kind) for each in arguments) else None

    type_callable(function)(lambda _: (lambda a: typer(a)) if arity == 1 else (lambda a, b: typer(a, b)))
    for arguments in [(kind,)] if arity == 1 else [(kind, kind), (kind, types.Any), (types.Number, kind)]:
        lower_builtin(function, *arguments)(generate)


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    define_function(function, LanesType, arity, _lanes, generate)


_define(abs, 1, lambda builder, values: _call(builder, "llvm.fabs.v16f32", values))
_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)

QUAD = 4

_literal_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic(prefer_literal=True)


@_literal_intrinsic
def tile(_: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    """An uninitialised matrix of constant shape on the stack, which lasts until the function returns."""
    if not isinstance(rows, types.IntegerLiteral) or not isinstance(columns, types.IntegerLiteral):
        return None
    kind, shape = types.Array(dtype.dtype, 2, "C"), (rows.literal_value, columns.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element, size = context.get_data_type(kind.dtype), kind.dtype.bitwidth // 8
        with builder.goto_entry_block():  # Unlike Numba's `alloca_once`, this clears nothing.
            data = builder.alloca(ir.ArrayType(element, shape[0] * shape[1]))
        data.align = 4 * LANES
        array = context.make_array(kind)(context, builder)
        lengths, strides = ([cgutils.intp_t(each) for each in pair] for pair in (shape, (shape[1] * size, size)))
        first = builder.bitcast(data, element.as_pointer())
        context.populate_array(array, data=first, shape=lengths, strides=strides, itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(rows, columns, dtype), generate


@_literal_intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start bringing `matrix[row, column]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        read, keep_near, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[data.type] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, read, keep_near, data])

    return (types.void(matrix, row, column), generate) if _is_matrix(matrix) else None
