"""A small network with two hidden layers, on each row of a table. Its results are the same on every device."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.kernels.runtime.simd import LANES, load, store, where_positive
from gnnpipe.kernels.runtime.uncounted import inline
from gnnpipe.tensor import ExecutionContext, Tensor, float32

HIDDEN = 2 * LANES
ROWS_PER_ITEM = 8


def weight_rows(inputs: int) -> int:
    """The rows of the [rows,HIDDEN] table of weights, which holds each layer's matrix and then its bias."""
    return inputs + 1 + HIDDEN + 1 + 2


@inline
def dense(source: Array, row: int, width: int, weights: Array, first: int, target: Array, target_row: int) -> None:
    low, high = load(weights, first + width, 0), load(weights, first + width, LANES)
    for place in range(width):
        low = low + load(weights, first + place, 0) * source[row, place]
        high = high + load(weights, first + place, LANES) * source[row, place]
    store(target, target_row, 0, where_positive(low, low))
    store(target, target_row, LANES, where_positive(high, high))


@kernel
def evaluate_rows(n: int, rows: int, width: int, inputs: Array, weights: Array, logits: Array) -> None:
    for item in prange(n):
        hidden = np.empty((ROWS_PER_ITEM, HIDDEN), np.float32)
        first = int(np.int64(item)) * ROWS_PER_ITEM
        count, last = min(ROWS_PER_ITEM, rows - first), width + HIDDEN + 2
        for row in range(count):
            dense(inputs, first + row, width, weights, 0, hidden, row)
        for row in range(count):
            dense(hidden, row, HIDDEN, weights, width + 1, hidden, row)
        for row in range(count):
            total = weights[last + 1, 0]
            for place in range(HIDDEN):
                total += weights[last, place] * hidden[row, place]
            logits[first + row] = total


def perceptron(context: ExecutionContext, inputs: Tensor, weights: Tensor) -> Tensor:
    """Return a float32 logit for each row of `inputs`."""
    rows, width = inputs.shape
    logits = context.empty((rows,), float32)
    evaluate_rows(context, -(-rows // ROWS_PER_ITEM), rows, width, inputs, weights, logits)
    return logits
