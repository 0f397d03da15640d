"""Scans, sorts and gathers: torch's on CUDA, and NumPy's or a plain loop on the CPU, where torch's are slow."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, serial, signed, unsigned
from gnnpipe.tensor import DType, ExecutionContext, Tensor, boolean, float32, float64, int16, int32, int64, uint8
from gnnpipe.tensor.dtypes import dtype_name

DIGIT_BITS = 11  # A digit's counters stay in the core's nearest cache.


def stable_order(keys: NDArray[Any]) -> NDArray[np.int64]:
    """A stable argsort of signed integers. It is a radix sort, since NumPy's takes up to eight times as long."""
    if len(keys) == 0:
        return np.zeros(0, np.int64)
    lowest = int(keys.min())
    key_bits, row_bits = (int(keys.max()) - lowest).bit_length(), len(keys).bit_length()
    if key_bits + row_bits > 63:
        return np.argsort(keys, kind="stable")
    words = np.subtract(keys, lowest, dtype=np.int64)
    return _sorted_rows(words, np.empty_like(words), key_bits, row_bits)


@serial
def _sorted_rows(words: NDArray[np.int64], spare: NDArray[np.int64], key_bits: int, row_bits: int) -> NDArray[np.int64]:
    """Each key carries its row in its lowest bits. The result is one of the two arrays."""
    for row in range(len(words)):
        words[row] = words[row] << row_bits | row
    cursors, mask = np.empty(1 << DIGIT_BITS, np.int64), (1 << DIGIT_BITS) - 1
    for shift in range(row_bits, row_bits + key_bits, DIGIT_BITS):
        for digit in range(len(cursors)):
            cursors[digit] = 0
        for word in words:
            cursors[unsigned(word >> shift & mask)] += 1
        before = 0
        for digit in range(len(cursors)):
            cursors[digit], before = before, before + cursors[digit]
        for word in words:
            place = unsigned(word >> shift & mask)
            spare[unsigned(cursors[place])] = word
            cursors[place] += 1
        words, spare = spare, words
    for row in range(len(words)):
        words[row] &= (1 << row_bits) - 1
    return words


_INTEGER_OF_SIZE = {1: uint8, 2: int16, 4: int32, 8: int64}
_MOST_INT32 = 2**31 - 1
_RUN = 4096  # Keys are checked in runs, because only a loop that cannot end early is vectorised.


def offsets(context: ExecutionContext, counts: Tensor) -> Tensor:
    """The exclusive scan of [n] counts: int64 [n+1], ending in their sum."""
    _check_vector(context, counts, "offsets: `counts`", int32, int64)
    with context:
        result = context.empty(len(counts) + 1, int64)
        if context.uses_twins:
            result[:1].fill(context, 0)
            torch.cumsum(counts.torch(read_only=True), 0, dtype=int64, out=result[1:].torch())
        else:
            _scan(counts.numpy(), result.numpy())
    return result


def argsort(
    context: ExecutionContext, keys: Tensor, descending: bool = False, *, plain: bool = False
) -> tuple[Tensor, Tensor]:
    """The sorted keys and their int64 rows. Ties go to the earlier row; -0.0 equals 0.0, and NaN is the largest.

    `plain` promises that there is neither, which saves a GPU four launches.
    """
    _check_vector(context, keys, "argsort: `keys`")
    with context:
        order = None if context.uses_twins else _sort_on_host(keys, descending)
        if order is None:
            values = keys.torch(read_only=True)
            if plain or not values.is_floating_point():
                ordered, rows = torch.sort(values, stable=True, descending=descending)
                return Tensor(ordered), Tensor(rows)
            # CUDA's radix sort orders by bits, so all zeros, and all NaNs, are given the same bits.
            values = torch.where(values.isnan(), math.nan, values + 0.0)
            order = Tensor(torch.sort(values, stable=True, descending=descending).indices)
        return take(context, keys, order), order


