"""Find from each event's own tracks which of a model's conditions it is in, and how its solenoid is tilted and moved.

Forward tracks see a small error in the field as a large one in pT. It also changes their dip along the way, and that
shows in the filter's residuals without any truth.

All of it stays on the device. Sums over tracks are kept as integers, so that their order does not matter.
"""

from math import sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.events.group import Group
from gnnpipe.kernels.fit.algebra import clip
from gnnpipe.kernels.fit.kalman import CORE, fittable
from gnnpipe.kernels.fit.parameters import HOPELESS, Conditions, TrackHits, measure_innovations
from gnnpipe.kernels.fit.propagation import BEND, FULL_WIDTH, LAYER_WIDTH, LENGTH, SHAPE, TILT_X
from gnnpipe.kernels.runtime.atomics import atomic_add
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed
from gnnpipe.tensor import ExecutionContext, Tensor, float64, int64

SAMPLE = 512  # About this many tracks of an event decide.
FEWEST_FOR_FIELD = 30
MOST_SAY = 10.0  # No one track may count for more in the deviance, since it may be a fake.
UNIT = 2.0**28  # Sums are in these parts of one.
# The offsets are two tilts in rad, and three shifts in mm. Derivatives are taken at these nudges.
TILTS, OFFSETS, TILT_NUDGE, SHIFT_NUDGE = 2, 5, 0.005, 100.0
TRIALS = OFFSETS + 1
PRIOR_WIDTH = 3.0  # In units of the nudges.
SIGNIFICANT = 50.0  # With a smaller gain in χ², the field is taken to be where the model has it.
ROUNDS = 4
TAIL = 3.0  # Pulls beyond this count less.
EQUATIONS = OFFSETS * TRIALS  # The information matrix, with the right-hand side as a further column.


@kernel
def count_fittable(n: int, starts: Array, members: Array, event: Array, counts: Array) -> None:
    for item in prange(n):
        if fittable(starts[item + 2] - starts[item + 1]):
            atomic_add(counts, event[members[starts[item + 1]]], 1)


