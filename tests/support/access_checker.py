"""Runs one launch of a twin under the race and bounds checker of access_checker.cpp, and words what it finds."""

import ctypes
from dataclasses import dataclass, field

import numpy as np

# Each buffer is copied between unused margins, so that an overrun cannot land in the array next to it.
MARGIN = 4096
HISTORY_BYTES = 16
OUTSIDE, RACE, LOCAL_INDEX, MISALIGNED = range(1, 5)


class TwinFault(AssertionError):
    pass


class _Fault(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("kind", "address", "thread", "other_thread", "is_write", "line")),
        ("file", ctypes.c_char_p),
    )


@dataclass
class _Array:
    """A pointer argument, with its place among the arguments and its size in bytes."""

    place: int
    address: int
    size: int
    parameter: object


@dataclass
class _Buffer:
    """The memory of one argument, or of several that overlap."""

    start: int
    end: int
    arrays: list = field(default_factory=list)

    def copy_in(self):
        """Move the arrays to a copy with the same alignment, and return the checker's description of it."""
        size = self.end - self.start
        self.copy = np.empty(size + 3 * MARGIN, np.uint8)
        self.moved = self.copy.ctypes.data + MARGIN + (self.start - self.copy.ctypes.data) % MARGIN
        ctypes.memmove(self.moved, self.start, size)
        for array in self.arrays:
            array.address += self.moved - self.start
        element = min(array.parameter.dtype.itemsize for array in self.arrays)
        self.is_written = any(not array.parameter.is_const for array in self.arrays)
        self.history = np.zeros(size // element * HISTORY_BYTES * self.is_written, np.uint8)
        return self.moved, size, element.bit_length() - 1, self.history.ctypes.data * self.is_written

    def copy_out(self):
        if self.is_written:
            ctypes.memmove(self.start, self.moved, self.end - self.start)


def run_checked(library, twin, blocks, block_size, order, arguments, sizes):
    """Run the grid's threads in `order`. `sizes` has the bytes behind each pointer. Raises TwinFault."""
    arrays = [
        _Array(place, int(arguments[place]), sizes[place], parameter)
        for place, parameter in enumerate(twin.parameters)
        if parameter.is_pointer
    ]
    buffers = _buffers_of(arrays)
    table = np.array([buffer.copy_in() for buffer in buffers] or [(0, 0, 0, 0)], np.uint64)
    values = [np.array(argument) for argument in arguments]
    for array in arrays:
        values[array.place][()] = array.address
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    fault, run_thread = _Fault(), library[f"run_thread_of_{twin.name}"]
    library.run_checked(
        run_thread, blocks, block_size, order.ctypes, pointers, table.ctypes, len(table), ctypes.byref(fault)
    )
    if fault.kind:
        raise TwinFault(f"{twin.name}: thread {fault.thread - 1} {_describe(fault, arrays)}")
    for buffer in buffers:
        buffer.copy_out()


def _buffers_of(arrays):
    buffers = []
    for array in sorted(arrays, key=lambda array: array.address):
        if not buffers or array.address >= buffers[-1].end:
            buffers.append(_Buffer(array.address, array.address))
        buffers[-1].end = max(buffers[-1].end, array.address + array.size)
        buffers[-1].arrays.append(array)
    return buffers


def _describe(fault, arrays):
    if fault.kind in (LOCAL_INDEX, MISALIGNED):
        what = f"indexes a fixed array at {fault.address}" if fault.kind == LOCAL_INDEX else "uses a misaligned address"
        return f"{what}, at {fault.file.decode()}:{fault.line}"
    array = min(
        arrays, key=lambda array: max(array.address - fault.address, fault.address - array.address - array.size)
    )
    element, length = (value // array.parameter.dtype.itemsize for value in (fault.address - array.address, array.size))
    access = f"{'writes' if fault.is_write else 'reads'} {array.parameter.name}[{element}]"
    if fault.kind == OUTSIDE:
        return f"{access}, out of the bounds of `{array.parameter.declaration}`, which has {length} elements"
    other = f"thread {fault.other_thread - 1}" if fault.other_thread else "several other threads"
    return f"{access}, in a race with {other}. If that is intended, make both accesses atomic or volatile"
