"""The window of a pair of layers, as a test of one inner hit against 16 outer ones.

Most hits in a window's range of phi fail its bounds on z0. A rough test without roots or divisions finds the few that
may pass, so that the exact test has its lanes full.
"""

from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.helix import HALF, ONE, THREE, TWO
from gnnpipe.kernels.edges.shapes import directions, fitting_lanes, gather_shapes, shape_of
from gnnpipe.kernels.edges.trajectory import HELIX, PLANAR_CHORD, chord_d0, delay, slope, step
from gnnpipe.kernels.runtime.gathers import gather, gather_quads
from gnnpipe.kernels.runtime.launch import inline
from gnnpipe.kernels.runtime.simd import at_most, choose, load, sqrt, where_positive

# A window's columns. MIN_R to MAX_Z bound the inner hit, so that most hits can skip most pairs of layers.
MAX_DPHI, MAX_CURVATURE, MIN_Z0, MAX_Z0, MIN_R, MAX_R, MIN_Z, MAX_Z = range(8)
MIN_DELAY, MAX_DELAY = range(8, 10)
# These are for chords. Between planes, a slope is bounded about FOCUS times the inner hit's coordinate, which is the
# slope of a particle from a target.
MAX_D0, MIN_SLOPE_X, MAX_SLOPE_X, FOCUS_X, MIN_SLOPE_Y, MAX_SLOPE_Y, FOCUS_Y = range(10, 17)
WINDOW_COLUMNS = range(17)

_MARGIN, _SIXTH, _LEAST_STRETCH = np.float32(1e-3), np.float32(1 / 6), np.float32(0.44)
_WIDEST = np.float32(1e6)  # Open bounds are cut to this, so that their squares stay finite.


@inline
def rough_bounds(inner: Any, window: Array) -> Any:
    """What `may_pass` needs for a helix from this hit. The margins take in the exact test's rounding."""
    z, r, curvature = inner[2], inner[3], min(window[MAX_CURVATURE], _WIDEST) * (ONE + _MARGIN)
    low, high, sine = z - window[MAX_Z0], z - window[MIN_Z0], HALF * curvature * r
    slack = _MARGIN * (ONE + abs(z) + min(abs(low), _WIDEST) + min(abs(high), _WIDEST))
    stretch = THREE / (TWO + sqrt(where_positive(ONE - sine * sine, ONE - sine * sine)))
    low, high = low - slack, high + slack
    return low * abs(low), high * abs(high), stretch * stretch, curvature * curvature * _SIXTH, sine * sine


@inline
def may_pass(inner: Any, rough: Any, columns: Array, start: int) -> int:
    """A bit for each of the hits from slot `start` on whose helix may lie in the window.

    z1 - z0 is dz r1 / chord, times a stretch for the two arcs that the greatest curvature bounds. All is squared, and
    keeps its sign.
    """
    (x, y, z, r), (low, high, most_stretch, shrinking, sine2) = inner, rough
    dx, dy, rise, outer_r = (
        load(columns, 0, start) - x,
        load(columns, 1, start) - y,
        load(columns, 2, start) - z,
        load(columns, 3, start),
    )
    chord2, cross, rise = dx * dx + dy * dy, x * dy - y * dx, rise * abs(rise) * (r * r)
    least_stretch = ONE - shrinking * chord2
    a, b = rise * most_stretch, rise * choose(at_most(least_stretch, _LEAST_STRETCH), _LEAST_STRETCH, least_stretch)
    lowest, highest = low * chord2, high * chord2
    bits = (at_most(lowest, a) | at_most(lowest, b)) & (at_most(a, highest) | at_most(b, highest))
    return int(bits & at_most(cross * cross, sine2 * chord2 * (outer_r * outer_r) + _MARGIN))


@inline
def between(values: Any, window: Array, lower: int) -> int:
    """A bit for each lane within the bounds in column `lower` and in the next."""
    return int(at_most(window[lower], values) & at_most(values, window[lower + 1]))


@inline
def passing(hits: Any, hit: int, inner: Any, others: Any, window: Array, limits: Array, layer: int, outer: int) -> int:
    """A bit for each of the picked `others` that the window and the shapes accept.

    `hits` holds the trajectory's kind, and the hits' points, times and shapes. The last two may be empty.
    """
    kind, points, time, shapes = hits
    (x1, y1, z1, r1), (x2, y2, z2, r2) = inner, gather_quads(points, others, 0)
    curvature, arc, z0 = step(kind, x1, y1, z1, r1, x2, y2, z2, r2)
    bits = between(z0, window, MIN_Z0)
    if kind == HELIX:
        bits &= at_most(abs(curvature), window[MAX_CURVATURE])
    else:
        bits &= at_most(chord_d0(x1, y1, x2, y2, arc), window[MAX_D0])
    if kind == PLANAR_CHORD:
        bits &= ~at_most(z2, z1)
        bits &= between(slope(x1, x2, z2 - z1) - window[FOCUS_X] * x1, window, MIN_SLOPE_X)
        bits &= between(slope(y1, y2, z2 - z1) - window[FOCUS_Y] * y1, window, MIN_SLOPE_Y)
    else:
        bits &= ~at_most(r2, r1)
    if len(time):
        bits &= between(delay(kind, gather(time, others) - time[hit], arc, z2 - z1), window, MIN_DELAY)
    if len(shapes):
        leaving, arriving = directions(x2 - x1, y2 - y1, z2 - z1, curvature, arc)
        bits &= fitting_lanes(shape_of(shapes, hit), leaving, limits, layer)
        bits &= fitting_lanes(gather_shapes(shapes, others), arriving, limits, outer)
    return int(bits)
