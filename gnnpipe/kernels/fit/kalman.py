"""A Kalman filter along a track from the outside in, and a Bryson-Frazier smoother back out.

Both work on a batch of tracks, one in each lane. The wide table `hits` has a row for each hit, innermost first. `nodes`
has those rows, and a last one for the path before the first hit.
"""

# Numba fails on starred tuples.
# ruff: noqa: RUF005

from math import sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit import algebra, propagation, update
from gnnpipe.kernels.fit.algebra import Floats, clip, combine, dot, load3, times
from gnnpipe.kernels.fit.propagation import BEAM, IS_BARREL, KINK, LOSS, PIPE, SLANT, inverse_momentum, times_ft
from gnnpipe.kernels.runtime.doubles import alike, in_any_lane, pick, store
from gnnpipe.kernels.runtime.launch import inline

FEWEST_HITS, MOST_HITS, MOST_NODES = 3, 64, 65
# A row of `hits` begins like its layer's. SHARE is the part of the layer's material that counts for this hit.
POINT, SHARE, HIT_WIDTH = IS_BARREL + 1, IS_BARREL + 4, IS_BARREL + 5
# The columns of `nodes`. The state is the one after scattering at the hit, KINK2 is the variance of that scattering
# angle, and NOISE is the covariance of the measurement.
STATE, COVARIANCE, KINK2, NOISE, RESIDUAL, JACOBIAN, NODE_WIDTH = 0, 7, 22, 23, 26, 28, 41
# The smoother overwrites the Jacobian with the hit's unbiased residual and that residual's covariance.
UNBIASED, UNBIASED_COV = JACOBIAN, JACOBIAN + 2
CORE = 9.0  # Beyond this χ², a residual is in the tails, and a track is not from the beam line.
POOR_SEED = 0.15  # The filter runs again if it changes the seed's curvature by more than this share.
SEED_SAGITTA = 0.15  # mm: a smaller bend of three hits is not trusted.


@inline
def fittable(count: int) -> bool:
    return (count >= FEWEST_HITS) & (count <= MOST_HITS)


@inline
def position(points: Array, hit: int) -> Floats:
    return np.float64(points[hit, 0]), np.float64(points[hit, 1]), np.float64(points[hit, 2])


@inline
def node_state(nodes: Array, row: int) -> Floats:
    return load3(nodes, row, STATE) + load3(nodes, row, STATE + 3) + (nodes[row, STATE + 6],)


@inline
def node_jacobian(nodes: Array, row: int) -> Floats:
    start = load3(nodes, row, JACOBIAN) + load3(nodes, row, JACOBIAN + 3) + load3(nodes, row, JACOBIAN + 6)
    return start + load3(nodes, row, JACOBIAN + 9) + (nodes[row, JACOBIAN + 12],)


@inline
def lesser(a: Any, b: Any) -> Any:
    return pick(b < a, b, a)


@inline
def distance_xy(a: Floats, b: Floats) -> Any:
    return sqrt((a[0] - b[0]) * (a[0] - b[0]) + (a[1] - b[1]) * (a[1] - b[1])) + 1e-6


@inline
def curvature_of(a: Floats, b: Floats, c: Floats) -> Any:
    cross = (b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0])
    return 2.0 * cross / (distance_xy(a, b) * distance_xy(b, c) * distance_xy(a, c))


@inline
def arc(chord: Any, curvature: Any) -> tuple[Any, Any, Any]:
    """The length of the arc over a chord, and the cosine and sine of half the angle that it turns."""
    sine = clip(0.5 * curvature * chord, -0.999, 0.999)
    cosine = sqrt(1.0 - sine * sine)
    return 2.0 * chord / (1.0 + cosine) * algebra.arctan_ratio(sine / (1.0 + cosine)), cosine, sine


