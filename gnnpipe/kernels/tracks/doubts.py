"""The edges that a further network need not score again: those of components in which every edge is sure."""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import ONE
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.kernels.tracks.components import components
from gnnpipe.tensor import ExecutionContext, Tensor, boolean, float32, int64

LEAST_DOUBT = np.float32(1e-7)  # This keeps the logit of a certainty finite.


@kernel
def doubt_components(n: int, sources: Array, scores: Array, sure: float, roots: Array, is_doubted: Array) -> None:
    for edge in prange(n):
        if not scores[edge, 0] >= sure:
            is_doubted[roots[sources[edge]]] = True


@kernel
def settle_edges(
    n: int, sources: Array, scores: Array, roots: Array, is_doubted: Array, in_doubt: Array, logits: Array
) -> None:
    for edge in prange(n):
        in_doubt[edge] = is_doubted[roots[sources[edge]]]
        logits[edge, 0] = np.log(scores[edge, 0] / max(ONE - scores[edge, 0], LEAST_DOUBT))


def edges_in_doubt(
    context: ExecutionContext, hits: int, edge_index: Tensor, probabilities: Tensor, sure: float
) -> tuple[Tensor, Tensor]:
    """[E] bool: whether any edge of the same component is below `sure`. Also the probabilities as [E,1] logits."""
    n, roots = len(probabilities), components(context, edge_index, context.zeros((hits,), int64))
    is_doubted, in_doubt, logits = (
        context.zeros((hits,), boolean),
        context.empty((n,), boolean),
        context.empty((n, 1), float32),
    )
    doubt_components(context, n, edge_index[0], probabilities, sure, roots, is_doubted)
    settle_edges(context, n, edge_index[0], probabilities, roots, is_doubted, in_doubt, logits)
    return in_doubt, logits
