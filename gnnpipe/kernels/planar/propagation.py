"""Propagate a track between planes, through any field, by Runge-Kutta steps along the detector's axis.

A state is (u, v, tu, tv, q/p) on a plane of constant w, where tu = du/dw and tv = dv/dw. `heading` is +1 for a
particle that flies along +w, and -1 for one that flies the other way.
"""

from math import sqrt
from typing import Any

from gnnpipe.event import Array
from gnnpipe.kernels.fit.algebra import Floats, clip, column, combine, dot, plus_outer, symmetric, times
from gnnpipe.kernels.runtime.launch import inline

# The entries of `setup`. AXES starts the directions u, v and w, and IS_FORWARD says that all particles fly along +w.
# Such particles are extrapolated back to w = TARGET if they start beyond it.
# Where 1/p is not measured, its square is taken to be TYPICAL² (1 + (PER_ANGLE sin θ)²).
AXES = 0
BEAM_U, BEAM_V, IS_FORWARD, TYPICAL, PER_ANGLE, PLANE_COUNT, TARGET, STRONGEST, STEPS_PER_MM = range(9, 18)
# Fields are along u, v and w, in GeV per mm of bending radius. UNIFORM is used if the map's grid has no points.
# The grid lies along x, y and z: its first corner, its points per mm, and its number of points.
UNIFORM, GRID_LOW, GRID_SCALE, GRID_SIZE, SETUP_WIDTH = range(18, 33, 3)
WIDEST_TURN = 0.05  # Of one step, in rad.
MOST_STEPS = 1000


@inline
def field_at(setup: Array, grid: Array, u: Any, v: Any, w: Any) -> Floats:
    """The field, which a map gives by trilinear interpolation. It is zero outside the map."""
    if setup[GRID_SIZE] == 0.0:
        return setup[UNIFORM], setup[UNIFORM + 1], setup[UNIFORM + 2]
    x = (u * setup[AXES] + v * setup[AXES + 3] + w * setup[AXES + 6] - setup[GRID_LOW]) * setup[GRID_SCALE]
    y = (u * setup[AXES + 1] + v * setup[AXES + 4] + w * setup[AXES + 7] - setup[GRID_LOW + 1]) * setup[GRID_SCALE + 1]
    z = (u * setup[AXES + 2] + v * setup[AXES + 5] + w * setup[AXES + 8] - setup[GRID_LOW + 2]) * setup[GRID_SCALE + 2]
    nx, ny, nz = int(setup[GRID_SIZE]), int(setup[GRID_SIZE + 1]), int(setup[GRID_SIZE + 2])
    bu, bv, bw = 0.0, 0.0, 0.0
    if 0.0 <= x <= nx - 1 and 0.0 <= y <= ny - 1 and 0.0 <= z <= nz - 1:
        i, j, k = min(int(x), nx - 2), min(int(y), ny - 2), min(int(z), nz - 2)
        for corner in range(8):
            a, b, c = i + (corner >> 2), j + (corner >> 1 & 1), k + (corner & 1)
            share, row = (1.0 - abs(x - a)) * (1.0 - abs(y - b)) * (1.0 - abs(z - c)), (a * ny + b) * nz + c
            bu, bv, bw = bu + share * grid[row, 0], bv + share * grid[row, 1], bw + share * grid[row, 2]
    return bu, bv, bw


@inline
def bending(field: Floats, heading: Any, tu: Any, tv: Any) -> tuple[Any, Any]:
    """The Lorentz force: dtu/dw and dtv/dw for q/p = 1."""
    bu, bv, bw = field
    scale = heading * sqrt(1.0 + tu * tu + tv * tv)
    return scale * (tu * tv * bu - (1.0 + tu * tu) * bv + tv * bw), scale * (
        (1.0 + tv * tv) * bu - tu * tv * bv - tu * bw
    )


@inline
def advanced(change: Floats, h: Any, rate_u: Floats, rate_v: Floats) -> Floats:
    """A small change of the state after a step. The rates are the derivatives of the force by the state."""
    du, dv = dot(rate_u, change), dot(rate_v, change)
    slopes = (0.0, 0.0, change[2] + 0.5 * h * du, change[3] + 0.5 * h * dv, change[4])
    return (
        change[0] + h * slopes[2], change[1] + h * slopes[3], change[2] + h * dot(rate_u, slopes),
        change[3] + h * dot(rate_v, slopes), change[4],
    )  # fmt: skip


