"""A Kalman filter through planes, from a track's last hit back to its first, and the smoother for its residuals.

The table `nodes` has a row for each entry of `members`. Each track's rows are put in the order of flight.
"""

# Numba fails on starred tuples.
# ruff: noqa: RUF005

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit import algebra, update
from gnnpipe.kernels.fit.algebra import SMALL, Floats, combine, load3, log
from gnnpipe.kernels.fit.kalman import FEWEST_HITS, MOST_HITS
from gnnpipe.kernels.fit.propagation import PION_MASS
from gnnpipe.kernels.planar import propagation
from gnnpipe.kernels.planar.propagation import AXES, BEAM_U, BEAM_V, PER_ANGLE, STRONGEST, TYPICAL, propagate, transport
from gnnpipe.kernels.runtime.doubles import store
from gnnpipe.kernels.runtime.launch import inline, kernel, prange

# A row of `planes`: its w, its resolutions in mm, its scattering angle times p in rad GeV, and where its cells start
# and how many there are per mm. A row of `active` says for each of the CELLS² cells whether it has a sensor.
CENTRE, SIGMA_U, SIGMA_V, KINK, U_LOW, V_LOW, U_SCALE, V_SCALE, PLANE_WIDTH = range(9)
CELLS = 48
# A row of `nodes`: the hit's u, v and w, its plane, the predicted covariance and residuals, the hit's own covariance,
# three columns of the Jacobian, and the unbiased residuals with their variances.
POINT, PLANE, COVARIANCE, RESIDUAL, NOISE, JACOBIAN, UNBIASED, NODE_WIDTH = 0, 3, 4, 19, 21, 24, 39, 43
# A row of `fits`: the state on the reference plane, its covariance, and then single numbers. NDF is 0 without a fit.
STATE, STATE_COV = 0, 5
REFERENCE, HEADING, HAS_MOMENTUM, HOLES, CHI2, NDF, FIT_WIDTH = range(20, 27)
SUMMARY_WIDTH = 10  # The inputs of the network that gives the quality.
MOST_PASSES = 6
QOP_PRIOR = 20.0  # The filter starts with this many typical values of 1/p as the error of q/p.
SETTLED = 0.01  # A pass that changes q/p by a smaller share is the last.


@inline
def local_point(setup: Array, x: Array, y: Array, z: Array, hit: int) -> Floats:
    a, b, c = np.float64(x[hit]), np.float64(y[hit]), np.float64(z[hit])
    return (
        a * setup[AXES] + b * setup[AXES + 1] + c * setup[AXES + 2],
        a * setup[AXES + 3] + b * setup[AXES + 4] + c * setup[AXES + 5],
        a * setup[AXES + 6] + b * setup[AXES + 7] + c * setup[AXES + 8],
    )


@inline
def radius2(setup: Array, point: Floats) -> Any:
    u, v = point[0] - setup[BEAM_U], point[1] - setup[BEAM_V]
    return u * u + v * v


@inline
def nearest_plane(setup: Array, planes: Array, w: Any) -> int:
    low, high = 0, int(setup[propagation.PLANE_COUNT]) - 1
    while low < high:
        middle = (low + high) // 2
        if 2.0 * w > planes[middle, CENTRE] + planes[middle + 1, CENTRE]:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def place_hits(
    setup: Array, planes: Array, x: Array, y: Array, z: Array, members: Array, first: int, last: int, nodes: Array
) -> Any:
    """Sort the hits in the order of flight, and start their nodes. Returns the heading."""
    lowest = highest = local_point(setup, x, y, z, members[first])
    for slot in range(first, last + 1):
        point = local_point(setup, x, y, z, members[slot])
        lowest, highest = point if point[2] < lowest[2] else lowest, point if point[2] > highest[2] else highest
    is_backward = setup[propagation.IS_FORWARD] == 0.0 and radius2(setup, highest) < radius2(setup, lowest)
    heading = -1.0 if is_backward else 1.0
    for slot in range(first + 1, last + 1):
        hit, place = members[slot], slot
        w = local_point(setup, x, y, z, hit)[2]
        while place > first and heading * (local_point(setup, x, y, z, members[place - 1])[2] - w) > 0.0:
            members[place] = members[place - 1]
            place -= 1
        members[place] = hit
    for slot in range(first, last + 1):
        point = local_point(setup, x, y, z, members[slot])
        store(nodes, slot, POINT, point + (1.0 * nearest_plane(setup, planes, point[2]),))
    return heading


