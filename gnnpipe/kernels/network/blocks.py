"""Matrix products and attention over one block of rows, on the CPU. Widths are multiples of LANES.

Every sum runs in one fixed order, so no result depends on how rows fall into blocks, or blocks to threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import HALF, ONE
from gnnpipe.kernels.edges.triplets import KINK_COUNT
from gnnpipe.kernels.runtime.launch import inline, unsigned
from gnnpipe.kernels.runtime.simd import (
    LANES,
    LanesType,
    choose,
    fma,
    load,
    prefetch,
    splat,
    spread,
    sqrt,
    store,
    tile,
    where_positive,
)

ROWS = 64  # A block's temporaries stay in the core's nearest cache.
LINKS = ROWS  # Links are taken in runs across rows, since a short loop for each row would be mispredicted.
FOUR = np.float32(4)

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


@_intrinsic
def new_block(_: Any, width: Any) -> Any:
    """An uninitialised [ROWS,width] matrix on the stack. Make it before the loop: it lasts until the return."""
    kind = types.Array(types.float32, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows, size = cgutils.intp_t(ROWS), cgutils.intp_t(4)
        data = builder.alloca(ir.FloatType(), builder.mul(rows, values[0]))
        data.align = 4 * LANES
        array, strides = context.make_array(kind)(context, builder), [builder.mul(values[0], size), size]
        context.populate_array(array, data=data, shape=[rows, values[0]], strides=strides, itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(types.intp), generate


@_intrinsic
def totals(_: Any, matrix: Any, first: Any) -> Any:
    """The sums of LANES rows of a [rows,LANES] matrix, one in each lane. Every row is added up in the same order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, kind = context.make_array(matrix)(context, builder, values[0]).data, ir.VectorType(ir.FloatType(), LANES)
        start = builder.gep(builder.bitcast(data, kind.as_pointer()), [values[1]])
        rows = [builder.load(builder.gep(start, [cgutils.intp_t(row)]), align=4) for row in range(LANES)]
        while (half := len(rows) // 2) > 0:
            low = [lane + LANES - half if lane & half else lane for lane in range(LANES)]
            masks = [ir.VectorType(ir.IntType(32), LANES)([lane + shift for lane in low]) for shift in (0, half)]
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.fadd(*(builder.shuffle_vector(a, b, mask) for mask in masks)) for a, b in pairs]
        return rows[0]

    return LanesType()(matrix, types.intp), generate


@inline
def _four_rows(matrix: Array, row: int, step: int, column: int) -> Any:
    first, second = load(matrix, row, column), load(matrix, row + step, column)
    return first, second, load(matrix, row + 2 * step, column), load(matrix, row + 3 * step, column)


@inline
def _add_terms(sums: Any, rows: Array, row: int, k: int, weights: Any) -> Any:
    return (
        fma(spread(rows, row, k), weights, sums[0]), fma(spread(rows, row + 1, k), weights, sums[1]),
        fma(spread(rows, row + 2, k), weights, sums[2]), fma(spread(rows, row + 3, k), weights, sums[3]),
    )  # fmt: skip


@inline
def _store_rows(out: Array, row: int, column: int, sums: Any, rectify: bool) -> None:
    for offset in range(4):
        store(out, row + offset, column, where_positive(sums[offset], sums[offset]) if rectify else sums[offset])


