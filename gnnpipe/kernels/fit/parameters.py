"""Each track's parameters at the perigee, and how well a description of the detector fits the tracks."""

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
from gnnpipe.tensor import ExecutionContext, Tensor, float32, float64, int32
from gnnpipe.tracks import PARAMETER_COLUMNS

PARAMETER_WIDTH = len(PARAMETER_COLUMNS)
HOPELESS = 100.0  # What a hit adds to the deviance if the fit breaks down at it.


@dataclass(frozen=True)
class Conditions:
    """The detector as the fit sees it, in float64: once for each event, or for each of the states that it may be in.

    `physics` is [C,FULL_WIDTH]. `layers` is [C,L+1,LAYER_WIDTH], and its row L is any unknown layer.
    """

    layers: Tensor
    physics: Tensor

    @property
    def tables(self) -> tuple[Tensor, int, Tensor]:
        """As a kernel's arguments, with L between them."""
        return self.layers, self.layers.shape[1] - 1, self.physics

    def for_all(self, events: int, context: ExecutionContext) -> "Conditions":
        """The only one of these conditions, once for each event."""
        tables = (table.broadcast((events, *table.shape[1:])) for table in (self.layers, self.physics))
        return Conditions(*(table.contiguous(context) for table in tables))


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
    n: int, chosen: Array, offsets: Array, starts: Array, members: Array, points: Array, layer: Array, event: Array,
    per_event: int, trials: int, all_layers: Array, known: int, all_physics: Array, scratch: Array, innovations: Array,
) -> None:  # fmt: skip
    """Filter each chosen track in several conditions, from place `event * per_event` on.

    Track 0 is passed over, and so is a condition without a field. Row `i * trials + t` is for hit i in trial t.
    """
    for item in prange(n):
        first, at = starts[chosen[item]], offsets[item]
        count = starts[chosen[item] + 1] - first
        if chosen[item] == 0:
            continue
        nodes = np.empty((count + 1, NODE_WIDTH))
        for trial in range(trials):
            place = event[members[first]] * per_event + trial
            physics = all_physics[place]
            if physics[BEND] == 0.0:
                continue
            filter_track(points, layer, members, first, count, all_layers[place], physics, nodes)
            for row in range(count):
                errors, u, w = load_matrix(nodes, row, COVARIANCE), nodes[row, RESIDUAL], nodes[row, RESIDUAL + 1]
                uu, uw, ww = added(load3(nodes, row, NOISE), position_cov(errors))
                store(innovations, (at + row) * trials + trial, 0, (u, w - u * uw / uu, uu, ww - uw * uw / uu))
            _, u, variance, _ = kalman.beam_measurement(physics, nodes, count)
            store(innovations, (at + count) * trials + trial, 0, (u, 0.0, variance, 1.0))


@kernel
def fit_parameters(
    n: int, starts: Array, members: Array, points: Array, layer: Array, event: Array, all_layers: Array, known: int,
    all_physics: Array, field_sign: float, logits: Array, scratch: Array, parameters: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        first = starts[item + 1]
        count = starts[item + 2] - first
        if not fittable(count):
            continue
        layers, physics = all_layers[event[members[first]]], all_physics[event[members[first]]]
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


def count_tracks(context: ExecutionContext, track_id: Tensor) -> int:
    """The highest track number. On CUDA this waits for it."""
    with context:
        return int(context.item(Tensor(track_id.torch(read_only=True).max()))) if len(track_id) else 0


def track_hits(context: ExecutionContext, hits: LocatedHits, track_id: Tensor, tracks: int) -> TrackHits:
    """Group the hits by track. `tracks` must be at least the highest track number."""
    starts, members = group_by(context, track_id, tracks + 1)
    sort_members(context, tracks, starts, hits.points, context.empty((len(track_id),), float32), members)
    return TrackHits(starts, members)


def innovations(
    context: ExecutionContext, hits: LocatedHits, tracks: TrackHits, chosen: Array, sizes: Array, conditions: Conditions
) -> Array:
    """The filter's predicted residuals, for the `chosen` tracks, which must be fittable and have these sizes.

    Each hit and then the beam line has a row: two independent residuals, and their variances.
    """
    offsets = np.concatenate([[0], np.cumsum(sizes + 1)])
    result = context.empty((int(offsets[-1]), 4), float64)
    measure_innovations(
        context, len(chosen), context.upload(chosen), context.upload(offsets), tracks.starts, tracks.members,
        hits.points, hits.layer, context.zeros((len(hits.layer),), int32), 0, 1, *conditions.tables,
        tracks.scratch(context), result,
    )  # fmt: skip
    return context.download(result)


def deviances(rows: Array, sizes: Array) -> Array:
    """Each track's -2 log likelihood, with long tails, from its rows of `innovations`. `sizes` counts those."""
    with np.errstate(all="ignore"):
        chi2 = rows[:, :2] ** 2 / rows[:, 2:]
        terms = chi2.clip(max=CORE) + CORE * np.log(chi2.clip(min=CORE) / CORE) + np.log(rows[:, 2:])
    terms = np.nan_to_num(terms[:, 0] + terms[:, 1], nan=HOPELESS, posinf=HOPELESS, neginf=HOPELESS)
    return np.bincount(np.repeat(np.arange(len(sizes)), sizes), terms, len(sizes))


def perigee_parameters(
    context: ExecutionContext,
    hits: LocatedHits,
    tracks: TrackHits,
    event: Tensor,
    conditions: Conditions,
    field: float,
    logits: Tensor,
) -> Tensor:
    """[T,PARAMETER_COLUMNS] float32, with zeros where a track cannot be fitted. The `logits` give the qualities."""
    parameters = context.zeros((len(tracks), PARAMETER_WIDTH), float32)
    fit_parameters(
        context, len(tracks), tracks.starts, tracks.members, hits.points, hits.layer, event,
        *conditions.tables, float(np.sign(field)), logits, tracks.scratch(context), parameters,
    )  # fmt: skip
    return parameters
