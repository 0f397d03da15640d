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
from gnnpipe.kernels.fit.batches import (
    HIT_COUNT,
    LANES_USED,
    PLAN_ROWS,
    PLAN_WIDTH,
    load_batch,
    plan_batches,
    share_count,
)
from gnnpipe.kernels.fit.crossings import CROSSING_WIDTH, LAYER, MOST_CROSSINGS, NODE, POINT, WITHIN
from gnnpipe.kernels.fit.hit_search import BINS, NONE, chi2_of, nearest_two, widened
from gnnpipe.kernels.fit.kalman import (
    CORE,
    COVARIANCE,
    HIT_WIDTH,
    KINK2,
    MOST_HITS,
    MOST_NODES,
    NODE_WIDTH,
    NOISE,
    UNBIASED,
    UNBIASED_COV,
    node_state,
)
from gnnpipe.kernels.fit.propagation import BEND, FULL_WIDTH, hit_covariance, step, transport
from gnnpipe.kernels.runtime.doubles import DOUBLES, lane_of, pick, store, wide_table
from gnnpipe.kernels.runtime.gathers import fetch
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed, unsigned
from gnnpipe.kernels.runtime.simd import tile

MOST_CANDIDATES = 16
MOST_SKIPPED = 2
# The columns of `hit_fits`. FIT is log(1 + χ²), and AREA the log determinant of the residual's covariance. Where the
# track already has a hit in the candidate's layer, OTHER_FIT is the fit without that hit.
FIT, FIT_U, AREA, OTHER_FIT, SHAPE_U, SHAPE_V, SKIPPED, PLACE, HIT_FIT_WIDTH = range(9)
# The first columns of a track's summary. All its columns are scaled to be a network's inputs.
SIZE, TRACK_FIT, WORST_FIT, BEAM_FIT, LOG_PT, DIP, HOLES, MISSED_BEFORE, MISSED_AFTER = range(9)
SUMMARY_WIDTH = 22
FINDINGS = NOISE  # The last node has no hit, so the filter's findings wait in those columns.


@inline
def shape_fit(shapes: Array, hit: int, state: Floats) -> tuple[Any, Any]:
    u, v = hit_residuals(shapes, hit, np.float32(state[3]), np.float32(state[4]), np.float32(state[5]))
    return signed_log(np.float64(u)), signed_log(np.float64(v))


@inline
def describe_members(nodes: Array, layer: Array, shapes: Array, own: Array, hit_fits: Array) -> Floats:
    """Write how the track's own hits fit it, and return the worst fit, the means and the number of layers."""
    worst, fits, areas, layers, shaped, misshapen, worst_shape = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    count, first, last, before = len(own), layer[own[0]], layer[own[-1]], -1
    for row in range(count):
        hit, cov = unsigned(own[row]), load3(nodes, row, UNBIASED_COV)
        u, w = nodes[row, UNBIASED], nodes[row, UNBIASED + 1]
        fit, area = log(1.0 + algebra.quadratic(algebra.inverse(cov), u, w)), log(determinant(cov))
        shape_u, shape_v = shape_fit(shapes, hit, node_state(nodes, row))
        place = pick(layer[hit] == last, 1.0, pick(layer[hit] == first, -1.0, 0.0))
        store(hit_fits, hit, FIT, (fit, log(1.0 + u * u / cov[0]), area, fit, shape_u, shape_v, 0.0, place))
        worst, fits, areas = max(worst, fit), fits + fit, areas + area
        layers, before = layers + (layer[hit] != before), layer[hit]
        shaped += 1.0 if shapes[hit, SIZE_U] > 0 else 0.0
        misshapen += shape_u * shape_u + shape_v * shape_v
        worst_shape = max(worst_shape, shape_u * shape_u + shape_v * shape_v)
    return worst, fits / count, areas / count, layers, shaped / count, misshapen / count, worst_shape


@inline
def is_worst_of_layer(layer: Array, own: Array, hit_fits: Array, row: int) -> bool:
    hit, is_beaten = unsigned(own[row]), False
    for other in range(len(own)):
        mate = unsigned(own[other])
        fit, mates_fit = hit_fits[hit, FIT], hit_fits[mate, FIT]
        is_beaten |= (layer[mate] == layer[hit]) & ((mates_fit > fit) | ((mates_fit == fit) & (other < row)))
    return not is_beaten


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


@inline
def fetch_hits(
    own: Array, shapes: Array, hit_fits: Array, track_id: Array, binned: Array, columns: Array, search: bool
) -> None:
    """Prefetch what a track will need. Hits come in order of layer and φ, so a hit's slot is near its own number."""
    for hit in own:
        fetch(shapes, hit)
        fetch(shapes, hit + 1)  # A shape may end in the next line of the cache.
        fetch(hit_fits, hit)
        if search:
            fetch(track_id, hit)
            fetch(binned, hit)
            for axis in range(3):
                fetch(columns[axis], max(hit - 8, 0))
                fetch(columns[axis], hit + 8)


