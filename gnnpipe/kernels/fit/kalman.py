"""A Kalman filter along one track from the outside in, and a Bryson-Frazier smoother back out.

`nodes` has a row for each hit, innermost first, and one more for the path before the first hit.
"""

# Numba fails on starred tuples.
# ruff: noqa: RUF005

from math import sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit.algebra import (
    SMALL,
    Floats,
    added,
    arctan_ratio,
    clip,
    diagonal,
    dot,
    inverse,
    load3,
    load_matrix,
    mixed,
    plus_outer,
    quadratic,
    store_matrix,
    symmetric,
    times,
)  # fmt: skip
from gnnpipe.kernels.fit.propagation import (
    BEAM,
    KINK,
    LOSS,
    OVERLAP,
    PIPE,
    SLANT,
    backward,
    bending_at,
    carried,
    carried_back,
    hit_covariance,
    material,
    scattered,
    shifted,
    softness,
    step,
    to_perigee,
)  # fmt: skip
from gnnpipe.kernels.runtime.uncounted import inline, store

FEWEST_HITS, MOST_HITS = 3, 64
# A node. The state is the one just outside the hit's kink, and NOISE is the hit's own covariance.
STATE, COVARIANCE, KINK2, NOISE, RESIDUAL, JACOBIAN, NODE_WIDTH = 0, 7, 22, 23, 26, 28, 41
# The smoother replaces the Jacobian by what the other hits say: the hit's residual from them, and its covariance.
APART, APART_COVARIANCE = JACOBIAN, JACOBIAN + 2
CORE = 9.0  # Beyond this χ², a residual is in the tails, and a track is not from the beam line.
WORST = 200.0  # A hit beyond this χ² would derail the filter, so it counts as so coarse that this is its χ².
POOR_SEED = 0.15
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
def apart(a: Floats, b: Floats) -> Any:
    return sqrt((a[0] - b[0]) * (a[0] - b[0]) + (a[1] - b[1]) * (a[1] - b[1])) + 1e-6


@inline
def circle(a: Floats, b: Floats, c: Floats) -> Any:
    cross = (b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0])
    return 2.0 * cross / (apart(a, b) * apart(b, c) * apart(a, c))


@inline
def arc(chord: Any, curvature: Any) -> tuple[Any, Any, Any]:
    """Its length, and the cosine and sine of half its turn."""
    sine = clip(0.5 * curvature * chord, -0.999, 0.999)
    cosine = sqrt(1.0 - sine * sine)
    return 2.0 * chord / (1.0 + cosine) * arctan_ratio(sine / (1.0 + cosine)), cosine, sine


@inline
def seed(points: Array, members: Array, first: int, count: int, physics: Array) -> tuple[Floats, Any]:
    """The state at the last hit, from three hits, and how uncertain its k is."""
    inner, outer = position(points, members[first]), position(points, members[first + count - 1])
    middle, widest = inner, -1.0
    for slot in range(first + 1, first + count - 1):
        point = position(points, members[slot])
        span = min(apart(point, inner), apart(point, outer))
        if span > widest:
            middle, widest = point, span
    before, after = apart(inner, middle), apart(middle, outer)
    curvature, doubt = circle(inner, middle, outer), SEED_SAGITTA / (before * after)
    from_beam = circle((0.0, 0.0, 0.0), inner, outer)
    if abs(curvature - from_beam) < 3.0 * doubt:
        curvature, doubt = from_beam, min(doubt, abs(from_beam) + 0.1 * doubt)
    t = (outer[2] - inner[2]) / (arc(before, curvature)[0] + arc(after, curvature)[0])
    start = middle if after > 0.25 * before else inner
    chord = apart(start, outer)
    _, cosine, sine = arc(chord, curvature)
    ex, ey = (outer[0] - start[0]) / chord, (outer[1] - start[1]) / chord
    bending = clip(bending_at(physics, middle[0], middle[1], middle[2], ex, ey, t)[0], 0.2, 5.0)
    state = (outer[0], outer[1], outer[2], cosine * ex - sine * ey, cosine * ey + sine * ex, t, curvature / bending)
    return state, doubt


