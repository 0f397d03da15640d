"""Choosing edges by their scores: the sigmoid, a cut, the best so many, and the best at each junction."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE
from gnnpipe.kernels.runtime.arrays import argsort
from gnnpipe.kernels.runtime.atomics import atomic_max
from gnnpipe.kernels.runtime.launch import kernel, prange, signed
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, int64


@kernel
def apply_sigmoid(n: int, values: Array) -> None:
    for item in prange(n):
        decay = np.exp(-abs(values[item]))  # At most 1, so nothing overflows.
        values[item] = (ONE if values[item] >= 0 else decay) / (ONE + decay)


def sigmoid(context: ExecutionContext, scores: Tensor) -> None:
    """In place, on [E,1] float32."""
    apply_sigmoid(context, len(scores), scores.reshape((len(scores),)))


@kernel
def mark_at_least(n: int, scores: Array, cut: float, keep: Array) -> None:
    for edge in prange(n):
        keep[edge] = scores[edge, 0] >= cut


def at_least(context: ExecutionContext, scores: Tensor, cut: float) -> Tensor:
    """[E] bool. The cut is rounded to float32, so that a score written as the same number passes."""
    keep = context.empty((len(scores),), boolean)
    mark_at_least(context, len(scores), scores, float(cut), keep)
    return keep


@kernel
def mark_best(n: int, ranking: Array, limit: int, keep: Array) -> None:
    for rank in prange(n):
        keep[ranking[rank]] = rank < limit


def first_edges(context: ExecutionContext, count: int, limit: int) -> Tensor:
    keep = context.zeros((count,), boolean)
    keep[:limit].fill(context, True)
    return keep


def rank_edges(context: ExecutionContext, scores: Tensor) -> Tensor:
    """The edges from best to worst. Ties go to the earlier edge."""
    return argsort(context, scores.reshape((len(scores),)), descending=True)[1]


def best_edges(context: ExecutionContext, scores: Tensor, limit: int) -> Tensor:
    keep = context.empty((len(scores),), boolean)
    mark_best(context, len(scores), rank_edges(context, scores), limit, keep)
    return keep


@kernel
def claim_ends(n: int, ranking: Array, edge_index: Array, best_out: Array, best_in: Array) -> None:
    for rank in prange(n):
        edge, merit = ranking[rank], n - signed(rank)
        atomic_max(best_out, edge_index[0, edge], merit)
        atomic_max(best_in, edge_index[1, edge], merit)


@kernel
def mark_winners(n: int, ranking: Array, edge_index: Array, best_out: Array, best_in: Array, keep: Array) -> None:
    for rank in prange(n):
        edge, merit = ranking[rank], n - signed(rank)
        keep[edge] = best_out[edge_index[0, edge]] == merit and best_in[edge_index[1, edge]] == merit


def junction_winners(context: ExecutionContext, nodes: int, edge_index: Tensor, scores: Tensor) -> Tensor:
    """[E] bool. Both ends are judged among all the edges, and ties go to the earlier edge."""
    count, ranking = len(scores), rank_edges(context, scores)
    best_out, best_in = context.zeros((nodes,), int64), context.zeros((nodes,), int64)
    keep = context.empty((count,), boolean)
    claim_ends(context, count, ranking, edge_index, best_out, best_in)
    mark_winners(context, count, ranking, edge_index, best_out, best_in, keep)
    return keep
