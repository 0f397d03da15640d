"""The inputs of the network that judges whether a hit belongs to a track.

They describe the hit's fit, the track, the rival hits in the same layer, and the track that has the hit now.
"""

from math import sqrt

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.shapes import SIZE_U
from gnnpipe.kernels.fit.algebra import Floats, layer_bit, log
from gnnpipe.kernels.fit.candidates import AREA, FIT, HIT_FIT_WIDTH, MOST_CANDIDATES, OTHER_FIT, SIZE, TRACK_FIT
from gnnpipe.kernels.fit.propagation import IS_BARREL
from gnnpipe.kernels.runtime.doubles import store
from gnnpipe.kernels.runtime.gathers import fetch
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned

TRACK_INPUTS, OWN_INPUTS, MATE_INPUTS, OWNER_INPUTS = 9, 9, 6, 9  # The first are from the track's summary.
INPUT_WIDTH = HIT_FIT_WIDTH + TRACK_INPUTS + OWN_INPUTS + MATE_INPUTS + OWNER_INPUTS
NO_RIVAL = 5.0  # A fit worse than any candidate's.


@inline
def describe_mates(
    hit: int, first: int, count: int, members: Array, points: Array, layer: Array, module: Array, is_barrel: bool,
    hit_fits: Array,
) -> Floats:  # fmt: skip
    """Describe the track's other hits in this layer: their count, module, worst fit and distance."""
    mates, shares_module, worst, depth, distance2 = 0.0, 0.0, 0.0, 0.0, 0.0
    for slot in range(first, first + count):
        mate = members[slot]
        if mate == hit or layer[mate] != layer[hit]:
            continue
        dx, dy = np.float64(points[mate, 0] - points[hit, 0]), np.float64(points[mate, 1] - points[hit, 1])
        dz = np.float64(points[mate, 2] - points[hit, 2])
        if mates == 0.0 or dx * dx + dy * dy + dz * dz < distance2:
            distance2 = dx * dx + dy * dy + dz * dz
            depth = abs(np.float64(points[mate, 3] - points[hit, 3]) if is_barrel else dz)
        mates, worst = mates + 1.0, max(worst, np.float64(hit_fits[mate, FIT]))
        shares_module = 1.0 if module[mate] == module[hit] else shares_module
    return min(mates, 1.0), mates, shares_module, worst, log(1.0 + 4.0 * depth), log(1.0 + sqrt(distance2))


@inline
def describe_owner(
    hit: int, track: int, starts: Array, members: Array, track_id: Array, layer: Array, hit_fits: Array,
    summaries: Array, counts: Array, candidates: Array,
) -> Floats:  # fmt: skip
    """Describe the other track that has the hit: its size and fit, the hit's fit there, and what the tracks share."""
    owner = track_id[hit]
    if owner == 0 or owner == track:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    size, own_size = starts[owner + 1] - starts[owner], starts[track + 1] - starts[track]
    wanted, doubled = 0.0, 0.0
    for place in range(counts[track]):
        wanted += 1.0 if track_id[candidates[track, place]] == owner else 0.0
    for slot in range(starts[owner], starts[owner + 1]):
        shared = False
        for own in range(starts[track], starts[track + 1]):
            shared |= layer[members[own]] == layer[members[slot]]
        doubled += 1.0 if shared else 0.0
    outranks = own_size > size or (own_size == size and track < owner)
    return (
        1.0, 1.0 if outranks else -1.0, np.float64(summaries[owner, SIZE]), np.float64(summaries[owner, TRACK_FIT]),
        np.float64(hit_fits[hit, FIT]), np.float64(hit_fits[hit, AREA]), wanted, wanted / size, doubled / size,
    )  # fmt: skip


@inline
def fetch_hit(
    hit: int, track_id: Array, points: Array, layer: Array, module: Array, shapes: Array, hit_fits: Array
) -> None:
    fetch(track_id, hit)
    fetch(points, hit)
    fetch(layer, hit)
    fetch(module, hit)
    fetch(shapes[hit], SIZE_U)
    fetch(hit_fits, hit)


@kernel
def candidate_inputs(
    n: int, chosen: Array, offsets: Array, starts: Array, members: Array, track_id: Array, points: Array, layer: Array,
    module: Array, shapes: Array, hit_count: int, layers: Array, hit_fits: Array, summaries: Array, counts: Array,
    candidates: Array, hits: Array, inputs: Array,
) -> None:  # fmt: skip
    for item in prange(n):
        track = chosen[item]
        first, count, base = starts[track], starts[track + 1] - starts[track], hit_count + track * MOST_CANDIDATES
        upcoming = chosen[min(signed(item) + 2, n - 1)]
        for later in members[starts[upcoming] : starts[upcoming + 1]]:
            fetch_hit(later, track_id, points, layer, module, shapes, hit_fits)
        for later in candidates[upcoming, : counts[upcoming]]:
            fetch_hit(later, track_id, points, layer, module, shapes, hit_fits)
        fetch(hit_fits, hit_count + upcoming * MOST_CANDIDATES)
        # A bit stands for a layer, or for several. The loops over mates and rivals run only where they may find any.
        present, doubled, offered = 0, 0, 0
        for slot in range(first, first + count if offsets[item + 1] > offsets[item] else first):
            doubled |= present & layer_bit(layer, members[slot])
            present |= layer_bit(layer, members[slot])
        for each in range(counts[track]):
            offered |= layer_bit(layer, candidates[track, each])
        for place in range(offsets[item + 1] - offsets[item]):
            row = offsets[item] + place
            hit = int(members[first + place] if place < count else candidates[track, place - count])
            fit_row = hit if place < count else base + place - count
            hits[row] = hit
            for each in range(HIT_FIT_WIDTH):
                inputs[unsigned(row), each] = hit_fits[unsigned(fit_row), each]
            for each in range(TRACK_INPUTS):
                inputs[unsigned(row), HIT_FIT_WIDTH + each] = summaries[unsigned(track), each]
            rival, free_rival = NO_RIVAL, NO_RIVAL
            for each in range(counts[track] if offered & layer_bit(layer, hit) else 0):
                other = candidates[track, each]
                if other != hit and layer[other] == layer[hit]:
                    fit = np.float64(hit_fits[base + each, OTHER_FIT])
                    rival, free_rival = min(rival, fit), min(free_rival, fit if track_id[other] == 0 else NO_RIVAL)
            is_barrel = layers[layer[hit], IS_BARREL] > 0.0
            own = (
                1.0 if place < count else 0.0, rival, free_rival, log(np.float64(points[hit, 3])),
                log(100.0 + abs(np.float64(points[hit, 2]))), 1.0 if is_barrel else 0.0,
                1.0 if shapes[hit, SIZE_U] > 0 else 0.0, log(1.0 + np.float64(shapes[hit, SIZE_U])),
                log(1.0 + np.float64(shapes[hit, SIZE_U + 1])),
            )  # fmt: skip
            searched = count if (doubled if place < count else present) & layer_bit(layer, hit) else 0
            mates = describe_mates(hit, first, searched, members, points, layer, module, is_barrel, hit_fits)
            owner = describe_owner(
                hit, track, starts, members, track_id, layer, hit_fits, summaries, counts, candidates
            )
            store(inputs, row, HIT_FIT_WIDTH + TRACK_INPUTS, own + mates + owner)
