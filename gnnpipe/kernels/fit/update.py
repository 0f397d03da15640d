"""What a hit does to a Kalman filter and to its Bryson-Frazier smoother, for barrels and planes alike.

A hit measures the first two of a state's five parameters. Its residuals from the prediction are u and w, and `noise`
is its own covariance.
"""

from typing import Any

from gnnpipe.kernels.fit import algebra
from gnnpipe.kernels.fit.algebra import SMALL, Floats, added, combine, dot, inverse, position_cov, quadratic, times
from gnnpipe.kernels.runtime.doubles import in_any_lane
from gnnpipe.kernels.runtime.launch import inline

WORST = 200.0  # A hit beyond this χ² would derail the filter, so its errors are inflated until this is its χ².


@inline
def weighed(errors: Floats, noise: Floats, u: Any, w: Any) -> tuple[Floats, Floats]:
    """The hit's covariance, inflated if it is an outlier, and the inverse covariance of its residuals."""
    cov = added(noise, position_cov(errors))
    weight = inverse(cov)
    excess = quadratic(weight, u, w) * (1.0 / WORST) - 1.0
    if in_any_lane(excess > 0.0):
        noise = algebra.picked(excess > 0.0, added(noise, (excess * cov[0], excess * cov[1], excess * cov[2])), noise)
        weight = inverse(added(noise, position_cov(errors)))
    return noise, weight


@inline
def gains(errors: Floats, weight: Floats) -> tuple[Floats, Floats]:
    return combine(weight[0], errors[0], weight[1], errors[1]), combine(weight[1], errors[0], weight[2], errors[1])


@inline
def filtered(errors: Floats, weight: Floats, u: Any, w: Any) -> tuple[Floats, Floats]:
    """The change of the state, and its new covariance."""
    gain_u, gain_w = gains(errors, weight)
    partly = algebra.plus_outer(errors, -1.0, gain_u, errors[0])
    return combine(u, gain_u, w, gain_w), algebra.plus_outer(partly, -1.0, gain_w, errors[1])


@inline
def smoothed(errors: Floats, noise: Floats, u: Any, w: Any, adjoint: Floats, information: Floats) -> Floats:
    """Add a hit to the adjoint and its information matrix. Also returns its unbiased residuals and their covariance."""
    weight = inverse(added(noise, position_cov(errors)))
    gain_u, gain_w = gains(errors, weight)
    a, b = times(information, gain_u), times(information, gain_w)
    own = added(weight, (dot(gain_u, a), dot(gain_u, b), dot(gain_w, b)))
    adjoint_u = weight[0] * u + weight[1] * w - dot(gain_u, adjoint)
    adjoint_w = weight[1] * u + weight[2] * w - dot(gain_w, adjoint)
    information = algebra.symmetric(
        combine(1.0, information[0], -1.0, (2.0 * a[0] - own[0], a[1] + b[0] - own[1], a[2], a[3], a[4])),
        combine(1.0, information[1], -1.0, (0.0, 2.0 * b[1] - own[2], b[2], b[3], b[4])),
        information[2], information[3], information[4],
    )  # fmt: skip
    uu, uw, ww = inverse((own[0] + SMALL, own[1], own[2] + SMALL))
    unbiased = uu * adjoint_u + uw * adjoint_w, uw * adjoint_u + ww * adjoint_w, uu, uw, ww
    return (adjoint[0] + adjoint_u, adjoint[1] + adjoint_w, adjoint[2], adjoint[3], adjoint[4]), information, unbiased
