"""Tracks side by side, one in each lane. The tracks of a *batch* have equally many hits, so they take the same steps.

No lane affects another, so a track's result does not depend on its batch.
"""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit.kalman import MOST_HITS, POINT, SHARE, fittable
from gnnpipe.kernels.fit.propagation import FULL_WIDTH, IS_BARREL, OVERLAP
from gnnpipe.kernels.runtime.doubles import DOUBLES, lane_of, store
from gnnpipe.kernels.runtime.gathers import fetch
from gnnpipe.kernels.runtime.launch import inline, signed, unsigned
from gnnpipe.kernels.runtime.simd import tile

# Tracks are sorted by their size in stretches. A stretch's batches are dealt out in shares, the threads' items.
_STRETCH, _SHARES, _SIZES = 1024, 8, MOST_HITS + 2
# A row of a `plan` is a batch: the places of its tracks, of which the last may repeat; how many differ; and their size,
# which is 0 if they cannot be fitted.
LANES_USED, HIT_COUNT, PLAN_WIDTH = range(DOUBLES, DOUBLES + 3)
PLAN_ROWS = (_STRETCH // DOUBLES + _SIZES) // _SHARES + 1


@inline
def share_count(n: int) -> int:
    return (n + _STRETCH - 1) // _STRETCH * _SHARES


@inline
def track_at(chosen: Array, place: int) -> int:
    """Without `chosen` tracks, the places are those of all tracks, from number 1."""
    return signed(chosen[unsigned(place)]) if len(chosen) else signed(place) + 1


@inline
def plan_batches(share: int, n: int, chosen: Array, starts: Array, plan: Array) -> int:
    """Fill `plan` with one share of the batches of `n` tracks, and return their number. Track 0 is never fitted."""
    first, count = share // _SHARES * _STRETCH, min(_STRETCH, n - share // _SHARES * _STRETCH)
    sizes, places, ends = tile(1, _STRETCH, np.int32)[0], tile(1, _STRETCH, np.int32)[0], tile(1, _SIZES, np.int64)[0]
    for size in range(_SIZES):
        ends[size] = 0
    for at in range(count):
        track = track_at(chosen, first + at)
        size = starts[track + 1] - starts[track]
        sizes[at] = size if fittable(size) and track != 0 else 0
        ends[sizes[at] + 1] += 1
    for size in range(1, _SIZES):
        ends[size] += ends[size - 1]
    for at in range(count):
        places[ends[sizes[at]]] = first + at
        ends[sizes[at]] += 1
    at, seen, taken = 0, 0, 0
    while at < count:
        size = sizes[places[at] - first]
        used = min(DOUBLES, ends[size] - at)
        if seen % _SHARES == share % _SHARES:
            for lane in range(DOUBLES):
                plan[taken, lane] = places[at + min(lane, used - 1)]
            plan[taken, LANES_USED], plan[taken, HIT_COUNT], taken = used, size, taken + 1
        at, seen = at + used, seen + 1
    return taken


@inline
def load_batch(batch: Array, chosen: Array, tracks: Any, conditions: Any, trial: int, hits: Any, physics: Any) -> None:
    """Fill the wide tables `hits` and `physics` for the filter.

    `tracks` holds the starts, members, points, layers and events. `conditions` holds all layers, all physics, and how
    many of each an event has, among which `trial` chooses.
    """
    (starts, members, points, layer, event), (all_layers, all_physics, per_event) = tracks, conditions
    for lane in range(DOUBLES):
        for hit in members[starts[track_at(chosen, batch[lane])] :][: batch[HIT_COUNT]]:
            fetch(points, hit)
            fetch(layer, hit)
    for lane in range(DOUBLES):
        own = members[starts[track_at(chosen, batch[lane])] :]
        place = unsigned(event[own[0]] * per_event + trial)
        rows, values, before = lane_of(hits, lane), lane_of(physics, lane), -1
        for column in range(FULL_WIDTH):
            values[0, column] = all_physics[place, column]
        for row in range(unsigned(batch[HIT_COUNT])):
            hit = unsigned(own[row])
            for column in range(IS_BARREL + 1):
                rows[row, column] = all_layers[place, unsigned(layer[hit]), column]
            store(rows, row, POINT, (points[hit, 0], points[hit, 1], points[hit, 2]))
            rows[row, SHARE], before = all_physics[place, OVERLAP] if layer[hit] == before else 1.0, layer[hit]
