"""Moving scattered rows into SIMD lanes and back, and listing the lanes that pass a test. Nothing here is checked.

*Picks* are a tuple of one row number for each lane. Rows are fetched four floats at a time and then shuffled, which is
faster than the CPU's gather instructions. These names work in compiled code only.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.launch import inline, unsigned
from gnnpipe.kernels.runtime.simd import LANES, QUAD, LanesType

# Rows are looked up and fetched for a run of lanes first, so that the waits for memory overlap.
RUN = 8 * LANES

_FLOAT, _INT, _WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_picks, _lanes = types.UniTuple(types.intp, LANES), LanesType()
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _pointers(context: Any, builder: Any, kind: Any, array: Any, *indices: list[Any]) -> list[Any]:
    view = context.make_array(kind)(context, builder, array)
    if kind.ndim == 1:
        return [builder.gep(view.data, [row], inbounds=True) for row in indices[0]]
    width = builder.extract_value(view.shape, 1)
    places = (builder.add(builder.mul(row, width), column) for row, column in zip(*indices, strict=True))
    return [builder.gep(view.data, [place], inbounds=True) for place in places]


def _shuffle(builder: Any, a: Any, b: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(places)), places))


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose the 4×4 matrix that each quarter of four vectors forms."""

    def mixed(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
        return _shuffle(builder, a, b, [quarter + place for quarter in range(0, LANES, QUAD) for place in pattern])

    low, high = (0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3)
    pairs = [
        (mixed(vectors[0], vectors[1], pattern), mixed(vectors[2], vectors[3], pattern)) for pattern in (low, high)
    ]
    return [mixed(a, b, half) for a, b in pairs for half in ((0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3))]


@inline
def first_lanes(count: int) -> int:
    """A bit for each of the first `count` lanes, or for all. `count` must not be negative."""
    return (1 << min(count, LANES)) - 1


@_intrinsic
def counted(_: Any, first: Any, stop: Any) -> Any:
    """The picks from `first` on. Lanes past `stop` repeat the last one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows, last = [builder.add(values[0], _WORD(lane)) for lane in range(LANES)], builder.sub(values[1], _WORD(1))
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        return cgutils.pack_array(builder, rows)

    return _picks(types.intp, types.intp), generate


@_intrinsic
def look_up(_: Any, numbers: Any, picks: Any) -> Any:
    """`numbers[picks]`, as picks."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = map(
            builder.load, _pointers(context, builder, numbers, values[0], cgutils.unpack_tuple(builder, values[1]))
        )
        return cgutils.pack_array(builder, [context.cast(builder, each, numbers.dtype, types.intp) for each in found])

    return _picks(numbers, _picks), generate


@inline
def listed(numbers: Array, first: int) -> Any:
    """`numbers[first : first + LANES]`, as picks."""
    return look_up(numbers[unsigned(first) :], counted(0, LANES))


@_intrinsic
def fetch(_: Any, array: Any, row: Any) -> Any:
    """Start bringing the beginning of `array[row]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        indices = [[values[1]], [_WORD(0)]][: array.ndim]
        address = builder.bitcast(_pointers(context, builder, array, values[0], *indices)[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        read, keep_near, data = _INT(0), _INT(3), _INT(1)
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, read, keep_near, data]
        )

    return types.void(array, types.intp), generate


@_intrinsic
def gather(_: Any, numbers: Any, picks: Any) -> Any:
    """`numbers[picks]`, as lanes of float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(_FLOAT, LANES)(ir.Undefined)
        for lane, at in enumerate(
            _pointers(context, builder, numbers, values[0], cgutils.unpack_tuple(builder, values[1]))
        ):
            value = context.cast(builder, builder.load(at), numbers.dtype, types.float32)
            vector = builder.insert_element(vector, value, _INT(lane))
        return vector

    return _lanes(numbers, _picks), generate


def _row_pointers(context: Any, builder: Any, signature: Any, values: Any, width: int) -> list[Any]:
    rows, kind = cgutils.unpack_tuple(builder, values[1]), ir.VectorType(_FLOAT, width).as_pointer()
    found = _pointers(context, builder, signature.args[0], values[0], rows, [values[2]] * LANES)
    return [builder.bitcast(each, kind) for each in found]