@inline
def seed(setup: Array, grid: Array, nodes: Array, first: int, last: int, heading: Any, qop: Any) -> Floats:
    """The state at the last hit of a track with this q/p that also passes through an earlier hit."""
    u, v, w = load3(nodes, last, POINT)
    other = last - 1
    while other > first and abs(nodes[other, POINT + 2] - w) < 0.05 * abs(nodes[first, POINT + 2] - w):
        other -= 1
    to_u, to_v, to_w = load3(nodes, other, POINT)
    tu, tv = (to_u - u) / (to_w - w), (to_v - v) / (to_w - w)
    for _ in range(3 if qop != 0.0 else 0):
        there = propagate(setup, grid, heading, (u, v, tu, tv, qop), w, to_w)[0]
        tu, tv = tu + (to_u - there[0]) / (to_w - w), tv + (to_v - there[1]) / (to_w - w)
    return u, v, tu, tv, qop


@inline
def has_sensor(planes: Array, active: Array, plane: int, before: Floats, after: Floats) -> bool:
    """Whether the line between two hits crosses the plane where it has a sensor."""
    share = (planes[plane, CENTRE] - before[2]) / (after[2] - before[2])
    i = (before[0] + share * (after[0] - before[0]) - planes[plane, U_LOW]) * planes[plane, U_SCALE]
    j = (before[1] + share * (after[1] - before[1]) - planes[plane, V_LOW]) * planes[plane, V_SCALE]
    return bool(0.0 <= i < CELLS and 0.0 <= j < CELLS and active[plane, int(i) * CELLS + int(j)])


@inline
def filter_once(
    setup: Array, grid: Array, planes: Array, active: Array, nodes: Array, first: int, last: int, heading: Any,
    state: Floats, qop_variance: Any, scattering: Any,
) -> Floats:  # fmt: skip
    """Returns the state before the first plane, its covariance, χ², the worst hit's share of that, and the holes.

    `scattering` is 1/(βp)². Steps are linearised at the seed's q/p, since the filter's own is poor at first.
    """
    qop, secant2 = state[4], 1.0 + state[2] * state[2] + state[3] * state[3]
    errors = algebra.diagonal(400.0, 400.0, 0.1 * secant2 * secant2, 0.1 * secant2 * secant2, qop_variance)
    chi2, worst, holes = 0.0, 0.0, 0.0
    for row in range(last, first - 1, -1):
        after, point = load3(nodes, min(row + 1, last), POINT), load3(nodes, row, POINT)
        there, columns = propagate(setup, grid, heading, state[:4] + (qop,), after[2], point[2])
        state = combine(1.0, there, state[4] - qop, columns[4])
        errors = transport(propagation.transposed(columns), errors)
        plane, following = int(nodes[row, PLANE]), int(nodes[min(row + 1, last), PLANE])
        for skipped in range(min(plane, following) + 1, max(plane, following)):
            if has_sensor(planes, active, skipped, point, after):
                kink2 = planes[skipped, KINK] * planes[skipped, KINK] * scattering
                errors = propagation.scattered(errors, state, kink2, point[2] - planes[skipped, CENTRE])
                holes += 1.0
        sigma_u, sigma_v, kink = load3(planes, plane, SIGMA_U)
        u, v = point[0] - state[0], point[1] - state[1]
        noise, weight = update.weighed(errors, (sigma_u * sigma_u, 0.0, sigma_v * sigma_v), u, v)
        algebra.store_matrix(nodes, row, COVARIANCE, errors)
        store(nodes, row, RESIDUAL, (u, v) + noise + columns[2] + columns[3] + columns[4])
        change, errors = update.filtered(errors, weight, u, v)
        state = combine(1.0, state, 1.0, change)
        errors = propagation.scattered(errors, state, kink * kink * scattering, 0.0)
        own = algebra.quadratic(weight, u, v)
        chi2, worst = chi2 + own, max(worst, own)
    return state, errors, chi2, worst, holes


@inline
def load5(table: Array, row: int, at: int) -> Floats:
    return load3(table, row, at) + (table[row, at + 3], table[row, at + 4])


@inline
def write_residuals(nodes: Array, first: int, last: int) -> None:
    adjoint, information = (0.0, 0.0, 0.0, 0.0, 0.0), algebra.diagonal(0.0, 0.0, 0.0, 0.0, 0.0)
    for row in range(first, last + 1):
        errors, noise = algebra.load_matrix(nodes, row, COVARIANCE), load3(nodes, row, NOISE)
        u, v = nodes[row, RESIDUAL], nodes[row, RESIDUAL + 1]
        adjoint, information, unbiased = update.smoothed(errors, noise, u, v, adjoint, information)
        store(nodes, row, UNBIASED, unbiased[:3] + unbiased[4:])
        varying = load5(nodes, row, JACOBIAN), load5(nodes, row, JACOBIAN + 5), load5(nodes, row, JACOBIAN + 10)
        columns = ((1.0, 0.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0, 0.0)) + varying
        adjoint, information = algebra.times(columns, adjoint), transport(columns, information)