def group_by(context: ExecutionContext, keys: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """`starts` (int64 [groups+1]) and `members` (int32): the rows with key g, in order, are at starts[g]:starts[g+1].

    Keys lie in [0, groups). Only the CPU checks that, since a check on CUDA would be a wait.
    """
    _check_vector(context, keys, "group_by: `keys`", int32, int64)
    if max(len(keys), groups) > _MOST_INT32:
        raise ValueError(
            f"group_by: {len(keys)} rows in {groups} groups do not fit int32, which ends at {_MOST_INT32}."
        )
    with context:
        if context.uses_twins:
            ordered, order = map(Tensor, torch.sort(keys.torch(read_only=True).to(int32), stable=True))
            starts, members = context.empty(groups + 1, int64), context.empty(len(keys), int32)
            bound_groups(context, max(len(keys), groups + 1), ordered, order, len(keys), groups, starts, members)
            return starts, members
        return _group_on_host(context, keys.contiguous(context), groups)


def _group_on_host(context: ExecutionContext, keys: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    n, (starts, members) = len(keys), (context.zeros(groups + 1, int64), context.empty(len(keys), int32))
    if _ascends_within(keys.numpy(), groups):  # As edges' sources usually do.
        _mark_ends(context, n, keys, starts, members)
        _carry_forward(starts.numpy())
        return starts, members
    # A counting sort, with a stretch of the rows for each thread.
    stretches = max(min(context.threads, n // max(groups // 2, _RUN)), 1)
    cursors = context.zeros((stretches, groups + 1), int32)
    _count_keys(context, stretches, keys, cursors)
    if cursors.numpy()[:, groups].any():
        row = int(np.flatnonzero((keys.numpy() < 0) | (keys.numpy() >= groups))[0])
        raise ValueError(f"group_by: row {row} has key {keys[row].item()}, but there are {groups} groups.")
    _start_cursors(cursors.numpy(), starts.numpy())
    _place_rows(context, stretches, keys, cursors, members)
    return starts, members


def true_rows(context: ExecutionContext, mask: Tensor) -> Tensor:
    """The int64 rows where a bool mask is true, in order. On CUDA this waits for their count."""
    _check_vector(context, mask, "true_rows: `mask`", boolean)
    with context, context.waiting():
        if context.uses_twins:
            return Tensor(mask.torch(read_only=True).nonzero().view(-1))
        return Tensor(torch.from_numpy(np.flatnonzero(mask.numpy())))


def take(context: ExecutionContext, tensor: Tensor, rows: Tensor, axis: int = 0) -> Tensor:
    """A contiguous copy of the given entries along `axis`."""
    context.check_device(tensor, "take: `tensor`")
    _check_vector(context, rows, "take: `rows`", int32, int64)
    axis = range(len(tensor.shape))[axis]
    before, length, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    # Copying values as integers needs only one routine for each size, and serves types that NumPy cannot index.
    bits = tensor.reinterpret(_INTEGER_OF_SIZE[tensor.dtype.itemsize])
    with context:
        result = context.empty((*before, len(rows), *after), bits.dtype)
        if context.uses_twins:
            torch.index_select(bits.torch(read_only=True), axis, rows.torch(read_only=True), out=result.torch())
        elif len(rows):
            lowest, highest = rows.numpy().min(), rows.numpy().max()
            if lowest < 0 or highest >= length:
                raise IndexError(f"take: rows {lowest} to {highest} are not all within axis {axis} of {tensor!r}.")
            planes, width = math.prod(before), math.prod(after)
            source = bits.contiguous(context).reshape(planes, length * width)
            target = result.reshape(planes, len(rows) * width)
            for plane in range(planes):
                _gather(context, len(rows), source[plane], rows.contiguous(context), width, target[plane])
    return result.reinterpret(tensor.dtype)


def _sort_on_host(keys: Tensor, descending: bool) -> Tensor | None:
    if keys.dtype == float64 and not descending:
        # Timsort is quick on hits that are nearly in order, once those that share the highest key are set aside.
        is_last = keys.numpy() == keys.numpy().max(initial=-np.inf)
        rows = np.flatnonzero(~is_last)
        order = np.concatenate([rows[np.argsort(keys.numpy()[rows], kind="stable")], np.flatnonzero(is_last)])
        return Tensor(torch.from_numpy(order))
    if keys.dtype not in (float32, int32, int64):
        return None
    values = _as_ordered_integers(keys.numpy().view(np.int32)) if keys.dtype == float32 else keys.numpy()
    return Tensor(torch.from_numpy(stable_order(~values if descending else values)))


def _check_vector(context: ExecutionContext, tensor: Tensor, role: str, *dtypes: DType) -> None:
    context.check_device(tensor, role)
    if len(tensor.shape) != 1 or (dtypes and tensor.dtype not in dtypes):
        kinds = " or ".join(map(dtype_name, dtypes)) or "numbers"
        raise ValueError(f"{role} is {tensor!r}, but must be one axis of {kinds}.")


@serial
def _scan(counts: NDArray[Any], result: NDArray[np.int64]) -> None:
    total = 0
    result[0] = 0
    for row in range(len(counts)):
        total += counts[row]
        result[row + 1] = total


@serial
def _as_ordered_integers(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Integers in the order of these float32 values. Both zeros are equal, and every NaN is the largest."""
    keys = np.empty(len(bits), np.int32)
    for row in range(len(bits)):
        magnitude = bits[row] & 0x7FFFFFFF
        keys[row] = 0x7FFFFFFF if magnitude > 0x7F800000 else magnitude if bits[row] >= 0 else -magnitude
    return keys


@serial
def _ascends_within(keys: NDArray[Any], groups: int) -> bool:
    for first in range(0, len(keys), _RUN):
        run, ascends = keys[first : first + _RUN + 1], True
        for row in range(len(run) - 1):
            ascends &= run[row] <= run[row + 1]
        if not ascends:
            return False
    return bool(len(keys) == 0 or (keys[0] >= 0 and keys[-1] < groups))


@kernel
def bound_groups(n: int, ordered: Array, order: Array, count: int, groups: int, starts: Array, members: Array) -> None:
    for item in prange(n):
        if item < count:
            members[item] = order[item]
        if item <= groups:
            starts[item] = lower_bound(ordered, 0, count, signed(item))


@kernel
def _mark_ends(n: int, keys: NDArray[Any], starts: NDArray[np.int64], members: NDArray[np.int32]) -> None:
    """The last row of each key has the last word. A key that goes on in the next run is left to that."""
    for run in prange((n + _RUN - 1) // _RUN):
        stop = min((signed(run) + 1) * _RUN, n)
        continued = keys[stop] if stop < n else -1
        for row in range(run * unsigned(_RUN), unsigned(stop)):
            members[row] = row
            if keys[row] != continued:
                starts[unsigned(keys[row] + 1)] = signed(row) + 1


@serial
def _carry_forward(starts: NDArray[np.int64]) -> None:
    highest = 0
    for key in range(len(starts)):
        starts[key] = highest = max(highest, starts[key])


@kernel
def _count_keys(n: int, keys: NDArray[Any], counts: NDArray[np.int32]) -> None:
    """The last column counts the keys that are out of range."""
    for stretch in prange(n):
        own, last = counts[stretch], unsigned(counts.shape[1] - 1)
        for key in keys[len(keys) * signed(stretch) // n : len(keys) * (signed(stretch) + 1) // n]:
            own[min(unsigned(signed(key)), last)] += 1


@serial
def _start_cursors(counts: NDArray[np.int32], starts: NDArray[np.int64]) -> None:
    total = 0
    for key in range(len(starts)):
        starts[key] = total
        for stretch in range(len(counts)):
            counts[stretch, key], total = total, total + counts[stretch, key]


@kernel
def _place_rows(n: int, keys: NDArray[Any], cursors: NDArray[np.int32], members: NDArray[np.int32]) -> None:
    for stretch in prange(n):
        own = cursors[stretch]
        for row in range(unsigned(len(keys) * signed(stretch) // n), unsigned(len(keys) * (signed(stretch) + 1) // n)):
            members[unsigned(own[unsigned(keys[row])])] = row
            own[unsigned(keys[row])] += 1


@kernel
def _gather(n: int, source: NDArray[Any], rows: NDArray[Any], width: int, target: NDArray[Any]) -> None:
    if width == 1:
        for i in prange(n):
            target[i] = source[unsigned(rows[i])]
    else:
        for i in prange(n):
            for column in range(width):
                target[i * width + column] = source[rows[i] * width + column]


@inline
def lower_bound(keys: Array, start: int, stop: int, key: Any) -> int:
    """The first place from `start` to `stop` whose key is not below `key`.

    With np.searchsorted, Numba would import SciPy whenever the kernel is loaded.
    """
    slot, length = signed(start), signed(stop - start)
    while length > 0:
        half = length >> 1
        is_below = signed(keys[unsigned(slot + half)] < key)
        slot, length = slot + is_below * (length - half), half
    return slot
