"""Fit each track, find the hits nearby that it might take, and describe the track and these hits for the networks.

The table `hit_fits` says how a hit fits a track. Row h is for hit h and its own track. After those rows come
MOST_CANDIDATES rows for each track's further hits.
"""

# Numba fails on starred tuples.
# ruff: noqa: RUF005

from math import sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.shapes import SIZE_U, hit_residuals
from gnnpipe.kernels.fit import algebra, kalman
from gnnpipe.kernels.fit import crossings as crossing
from gnnpipe.kernels.fit.algebra import Floats, added, determinant, load3, load_matrix, log, position_cov, signed_log
from gnnpipe.kernels.fit.crossings import CROSSING_WIDTH, LAYER, MOST_CROSSINGS, NODE, POINT, WITHIN
from gnnpipe.kernels.fit.hit_search import BINS, NONE, chi2_of, nearest_two, widened
from gnnpipe.kernels.fit.kalman import CORE, COVARIANCE, KINK2, NODE_WIDTH, NOISE, UNBIASED, UNBIASED_COV, node_state
from gnnpipe.kernels.fit.propagation import BEND, hit_covariance, step, transport
from gnnpipe.kernels.runtime.launch import interleaved, kernel, prange, signed
from gnnpipe.kernels.runtime.uncounted import inline, store

MOST_CANDIDATES = 16
MOST_SKIPPED = 2
# The columns of `hit_fits`. FIT is log(1 + χ²), and AREA the log determinant of the residual's covariance. Where the
# track already has a hit in the candidate's layer, OTHER_FIT is the fit without that hit.
FIT, FIT_U, AREA, OTHER_FIT, SHAPE_U, SHAPE_V, SKIPPED, PLACE, HIT_FIT_WIDTH = range(9)
# The first columns of a track's summary. All its columns are scaled to be a network's inputs.
SIZE, TRACK_FIT, WORST_FIT, BEAM_FIT, LOG_PT, DIP, HOLES, MISSED_BEFORE, MISSED_AFTER = range(9)
SUMMARY_WIDTH = 22


@inline
def shape_fit(shapes: Array, hit: int, state: Floats) -> tuple[Any, Any]:
    u, v = hit_residuals(shapes, hit, np.float32(state[3]), np.float32(state[4]), np.float32(state[5]))
    return signed_log(np.float64(u)), signed_log(np.float64(v))


@inline
def describe_members(
    nodes: Array, layer: Array, shapes: Array, members: Array, first: int, count: int, hit_fits: Array
) -> Floats:
    """Write how the track's own hits fit it, and return the worst fit, the means and the number of layers."""
    worst, fits, areas, layers, shaped, misshapen, worst_shape = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for row in range(count):
        hit, cov = members[first + row], load3(nodes, row, UNBIASED_COV)
        u, w = nodes[row, UNBIASED], nodes[row, UNBIASED + 1]
        fit, area = log(1.0 + algebra.quadratic(algebra.inverse(cov), u, w)), log(determinant(cov))
        shape_u, shape_v = shape_fit(shapes, hit, node_state(nodes, row))
        place = -1.0 if layer[hit] == layer[members[first]] else 0.0
        place = 1.0 if layer[hit] == layer[members[first + count - 1]] else place
        store(hit_fits, hit, FIT, (fit, log(1.0 + u * u / cov[0]), area, fit, shape_u, shape_v, 0.0, place))
        worst, fits, areas = max(worst, fit), fits + fit, areas + area
        layers += 1.0 if row == 0 or layer[hit] != layer[members[first + row - 1]] else 0.0
        shaped += 1.0 if shapes[hit, SIZE_U] > 0 else 0.0
        misshapen += shape_u * shape_u + shape_v * shape_v
        worst_shape = max(worst_shape, shape_u * shape_u + shape_v * shape_v)
    return worst, fits / count, areas / count, layers, shaped / count, misshapen / count, worst_shape


@inline
def is_worst_of_layer(layer: Array, members: Array, first: int, count: int, hit_fits: Array, row: int) -> bool:
    hit = members[first + row]
    for other in range(count):
        mate = members[first + other]
        worse = hit_fits[mate, FIT] > hit_fits[hit, FIT] or (hit_fits[mate, FIT] == hit_fits[hit, FIT] and other < row)
        if layer[mate] == layer[hit] and worse:
            return False
    return True