@inline
def gains(errors: Floats, weight: Floats) -> tuple[Floats, Floats]:
    return mixed(weight[0], errors[0], weight[1], errors[1]), mixed(weight[1], errors[0], weight[2], errors[1])


@inline
def filter_from(
    state: Floats, doubt: Any, points: Array, layer: Array, members: Array, first: int, count: int, layers: Array,
    physics: Array, nodes: Array,
) -> Any:  # fmt: skip
    t, k = state[5], state[6]
    secant2 = 1.0 + t * t
    # The seed's momentum sets the scattering, since the filter's own is poor over the first hits.
    inverse_p, slowness = softness(physics, sqrt(k * k + 0.1 * doubt * doubt), t)
    # The seed's errors are too wide to weigh against the hits.
    k_variance = 0.25 * k * k + 25.0 * doubt * doubt + 1e-7
    errors = diagonal(400.0, 400.0 * secant2, 0.04, 0.01 * secant2 * secant2, k_variance)
    chi2 = 0.0
    for row in range(count - 1, -1, -1):
        hit = members[first + row]
        x, y, z = position(points, hit)
        state, jacobian, u = step(physics, state, x, y, z)
        errors = carried(jacobian, errors)
        w, noise = z - state[2], hit_covariance(layers, layer[hit], state)
        spread = added(noise, (errors[0][0], errors[0][1], errors[1][1]))
        weight = inverse(spread)
        excess = quadratic(weight, u, w) * (1.0 / WORST) - 1.0
        if excess > 0.0:
            noise = added(noise, (excess * spread[0], excess * spread[1], excess * spread[2]))
            weight = inverse(added(noise, (errors[0][0], errors[0][1], errors[1][1])))
        store(nodes, row, STATE, state)
        store_matrix(nodes, row, COVARIANCE, errors)
        store(nodes, row, NOISE, noise + (u, w) + jacobian)

        gain_u, gain_w = gains(errors, weight)
        state = shifted(state, mixed(u, gain_u, w, gain_w))
        errors = plus_outer(plus_outer(errors, -1.0, gain_u, errors[0]), -1.0, gain_w, errors[1])
        chi2 += quadratic(weight, u, w)

        crossed = material(layers, physics, layer[hit], state)
        strength = layers[layer[hit], KINK] * inverse_p
        nodes[row, KINK2] = strength * strength * slowness * crossed
        share = physics[OVERLAP] if row > 0 and layer[members[first + row - 1]] == layer[hit] else 1.0
        lost = clip(share * crossed * physics[LOSS] * inverse_p * slowness, -0.2, 0.2)
        # The energy lost varies by about as much as its mean.
        errors = scattered(errors, state, share * nodes[row, KINK2], lost * lost)
        state = state[:6] + (state[6] - state[6] * lost,)
    store(nodes, count, STATE, state)
    store_matrix(nodes, count, COVARIANCE, errors)
    nodes[count, KINK2] = nodes[0, KINK2]
    return chi2


@inline
def filter_track(
    points: Array, layer: Array, members: Array, first: int, count: int, layers: Array, physics: Array, nodes: Array
) -> Any:
    """Fills `nodes`, and gives χ². Where the seed's momentum turns out to be far off, the filter runs again."""
    state, doubt = seed(points, members, first, count, physics)
    chi2 = 0.0
    for _ in range(2):
        chi2 = filter_from(state, doubt, points, layer, members, first, count, layers, physics, nodes)
        k = nodes[count, STATE + 6]
        change = k - state[6]
        if not change * change > POOR_SEED * POOR_SEED * k * k + nodes[count, COVARIANCE + 14]:
            break
        state = state[:6] + (k,)
    return chi2