@inline
def seed(hits: Array, count: int, physics: Array) -> tuple[Floats, Any]:
    """Estimate the state at the last hit, and the error of its curvature, from three hits."""
    inner, outer = load3(hits, 0, POINT), load3(hits, count - 1, POINT)
    middle, widest = inner, alike(inner[0], -1.0)
    for row in range(1, count - 1):
        point = load3(hits, row, POINT)
        span = lesser(distance_xy(point, inner), distance_xy(point, outer))
        middle, widest = algebra.picked(span > widest, point, middle), pick(span > widest, span, widest)
    before, after = distance_xy(inner, middle), distance_xy(middle, outer)
    curvature, k_error = curvature_of(inner, middle, outer), SEED_SAGITTA / (before * after)
    from_beam = curvature_of((physics[propagation.BEAM_X], physics[propagation.BEAM_Y], inner[2]), inner, outer)
    is_prompt = abs(curvature - from_beam) < 3.0 * k_error
    curvature = pick(is_prompt, from_beam, curvature)
    k_error = pick(is_prompt, lesser(k_error, abs(from_beam) + 0.1 * k_error), k_error)
    t = (outer[2] - inner[2]) / (arc(before, curvature)[0] + arc(after, curvature)[0])
    start = algebra.picked(after > 0.25 * before, middle, inner)
    chord = distance_xy(start, outer)
    _, cosine, sine = arc(chord, curvature)
    ex, ey = (outer[0] - start[0]) / chord, (outer[1] - start[1]) / chord
    bending = clip(propagation.bending_at(physics, middle[0], middle[1], middle[2], ex, ey, t)[0], 0.2, 5.0)
    state = (outer[0], outer[1], outer[2], cosine * ex - sine * ey, cosine * ey + sine * ex, t, curvature / bending)
    return state, k_error


@inline
def filter_from(state: Floats, k_error: Any, hits: Array, count: int, physics: Array, nodes: Array) -> Any:
    """Filter once from this seed, fill `nodes`, and return χ²."""
    t, k = state[5], state[6]
    secant2 = 1.0 + t * t
    # The seed's momentum sets the scattering, since the filter's own is poor over the first hits.
    inverse_p, inv_beta2 = inverse_momentum(physics, sqrt(k * k + 0.1 * k_error * k_error), t)
    # These errors are so wide that the seed carries no weight against the hits.
    k_variance = 0.25 * k * k + 25.0 * k_error * k_error + 1e-7
    errors = algebra.diagonal(alike(t, 400.0), 400.0 * secant2, alike(t, 0.04), 0.01 * secant2 * secant2, k_variance)
    chi2 = alike(t, 0.0)
    for row in range(count - 1, -1, -1):
        x, y, z = load3(hits, row, POINT)
        state, jacobian, u = propagation.step(physics, state, x, y, z)
        errors = propagation.transport(jacobian, errors)
        w = z - state[2]
        noise, weight = update.weighed(errors, propagation.hit_covariance(hits, row, state), u, w)
        store(nodes, row, STATE, state)
        algebra.store_matrix(nodes, row, COVARIANCE, errors)
        store(nodes, row, NOISE, noise + (u, w) + jacobian)

        change, errors = update.filtered(errors, weight, u, w)
        state = propagation.shifted(state, change)
        chi2 = chi2 + algebra.quadratic(weight, u, w)

        crossed = propagation.material(hits, physics, row, state)
        strength = hits[row, KINK] * inverse_p
        store(nodes, row, KINK2, (strength * strength * inv_beta2 * crossed,))
        share = hits[row, SHARE]
        lost = clip(share * crossed * physics[LOSS] * inverse_p * inv_beta2, -0.2, 0.2)
        # The energy lost varies by about as much as its mean.
        errors = propagation.scattered(errors, state, share * nodes[row, KINK2], lost * lost)
        state = state[:6] + (state[6] - state[6] * lost,)
    store(nodes, count, STATE, state)
    algebra.store_matrix(nodes, count, COVARIANCE, errors)
    store(nodes, count, KINK2, (nodes[0, KINK2],))
    return chi2


@inline
def filter_track(hits: Array, count: int, physics: Array, nodes: Array) -> Any:
    """Fill `nodes` and return χ². Where the seed's momentum turns out to be far off, the filter runs again."""
    state, k_error = seed(hits, count, physics)
    chi2 = alike(k_error, 0.0)
    for _ in range(2):
        chi2 = filter_from(state, k_error, hits, count, physics, nodes)
        k = nodes[count, STATE + 6]
        change = k - state[6]
        is_poor = change * change > POOR_SEED * POOR_SEED * k * k + nodes[count, COVARIANCE + 14]
        if not in_any_lane(is_poor):
            break
        state = state[:6] + (pick(is_poor, k, state[6]),)
    return chi2


