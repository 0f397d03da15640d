"""Each track's parameters at the perigee, and how well a description of the detector fits the tracks."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.fit import kalman
from gnnpipe.kernels.fit.algebra import added, load3, load_matrix, position_cov, probability
from gnnpipe.kernels.fit.batches import (
    HIT_COUNT,
    LANES_USED,
    PLAN_ROWS,
    PLAN_WIDTH,
    load_batch,
    plan_batches,
    share_count,
)
from gnnpipe.kernels.fit.kalman import (
    CORE,
    COVARIANCE,
    HIT_WIDTH,
    MOST_HITS,
    MOST_NODES,
    NODE_WIDTH,
    NOISE,
    RESIDUAL,
    filter_track,
    fittable,
)
from gnnpipe.kernels.fit.propagation import BEND, FULL_WIDTH
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.kernels.runtime.doubles import in_any_lane, lane_of, store, wide_table
from gnnpipe.kernels.runtime.gathers import fetch, first_lanes
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import LANES, at_most, count_bits, load, tile
from gnnpipe.tensor import ExecutionContext, Tensor, float32, float64, int32
from gnnpipe.tracks import PARAMETER_COLUMNS

PARAMETER_WIDTH = len(PARAMETER_COLUMNS)
_FARTHEST, _AHEAD = np.float32(3e38), 32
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
        """Memory for the nodes of all tracks, which only CUDA needs. A CPU thread has one batch's on its stack."""
        return context.empty((len(self.members) + len(self.starts) if context.uses_twins else 0, NODE_WIDTH), float64)


@kernel
def sort_members(n: int, starts: Array, points: Array, distances: Array, members: Array) -> None:
    """Order each track's hits by their distance from its innermost. `distances` is for a GPU."""
    own, far = tile(1, MOST_HITS, np.int32)[0], tile(1, MOST_HITS, np.float32)
    for item in prange(n):
        first, count = unsigned(starts[item + 1]), starts[item + 2] - starts[item + 1]
        if not fittable(count):
            continue
        innermost = unsigned(members[first])
        for row in range(unsigned(count)):
            fetch(points, members[min(signed(first + row) + _AHEAD, len(members) - 1)])
            own[row] = hit = unsigned(members[first + row])
            innermost = hit if points[hit, 3] < points[innermost, 3] else innermost
        for row in range(unsigned(count)):
            hit = unsigned(own[row])
            dx, dy = points[hit, 0] - points[innermost, 0], points[hit, 1] - points[innermost, 1]
            dz = points[hit, 2] - points[innermost, 2]
            far[0, row] = min(_FARTHEST, dx * dx + dy * dy + dz * dz)
        for row in range(count):
            rank = 0  # The hits that are nearer, or as near and earlier.
            for at in range(0, count, LANES):
                others = load(far, 0, at)
                as_near = at_most(others, far[0, row]) & first_lanes(max(row - at, 0))
                rank += count_bits((~at_most(far[0, row], others) | as_near) & first_lanes(count - at))
            members[first + unsigned(rank)] = own[row]


@kernel
def measure_innovations(
    n: int, chosen: Array, offsets: Array, starts: Array, members: Array, points: Array, layer: Array, event: Array,
    per_event: int, trials: int, all_layers: Array, known: int, all_physics: Array, scratch: Array, innovations: Array,
) -> None:  # fmt: skip
    """Filter each chosen track in several conditions, from place `event * per_event` on.

    Track 0 is passed over, and so is a condition without a field. Row `i * trials + t` is for hit i in trial t.
    """
    hits, nodes = wide_table(MOST_HITS, HIT_WIDTH), wide_table(MOST_NODES, NODE_WIDTH)
    physics, plan = wide_table(1, FULL_WIDTH), tile(PLAN_ROWS, PLAN_WIDTH, np.int64)
    tracks, conditions = (starts, members, points, layer, event), (all_layers, all_physics, per_event)
    for item in prange(share_count(n) * trials):
        trial = signed(item) % trials
        for batch in plan[: plan_batches(signed(item) // trials, n, chosen, starts, plan)]:
            count = batch[HIT_COUNT]
            if count == 0:
                continue
            load_batch(batch, chosen, tracks, conditions, trial, hits, physics)
            if not in_any_lane(physics[BEND] > 0.0):
                continue
            filter_track(hits, count, physics, nodes)
            for row in range(count):
                errors, u, w = load_matrix(nodes, row, COVARIANCE), nodes[row, RESIDUAL], nodes[row, RESIDUAL + 1]
                uu, uw, ww = added(load3(nodes, row, NOISE), position_cov(errors))
                store(nodes, row, 0, (u, w - u * uw / uu, uu, ww - uw * uw / uu))
            _, u, variance, _ = kalman.beam_measurement(physics, nodes, count)
            store(nodes, count, 0, (u, 0.0, variance, 1.0))
            for lane in range(batch[LANES_USED]):
                own, at = lane_of(nodes, lane), offsets[batch[lane]]
                for row in range(count + 1 if lane_of(physics, lane)[0, BEND] > 0.0 else 0):
                    store(innovations, (at + row) * trials + trial, 0, load3(own, row, 0) + (own[row, 3],))  # noqa: RUF005


@inline
def write_parameters(found: Array, count: int, field_sign: float, logit: float, parameters: Array, row: int) -> None:
    """`found` has the state and d0 in its first row, and in its second the five variances, χ² and the field."""
    (z, cx, cy), (t, k, d0) = load3(found, 0, 2), load3(found, 0, 5)
    curvature, secant2 = abs(k) + 1e-12, 1.0 + t * t
    pt = found[1, 6] / curvature
    values = (
        1.0 * count, -1.0 if k * field_sign > 0.0 else 1.0, pt, np.arcsinh(t), np.arctan2(cy, cx), d0, z,
        pt * sqrt(found[1, 4]) / curvature, sqrt(found[1, 3] / secant2), sqrt(found[1, 2]), sqrt(found[1, 0]),
        sqrt(found[1, 1]), found[1, 5], 2.0 * count - 5.0, probability(logit), pt * sqrt(secant2),
    )  # fmt: skip
    total = 0.0
    for value in values:
        total += abs(value)
    if total < 1e30:
        store(parameters, row, 0, values)


@kernel
def fit_parameters(
    n: int, starts: Array, members: Array, points: Array, layer: Array, event: Array, all_layers: Array, known: int,
    all_physics: Array, field_sign: float, logits: Array, scratch: Array, parameters: Array,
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
            chi2 = filter_track(hits, count, physics, nodes)
            state, d0, m = kalman.at_perigee(physics, nodes, count)
            store(nodes, 0, 0, state + (d0,))  # noqa: RUF005
            store(nodes, 1, 0, (m[0][0], m[1][1], m[2][2], m[3][3], m[4][4], chi2, physics[BEND]))
            for lane in range(batch[LANES_USED]):
                write_parameters(
                    lane_of(nodes, lane), count, field_sign, logits[batch[lane] + 1], parameters, batch[lane]
                )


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