@_intrinsic
def gather_quads(_: Any, table: Any, picks: Any, column: Any) -> Any:
    """The four columns of `table[picks]` from `column` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        quads = [builder.load(at, align=4) for at in _row_pointers(context, builder, signature, values, QUAD)]

        def joined(a: Any, b: Any) -> Any:
            return _shuffle(builder, a, b, list(range(2 * a.type.count)))

        vectors = [joined(joined(a, b), joined(c, d)) for a, b, c, d in (quads[row::QUAD] for row in range(QUAD))]
        return cgutils.pack_array(builder, _transposed(builder, vectors))

    return types.UniTuple(_lanes, QUAD)(table, _picks, types.intp), generate


@_intrinsic
def scatter(_: Any, table: Any, picks: Any, column: Any, vectors: Any) -> Any:
    """The reverse of `gather_quads`, for a tuple of up to four columns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = _transposed(builder, (cgutils.unpack_tuple(builder, values[3]) * QUAD)[:QUAD])
        for lane, at in enumerate(_row_pointers(context, builder, signature, values, len(vectors))):
            row, first = rows[lane % QUAD], lane - lane % QUAD
            builder.store(_shuffle(builder, row, row, list(range(first, first + len(vectors)))), at, align=4)

    return types.void(table, _picks, types.intp, vectors), generate


@_intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest of the lanes, none of which may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = values[0]
        while (half := rest.type.count // 2) > 0:
            low, high = (_shuffle(builder, rest, rest, list(range(start, start + half))) for start in (0, half))
            rest = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(rest, _INT(0))

    return types.float32(_lanes), generate


def _append(
    context: Any, builder: Any, signature: Any, values: Any, vector: Any, value_in: Callable[[Any], Any]
) -> None:
    """With AVX-512 this takes no branch. Other CPUs go through the bits, and ask `value_in` for each one's lane."""
    [start], bits = _pointers(context, builder, signature.args[0], values[0], [values[1]]), values[2]

    def call(name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [each.type for each in arguments])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    def as_mask(word: Any) -> Any:
        return builder.bitcast(builder.trunc(word, ir.IntType(LANES)), _MASK)

    count = builder.ctpop(bits)
    if "+avx512f" in context.codegen().magic_tuple()[2]:
        packed = call("llvm.x86.avx512.mask.compress.v16i32", vector.type, vector, vector, as_mask(bits))
        wanted = as_mask(builder.sub(builder.shl(_WORD(1), count), _WORD(1)))
        target = builder.bitcast(start, vector.type.as_pointer())
        call("llvm.masked.store.v16i32.p0", ir.VoidType(), packed, target, _INT(4), wanted)
        return
    left = cgutils.alloca_once_value(builder, bits)
    with cgutils.for_range(builder, count) as loop:
        word = builder.load(left)
        builder.store(value_in(builder.cttz(word, ir.IntType(1)(1))), builder.gep(start, [loop.index]))
        builder.store(builder.and_(word, builder.sub(word, _WORD(1))), left)


@_intrinsic
def append_counted(_: Any, target: Any, at: Any, bits: Any, first: Any, step: Any) -> Any:
    """Write `first + lane * step` for each lane whose bit is set, into an int32 array from `at` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind, (first, step) = ir.VectorType(_INT, LANES), (builder.trunc(each, _INT) for each in values[3:])
        firsts, steps = (
            _shuffle(builder, builder.insert_element(kind(None), each, _INT(0)), kind(None), [0] * LANES)
            for each in (first, step)
        )
        vector = builder.add(firsts, builder.mul(steps, kind(list(range(LANES)))))
        _append(
            context, builder, signature, values, vector,
            lambda lane: builder.add(first, builder.mul(step, builder.trunc(lane, _INT))),
        )  # fmt: skip

    return (types.void(target, *[types.intp] * 4), generate) if target.dtype == types.int32 else None


@_intrinsic
def append_from(_: Any, target: Any, at: Any, bits: Any, source: Any, first: Any) -> Any:
    """The same with `source[first + lane]`. This int32 array must be readable in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        [start] = _pointers(context, builder, source, values[3], [values[4]])
        vector = builder.load(builder.bitcast(start, ir.VectorType(_INT, LANES).as_pointer()), align=4)
        _append(context, builder, signature, values, vector, lambda lane: builder.load(builder.gep(start, [lane])))

    is_valid = target.dtype == source.dtype == types.int32
    return (types.void(target, types.intp, types.intp, source, types.intp), generate) if is_valid else None
