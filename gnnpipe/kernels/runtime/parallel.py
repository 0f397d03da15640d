"""Running one compiled function on the threads of Numba's pool.

Numba's own `parallel=True` optimises each loop three times over, and gives each thread one fixed stretch of it. Here a
function is compiled once, and called once for each *part* of its `prange` loop. Threads claim parts until none is left.
"""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

PARTS_PER_THREAD = 32

_INT, _WORD, _POINTER = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
_WORKER = ir.FunctionType(ir.VoidType(), [_POINTER] * 4)
_POOL, _POOL_SIZE, _KEY = "numba_parallel_for", "get_num_threads", "gnnpipe_part_key"
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic

# Under this key each thread keeps the address of its part's number, which the count of parts follows.
_key = ctypes.c_uint64()
if ctypes.CDLL(None).pthread_key_create(ctypes.byref(_key), None):
    raise OSError("this process has no thread-local key left for the kernels")
llvmlite.binding.add_symbol(_KEY, ctypes.addressof(_key))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _load_key(builder: Any) -> Any:
    return builder.load(builder.module.globals.get(_KEY) or ir.GlobalVariable(builder.module, _WORD, _KEY))


@_intrinsic
def _bounds(_: Any, n: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _call(builder, "pthread_getspecific", _WORD.as_pointer(), _load_key(builder))
        part, parts = builder.load(place), builder.load(builder.gep(place, [_INT(1)]))
        ends = [builder.udiv(builder.mul(values[0], each), parts) for each in (part, builder.add(part, _WORD(1)))]
        return context.make_tuple(builder, signature.return_type, ends)

    return types.UniTuple(types.uint64, 2)(types.int64), generate


def prange(n: int) -> Iterable[int]:
    """The items below `n` that fall to this call of the kernel. Code outside the loop runs once for each call."""
    return range(n)


@overload(prange)
def _compiled_prange(n):  # type: ignore[no-untyped-def]
    return lambda n: range(*_bounds(np.int64(n) if n > 0 else 0))


def launcher(body_for: Callable[[Any], Any], *, is_split: bool) -> Callable[..., None]:
    """A function for Numba to compile, which runs a body on all its parts. `body_for` compiles that for given types."""

    @_intrinsic
    def run(_: Any, arguments: Any) -> Any:
        body = body_for(tuple(arguments))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            context.add_linking_libs([body.library])
            _launch(context, builder, body, values[0], is_split)

        return types.void(arguments), generate

    def launch(*arguments: Any) -> None:
        run(arguments)

    return launch


def _launch(context: Any, builder: Any, body: Any, arguments: Any, is_split: bool) -> None:
    numba.get_num_threads()  # This starts the pool, and defines its symbols.
    is_threaded = is_split and all(map(llvmlite.binding.address_of_symbol, (_POOL, _POOL_SIZE)))
    threads = builder.sext(_call(builder, _POOL_SIZE, _INT), _WORD) if is_threaded else _WORD(1)
    is_alone = builder.icmp_signed("<=", threads, _WORD(1))

    worker, status_type, job_type = _worker(context, builder.module, body, arguments.type)
    job = cgutils.alloca_once(builder, job_type, zfill=True)
    builder.store(arguments, cgutils.gep_inbounds(builder, job, 0, 0))
    parts = builder.select(is_alone, _WORD(1), builder.mul(threads, _WORD(PARTS_PER_THREAD)))
    builder.store(parts, cgutils.gep_inbounds(builder, job, 0, 1))
    nothing, data = _POINTER(None), builder.bitcast(job, _POINTER)
    with builder.if_else(is_alone) as (alone, together):
        with alone:
            builder.call(worker, [nothing, nothing, nothing, data])
        with together:
            if is_threaded:
                # The pool takes the worker for a ufunc of no arrays, with an element for each thread.
                shape, function = cgutils.alloca_once_value(builder, threads), builder.bitcast(worker, _POINTER)
                rest = (nothing, data, _WORD(0), _WORD(0), builder.trunc(threads, _INT))
                _call(builder, _POOL, ir.VoidType(), function, nothing, shape, *rest)
    failures, status = (builder.load(cgutils.gep_inbounds(builder, job, 0, field)) for field in (3, 4))
    with builder.if_then(builder.icmp_signed("!=", failures, _WORD(0)), likely=False):
        fields = [builder.extract_value(status, field) for field in range(len(status.type))]
        context.call_conv.return_status_propagate(builder, status_type(*fields))


def _worker(context: Any, module: Any, body: Any, argument_type: Any) -> tuple[Any, Any, Any]:
    """The function that each thread runs, the class of the body's status, and the type of the job that they share.

    A job holds the arguments, the count of parts, the next part, the count of failures, and the first one's status.
    """
    worker = ir.Function(module, _WORKER, module.get_unique_name("run_parts"))
    worker.linkage = "internal"
    worker.attributes.add("noinline")
    builder = ir.IRBuilder(worker.append_basic_block())
    claim, work, end = (worker.append_basic_block() for _ in range(3))
    job = builder.bitcast(worker.args[3], ir.LiteralStructType([argument_type, _WORD, _WORD]).as_pointer())
    arguments, parts = (builder.load(cgutils.gep_inbounds(builder, job, 0, field)) for field in range(2))
    place = builder.alloca(_WORD, 2)
    builder.store(parts, builder.gep(place, [_INT(1)]))
    _call(builder, "pthread_setspecific", _INT, _load_key(builder), place)
    builder.branch(claim)

    builder.position_at_end(claim)
    part = builder.atomic_rmw("add", cgutils.gep_inbounds(builder, job, 0, 2), _WORD(1), "monotonic")
    builder.store(part, place)
    builder.cbranch(builder.icmp_signed("<", part, parts), work, end)

    builder.position_at_end(work)
    values = cgutils.unpack_tuple(builder, arguments, len(body.signature.args))
    values = [_borrowed(context, builder, *each) for each in zip(body.signature.args, values, strict=True)]
    status, _ = context.call_internal_no_propagate(builder, body.fndesc, body.signature, values)
    job_type = ir.LiteralStructType([argument_type, *[_WORD] * 3, ir.LiteralStructType([each.type for each in status])])
    with builder.if_then(status.is_error, likely=False):
        job = builder.bitcast(job, job_type.as_pointer())
        earlier = builder.atomic_rmw("add", cgutils.gep_inbounds(builder, job, 0, 3), _WORD(1), "monotonic")
        with builder.if_then(builder.icmp_signed("==", earlier, _WORD(0))):
            for field, value in enumerate(status):
                builder.store(value, cgutils.gep_inbounds(builder, job, 0, 4, field))
    builder.branch(claim)

    builder.position_at_end(end)
    builder.ret_void()
    return worker, type(status), job_type


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An array without its reference count, for which the threads would otherwise contend."""
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()
