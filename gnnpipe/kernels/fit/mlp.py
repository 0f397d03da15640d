"""A small network with two hidden layers, on each row of a table. Its results are the same on every device."""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.gathers import counted, gather_quads
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.kernels.runtime.simd import LANES, QUAD, load, spread, store, tile, where_positive
from gnnpipe.tensor import ExecutionContext, Tensor, float32

HIDDEN = 2 * LANES


def weight_rows(inputs: int) -> int:
    """The rows of the [rows,HIDDEN] table of weights, which holds each layer's matrix and then its bias."""
    return inputs + 1 + HIDDEN + 1 + 2


@inline
def dense(source: Array, rows: Any, width: int, weights: Array, first: int, target: Array) -> None:
    """A layer for four rows at once, so that eight sums are under way."""
    a = c = e = g = load(weights, first + width, 0)
    b = d = f = h = load(weights, first + width, LANES)
    for place in range(width):
        low, high = load(weights, first + place, 0), load(weights, first + place, LANES)
        a, b = a + low * spread(source, rows[0], place), b + high * spread(source, rows[0], place)
        c, d = c + low * spread(source, rows[1], place), d + high * spread(source, rows[1], place)
        e, f = e + low * spread(source, rows[2], place), f + high * spread(source, rows[2], place)
        g, h = g + low * spread(source, rows[3], place), h + high * spread(source, rows[3], place)
    for place, sums in enumerate((a, b, c, d, e, f, g, h)):
        store(target, place >> 1, (place & 1) * LANES, where_positive(sums, sums))


@kernel
def evaluate_rows(n: int, width: int, inputs: Array, weights: Array, logits: Array) -> None:
    hidden, last = tile(LANES, HIDDEN, np.float32), width + HIDDEN + 2
    for run in prange((n + LANES - 1) // LANES):
        first = signed(run) * LANES
        for at in range(first, first + LANES, QUAD):
            rows = min(at, n - 1), min(at + 1, n - 1), min(at + 2, n - 1), min(at + 3, n - 1)
            dense(inputs, rows, width, weights, 0, hidden[at - first :])
        for at in range(0, LANES, QUAD):
            dense(hidden, (at, at + 1, at + 2, at + 3), HIDDEN, weights, width + 1, hidden[at:])
        total = spread(weights, last + 1, 0)
        for place in range(0, HIDDEN, QUAD):
            for unit, values in enumerate(gather_quads(hidden, counted(0, LANES), place)):
                total = total + spread(weights, last, place + unit) * values
        store(hidden, 0, 0, total)
        for row in range(min(LANES, n - first)):
            logits[first + row] = hidden[0, row]


def perceptron(context: ExecutionContext, inputs: Tensor, weights: Tensor) -> Tensor:
    """Return a float32 logit for each row of `inputs`."""
    logits = context.empty((len(inputs),), float32)
    evaluate_rows(context, len(inputs), inputs.shape[1], inputs, weights, logits)
    return logits