@inline
def propagate(setup: Array, grid: Array, heading: Any, state: Floats, start: Any, end: Any) -> tuple[Floats, Floats]:
    """The state at w = `end`, and the columns of the Jacobian, which leaves out the field's gradient."""
    u, v, tu, tv, qop = state
    per_mm = max(setup[STEPS_PER_MM], abs(qop) * setup[STRONGEST] * (1.0 + tu * tu + tv * tv) / WIDEST_TURN)
    steps = 1 + int(clip(abs(end - start) * per_mm, 0.0, MOST_STEPS - 1.0))
    h = (end - start) / steps
    by_tu, by_tv, by_qop = (0.0, 0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0, 0.0), (0.0, 0.0, 0.0, 0.0, 1.0)
    for step in range(steps):
        w, kick = start + step * h, qop * h
        u1, v1 = bending(field_at(setup, grid, u, v, w), heading, tu, tv)
        field = field_at(
            setup, grid, u + h * (0.5 * tu + 0.125 * kick * u1), v + h * (0.5 * tv + 0.125 * kick * v1), w + 0.5 * h
        )
        u2, v2 = bending(field, heading, tu + 0.5 * kick * u1, tv + 0.5 * kick * v1)
        su, sv = tu + 0.5 * kick * u2, tv + 0.5 * kick * v2
        u3, v3 = bending(field, heading, su, sv)
        last = field_at(setup, grid, u + h * (tu + 0.5 * kick * u3), v + h * (tv + 0.5 * kick * v3), w + h)
        u4, v4 = bending(last, heading, tu + kick * u3, tv + kick * v3)
        gu, gv = (u1 + 2.0 * (u2 + u3) + u4) / 6.0, (v1 + 2.0 * (v2 + v3) + v4) / 6.0
        u, v = u + h * (tu + kick * (u1 + u2 + u3) / 6.0), v + h * (tv + kick * (v1 + v2 + v3) / 6.0)
        tu, tv = tu + kick * gu, tv + kick * gv

        bu, bv, bw = field
        secant2 = 1.0 + su * su + sv * sv
        pu, pv, scale = qop * u3 / secant2, qop * v3 / secant2, qop * heading * sqrt(secant2)
        rate_u = (0.0, 0.0, pu * su + scale * (sv * bu - 2.0 * su * bv), pu * sv + scale * (su * bu + bw), gu)
        rate_v = (0.0, 0.0, pv * su - scale * (sv * bv + bw), pv * sv + scale * (2.0 * sv * bu - su * bv), gv)
        by_tu, by_tv = advanced(by_tu, h, rate_u, rate_v), advanced(by_tv, h, rate_u, rate_v)
        by_qop = advanced(by_qop, h, rate_u, rate_v)
    return (u, v, tu, tv, qop), ((1.0, 0.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0, 0.0), by_tu, by_tv, by_qop)


@inline
def transposed(m: Floats) -> Floats:
    return column(m, 0), column(m, 1), column(m, 2), column(m, 3), column(m, 4)


@inline
def transport(f: Floats, m: Floats) -> Floats:
    """Covariance transport: F m Fᵀ, from the rows of F."""
    half = transposed((times(f, m[0]), times(f, m[1]), times(f, m[2]), times(f, m[3]), times(f, m[4])))
    return symmetric(times(f, half[0]), times(f, half[1]), times(f, half[2]), times(f, half[3]), times(f, half[4]))


@inline
def scattered(errors: Floats, state: Floats, kink2: Any, distance: Any) -> Floats:
    """Add scattering in a plane at this distance along w. `kink2` is the angle's variance at normal incidence."""
    tu, tv = state[2], state[3]
    secant2 = 1.0 + tu * tu + tv * tv
    variance = kink2 * secant2 * sqrt(secant2)
    along_u, along_v = (distance, 0.0, 1.0, 0.0, 0.0), (0.0, distance, 0.0, 1.0, 0.0)
    along_both = combine(tu, along_u, tv, along_v)
    errors = plus_outer(plus_outer(errors, variance, along_u, along_u), variance, along_v, along_v)
    return plus_outer(errors, variance, along_both, along_both)