@inline
def _fetch(table: Array, picks: Array, first_row: int, rows: int) -> None:
    """Prefetch the share of the picked rows that falls to these rows of the block."""
    for pick in range(len(picks) * first_row // ROWS, len(picks) * (first_row + rows) // ROWS):
        for column in range(0, table.shape[1], LANES):
            prefetch(table, picks[unsigned(pick)], column)


@inline
def product(out: Array, base: Array, rows: Array, weights: Array, rectify: bool, wanted: Any = None) -> None:
    """out = base + rows @ weights, for the first ROWS rows. `base` may be `out`, or a single row.

    Eight sums are under way at once, to keep the multipliers busy. Meanwhile, the rows `wanted` next, a table and
    picks from it, come from memory.
    """
    depth, width = weights.shape
    step = 1 if len(base) > 1 else 0
    paired = width - width % (2 * LANES)
    for row in range(0, ROWS if paired else 0, 4):
        if wanted is not None:
            _fetch(wanted[0], wanted[1], row, 4)
        for column in range(0, paired, 2 * LANES):
            a, b = _four_rows(base, row * step, step, column), _four_rows(base, row * step, step, column + LANES)
            for k in range(depth):
                a = _add_terms(a, rows, row, k, load(weights, k, column))
                b = _add_terms(b, rows, row, k, load(weights, k, column + LANES))
            _store_rows(out, row, column, a, rectify)
            _store_rows(out, row, column + LANES, b, rectify)
    for row in range(0, ROWS if paired < width else 0, 8):
        if wanted is not None and not paired:
            _fetch(wanted[0], wanted[1], row, 8)
        a, b = _four_rows(base, row * step, step, paired), _four_rows(base, (row + 4) * step, step, paired)
        for k in range(depth):
            a = _add_terms(a, rows, row, k, load(weights, k, paired))
            b = _add_terms(b, rows, row + 4, k, load(weights, k, paired))
        _store_rows(out, row, paired, a, rectify)
        _store_rows(out, row + 4, paired, b, rectify)


@inline
def linked_rows(table: Array, starts: Array, partners: Array, at: int) -> Any:
    """The `wanted` argument of `product` for the rows that the block at row `at` is linked to."""
    last = len(starts) - 1
    return table, partners[starts[min(at, last)] : starts[min(at + ROWS, last)]]


@inline
def clear(block: Array) -> None:
    for column in range(0, block.shape[1], LANES):
        for row in range(ROWS):
            store(block, row, column, splat(0.0))


@inline
def add_gathered(out: Array, table: Array, picks: Array) -> None:
    for column in range(0, out.shape[1], LANES):
        for row in range(min(ROWS, len(picks))):
            store(out, row, column, load(out, row, column) + load(table, picks[row], column))


@inline
def _kink_rows(kink_weights: Array, row: int, column: int) -> Any:
    return load(kink_weights, row, column), load(kink_weights, row + 1, column), load(kink_weights, row + 2, column)


@inline
def _write_messages(
    own: Array, owners: Array, partner: Array, partners: Array, kinks: Any, kink_weights: Array, focus: Array,
    messages: Array, weights: Array,
) -> None:  # fmt: skip
    """Compute the messages and weights of up to LINKS links. Without `kinks`, a link carries its partner's row."""
    attention = tile(LINKS, LANES, np.float32)
    for column in range(0, messages.shape[1], LANES):
        focused = load(focus, 0, column)
        if kinks is not None:
            plain, absolute = _kink_rows(kink_weights, 0, column), _kink_rows(kink_weights, KINK_COUNT, column)
        for link in range(unsigned(len(partners))):
            value = load(partner, partners[link], column)
            if kinks is not None:
                value = load(own, owners[link], column) + value
                for k in range(KINK_COUNT):
                    value = fma(spread(kinks, link, k), plain[k], value)
                    value = fma(abs(spread(kinks, link, k)), absolute[k], value)
            value = where_positive(value, value)
            store(messages, link, column, value)
            store(attention, link, 0, fma(value, focused, load(attention, link, 0)) if column else value * focused)
    for link in range(len(partners), (len(partners) + LANES - 1) // LANES * LANES):
        store(attention, link, 0, splat(0.0))
    for link in range(0, len(partners), LANES):
        score = totals(attention, link)
        base = HALF * (score + sqrt(score * score + FOUR))
        store(weights, 0, link, (base * base) * (base * base))


@inline
def _add_messages(owners: Array, count: int, messages: Array, weights: Array, norms: Array, heard: Array) -> None:
    """A row's sums stay in registers while its links last, since adding to memory would wait for each store."""
    for column in range(0, heard.shape[1], LANES):
        owner = owners[0]
        total, norm = load(heard, owner, column), load(norms, owner, 0)
        for link in range(unsigned(count)):
            same, owner, weight = -int(owners[link] == owner), owners[link], spread(weights, 0, link)
            term = weight * load(messages, link, column)
            total = choose(same, total + term, term)
            store(heard, owner, column, total)
            if column == 0:
                norm = choose(same, norm + weight, weight + ONE)
                store(norms, owner, 0, norm)


@inline
def attend_block(
    own: Array, partner: Array, starts: Array, partners: Array, kinks: Any, kink_weights: Array, focus: Array,
    messages: Array, heard: Array,
) -> None:  # fmt: skip
    """`network.attend` for the first ROWS rows of `starts`; rows past its end get zeros."""
    owners, weights, norms = tile(1, LINKS, np.int32)[0], tile(1, LINKS, np.float32), tile(ROWS, LANES, np.float32)
    clear(heard)
    for at in range(ROWS):
        store(norms, at, 0, splat(1.0))
    row, owner, last = unsigned(0), np.int32(0), starts[min(ROWS, len(starts) - 1)]
    for first in range(starts[0], last, LINKS):
        count = min(LINKS, last - first)
        # Each row marks its first link, and the marks are carried forward.
        for link in range(LINKS):
            owners[link] = 0
        while starts[row] < first + count:
            owners[unsigned(starts[row] - first)] = row
            row += unsigned(1)
        for link in range(unsigned(count)):
            owners[link] = owner = max(owner, owners[link])
        chosen = partners[first : first + count]
        if kinks is None:
            _write_messages(own, owners, partner, chosen, None, kink_weights, focus, messages, weights)
        else:
            _write_messages(own, owners, partner, chosen, kinks[first:], kink_weights, focus, messages, weights)
        _add_messages(owners, count, messages, weights, norms, heard)
    for at in range(ROWS):
        scale = ONE / load(norms, at, 0)
        for column in range(0, heard.shape[1], LANES):
            store(heard, at, column, load(heard, at, column) * scale)