@inline
def pipe_variance(physics: Array, state: Floats) -> Any:
    """What the material before the first layer adds to the variance of d0."""
    secant2 = 1.0 + state[5] * state[5]
    inverse_p, inv_beta2 = inverse_momentum(physics, state[6], state[5])
    crossed = (1.0 + physics[SLANT] * sqrt(secant2)) / (1.0 + physics[SLANT])
    return physics[PIPE] * inverse_p * (physics[PIPE] * inverse_p) * inv_beta2 * crossed * secant2


@inline
def at_perigee(physics: Array, nodes: Array, count: int) -> tuple[Floats, Any, Floats]:
    """The filtered state at the closest approach to the beam line, its d0, and the covariance of (d0, z0, φ, t, k)."""
    state, jacobian, left = propagation.to_perigee(physics, node_state(nodes, count))
    errors = propagation.transport(jacobian, algebra.load_matrix(nodes, count, COVARIANCE))
    d0, t, k, pipe = -left, state[5], state[6], pipe_variance(physics, state)
    # If the track misses the beam line, a change of φ moves the perigee along it, by this much a radian.
    slide = -d0 / (1.0 + k * d0)
    o, one = alike(t, 0.0), alike(t, 1.0)
    moved = (o, t * slide, k * slide, o, o)
    half = combine(1.0, errors[2], 0.5 * errors[2][2], moved)
    errors = algebra.plus_outer(algebra.plus_outer(errors, one, moved, half), one, half, moved)
    across, along = (one, o, o, o, o), (o, one, o, o, o)
    errors = algebra.plus_outer(errors, pipe, across, across)
    return state, d0, algebra.plus_outer(errors, pipe * (1.0 + t * t), along, along)


@inline
def beam_measurement(physics: Array, nodes: Array, count: int) -> tuple[Floats, Any, Any, Any]:
    """Treat the beam line as a hit. Returns its row of derivatives, its residual, that one's variance, and z0."""
    state = node_state(nodes, count)
    there, jacobian, u = propagation.to_perigee(physics, state)
    o = alike(u, 0.0)
    row = times_ft(jacobian, (alike(u, 1.0), o, o, o, o))
    variance = dot(row, times(algebra.load_matrix(nodes, count, COVARIANCE), row))
    return row, u, variance + physics[BEAM] * physics[BEAM] + pipe_variance(physics, state), there[2]


@inline
def smooth_node(nodes: Array, row: int, adjoint: Floats, information: Floats) -> None:
    errors = algebra.load_matrix(nodes, row, COVARIANCE)
    store(nodes, row, STATE, propagation.shifted(node_state(nodes, row), times(errors, adjoint)))
    algebra.store_matrix(nodes, row, COVARIANCE, algebra.symmetric(
        combine(1.0, errors[0], -1.0, times(errors, times(information, errors[0]))),
        combine(1.0, errors[1], -1.0, times(errors, times(information, errors[1]))),
        combine(1.0, errors[2], -1.0, times(errors, times(information, errors[2]))),
        combine(1.0, errors[3], -1.0, times(errors, times(information, errors[3]))),
        combine(1.0, errors[4], -1.0, times(errors, times(information, errors[4]))),
    ))  # fmt: skip


@inline
def smooth_track(nodes: Array, count: int, beam_row: Floats, beam_residual: Any, beam_weight: Any) -> None:
    """Update each node with all the hits and, if its weight is above 0, with the beam line."""
    adjoint = combine(beam_residual * beam_weight, beam_row, 0.0, beam_row)
    o = alike(beam_weight, 0.0)
    information = algebra.plus_outer(algebra.diagonal(o, o, o, o, o), beam_weight, beam_row, beam_row)
    smooth_node(nodes, count, adjoint, information)
    for row in range(count):
        errors, u, w = algebra.load_matrix(nodes, row, COVARIANCE), nodes[row, RESIDUAL], nodes[row, RESIDUAL + 1]
        noise, jacobian = load3(nodes, row, NOISE), node_jacobian(nodes, row)
        adjoint, information, unbiased = update.smoothed(errors, noise, u, w, adjoint, information)
        smooth_node(nodes, row, adjoint, information)
        store(nodes, row, UNBIASED, unbiased)
        adjoint, information = times_ft(jacobian, adjoint), propagation.transport_back(jacobian, information)
