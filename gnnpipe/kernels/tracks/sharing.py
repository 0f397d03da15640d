"""Hits that two tracks share, as where the two electrons of a converted photon are still too close to be told apart.

After the clusters are made, an edge may be left between two of them. The one cluster then *borrows* the other's hit,
if it has none of its own on that layer. A hit is lent at most once, along its best edge.
"""

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.kernels.runtime.atomics import atomic_max
from gnnpipe.kernels.runtime.launch import kernel, prange, signed
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, int32, int64

FEWEST_OWN_HITS = 2  # A single hit is more often a second one of the same particle on a layer.


@kernel
def claim_hits(
    n: int, ends: Array, roots: Array, starts: Array, members: Array, volume_id: Array, layer_id: Array, min_hits: int,
    claims: Array,
) -> None:  # fmt: skip
    """`ends` lists the edges' hits from the best edge down. A claim counts from the end, so the best is highest."""
    for item in prange(n):
        end = signed(item)
        hit = ends[end]
        lender, borrower = roots[hit], roots[ends[end ^ 1]]
        may_borrow = starts[lender + 1] - starts[lender] >= min_hits and lender != borrower
        may_borrow &= starts[borrower + 1] - starts[borrower] >= FEWEST_OWN_HITS
        for slot in range(starts[borrower], starts[borrower + 1] if may_borrow else 0):
            may_borrow &= layer_id[members[slot]] != layer_id[hit] or volume_id[members[slot]] != volume_id[hit]
        if may_borrow:
            atomic_max(claims, hit, np.int32(n - end))


@kernel
def name_claimants(n: int, claims: Array, ends: Array, end_count: int, roots: Array, claimants: Array) -> None:
    for hit in prange(n):
        claimants[hit] = roots[ends[(end_count - claims[hit]) ^ 1]] if claims[hit] else n


@kernel
def grant_claims(
    n: int, claims: Array, claimants: Array, starts: Array, claimed: Array, volume_id: Array, layer_id: Array,
    borrowers: Array,
) -> None:  # fmt: skip
    """A cluster gets only the best of its claims on a layer."""
    for hit in prange(n):
        claimant = claimants[hit]
        borrowers[hit] = claimant
        for slot in range(starts[claimant], starts[claimant + 1] if claims[hit] else 0):
            other = claimed[slot]
            if claims[other] > claims[hit] and layer_id[other] == layer_id[hit] and volume_id[other] == volume_id[hit]:
                borrowers[hit] = n


def borrowers_of_hits(context: ExecutionContext, hits: Columns, ends: Tensor, roots: Tensor, min_hits: int) -> Tensor:
    """[N] int64: the root of the cluster that borrows each hit, or N. Only clusters of `min_hits` lend any."""
    n = hits.rows
    layers = [hits[name].to(context, int32) for name in ("volume_id", "layer_id")]
    claims, claimants, borrowers = context.zeros((n,), int32), context.empty((n,), int64), context.empty((n,), int64)
    claim_hits(context, len(ends), ends, roots, *group_by(context, roots, n), *layers, min_hits, claims)
    name_claimants(context, n, claims, ends, len(ends), roots, claimants)
    grant_claims(context, n, claims, claimants, *group_by(context, claimants, n + 1), *layers, borrowers)
    return borrowers
