// update.py, operation for operation.
#pragma once
#include "algebra.cuh"

namespace fit {

#pragma constants WORST

// A hit's residual from the fit to the other hits, and that residual's covariance.
struct Unbiased {
    double u, w;
    Cov2 cov;
};

// Inflates `noise` in place, and returns the weight.
__device__ inline Cov2 weighed(const Matrix& errors, Cov2& noise, double u, double w) {
    const Cov2 cov = added(noise, position_cov(errors));
    const double excess = quadratic(inverse(cov), u, w) * (1.0 / WORST) - 1.0;
    if (excess > 0.0) noise = added(noise, {excess * cov.uu, excess * cov.uw, excess * cov.ww});
    return inverse(added(noise, position_cov(errors)));
}

// Updates `errors` in place, and returns the change of the state.
__device__ inline Vec filtered(Matrix& errors, Cov2 weight, double u, double w) {
    const Vec gain_u = combine(weight.uu, errors[0], weight.uw, errors[1]);
    const Vec gain_w = combine(weight.uw, errors[0], weight.ww, errors[1]);
    errors = plus_outer(plus_outer(errors, -1.0, gain_u, errors[0]), -1.0, gain_w, errors[1]);
    return combine(u, gain_u, w, gain_w);
}

// Updates `adjoint` and `information` in place.
__device__ inline Unbiased smoothed(const Matrix& errors, Cov2 noise, double u, double w, Vec& adjoint,
                                    Matrix& information) {
    const Cov2 weight = inverse(added(noise, position_cov(errors)));
    const Vec gain_u = combine(weight.uu, errors[0], weight.uw, errors[1]);
    const Vec gain_w = combine(weight.uw, errors[0], weight.ww, errors[1]);
    const Vec a = times(information, gain_u), b = times(information, gain_w);
    const Cov2 own = added(weight, {dot(gain_u, a), dot(gain_u, b), dot(gain_w, b)});
    const double adjoint_u = weight.uu * u + weight.uw * w - dot(gain_u, adjoint);
    const double adjoint_w = weight.uw * u + weight.ww * w - dot(gain_w, adjoint);
    adjoint.at[0] += adjoint_u, adjoint.at[1] += adjoint_w;
    information.rows[0] =
        combine(1.0, information[0], -1.0, {{2.0 * a[0] - own.uu, a[1] + b[0] - own.uw, a[2], a[3], a[4]}});
    information.rows[1] = combine(1.0, information[1], -1.0, {{0.0, 2.0 * b[1] - own.ww, b[2], b[3], b[4]}});
    information = symmetric(information);
    const Cov2 cov = inverse({own.uu + SMALL, own.uw, own.ww + SMALL});
    return {cov.uu * adjoint_u + cov.uw * adjoint_w, cov.uw * adjoint_u + cov.ww * adjoint_w, cov};
}

}  // namespace fit