@inline
def pipe_variance(physics: Array, state: Floats) -> Any:
    """What the material before the first layer adds to the variance of d0."""
    secant2 = 1.0 + state[5] * state[5]
    inverse_p, slowness = softness(physics, state[6], state[5])
    crossed = (1.0 + physics[SLANT] * sqrt(secant2)) / (1.0 + physics[SLANT])
    return physics[PIPE] * inverse_p * (physics[PIPE] * inverse_p) * slowness * crossed * secant2


@inline
def beam_measurement(physics: Array, nodes: Array, count: int) -> tuple[Floats, Any, Any, Any]:
    """The beam line as one more hit: its derivatives, its residual and that one's variance, and z there."""
    state = node_state(nodes, count)
    there, jacobian, u = to_perigee(physics, state)
    row = backward(jacobian, (1.0, 0.0, 0.0, 0.0, 0.0))
    variance = dot(row, times(load_matrix(nodes, count, COVARIANCE), row))
    return row, u, variance + physics[BEAM] * physics[BEAM] + pipe_variance(physics, state), there[2]


@inline
def smooth_node(nodes: Array, row: int, pull: Floats, information: Floats) -> None:
    errors = load_matrix(nodes, row, COVARIANCE)
    store(nodes, row, STATE, shifted(node_state(nodes, row), times(errors, pull)))
    store_matrix(nodes, row, COVARIANCE, symmetric(
        mixed(1.0, errors[0], -1.0, times(errors, times(information, errors[0]))),
        mixed(1.0, errors[1], -1.0, times(errors, times(information, errors[1]))),
        mixed(1.0, errors[2], -1.0, times(errors, times(information, errors[2]))),
        mixed(1.0, errors[3], -1.0, times(errors, times(information, errors[3]))),
        mixed(1.0, errors[4], -1.0, times(errors, times(information, errors[4]))),
    ))  # fmt: skip


@inline
def smooth_track(nodes: Array, count: int, beam_row: Floats, beam_residual: Any, beam_weight: Any) -> None:
    """Makes each node's state that of all the hits and, with a weight above 0, of the beam line."""
    pull = mixed(beam_residual * beam_weight, beam_row, 0.0, beam_row)
    information = plus_outer(diagonal(0.0, 0.0, 0.0, 0.0, 0.0), beam_weight, beam_row, beam_row)
    smooth_node(nodes, count, pull, information)
    for row in range(count):
        errors, u, w = load_matrix(nodes, row, COVARIANCE), nodes[row, RESIDUAL], nodes[row, RESIDUAL + 1]
        weight = inverse(added(load3(nodes, row, NOISE), (errors[0][0], errors[0][1], errors[1][1])))
        gain_u, gain_w = gains(errors, weight)
        a, b = times(information, gain_u), times(information, gain_w)
        own = added(weight, (dot(gain_u, a), dot(gain_u, b), dot(gain_w, b)))
        pull_u = weight[0] * u + weight[1] * w - dot(gain_u, pull)
        pull_w = weight[1] * u + weight[2] * w - dot(gain_w, pull)
        pull = (pull[0] + pull_u, pull[1] + pull_w, pull[2], pull[3], pull[4])
        information = symmetric(
            mixed(1.0, information[0], -1.0, (2.0 * a[0] - own[0], a[1] + b[0] - own[1], a[2], a[3], a[4])),
            mixed(1.0, information[1], -1.0, (0.0, 2.0 * b[1] - own[2], b[2], b[3], b[4])),
            information[2], information[3], information[4],
        )  # fmt: skip
        smooth_node(nodes, row, pull, information)

        jacobian = node_jacobian(nodes, row)
        spread = inverse((own[0] + SMALL, own[1], own[2] + SMALL))
        residuals = (spread[0] * pull_u + spread[1] * pull_w, spread[1] * pull_u + spread[2] * pull_w)
        store(nodes, row, APART, residuals + spread)
        pull, information = backward(jacobian, pull), carried_back(jacobian, information)
