"""Sort hits into the one order that every run uses: by event, volume, layer and φ, and then by every other column.

The columns lie in two tables of bits, `narrow` (int32) and `wide` (int64), with a row for each column. `layout` lists
them in the graph's order, each as its row and its kind.
"""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import lower_bound
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned

NARROW_INTEGER, NARROW_FLOAT, WIDE_INTEGER, WIDE_FLOAT = range(4)
RUN = 4096  # A CPU moves so many hits of one column before it turns to the next.


@kernel
def number_events(n: int, starts: Array, events: int, event: Array) -> None:
    for hit in prange(n):
        event[hit] = lower_bound(starts, 0, events, signed(hit) + 1) - 1


@inline
def ordered(bits: int, largest: int, infinity: int) -> int:
    """An integer in the order of the float with these bits. Both zeros are equal, and every NaN is the largest."""
    magnitude = bits & largest
    return largest if magnitude > infinity else magnitude if bits >= 0 else -magnitude


@kernel
def describe_hits(
    n: int, x: Array, y: Array, event: Array, volume: Array, layer: Array, per_event: int, per_volume: int,
    per_layer: int, lowest: int, r: Array, phi: Array, keys: Array,
) -> None:  # fmt: skip
    """r and φ are found in float64 and then rounded, so that the last bits of a library's arctan2 do not show."""
    for hit in prange(n):
        wide_x, wide_y = np.float64(x[hit]) + 0.0, np.float64(y[hit]) + 0.0
        r[hit], phi[hit] = np.sqrt(wide_x * wide_x + wide_y * wide_y), np.arctan2(wide_y, wide_x)
        place = event[hit] * per_event + volume[hit] * per_volume + layer[hit] * per_layer - lowest
        keys[hit] = (place << 32) + ordered(signed(np.float32(phi[hit]).view(np.int32)), 0x7FFFFFFF, 0x7F800000)


@inline
def value_at(narrow: Array, wide: Array, row: int, kind: int, hit: int) -> int:
    bits = signed(narrow[row, hit]) if kind < WIDE_INTEGER else signed(wide[row, hit])
    if kind == NARROW_FLOAT:
        return ordered(bits, 0x7FFFFFFF, 0x7F800000)
    return ordered(bits, 0x7FFFFFFFFFFFFFFF, 0x7FF0000000000000) if kind == WIDE_FLOAT else bits


@inline
def precedes(narrow: Array, wide: Array, layout: Array, columns: int, one: int, other: int) -> bool:
    for column in range(columns):
        row, kind = layout[2 * column], layout[2 * column + 1]
        first, second = value_at(narrow, wide, row, kind, one), value_at(narrow, wide, row, kind, other)
        if first != second:
            return first < second
    return one < other


@kernel
def break_ties(
    n: int, keys: Array, narrow: Array, wide: Array, pitch: int, layout: Array, columns: int, order: Array
) -> None:
    """The first of the hits that share a key sorts them all, by Shell's method. There are seldom more than two."""
    for item in prange(n):
        first = signed(item)
        if first + 1 == n or keys[first + 1] != keys[first] or (first > 0 and keys[first - 1] == keys[first]):
            continue
        stop = lower_bound(keys, first, n, keys[first] + 1)
        gap = stop - first
        while gap > 1:
            gap = gap // 3 | 1
            for slot in range(first + gap, stop):
                hit, at = order[slot], slot
                while at - gap >= first and precedes(narrow, wide, layout, columns, hit, order[at - gap]):
                    order[at] = order[at - gap]
                    at -= gap
                order[at] = hit


@kernel
def gather_columns(
    n: int, order: Array, narrow: Array, wide: Array, pitch: int, layout: Array, columns: int, new_narrow: Array,
    new_wide: Array,
) -> None:  # fmt: skip
    """The new tables have their rows in the layout's order. -0.0 becomes 0.0."""
    for run in prange((n + RUN - 1) // RUN):
        first, narrow_row, wide_row = signed(run) * RUN, 0, 0
        for column in range(columns):
            row, kind = unsigned(layout[2 * column]), layout[2 * column + 1]
            if kind < WIDE_INTEGER:
                negative_zero = -(1 << 31) if kind == NARROW_FLOAT else 0
                for slot in range(first, min(first + RUN, n)):
                    bits = narrow[row, unsigned(order[unsigned(slot)])]
                    new_narrow[unsigned(narrow_row), unsigned(slot)] = 0 if bits == negative_zero else bits
                narrow_row += 1
            else:
                negative_zero = -0x7FFFFFFFFFFFFFFF - 1 if kind == WIDE_FLOAT else 0
                for slot in range(first, min(first + RUN, n)):
                    word = wide[row, unsigned(order[unsigned(slot)])]
                    new_wide[unsigned(wide_row), unsigned(slot)] = 0 if word == negative_zero else word
                wide_row += 1
