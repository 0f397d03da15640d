"""Propagate a track's state and covariance through a solenoid's field and the material of the layers.

A state is (x, y, z, cos φ, sin φ, t, k): t is dz per transverse path, and k the anticlockwise curvature that the
field at the origin would give. Its covariance is in (u, z, φ, t, k), where u is the offset to the
left of the track.
"""

from math import sqrt
from typing import Any

from gnnpipe.event import Array
from gnnpipe.kernels.fit.algebra import SMALL, Floats, arctan_ratio, clip, column, combine, load3, symmetric
from gnnpipe.kernels.runtime.doubles import pick
from gnnpipe.kernels.runtime.launch import inline

# A row of `layers`: the resolutions in mm, the scattering angle times p in rad GeV, cylinder or disc, and the extent.
SIGMA_RPHI, SIGMA_R, SIGMA_Z, KINK, IS_BARREL, R_LOW, R_HIGH, Z_LOW, Z_HIGH, LAYER_WIDTH = range(10)
# The entries of `physics`. SLANT says how scattering grows with the path in a layer, and OVERLAP what a second module
# adds to it. BEAM is the beam's width in mm, PIPE the beam pipe's effect on d0 in mm GeV, and LOSS the energy lost in a
# layer in GeV. The six terms from SHAPE give the field's shape, for lengths in units of LENGTH. BEND is the field at
# the origin, in GeV per mm of bending radius.
SLANT, OVERLAP, BEAM, PIPE, LOSS, SHAPE = range(6)
LENGTH, BEND, PHYSICS_WIDTH = range(SHAPE + 6, SHAPE + 9)
# These follow on the device, and are in no model file: where the beam is, and the field's tilt and centre.
BEAM_X, BEAM_Y, TILT_X, TILT_Y, CENTRE_X, CENTRE_Y, CENTRE_Z, FULL_WIDTH = range(PHYSICS_WIDTH, PHYSICS_WIDTH + 8)
PION_MASS = 0.13957


