"""`network.attend` as kernels, which unlike torch's operations store nothing for each link.

Widths are multiples of LANES.
"""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import HALF, ONE
from gnnpipe.kernels.edges.triplets import KINK_COUNT, Links
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.kernels.runtime.simd import LANES, fma, load, splat, sqrt, store, total, where_positive
from gnnpipe.tensor import ExecutionContext, Tensor, float32

BLOCK = 128  # Rows at a time: a block's temporaries stay in the core's own cache.
FOUR = np.float32(4)


@inline
def link_message(
    own: Array, row: int, partner: Array, other: int, kinks: Array, link: int, kink_weights: Array, focus: Array,
    message: Array,
) -> tuple[Any, Any]:  # fmt: skip
    """Write one link's message into `message`, [1,W]. Returns its weight, and the logarithmic slope of that."""
    attention = splat(0.0)
    for column in range(0, own.shape[1], LANES):
        value = load(own, row, column) + load(partner, other, column)
        if kinks.shape[1]:
            for k in range(KINK_COUNT):
                value = fma(kinks[link, k], load(kink_weights, k, column), value)
                value = fma(abs(kinks[link, k]), load(kink_weights, KINK_COUNT + k, column), value)
        value = where_positive(value, value)
        store(message, 0, column, value)
        attention = fma(value, load(focus, 0, column), attention)
    score = total(attention)
    root = sqrt(score * score + FOUR)
    base = HALF * (score + root)
    return (base * base) * (base * base), FOUR / root


@inline
def attend_rows(
    own: Array, own_first: int, partner: Array, starts: Array, partners: Array, kinks: Array, kink_weights: Array,
    focus: Array, first: int, stop: int, heard: Array, norms: Array,
) -> None:  # fmt: skip
    """Rows `first` to `stop` of the links, to rows `own_first` onward of `own`, `heard` and `norms`."""
    message = np.empty((1, own.shape[1]), np.float32)
    for index in range(first, stop):
        row, norm = own_first + index - first, ONE
        for column in range(0, own.shape[1], LANES):
            store(heard, row, column, splat(0.0))
        for link in range(starts[index], starts[index + 1]):
            weight, _ = link_message(own, row, partner, partners[link], kinks, link, kink_weights, focus, message)
            norm += weight
            for column in range(0, own.shape[1], LANES):
                store(heard, row, column, fma(weight, load(message, 0, column), load(heard, row, column)))
        norms[row] = norm
        for column in range(0, own.shape[1], LANES):
            store(heard, row, column, load(heard, row, column) * (ONE / norm))


@kernel
def attend_blocks(
    n: int, own: Array, partner: Array, starts: Array, partners: Array, kinks: Array, kink_weights: Array, focus: Array,
    heard: Array, norms: Array,
) -> None:  # fmt: skip
    for block in prange(n):
        first = signed(block) * BLOCK
        stop = min(first + BLOCK, len(own))
        attend_rows(own, first, partner, starts, partners, kinks, kink_weights, focus, first, stop, heard, norms)


def block_count(rows: int) -> int:
    return -(-rows // BLOCK)


@inline
def hear_row(
    row: int, own: Array, partner: Array, starts: Array, partners: Array, kinks: Array, kink_weights: Array,
    focus: Array, heard: Array,
) -> None:  # fmt: skip
    norm = np.empty(1, np.float32)
    attend_rows(own, 0, partner, starts, partners, kinks, kink_weights, focus, row, row + 1, heard[row:], norm)


@kernel
def average_messages(
    n: int, own: Array, own_step: int, partner: Array, width: int, starts: Array, partners: Array, kinks: Array,
    has_kinks: bool, kink_weights: Array, focus: Array, heard: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        row = signed(item)
        hear_row(row, own[row * own_step :], partner, starts, partners, kinks, kink_weights, focus, heard)


def mean_messages(
    context: ExecutionContext, own: Tensor, partner: Tensor, links: Links, kink_weights: Tensor, focus: Tensor
) -> Tensor:
    """[R,W] float32, from float32. `own` may be one row broadcast, and `links.starts` a slice of a longer list's."""
    rows, width = own.shape
    if width % LANES:
        raise ValueError(f"Messages of width {width} do not fill whole groups of {LANES}.")
    own_step = int(own.strides[0] != 0)
    heard = context.empty((rows, width), float32)
    average_messages(
        context, rows, own if own_step else own[:1], own_step, partner, width, links.starts, links.partners,
        links.kinks, links.kinks.shape[1] > 0, kink_weights, focus.reshape(1, width), heard,
    )  # fmt: skip
    return heard