@kernel
def draw_sample(
    n: int, starts: Array, members: Array, points: Array, event: Array, counts: Array, rows_used: Array, chosen: Array,
    offsets: Array,
) -> None:  # fmt: skip
    """The last digits of a track's first x decide, since its number depends on the other events of its group."""
    for item in prange(n):
        first, count = starts[item + 1], starts[item + 2] - starts[item + 1]
        chosen[item], offsets[item] = 0, 0
        if fittable(count):
            digits = int(clip(abs(np.float64(points[members[first], 0])), 0.0, 1e9) * 4096.0)
            if digits % (1 + counts[event[members[first]]] // SAMPLE) == 0:
                chosen[item], offsets[item] = signed(item) + 1, atomic_add(rows_used, 0, count + 1)


@inline
def long_tailed(residual: Any, variance: Any) -> Any:
    chi2 = residual * residual / variance
    return chi2 if chi2 < CORE else CORE + CORE * np.log(chi2 / CORE)


@kernel
def add_deviances(
    n: int, chosen: Array, offsets: Array, starts: Array, members: Array, event: Array, trials: int, innovations: Array,
    sums: Array,
) -> None:  # fmt: skip
    """Add how much worse each of the conditions suits a track than the best. It overwrites the `innovations`."""
    for item in prange(n):
        track, first = chosen[item], offsets[item] * trials
        if track == 0:
            continue
        least = np.inf
        for trial in range(trials):
            deviance = 0.0
            for row in range(starts[track + 1] - starts[track] + 1):
                at = first + row * trials + trial
                u, w, uu, ww = innovations[at, 0], innovations[at, 1], innovations[at, 2], innovations[at, 3]
                term = long_tailed(u, uu) + long_tailed(w, ww) + np.log(uu * ww)
                deviance += term if abs(term) < np.inf and uu > 0.0 else HOPELESS
            innovations[first + trial, 0], least = deviance, min(least, deviance)
        for trial in range(trials):
            excess = min(innovations[first + trial, 0] - least, MOST_SAY)
            atomic_add(sums, event[members[starts[track]]] * trials + trial, int(excess * UNIT))


@inline
def copy_conditions(layers: Array, physics: Array, source: int, new_layers: Array, new_physics: Array, at: int) -> None:
    for row in range(layers.shape[1]):
        for column in range(LAYER_WIDTH):
            new_layers[at, row, column] = layers[source, row, column]
    for column in range(FULL_WIDTH):
        new_physics[at, column] = physics[source, column]


@kernel
def choose_conditions(
    n: int, sums: Array, trials: int, layers: Array, known: int, physics: Array, new_layers: Array, new_physics: Array
) -> None:
    for item in prange(n):
        event, best = signed(item), 0
        for trial in range(trials):
            best = trial if sums[event * trials + trial] < sums[event * trials + best] else best
        copy_conditions(layers, physics, best, new_layers, new_physics, event)


@inline
def nudge(offset: int) -> float:
    return TILT_NUDGE if offset < TILTS else SHIFT_NUDGE


@kernel
def nudge_conditions(
    n: int, counts: Array, layers: Array, known: int, physics: Array, new_layers: Array, new_physics: Array
) -> None:
    """Give each event its conditions as they are, and with each offset nudged. Needless trials get no field."""
    for item in prange(n):
        event, trial = signed(item) // TRIALS, signed(item) % TRIALS
        copy_conditions(layers, physics, event, new_layers, new_physics, signed(item))
        is_uniform = True  # A uniform field is the same wherever it is moved.
        for column in range(SHAPE, LENGTH):
            is_uniform &= physics[event, column] == 0.0
        if counts[event] < FEWEST_FOR_FIELD or (is_uniform and trial > TILTS):
            new_physics[item, BEND] = 0.0
        elif trial > 0:
            new_physics[item, TILT_X + trial - 1] = nudge(trial - 1)


@inline
def solve(sums: Array, first: int, equations: Array, found: Array) -> Any:
    """Put the offsets that the sums from `first` on give into `found`, and return their gain in χ²."""
    for row in range(OFFSETS):
        for column in range(TRIALS):
            equations[row, column] = sums[first + row * TRIALS + column] / UNIT
        equations[row, row] += 1.0 / (PRIOR_WIDTH * PRIOR_WIDTH)
    for pivot in range(OFFSETS):
        for row in range(OFFSETS):
            factor = 0.0 if row == pivot else equations[row, pivot] / equations[pivot, pivot]
            for column in range(TRIALS):
                equations[row, column] -= factor * equations[pivot, column]
    gain = 0.0
    for row in range(OFFSETS):
        found[row] = -equations[row, OFFSETS] / equations[row, row]
        gain -= found[row] * (sums[first + row * TRIALS + OFFSETS] / UNIT)
    return gain


@kernel
def add_field_terms(
    n: int, chosen: Array, offsets: Array, starts: Array, members: Array, event: Array, nudged: Array,
    innovations: Array, earlier: Array, sums: Array,
) -> None:  # fmt: skip
    """One round of a robust linear fit. The pulls are weighted at the offsets that the `earlier` round's sums give."""
    for item in prange(n):
        track = chosen[item]
        if track == 0:
            continue
        place = event[members[starts[track]]]
        if nudged[place * TRIALS, BEND] == 0.0:
            continue
        equations, found, slopes = np.empty((OFFSETS, TRIALS)), np.empty(OFFSETS), np.empty(TRIALS)
        solve(earlier, place * EQUATIONS, equations, found)
        for row in range(OFFSETS):
            for column in range(TRIALS):
                equations[row, column] = 0.0
        # The beam line's row is left out: a beam that is off the axis must not pass for a tilted field.
        for each in range(2 * (starts[track + 1] - starts[track])):
            at, axis = (offsets[item] + each // 2) * TRIALS, each % 2
            here, width = innovations[at, axis], sqrt(innovations[at, 2 + axis])
            slopes[OFFSETS] = left = here / width
            is_usable = abs(left) < np.inf
            for row in range(OFFSETS):
                is_tried = nudged[place * TRIALS + row + 1, BEND] != 0.0
                slopes[row] = (innovations[at + row + 1, axis] - here) / width if is_tried else 0.0
                is_usable &= abs(slopes[row]) < TAIL
                left += found[row] * slopes[row]
            weight = 1.0 / (1.0 + left * left / (TAIL * TAIL))
            for row in range(OFFSETS if is_usable else 0):
                for column in range(TRIALS):
                    equations[row, column] += weight * slopes[row] * slopes[column]
        for row in range(OFFSETS):
            for column in range(TRIALS):
                term = int(clip(equations[row, column], -1e6, 1e6) * UNIT)
                atomic_add(sums, place * EQUATIONS + row * TRIALS + column, term)


@kernel
def move_fields(n: int, sums: Array, physics: Array, moved: Array) -> None:
    for event in prange(n):
        equations, found = np.empty((OFFSETS, TRIALS)), np.empty(OFFSETS)
        gain = solve(sums, signed(event) * EQUATIONS, equations, found)
        for column in range(FULL_WIDTH):
            moved[event, column] = physics[event, column]
        for offset in range(OFFSETS if gain > SIGNIFICANT else 0):
            moved[event, TILT_X + offset] = found[offset] * nudge(offset)


class TrackSample:
    """Some of each event's tracks that can be fitted."""

    def __init__(self, context: ExecutionContext, hits: LocatedHits, tracks: TrackHits, group: Group) -> None:
        self._context, self._hits, self._tracks, self._group = context, hits, tracks, group
        counters, on_tracks = context.zeros((len(group) + 1,), int64), (tracks.starts, tracks.members)
        self._counts, (chosen, offsets) = counters[1:], context.empty((2, len(tracks)), int64)
        count_fittable(context, len(tracks), *on_tracks, group.event, self._counts)
        draw_sample(
            context, len(tracks), *on_tracks, hits.points, group.event, self._counts, counters[:1], chosen, offsets
        )
        self._drawn = (chosen, offsets, *on_tracks)

    def likeliest(self, choices: Conditions) -> Conditions:
        """For each event, the choice that suits it best."""
        context, events, trials = self._context, len(self._group), len(choices.physics)
        sums, innovations = context.zeros((events * trials,), int64), self._innovations(choices, 0, trials)
        add_deviances(context, len(self._tracks), *self._drawn, self._group.event, trials, innovations, sums)
        chosen = self._blank(choices, events)
        choose_conditions(context, events, sums, trials, *choices.tables, chosen.layers, chosen.physics)
        return chosen

    def with_measured_field(self, known: Conditions) -> Conditions:
        """Each event's conditions, with the field tilted and moved as far as its tracks show."""
        context, events = self._context, len(self._group)
        nudged = self._blank(known, events * TRIALS)
        nudge_conditions(context, events * TRIALS, self._counts, *known.tables, nudged.layers, nudged.physics)
        terms = (self._group.event, nudged.physics, self._innovations(nudged, TRIALS, TRIALS))
        sums, moved = (
            context.zeros((ROUNDS + 1, events * EQUATIONS), int64),
            context.empty(known.physics.shape, float64),
        )
        for done in range(ROUNDS):
            add_field_terms(context, len(self._tracks), *self._drawn, *terms, sums[done], sums[done + 1])
        move_fields(context, events, sums[ROUNDS], known.physics, moved)
        return Conditions(known.layers, moved)

    def _innovations(self, conditions: Conditions, per_event: int, trials: int) -> Tensor:
        context, hits, tracks = self._context, self._hits, self._tracks
        innovations = context.empty(((len(tracks.members) + len(tracks)) * trials, 4), float64)
        measure_innovations(
            context, len(tracks), *self._drawn, hits.points, hits.layer, self._group.event, per_event, trials,
            *conditions.tables, tracks.scratch(context), innovations,
        )  # fmt: skip
        return innovations

    def _blank(self, like: Conditions, count: int) -> Conditions:
        return Conditions(*(self._context.empty((count, *t.shape[1:]), float64) for t in (like.layers, like.physics)))