@inline
def field_at(physics: Array, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    """Bz and Br / r, relative to the field at the origin. They come from a vector potential, so div B is 0."""
    unit = 1.0 / (physics[LENGTH] * physics[LENGTH])
    r2, z2 = (x * x + y * y) * unit, z * z * unit
    a, b, c = physics[SHAPE], physics[SHAPE + 1], physics[SHAPE + 2]
    d, e, f = physics[SHAPE + 3], physics[SHAPE + 4], physics[SHAPE + 5]
    axial = 1.0 + z2 * (a + z2 * (b + z2 * c)) + 2.0 * r2 * (d + z2 * (e + z2 * f))
    return axial, -z * unit * (a + z2 * (2.0 * b + 3.0 * z2 * c) + r2 * (e + 2.0 * z2 * f))


@inline
def bending_at(physics: Array, x: Any, y: Any, z: Any, cx: Any, cy: Any, t: Any) -> Floats:
    """The curvature over k; the field to the left, which changes the dip; and the transverse field ahead."""
    x, y, tilt_x, tilt_y = x - physics[CENTRE_X], y - physics[CENTRE_Y], physics[TILT_X], physics[TILT_Y]
    axial, radial = field_at(physics, x, y, z - physics[CENTRE_Z])
    ahead = radial * (x * cx + y * cy) + axial * (tilt_x * cx + tilt_y * cy)
    return axial - t * ahead, radial * (cx * y - cy * x) + axial * (cx * tilt_y - cy * tilt_x), ahead


@inline
def turned(cx: Any, cy: Any, angle: Any) -> tuple[Any, Any]:
    """The direction, rotated by a small angle."""
    scale = 1.0 / sqrt(1.0 + angle * angle)
    return (cx - angle * cy) * scale, (cy + angle * cx) * scale


@inline
def shifted(state: Floats, by: Floats) -> Floats:
    x, y, z, cx, cy, t, k = state
    new_cx, new_cy = turned(cx, cy, by[2])
    return x - by[0] * cy, y + by[0] * cx, z + by[1], new_cx, new_cy, t + by[3], k + by[4]


@inline
def step(physics: Array, state: Floats, to_x: Any, to_y: Any, to_z: Any) -> tuple[Floats, Floats, Any]:
    """Propagate forwards or backwards to the closest approach to a point, in the transverse plane.

    Returns the state there, the thirteen entries of the Jacobian F that vary, and how far to the left the point is.
    """
    x, y, z, cx, cy, t, k = state
    dx, dy, dz = to_x - x, to_y - y, to_z - z
    ahead, left, distance2 = dx * cx + dy * cy, dy * cx - dx * cy, dx * dx + dy * dy
    scale = pick(ahead > 0.0, 1.0, -1.0) / (sqrt(distance2) + SMALL)
    # The field a third of the way decides the position, and its mean the direction.
    third_x, third_y, third_z, ex, ey = dx * (1.0 / 3.0), dy * (1.0 / 3.0), dz * (1.0 / 3.0), dx * scale, dy * scale
    early, early_side, early_ahead = bending_at(physics, x + third_x, y + third_y, z + third_z, ex, ey, t)
    late, late_side, late_ahead = bending_at(physics, to_x - third_x, to_y - third_y, to_z - third_z, ex, ey, t)

    curvature = k * early
    norm = sqrt(curvature * ahead * (curvature * ahead) + (1.0 - curvature * left) * (1.0 - curvature * left)) + SMALL
    reach, cosine = ahead / norm, (1.0 - curvature * left) / norm
    sine, half_cosine = curvature * reach, sqrt(clip(0.5 + 0.5 * cosine, 1e-6, 1.0))
    chord = reach / half_cosine
    flat = 2.0 * chord / (1.0 + half_cosine)
    path = flat * arctan_ratio(0.25 * curvature * flat)
    area = 0.5 * chord * chord
    side, turn = curvature * area, curvature * path
    lag = turn * path * path * (1.0 / 6.0 - turn * turn * (1.0 / 120.0))

    new_cx, new_cy = turned(cosine * cx - sine * cy, cosine * cy + sine * cx, 0.5 * k * (late - early) * path)
    secant2, tilt = 1.0 + t * t, -0.5 * (early_side + late_side) * path
    twist = 0.5 * k * (early_ahead + late_ahead) * path
    new_z = z + path * (t - 0.5 * k * early_side * path * secant2)
    new = (
        x + reach * cx - side * cy, y + reach * cy + side * cx, new_z, new_cx, new_cy,
        t + k * tilt * secant2, k + k * t * (k * tilt),
    )  # fmt: skip
    jacobian = (
        cosine, reach, area * early, -t * sine, -t * side, path, -t * lag * early, -curvature * sine,
        0.5 * reach * (early + late), -twist, twist * secant2, tilt * secant2, k * t / secant2,
    )  # fmt: skip
    return new, jacobian, (2.0 * left - curvature * distance2) / (1.0 + norm)


@inline
def to_perigee(physics: Array, state: Floats) -> tuple[Floats, Floats, Any]:
    x, y, z, cx, cy, t, _ = state
    beam_x, beam_y = physics[BEAM_X], physics[BEAM_Y]
    return step(physics, state, beam_x, beam_y, z - t * ((x - beam_x) * cx + (y - beam_y) * cy))


@inline
def times_f(f: Floats, v: Floats) -> Floats:
    """F v"""
    turn, rise = f[9] * v[3], f[10] * v[2] + f[11] * v[4]  # What a radial field adds to φ and t.
    return (
        f[0] * v[0] + f[1] * (v[2] + 0.5 * turn) + f[2] * v[4],
        f[3] * v[0] + v[1] + f[4] * v[2] + f[5] * (v[3] + 0.5 * rise) + f[6] * v[4],
        f[7] * v[0] + f[0] * v[2] + f[8] * v[4] + turn, v[3] + rise, v[4] + f[12] * rise,
    )  # fmt: skip


@inline
def times_ft(f: Floats, v: Floats) -> Floats:
    """Fᵀ v"""
    turn, rise = 0.5 * f[1] * v[0] + v[2], 0.5 * f[5] * v[1] + v[3] + f[12] * v[4]
    return (
        f[0] * v[0] + f[3] * v[1] + f[7] * v[2], v[1], f[1] * v[0] + f[4] * v[1] + f[0] * v[2] + f[10] * rise,
        f[5] * v[1] + v[3] + f[9] * turn, f[2] * v[0] + f[6] * v[1] + f[8] * v[2] + v[4] + f[11] * rise,
    )  # fmt: skip


@inline
def transport(f: Floats, m: Floats) -> Floats:
    """Covariance transport: F m Fᵀ."""
    half = times_f(f, m[0]), times_f(f, m[1]), times_f(f, m[2]), times_f(f, m[3]), times_f(f, m[4])
    return symmetric(
        times_f(f, column(half, 0)), times_f(f, column(half, 1)), times_f(f, column(half, 2)),
        times_f(f, column(half, 3)), times_f(f, column(half, 4)),
    )  # fmt: skip


@inline
def transport_back(f: Floats, m: Floats) -> Floats:
    """Transport of an information matrix, against the step: Fᵀ m F."""
    half = times_ft(f, m[0]), times_ft(f, m[1]), times_ft(f, m[2]), times_ft(f, m[3]), times_ft(f, m[4])
    return symmetric(
        times_ft(f, column(half, 0)), times_ft(f, column(half, 1)), times_ft(f, column(half, 2)),
        times_ft(f, column(half, 3)), times_ft(f, column(half, 4)),
    )  # fmt: skip


@inline
def incidence(state: Floats) -> tuple[Any, Any, Any]:
    """The radius, and the cosine and sine of the transverse direction's angle to the radial one."""
    x, y, _, cx, cy, _, _ = state
    r = sqrt(x * x + y * y) + SMALL
    return r, (x * cx + y * cy) / r, (x * cy - y * cx) / r


@inline
def hit_covariance(layers: Array, layer: int, state: Floats) -> Floats:
    """The covariance of a hit in (u, z). An error along the track's path appears as an error in z."""
    _, cosine, sine = incidence(state)
    sigma_rphi, sigma_r, sigma_z = load3(layers, layer, SIGMA_RPHI)
    around, radial, t = sigma_rphi * sigma_rphi, sigma_r * sigma_r, state[5]
    return (
        around * cosine * cosine + radial * sine * sine,
        t * sine * cosine * (radial - around),
        t * t * (around * sine * sine + radial * cosine * cosine) + sigma_z * sigma_z,
    )


@inline
def inverse_momentum(physics: Array, k: Any, t: Any) -> tuple[Any, Any]:
    """1/p and 1/β², for a pion."""
    inverse_p = abs(k) / (physics[BEND] * sqrt(1.0 + t * t))
    return inverse_p, 1.0 + PION_MASS * PION_MASS * inverse_p * inverse_p


@inline
def material(layers: Array, physics: Array, layer: int, state: Floats) -> Any:
    """The material that the particle crosses in a layer, relative to normal incidence."""
    t = state[5]
    across = abs(pick(layers[layer, IS_BARREL] > 0.0, incidence(state)[1], t))
    return (1.0 + physics[SLANT] * clip(sqrt(1.0 + t * t) / (across + SMALL), 1.0, 30.0)) / (1.0 + physics[SLANT])


@inline
def scattered(m: Floats, state: Floats, kink2: Any, straggling2: Any) -> Floats:
    """Add the variance of the scattering angle in either plane, and that of the relative energy loss."""
    t, k = state[5], state[6]
    secant2 = 1.0 + t * t
    dip = (0.0, 0.0, 0.0, secant2, k * t)
    return symmetric(
        m[0], m[1], (0.0, 0.0, m[2][2] + kink2 * secant2, m[2][3], m[2][4]), combine(1.0, m[3], kink2 * secant2, dip),
        (0.0, 0.0, 0.0, 0.0, m[4][4] + k * k * (kink2 * t * t + straggling2)),
    )  # fmt: skip
