// propagation.py, operation for operation.
#pragma once
#include "../fit/algebra.cuh"

namespace planar {

using namespace fit;

#pragma constants SETUP_WIDTH, WIDEST_TURN, MOST_STEPS

struct Setup {
    double axes[3][3], beam_u, beam_v, is_forward, typical, per_angle, plane_count, target, strongest, steps_per_mm;
    double uniform[3], grid_low[3], grid_scale[3], grid_size[3];
};
static_assert(sizeof(Setup) == SETUP_WIDTH * sizeof(double));

struct Field {
    double u, v, w;
};

struct Propagated {
    Vec state;
    Matrix columns;
};

__device__ inline Field field_at(const Setup& setup, const float* grid, double u, double v, double w) {
    if (setup.grid_size[0] == 0.0) return {setup.uniform[0], setup.uniform[1], setup.uniform[2]};
    double at[3];
    long long size[3], low[3];
    for (int i = 0; i < 3; ++i) {
        const double place = u * setup.axes[0][i] + v * setup.axes[1][i] + w * setup.axes[2][i];
        at[i] = (place - setup.grid_low[i]) * setup.grid_scale[i], size[i] = (long long)setup.grid_size[i];
        if (!(0.0 <= at[i] && at[i] <= size[i] - 1)) return {};
        low[i] = min((long long)at[i], size[i] - 2);
    }
    Field field = {};
    for (int corner = 0; corner < 8; ++corner) {
        const long long a = low[0] + (corner >> 2), b = low[1] + (corner >> 1 & 1), c = low[2] + (corner & 1);
        const double share = (1.0 - fabs(at[0] - a)) * (1.0 - fabs(at[1] - b)) * (1.0 - fabs(at[2] - c));
        const float* point = grid + 3 * ((a * size[1] + b) * size[2] + c);
        field.u += share * point[0], field.v += share * point[1], field.w += share * point[2];
    }
    return field;
}

__device__ inline Pair bending(Field b, double heading, double tu, double tv) {
    const double scale = heading * sqrt(1.0 + tu * tu + tv * tv);
    return {scale * (tu * tv * b.u - (1.0 + tu * tu) * b.v + tv * b.w),
            scale * ((1.0 + tv * tv) * b.u - tu * tv * b.v - tu * b.w)};
}

__device__ inline Vec advanced(const Vec& change, double h, const Vec& rate_u, const Vec& rate_v) {
    const double du = dot(rate_u, change), dv = dot(rate_v, change);
    const Vec slopes = {{0.0, 0.0, change[2] + 0.5 * h * du, change[3] + 0.5 * h * dv, change[4]}};
    return {{change[0] + h * slopes[2], change[1] + h * slopes[3], change[2] + h * dot(rate_u, slopes),
             change[3] + h * dot(rate_v, slopes), change[4]}};
}

__device__ inline Propagated propagate(const Setup& setup, const float* grid, double heading, const Vec& state,
                                       double start, double end) {
    double u = state[0], v = state[1], tu = state[2], tv = state[3];
    const double qop = state[4];
    const double per_mm =
        greater(setup.steps_per_mm, fabs(qop) * setup.strongest * (1.0 + tu * tu + tv * tv) / WIDEST_TURN);
    const int steps = 1 + (int)clip(fabs(end - start) * per_mm, 0.0, MOST_STEPS - 1.0);
    const double h = (end - start) / steps, kick = qop * h;
    Matrix columns = diagonal({{1.0, 1.0, 1.0, 1.0, 1.0}});
    for (int step = 0; step < steps; ++step) {
        const double w = start + step * h;
        const auto [u1, v1] = bending(field_at(setup, grid, u, v, w), heading, tu, tv);
        const Field b = field_at(setup, grid, u + h * (0.5 * tu + 0.125 * kick * u1),
                                 v + h * (0.5 * tv + 0.125 * kick * v1), w + 0.5 * h);
        const auto [u2, v2] = bending(b, heading, tu + 0.5 * kick * u1, tv + 0.5 * kick * v1);
        const double su = tu + 0.5 * kick * u2, sv = tv + 0.5 * kick * v2;
        const auto [u3, v3] = bending(b, heading, su, sv);
        const Field last = field_at(setup, grid, u + h * (tu + 0.5 * kick * u3), v + h * (tv + 0.5 * kick * v3), w + h);
        const auto [u4, v4] = bending(last, heading, tu + kick * u3, tv + kick * v3);
        const double gu = (u1 + 2.0 * (u2 + u3) + u4) / 6.0, gv = (v1 + 2.0 * (v2 + v3) + v4) / 6.0;
        u += h * (tu + kick * (u1 + u2 + u3) / 6.0), v += h * (tv + kick * (v1 + v2 + v3) / 6.0);
        tu += kick * gu, tv += kick * gv;

        const double secant2 = 1.0 + su * su + sv * sv;
        const double pu = qop * u3 / secant2, pv = qop * v3 / secant2, scale = qop * heading * sqrt(secant2);
        const Vec rate_u = {
            {0.0, 0.0, pu * su + scale * (sv * b.u - 2.0 * su * b.v), pu * sv + scale * (su * b.u + b.w), gu}};
        const Vec rate_v = {
            {0.0, 0.0, pv * su - scale * (sv * b.v + b.w), pv * sv + scale * (2.0 * sv * b.u - su * b.v), gv}};
        for (int i = 2; i < 5; ++i) columns.rows[i] = advanced(columns[i], h, rate_u, rate_v);
    }
    return {{{u, v, tu, tv, qop}}, columns};
}

__device__ inline Matrix transposed(const Matrix& m) {
    return {{column(m, 0), column(m, 1), column(m, 2), column(m, 3), column(m, 4)}};
}

__device__ inline Matrix transport(const Matrix& f, const Matrix& m) {
    Matrix half, whole;
    for (int i = 0; i < 5; ++i) half.rows[i] = times(f, m[i]);
    for (int i = 0; i < 5; ++i) whole.rows[i] = times(f, column(half, i));
    return symmetric(whole);
}

__device__ inline Matrix scattered(Matrix errors, const Vec& state, double kink2, double distance) {
    const double tu = state[2], tv = state[3], secant2 = 1.0 + tu * tu + tv * tv;
    const double variance = kink2 * secant2 * sqrt(secant2);
    const Vec along_u = {{distance, 0.0, 1.0, 0.0, 0.0}}, along_v = {{0.0, distance, 0.0, 1.0, 0.0}};
    const Vec along_both = combine(tu, along_u, tv, along_v);
    errors = plus_outer(plus_outer(errors, variance, along_u, along_u), variance, along_v, along_v);
    return plus_outer(errors, variance, along_both, along_both);
}

}  // namespace planar
