"""What an analysis needs beyond the parameters of a barrel's tracks: the covariances and the unbiased residuals."""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.fit import kalman
from gnnpipe.kernels.fit.algebra import SMALL, Floats, load3, quadratic, store_matrix, unpack_covariances
from gnnpipe.kernels.fit.batches import (
    HIT_COUNT,
    LANES_USED,
    PLAN_ROWS,
    PLAN_WIDTH,
    load_batch,
    plan_batches,
    share_count,
)
from gnnpipe.kernels.fit.kalman import HIT_WIDTH, MOST_HITS, MOST_NODES, NODE_WIDTH, UNBIASED, UNBIASED_COV
from gnnpipe.kernels.fit.parameters import Conditions, TrackHits
from gnnpipe.kernels.fit.propagation import FULL_WIDTH, IS_BARREL, incidence
from gnnpipe.kernels.runtime.doubles import alike, lane_of, store, wide_table
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.kernels.runtime.simd import tile
from gnnpipe.tensor import ExecutionContext, Tensor, float64

PERIGEE_WIDTH = 17  # t, k, and the upper triangle of the covariance.
RESIDUAL_WIDTH = 4  # The two residuals, and their variances.


@inline
def on_surface(is_barrel: bool, state: Floats, u: Any, w: Any, cov: Floats) -> Floats:
    """Project a residual along the track onto its layer: to rφ and z on a cylinder, and to rφ and r on a disc."""
    _, cosine, sine = incidence(state)
    t = state[5]
    if is_barrel:
        a, b, c, d = 1.0 / (cosine + SMALL), 0.0, t * sine / (cosine + SMALL), 1.0
    else:
        a, b, c, d = cosine, -sine / (t + SMALL), -sine, -cosine / (t + SMALL)
    return a * u + b * w, c * u + d * w, quadratic(cov, a, b), quadratic(cov, c, d)


@kernel
def analyse_tracks(
    n: int, starts: Array, members: Array, points: Array, layer: Array, event: Array, all_layers: Array, known: int,
    all_physics: Array, scratch: Array, perigees: Array, residuals: Array,
) -> None:  # fmt: skip
    hits, nodes = wide_table(MOST_HITS, HIT_WIDTH), wide_table(MOST_NODES, NODE_WIDTH)
    physics, plan = wide_table(1, FULL_WIDTH), tile(PLAN_ROWS, PLAN_WIDTH, np.int64)
    tracks, conditions = (starts, members, points, layer, event), (all_layers, all_physics, signed(1))
    for item in prange(share_count(n)):
        for batch in plan[: plan_batches(signed(item), n, starts[:0], starts, plan)]:
            count = batch[HIT_COUNT]
            if count == 0:
                continue
            load_batch(batch, starts[:0], tracks, conditions, 0, hits, physics)
            kalman.filter_track(hits, count, physics, nodes)
            state, _, errors = kalman.at_perigee(physics, nodes, count)
            o = alike(state[0], 0.0)
            kalman.smooth_track(nodes, count, (o, o, o, o, o), o, o)
            store(nodes, count, 0, state[5:])
            store_matrix(nodes, count, 2, errors)
            for lane in range(batch[LANES_USED]):
                own, first = lane_of(nodes, lane), starts[batch[lane] + 1]
                for column in range(PERIGEE_WIDTH):
                    perigees[batch[lane], column] = own[count, column]
                for row in range(count if count > kalman.FEWEST_HITS else 0):  # Two other hits fix no helix.
                    u, w, cov = own[row, UNBIASED], own[row, UNBIASED + 1], load3(own, row, UNBIASED_COV)
                    is_barrel = lane_of(hits, lane)[row, IS_BARREL] > 0.0
                    store(
                        residuals,
                        members[first + row],
                        0,
                        on_surface(is_barrel, kalman.node_state(own, row), u, w, cov),
                    )


def analyse_helices(
    context: ExecutionContext, hits: LocatedHits, tracks: TrackHits, event: Tensor, conditions: Conditions, bend: float
) -> tuple[dict[str, Array], Array]:
    """Each track's `theta`, `qop` and `cov` as ACTS defines them, and the hits' [N,RESIDUAL_WIDTH] residuals.

    `bend` is Bz in GeV per mm of bending radius. What cannot be measured is NaN.
    """
    shapes = (len(tracks), PERIGEE_WIDTH), (len(hits.layer), RESIDUAL_WIDTH)
    results = [context.full(shape, np.nan, float64) for shape in shapes]
    analyse_tracks(
        context, len(tracks), tracks.starts, tracks.members, hits.points, hits.layer, event, *conditions.tables,
        tracks.scratch(context), *results,
    )  # fmt: skip
    perigees, residuals = context.download_all(results)
    t, k = perigees[:, :2].T
    secant2 = 1 + t * t
    per_curvature = -1 / (bend * np.sqrt(secant2))
    jacobian = np.tile(np.eye(5), (len(t), 1, 1))
    jacobian[:, 3, 3], jacobian[:, 4, 4] = -1 / secant2, per_curvature
    jacobian[:, 4, 3] = -per_curvature * k * t / secant2
    cov = np.einsum("nij,njk,nlk->nil", jacobian, unpack_covariances(perigees[:, 2:]), jacobian)
    cov = (cov + cov.transpose(0, 2, 1)) / 2
    return {"theta": np.arctan2(1, t), "qop": per_curvature * k, "cov": cov.reshape(-1, 25)}, residuals
