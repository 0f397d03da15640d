"""Each track's parameters at the perigee, and how well a description of the detector fits the tracks."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.fit import kalman
from gnnpipe.kernels.fit.algebra import added, load3, load_matrix, position_cov, probability
from gnnpipe.kernels.fit.kalman import CORE, COVARIANCE, NODE_WIDTH, NOISE, RESIDUAL, filter_track, fittable
from gnnpipe.kernels.fit.propagation import BEND
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.kernels.runtime.launch import kernel, prange
from gnnpipe.kernels.runtime.uncounted import store
from gnnpipe.tensor import ExecutionContext, Tensor, float32, float64
from gnnpipe.tracks import PARAMETER_COLUMNS

PARAMETER_WIDTH = len(PARAMETER_COLUMNS)
_HOPELESS = 100.0  # What a hit adds to the deviance if the fit breaks down at it.


@dataclass(frozen=True)
class Conditions:
    """The detector as the fit sees it, in float64. `layers` is [L+1,LAYER_WIDTH], and row L is any unknown layer."""

    layers: Tensor
    physics: Tensor
    host_physics: Array


@dataclass(frozen=True)
class TrackHits:
    """Track i has `members[starts[i] : starts[i + 1]]`, in the order of flight. Track 0 is the unused hits."""

    starts: Tensor
    members: Tensor

    def __len__(self) -> int:
        return len(self.starts) - 2

    def scratch(self, context: ExecutionContext) -> Tensor:
        """Memory for the nodes of all tracks, which only CUDA needs. A CPU thread allocates one track's at a time."""
        return context.empty((len(self.members) + len(self.starts) if context.uses_twins else 0, NODE_WIDTH), float64)


@kernel
def sort_members(n: int, starts: Array, points: Array, distances: Array, members: Array) -> None:
    for item in prange(n):
        first, last = starts[item + 1], starts[item + 2]
        if not fittable(last - first):
            continue
        innermost = members[first]
        for slot in range(first + 1, last):
            if points[members[slot], 3] < points[innermost, 3]:
                innermost = members[slot]
        for slot in range(first, last):
            hit = members[slot]
            dx, dy = points[hit, 0] - points[innermost, 0], points[hit, 1] - points[innermost, 1]
            dz = points[hit, 2] - points[innermost, 2]
            distances[hit] = dx * dx + dy * dy + dz * dz
            place = slot
            while place > first and distances[members[place - 1]] > distances[hit]:
                members[place] = members[place - 1]
                place -= 1
            members[place] = hit


@kernel
def measure_innovations(
    n: int, chosen: Array, offsets: Array, starts: Array, members: Array, points: Array, layer: Array, layers: Array,
    physics: Array, scratch: Array, innovations: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        first, at = starts[chosen[item]], offsets[item]
        count = starts[chosen[item] + 1] - first
        nodes = np.empty((count + 1, NODE_WIDTH))
        filter_track(points, layer, members, first, count, layers, physics, nodes)
        for row in range(count):
            errors, u, w = load_matrix(nodes, row, COVARIANCE), nodes[row, RESIDUAL], nodes[row, RESIDUAL + 1]
            uu, uw, ww = added(load3(nodes, row, NOISE), position_cov(errors))
            store(innovations, at + row, 0, (u, w - u * uw / uu, uu, ww - uw * uw / uu))
        _, u, variance, _ = kalman.beam_measurement(physics, nodes, count)
        store(innovations, at + count, 0, (u, 0.0, variance, 1.0))


@kernel
def fit_parameters(
    n: int, starts: Array, members: Array, points: Array, layer: Array, layers: Array, physics: Array,
    field_sign: float, logits: Array, scratch: Array, parameters: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        first = starts[item + 1]
        count = starts[item + 2] - first
        if not fittable(count):
            continue
        nodes = np.empty((count + 1, NODE_WIDTH))
        chi2 = filter_track(points, layer, members, first, count, layers, physics, nodes)
        state, d0, errors = kalman.at_perigee(physics, nodes, count)
        _, _, z, cx, cy, t, k = state
        curvature, secant2 = abs(k) + 1e-12, 1.0 + t * t
        pt = physics[BEND] / curvature
        values = (
            1.0 * count, -1.0 if k * field_sign > 0.0 else 1.0, pt, np.arcsinh(t), np.arctan2(cy, cx), d0, z,
            pt * sqrt(errors[4][4]) / curvature, sqrt(errors[3][3] / secant2), sqrt(errors[2][2]),
            sqrt(errors[0][0]), sqrt(errors[1][1]), chi2, 2.0 * count - 5.0, probability(logits[item + 1]),
            pt * sqrt(secant2),
        )  # fmt: skip
        total = 0.0
        for value in values:
            total += abs(value)
        if total < 1e30:
            store(parameters, item, 0, values)


def track_hits(context: ExecutionContext, hits: LocatedHits, track_id: Tensor, tracks: int) -> TrackHits:
    """Group the hits by track. `tracks` must be at least the highest track number."""
    starts, members = group_by(context, track_id, tracks + 1)
    sort_members(context, tracks, starts, hits.points, context.empty((len(track_id),), float32), members)
    return TrackHits(starts, members)


def innovations(
    context: ExecutionContext,
    hits: LocatedHits,
    tracks: TrackHits,
    chosen: Array,
    sizes: Array,
    conditions: Sequence[Conditions],
) -> Array:
    """The filter's predicted residuals, for the `chosen` tracks, which must be fittable and have these sizes.

    For each of the `conditions`, each hit and then the beam line has a row: two independent residuals, and their
    variances.
    """
    offsets = np.concatenate([[0], np.cumsum(sizes + 1)])
    result, scratch = context.empty((len(conditions), int(offsets[-1]), 4), float64), tracks.scratch(context)
    numbers, first_rows = context.upload(chosen), context.upload(offsets)
    for place, each in enumerate(conditions):
        measure_innovations(
            context, len(chosen), numbers, first_rows, tracks.starts, tracks.members, hits.points, hits.layer,
            each.layers, each.physics, scratch, result[place],
        )  # fmt: skip
    return context.download(result)


def deviances(rows: Array, sizes: Array) -> Array:
    """Each track's -2 log likelihood, with long tails, from its rows of `innovations`. `sizes` counts those."""
    with np.errstate(all="ignore"):
        chi2 = rows[:, :2] ** 2 / rows[:, 2:]
        terms = chi2.clip(max=CORE) + CORE * np.log(chi2.clip(min=CORE) / CORE) + np.log(rows[:, 2:])
    terms = np.nan_to_num(terms[:, 0] + terms[:, 1], nan=_HOPELESS, posinf=_HOPELESS, neginf=_HOPELESS)
    return np.bincount(np.repeat(np.arange(len(sizes)), sizes), terms, len(sizes))


def perigee_parameters(
    context: ExecutionContext,
    hits: LocatedHits,
    tracks: TrackHits,
    conditions: Conditions,
    field: float,
    logits: Tensor,
) -> Tensor:
    """[T,PARAMETER_COLUMNS] float32, with zeros where a track cannot be fitted. The `logits` give the qualities."""
    parameters = context.zeros((len(tracks), PARAMETER_WIDTH), float32)
    fit_parameters(
        context, len(tracks), tracks.starts, tracks.members, hits.points, hits.layer,
        conditions.layers, conditions.physics, float(np.sign(field)), logits, tracks.scratch(context), parameters,
    )  # fmt: skip
    return parameters
