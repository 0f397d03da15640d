"""Which edges are the best to leave their source, and the best to enter their target."""

from gnnpipe.event import Array
from gnnpipe.kernels._launch import kernel, prange, signed
from gnnpipe.kernels.atomics import atomic_max
from gnnpipe.kernels.edge_limit import rank_edges
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, int64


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