@inline
def fit_track(
    setup: Array, grid: Array, planes: Array, active: Array, nodes: Array, first: int, last: int, heading: Any,
    fits: Array, summaries: Array, track: int,
) -> None:  # fmt: skip
    typical2 = setup[TYPICAL] * setup[TYPICAL]
    prior = QOP_PRIOR * QOP_PRIOR * typical2 if setup[STRONGEST] > 0.0 else 0.0
    start, end = load3(nodes, first, POINT), load3(nodes, last, POINT)
    du, dv, dw = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    sine2 = (du * du + dv * dv) / (du * du + dv * dv + dw * dw)
    qop, scattering = 0.0, typical2 * (1.0 + setup[PER_ANGLE] * setup[PER_ANGLE] * sine2)
    for done in range(MOST_PASSES):
        state = seed(setup, grid, nodes, first, last, heading, qop)
        state, errors, chi2, worst, holes = filter_once(
            setup, grid, planes, active, nodes, first, last, heading, state, prior, scattering
        )
        change, variance, qop = state[4] - qop, errors[4][4], state[4]
        is_curved = variance < 0.1 * prior
        if not is_curved or (done > 0 and change * change < SETTLED * SETTLED * qop * qop + 0.25 * variance):
            break
        # The expected 1/p², which is near the typical one where the measurement is poor.
        trust = typical2 / (typical2 + variance)
        inverse_p2 = trust * (trust * qop * qop + variance)
        scattering = inverse_p2 * (1.0 + PION_MASS * PION_MASS * inverse_p2)

    w, is_forward = start[2], setup[propagation.IS_FORWARD] > 0.0
    for _ in range(1 if is_forward else 3):  # To the target, or to the closest approach to the beam line.
        u, v, tu, tv = state[:4]
        step = -((u - setup[BEAM_U]) * tu + (v - setup[BEAM_V]) * tv) / (tu * tu + tv * tv + SMALL)
        step = min(setup[propagation.TARGET] - w, 0.0) if is_forward else step
        state, columns = propagate(setup, grid, heading, state, w, w + step)
        errors, w = transport(propagation.transposed(columns), errors), w + step
    for missed in range(int(nodes[first, PLANE]) if is_forward else 0):
        if planes[missed, CENTRE] > w:
            kink2 = planes[missed, KINK] * planes[missed, KINK] * scattering
            errors = propagation.scattered(errors, state, kink2, w - planes[missed, CENTRE])
    variances = errors[0][0], errors[1][1], errors[2][2], errors[3][3]
    if not (algebra.dot(state, state) + chi2 + errors[4][4] < 1e30 and min(variances) > 0.0 and max(variances) < 1e30):
        return
    count = last + 1.0 - first
    ndf = 2.0 * count - (5.0 if is_curved else 4.0)
    has_momentum = is_curved and (variance < typical2 or qop * qop > 9.0 * variance)
    store(fits, track, STATE, state)
    algebra.store_matrix(fits, track, STATE_COV, errors)
    store(fits, track, REFERENCE, (w, heading, 1.0 if has_momentum else 0.0, holes, chi2, ndf))
    store(summaries, track, 0, (
        log(count), log(1.0 + chi2 / ndf), log(1.0 + worst), log(1.0 + holes), log(1e-6 + sine2), log(scattering),
        log(0.01 + radius2(setup, state)), log(1.0 + radius2(setup, start)), log(1.0 + radius2(setup, end)),
        log(1.0 + abs(dw)),
    ))  # fmt: skip


@kernel
def filter_tracks(
    n: int, starts: Array, members: Array, x: Array, y: Array, z: Array, setup: Array, grid: Array, planes: Array,
    active: Array, smooth: bool, nodes: Array, fits: Array, summaries: Array,
) -> None:  # fmt: skip
    """`fits` and `summaries` start as zeros, and their row 0 is track 1."""
    for item in prange(n):
        first, last = starts[item + 1], starts[item + 2] - 1
        if not FEWEST_HITS <= last + 1 - first <= MOST_HITS:
            continue
        heading = place_hits(setup, planes, x, y, z, members, first, last, nodes)
        fit_track(setup, grid, planes, active, nodes, first, last, heading, fits, summaries, item)
        if smooth:
            write_residuals(nodes, first, last)