@inline
def at_node(points: Array, hit: int, nodes: Array, row: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Predict a second hit in a node's layer: the state and covariance with the node's own hit, and without it."""
    state, errors = node_state(nodes, row), load_matrix(nodes, row, COVARIANCE)
    cov = added(load3(nodes, row, NOISE), position_cov(errors))
    x, y, z = kalman.position(points, hit)
    u, w = nodes[row, UNBIASED], nodes[row, UNBIASED + 1]
    without = (x + u * state[4], y - u * state[3], z - w) + state[3:]
    return state, cov, without, load3(nodes, row, UNBIASED_COV)


@inline
def at_crossing(
    nodes: Array, count: int, row: int, point: Floats, skipped: Any, layers: Array, layer: int, physics: Array
) -> tuple[Floats, Floats]:
    """Predict a hit in a layer where the track has none: the state, and the covariance of the residual."""
    start, errors, kink2 = node_state(nodes, row), load_matrix(nodes, row, COVARIANCE), nodes[row, KINK2]
    state, jacobian, _ = step(physics, start, point[0], point[1], point[2])
    errors, path = transport(jacobian, errors), jacobian[5]
    cov = added(hit_covariance(layers, layer, state), position_cov(errors))
    # The fit has no scattering in layers without a hit, so it is added here: for the layers skipped, and for this one.
    unknown = 0.3 * skipped + (0.25 if row < count - 1 else 0.0)
    return state, widened(cov, state[5], unknown * kink2 * path * path)


@kernel
def describe_tracks(
    n: int, chosen: Array, starts: Array, members: Array, track_id: Array, points: Array, layer: Array, shapes: Array,
    hit_count: int, all_bin_starts: Array, binned: Array, event: Array, all_layers: Array, known: int,
    all_physics: Array, search: bool, scratch: Array, hit_fits: Array, summaries: Array, counts: Array,
    candidates: Array, totals: Array,
) -> None:  # fmt: skip
    """`counts` gets each track's number of candidates, and `totals`, in the order of `chosen`, adds its own hits."""
    for item in prange(n):
        at = interleaved(signed(item), n, 4)
        track = chosen[at]
        first, count = starts[track], starts[track + 1] - starts[track]
        counts[track], totals[at] = 0, 0
        if not kalman.fittable(count):
            for column in range(SUMMARY_WIDTH):
                summaries[track, column] = 0.0
            continue
        place = event[members[first]]
        layers, physics, bin_starts = (
            all_layers[place],
            all_physics[place],
            all_bin_starts[place * (known + 1) * BINS :],
        )
        nodes, crossings = np.empty((count + 1, NODE_WIDTH)), np.empty((MOST_CROSSINGS, CROSSING_WIDTH))
        chi2 = kalman.filter_track(points, layer, members, first, count, layers, physics, nodes)
        beam_row, d0, variance, z0 = kalman.beam_measurement(physics, nodes, count)
        beam_chi2, k_variance = d0 * d0 / variance, nodes[count, COVARIANCE + 14]
        kalman.smooth_track(nodes, count, beam_row, d0, 1.0 / variance if beam_chi2 < CORE else 0.0)
        own = describe_members(nodes, layer, shapes, members, first, count, hit_fits)
        found = crossing.find_crossings(nodes, layer, members, first, count, layers, known, physics, crossings)
        holes, before, after = 0.0, 0.0, 0.0
        for which in range(found):
            holes += crossings[which, WITHIN] if crossings[which, NODE] < count - 1 else 0.0
            after += crossings[which, WITHIN] if crossings[which, NODE] == count - 1 else 0.0
            before += crossings[which, WITHIN] if crossings[which, NODE] == count else 0.0
        t, k = node_state(nodes, count)[5:]
        store(summaries, track, SIZE, (
            log(1.0 * count), log(1.0 + chi2 / (2.0 * count - 5.0)), own[0], log(1.0 + beam_chi2),
            log(physics[BEND] / sqrt(k * k + k_variance)), log(1.0 + abs(t)), holes, log(1.0 + before),
            log(1.0 + after), own[1], own[2], log(own[3]), 1.0 if own[3] < 3.0 else 0.0, own[4], own[5], own[6],
            log(1.0 + abs(d0)), log(variance), log(10.0 + abs(z0)), log(np.float64(points[members[first], 3])),
            log(np.float64(points[members[first + count - 1], 3])), log(k_variance / (k * k + k_variance)),
        ))  # fmt: skip

        taken = 0
        for visit in range(count + found if search else 0):
            skipped, side = 0.0, 0.0
            if visit < count:
                row, hit = visit, members[first + visit]
                there = int(layer[hit])
                if there == known or not is_worst_of_layer(layer, members, first, count, hit_fits, row):
                    continue
                state, cov, rival_state, rival_cov = at_node(points, hit, nodes, row)
            else:
                row, there = int(crossings[visit - count, NODE]), int(crossings[visit - count, LAYER])
                skipped = crossing.layers_skipped(crossings, found, visit - count)
                if skipped > MOST_SKIPPED:
                    continue
                point = load3(crossings, visit - count, POINT)
                state, cov = at_crossing(nodes, count, row, point, skipped, layers, there, physics)
                rival_state, rival_cov = state, cov
                side = -1.0 if row == count else 1.0 if row == count - 1 else 0.0
            kink2 = nodes[row, KINK2]
            for candidate in nearest_two(
                points, track_id, bin_starts, binned, layers, there, track, state, cov, rival_state, rival_cov,
                kink2,
            ):  # fmt: skip
                if candidate == NONE or taken == MOST_CANDIDATES:
                    continue
                point = kalman.position(points, candidate)
                fit, fit_u = chi2_of(state, point, cov, kink2)
                other = chi2_of(rival_state, point, rival_cov, kink2)[0]
                shape_u, shape_v = shape_fit(shapes, candidate, state)
                store(hit_fits, hit_count + track * MOST_CANDIDATES + taken, FIT, (
                    log(1.0 + fit), log(1.0 + fit_u), log(determinant(cov)), log(1.0 + other), shape_u, shape_v,
                    skipped, side,
                ))  # fmt: skip
                candidates[track, taken] = candidate
                taken += 1
        counts[track], totals[at] = taken, count + taken
