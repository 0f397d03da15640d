"""The track fit's arithmetic, on tuples of float64 that stay in registers.

A vector has five entries, and a matrix is five rows. A symmetric 2×2 matrix is (uu, uw, ww). The functions
use only + - * / and square roots, which every device rounds alike. Most take scalars or lanes.
"""

from math import sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.doubles import alike, pick, store
from gnnpipe.kernels.runtime.launch import inline

Floats = tuple[Any, ...]
SMALL = 1e-12


@inline
def clip(value: Any, low: Any, high: Any) -> Any:
    """The value, limited to the range. NaN becomes `low`."""
    return pick(value > low, pick(value < high, value, high), low)


@inline
def layer_bit(layer: Array, hit: int) -> int:
    """Hits whose bits differ are on different layers."""
    return int(1 << (layer[np.uint64(hit)] & 63))


@inline
def picked(test: Any, a: Floats, b: Floats) -> Floats:
    """`pick` for three values."""
    return pick(test, a[0], b[0]), pick(test, a[1], b[1]), pick(test, a[2], b[2])


@inline
def log(value: Any) -> Any:
    """A rough logarithm for the networks' inputs. It is exact at powers of two, and linear between them."""
    return (np.float32(clip(value, 1e-30, 1e30)).view(np.int32) - 0x3F800000) * (0.6931471805599453 / 0x800000)


@inline
def signed_log(value: Any) -> Any:
    return pick(value > 0.0, 1.0, -1.0) * log(1.0 + abs(value))


@inline
def probability(logit: Any) -> Any:
    """It uses exp, which devices round differently, so it must decide nothing."""
    return 1.0 / (1.0 + np.exp(-clip(np.float64(logit), -50.0, 50.0)))


@inline
def arctan_ratio(x: Any) -> Any:
    """arctan(x) / x, by Padé: good to 1e-6 up to 0.55, and to 3e-4 up to 1."""
    square = x * x
    return (945.0 + square * (735.0 + 64.0 * square)) / (945.0 + square * (1050.0 + 225.0 * square))


@inline
def azimuth(x: Any, y: Any) -> Any:
    """φ, to about 1e-3."""
    cosine = clip(x / (sqrt(x * x + y * y) + SMALL), -1.0, 1.0)
    quarter = sqrt(0.5 - 0.5 * cosine) / (1.0 + sqrt(0.5 + 0.5 * cosine))
    angle = 4.0 * quarter * arctan_ratio(quarter)
    return angle if y > 0.0 else -angle


@inline
def dot(a: Floats, b: Floats) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4]


@inline
def combine(p: Any, a: Floats, q: Any, b: Floats) -> Floats:
    """p a + q b"""
    return p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2], p * a[3] + q * b[3], p * a[4] + q * b[4]


@inline
def times(m: Floats, v: Floats) -> Floats:
    return dot(m[0], v), dot(m[1], v), dot(m[2], v), dot(m[3], v), dot(m[4], v)


@inline
def column(m: Floats, j: int) -> Floats:
    return m[0][j], m[1][j], m[2][j], m[3][j], m[4][j]


@inline
def symmetric(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats) -> Floats:
    """The matrix with the upper triangle of these rows. The compiler drops the work for the lower triangle."""
    return (
        a, (a[1], b[1], b[2], b[3], b[4]), (a[2], b[2], c[2], c[3], c[4]), (a[3], b[3], c[3], d[3], d[4]),
        (a[4], b[4], c[4], d[4], e[4]),
    )  # fmt: skip


@inline
def plus_outer(m: Floats, scale: Any, a: Floats, b: Floats) -> Floats:
    """The upper triangle of m + scale a bᵀ, mirrored."""
    return symmetric(
        combine(1.0, m[0], scale * a[0], b), combine(1.0, m[1], scale * a[1], b), combine(1.0, m[2], scale * a[2], b),
        combine(1.0, m[3], scale * a[3], b), combine(1.0, m[4], scale * a[4], b),
    )  # fmt: skip


@inline
def diagonal(a: Any, b: Any, c: Any, d: Any, e: Any) -> Floats:
    o = alike(a, 0.0)
    return (a, o, o, o, o), (o, b, o, o, o), (o, o, c, o, o), (o, o, o, d, o), (o, o, o, o, e)


@inline
def determinant(s: Floats) -> Any:
    return s[0] * s[2] - s[1] * s[1]


@inline
def inverse(s: Floats) -> Floats:
    scale = 1.0 / determinant(s)
    return s[2] * scale, -s[1] * scale, s[0] * scale


@inline
def added(s: Floats, other: Floats) -> Floats:
    return s[0] + other[0], s[1] + other[1], s[2] + other[2]


@inline
def position_cov(m: Floats) -> Floats:
    """The 2×2 block of a state's covariance that belongs to the position."""
    return m[0][0], m[0][1], m[1][1]


@inline
def quadratic(s: Floats, u: Any, w: Any) -> Any:
    return s[0] * u * u + 2.0 * s[1] * u * w + s[2] * w * w


@inline
def load3(table: Array, row: int, at: int) -> Floats:
    return table[row, at], table[row, at + 1], table[row, at + 2]


@inline
def store_matrix(table: Array, row: int, at: int, m: Floats) -> None:
    """Write the upper triangle of a symmetric matrix into fifteen columns."""
    store(table, row, at, m[0] + m[1][1:] + m[2][2:] + m[3][3:] + m[4][4:])


@inline
def load_matrix(table: Array, row: int, at: int) -> Floats:
    a, b, c = load3(table, row, at), load3(table, row, at + 3), load3(table, row, at + 6)
    d, e = load3(table, row, at + 9), load3(table, row, at + 12)
    return (
        (a[0], a[1], a[2], b[0], b[1]), (a[1], b[2], c[0], c[1], c[2]), (a[2], c[0], d[0], d[1], d[2]),
        (b[0], c[1], d[1], e[0], e[1]), (b[1], c[2], d[2], e[1], e[2]),
    )  # fmt: skip


def unpack_covariances(triangles: Array) -> Array:
    """On the host: [T,5,5] matrices from the [T,15] columns that `store_matrix` wrote."""
    places = np.zeros((5, 5), np.intp)
    places[np.triu_indices(5)] = np.arange(15)
    return np.asarray(triangles[:, np.maximum(places, places.T)])