@inline
def summarise(
    nodes: Array, own: Array, points: Array, physics: Array, fits: Floats, crossings: Array, found: int, summary: Array
) -> None:
    """`fits` is from `describe_members`, and the last node has the filter's own findings."""
    count, holes, before, after = len(own), 0.0, 0.0, 0.0
    for which in range(found):
        holes += crossings[which, WITHIN] if crossings[which, NODE] < count - 1 else 0.0
        after += crossings[which, WITHIN] if crossings[which, NODE] == count - 1 else 0.0
        before += crossings[which, WITHIN] if crossings[which, NODE] == count else 0.0
    (chi2, d0, variance), (beam_chi2, z0, k_variance) = load3(nodes, count, FINDINGS), load3(nodes, count, FINDINGS + 3)
    t, k = node_state(nodes, count)[5:]
    store(summary, 0, SIZE, (
        log(1.0 * count), log(1.0 + chi2 / (2.0 * count - 5.0)), fits[0], log(1.0 + beam_chi2),
        log(physics[BEND] / sqrt(k * k + k_variance)), log(1.0 + abs(t)), holes, log(1.0 + before),
        log(1.0 + after), fits[1], fits[2], log(fits[3]), 1.0 if fits[3] < 3.0 else 0.0, fits[4], fits[5], fits[6],
        log(1.0 + abs(d0)), log(variance), log(10.0 + abs(z0)), log(np.float64(points[own[0], 3])),
        log(np.float64(points[own[count - 1], 3])), log(k_variance / (k * k + k_variance)),
    ))  # fmt: skip


@inline
def find_candidates(
    track: int, own: Array, nodes: Array, crossings: Array, found: int, hits: Any, bins: Any, layers: Array,
    physics: Array, hit_fits: Array, candidates: Array,
) -> int:  # fmt: skip
    """Search each layer that the track crosses, and return the number of its `candidates`."""
    (track_id, points, layer, shapes), count, taken = hits, len(own), 0
    for visit in range(count + found):
        skipped, side = 0.0, 0.0
        if visit < count:
            row, hit = visit, own[visit]
            there = int(layer[hit])
            if there == len(layers) - 1 or not is_worst_of_layer(layer, own, hit_fits, row):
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
            points, track_id, bins, layers, there, track, state, cov, rival_state, rival_cov, kink2
        ):
            if candidate == NONE or taken == MOST_CANDIDATES:
                break
            point = kalman.position(points, candidate)
            fit, fit_u = chi2_of(state, point, cov, kink2)
            other = chi2_of(rival_state, point, rival_cov, kink2)[0]
            shape_u, shape_v = shape_fit(shapes, candidate, state)
            store(hit_fits, len(layer) + track * MOST_CANDIDATES + taken, FIT, (
                log(1.0 + fit), log(1.0 + fit_u), log(determinant(cov)), log(1.0 + other), shape_u, shape_v, skipped,
                side,
            ))  # fmt: skip
            candidates[track, taken] = candidate
            taken += 1
    return taken


@kernel
def describe_tracks(
    n: int, chosen: Array, starts: Array, members: Array, track_id: Array, points: Array, layer: Array, shapes: Array,
    hit_count: int, all_bin_starts: Array, binned: Array, columns: Array, event: Array, all_layers: Array, known: int,
    all_physics: Array, search: bool, scratch: Array, hit_fits: Array, summaries: Array, counts: Array,
    candidates: Array, totals: Array,
) -> None:  # fmt: skip
    """`counts` gets each track's number of candidates, and `totals`, in the order of `chosen`, adds its own hits."""
    hits, nodes = wide_table(MOST_HITS, HIT_WIDTH), wide_table(MOST_NODES, NODE_WIDTH)
    physics, plan = wide_table(1, FULL_WIDTH), tile(PLAN_ROWS, PLAN_WIDTH, np.int64)
    tracks, conditions = (starts, members, points, layer, event), (all_layers, all_physics, signed(1))
    crossings = tile(MOST_CROSSINGS, CROSSING_WIDTH, np.float64)
    for item in prange(share_count(n)):
        for batch in plan[: plan_batches(signed(item), n, chosen, starts, plan)]:
            count = batch[HIT_COUNT]
            if count:
                fetch_hits(
                    members[starts[chosen[batch[0]]] :][:count], shapes, hit_fits, track_id, binned, columns, search
                )
                load_batch(batch, chosen, tracks, conditions, 0, hits, physics)
                chi2 = kalman.filter_track(hits, count, physics, nodes)
                beam_row, d0, variance, z0 = kalman.beam_measurement(physics, nodes, count)
                beam_chi2 = d0 * d0 / variance
                store(nodes, count, FINDINGS, (chi2, d0, variance, beam_chi2, z0, nodes[count, COVARIANCE + 14]))
                kalman.smooth_track(nodes, count, beam_row, d0, pick(beam_chi2 < CORE, 1.0 / variance, 0.0))
            for lane in range(batch[LANES_USED]):
                track, taken = chosen[batch[lane]], 0
                if count:
                    own, fitted = members[starts[track] : starts[track + 1]], lane_of(nodes, lane)
                    place = event[own[0]]
                    upcoming = chosen[batch[min(lane + 1, DOUBLES - 1)]]
                    fetch_hits(members[starts[upcoming] :][:count], shapes, hit_fits, track_id, binned, columns, search)
                    layers, field = all_layers[place], all_physics[place]
                    fits = describe_members(fitted, layer, shapes, own, hit_fits)
                    found = crossing.find_crossings(fitted, layer, own, layers, field, crossings)
                    summarise(fitted, own, points, field, fits, crossings, found, summaries[track:])
                    if search:
                        bins = all_bin_starts[place * (known + 1) * BINS :], binned, columns
                        taken = find_candidates(
                            track, own, fitted, crossings, found, (track_id, points, layer, shapes), bins, layers,
                            field, hit_fits, candidates,
                        )  # fmt: skip
                else:
                    for column in range(SUMMARY_WIDTH):
                        summaries[track, column] = 0.0
                counts[track], totals[batch[lane]] = taken, count + taken
