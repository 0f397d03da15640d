// propagation.py, operation for operation.
#pragma once
#include "algebra.cuh"

namespace fit {

#pragma constants PION_MASS, LAYER_WIDTH, FULL_WIDTH

// A row of `layers`.
struct Layer {
    double sigma_rphi, sigma_r, sigma_z, kink, is_barrel, r_low, r_high, z_low, z_high;
};

struct Physics {
    double slant, overlap, beam, pipe, loss, shape[6], length, bend;
    double beam_x, beam_y, tilt_x, tilt_y, centre_x, centre_y, centre_z;
};
static_assert(sizeof(Layer) == LAYER_WIDTH * sizeof(double) && sizeof(Physics) == FULL_WIDTH * sizeof(double));

struct State {
    double x, y, z, cx, cy, t, k;
};

struct Jacobian {
    double at[13];
    __device__ double operator[](int i) const { return at[i]; }
};

struct Step {
    State state;
    Jacobian jacobian;
    double left;
};

struct Bending {
    double strength, side, ahead;
};

struct Incidence {
    double r, cosine, sine;
};

__device__ inline Bending bending_at(const Physics& physics, double x, double y, double z, double cx, double cy,
                                     double t) {
    x -= physics.centre_x, y -= physics.centre_y, z -= physics.centre_z;
    const double unit = 1.0 / (physics.length * physics.length), r2 = (x * x + y * y) * unit, z2 = z * z * unit;
    const double a = physics.shape[0], b = physics.shape[1], c = physics.shape[2];
    const double d = physics.shape[3], e = physics.shape[4], f = physics.shape[5];
    const double axial = 1.0 + z2 * (a + z2 * (b + z2 * c)) + 2.0 * r2 * (d + z2 * (e + z2 * f));
    const double radial = -z * unit * (a + z2 * (2.0 * b + 3.0 * z2 * c) + r2 * (e + 2.0 * z2 * f));
    const double ahead = radial * (x * cx + y * cy) + axial * (physics.tilt_x * cx + physics.tilt_y * cy);
    const double side = radial * (cx * y - cy * x) + axial * (cx * physics.tilt_y - cy * physics.tilt_x);
    return {axial - t * ahead, side, ahead};
}

__device__ inline Pair turned(double cx, double cy, double angle) {
    const double scale = 1.0 / sqrt(1.0 + angle * angle);
    return {(cx - angle * cy) * scale, (cy + angle * cx) * scale};
}

__device__ inline State shifted(const State& s, const Vec& by) {
    const Pair heading = turned(s.cx, s.cy, by[2]);
    return {s.x - by[0] * s.cy, s.y + by[0] * s.cx, s.z + by[1], heading.first, heading.second, s.t + by[3],
            s.k + by[4]};
}

__device__ inline Step step(const Physics& physics, const State& state, Position to) {
    const auto [x, y, z, cx, cy, t, k] = state;
    const double dx = to.x - x, dy = to.y - y, dz = to.z - z;
    const double ahead = dx * cx + dy * cy, left = dy * cx - dx * cy, distance2 = dx * dx + dy * dy;
    const double scale = (ahead > 0.0 ? 1.0 : -1.0) / (sqrt(distance2) + SMALL), ex = dx * scale, ey = dy * scale;
    const Position third = {dx * (1.0 / 3.0), dy * (1.0 / 3.0), dz * (1.0 / 3.0)};
    const Bending early = bending_at(physics, x + third.x, y + third.y, z + third.z, ex, ey, t);
    const Bending late = bending_at(physics, to.x - third.x, to.y - third.y, to.z - third.z, ex, ey, t);

    const double curvature = k * early.strength;
    const double norm =
        sqrt(curvature * ahead * (curvature * ahead) + (1.0 - curvature * left) * (1.0 - curvature * left)) + SMALL;
    const double reach = ahead / norm, cosine = (1.0 - curvature * left) / norm;
    const double sine = curvature * reach, half_cosine = sqrt(clip(0.5 + 0.5 * cosine, 1e-6, 1.0));
    const double chord = reach / half_cosine, flat = 2.0 * chord / (1.0 + half_cosine);
    const double path = flat * arctan_ratio(0.25 * curvature * flat), area = 0.5 * chord * chord;
    const double side = curvature * area, turn = curvature * path;
    const double lag = turn * path * path * (1.0 / 6.0 - turn * turn * (1.0 / 120.0));

    const Pair heading =
        turned(cosine * cx - sine * cy, cosine * cy + sine * cx, 0.5 * k * (late.strength - early.strength) * path);
    const double secant2 = 1.0 + t * t, tilt = -0.5 * (early.side + late.side) * path;
    const double twist = 0.5 * k * (early.ahead + late.ahead) * path;
    const double new_z = z + path * (t - 0.5 * k * early.side * path * secant2);
    return {
        {x + reach * cx - side * cy, y + reach * cy + side * cx, new_z, heading.first, heading.second,
         t + k * tilt * secant2, k + k * t * (k * tilt)},
        {{cosine, reach, area * early.strength, -t * sine, -t * side, path, -t * lag * early.strength,
          -curvature * sine, 0.5 * reach * (early.strength + late.strength), -twist, twist * secant2, tilt * secant2,
          k * t / secant2}},
        (2.0 * left - curvature * distance2) / (1.0 + norm)};
}

__device__ inline Step to_perigee(const Physics& physics, const State& s) {
    const double x = physics.beam_x, y = physics.beam_y;
    return step(physics, s, {x, y, s.z - s.t * ((s.x - x) * s.cx + (s.y - y) * s.cy)});
}

__device__ inline Vec times_f(const Jacobian& f, const Vec& v) {
    const double turn = f[9] * v[3], rise = f[10] * v[2] + f[11] * v[4];
    return {{f[0] * v[0] + f[1] * (v[2] + 0.5 * turn) + f[2] * v[4],
             f[3] * v[0] + v[1] + f[4] * v[2] + f[5] * (v[3] + 0.5 * rise) + f[6] * v[4],
             f[7] * v[0] + f[0] * v[2] + f[8] * v[4] + turn, v[3] + rise, v[4] + f[12] * rise}};
}

__device__ inline Vec times_ft(const Jacobian& f, const Vec& v) {
    const double turn = 0.5 * f[1] * v[0] + v[2], rise = 0.5 * f[5] * v[1] + v[3] + f[12] * v[4];
    return {{f[0] * v[0] + f[3] * v[1] + f[7] * v[2], v[1], f[1] * v[0] + f[4] * v[1] + f[0] * v[2] + f[10] * rise,
             f[5] * v[1] + v[3] + f[9] * turn, f[2] * v[0] + f[6] * v[1] + f[8] * v[2] + v[4] + f[11] * rise}};
}

__device__ inline Matrix transport(const Jacobian& f, const Matrix& m) {
    Matrix half, whole;
    for (int i = 0; i < 5; ++i) half.rows[i] = times_f(f, m[i]);
    for (int i = 0; i < 5; ++i) whole.rows[i] = times_f(f, column(half, i));
    return symmetric(whole);
}

__device__ inline Matrix transport_back(const Jacobian& f, const Matrix& m) {
    Matrix half, whole;
    for (int i = 0; i < 5; ++i) half.rows[i] = times_ft(f, m[i]);
    for (int i = 0; i < 5; ++i) whole.rows[i] = times_ft(f, column(half, i));
    return symmetric(whole);
}

__device__ inline Incidence incidence(const State& s) {
    const double r = sqrt(s.x * s.x + s.y * s.y) + SMALL;
    return {r, (s.x * s.cx + s.y * s.cy) / r, (s.x * s.cy - s.y * s.cx) / r};
}

__device__ inline Cov2 hit_covariance(const Layer& layer, const State& state) {
    const Incidence angle = incidence(state);
    const double cosine = angle.cosine, sine = angle.sine, t = state.t;
    const double around = layer.sigma_rphi * layer.sigma_rphi, radial = layer.sigma_r * layer.sigma_r;
    return {around * cosine * cosine + radial * sine * sine, t * sine * cosine * (radial - around),
            t * t * (around * sine * sine + radial * cosine * cosine) + layer.sigma_z * layer.sigma_z};
}

__device__ inline Pair inverse_momentum(const Physics& physics, double k, double t) {
    const double inverse_p = fabs(k) / (physics.bend * sqrt(1.0 + t * t));
    return {inverse_p, 1.0 + PION_MASS * PION_MASS * inverse_p * inverse_p};
}

__device__ inline double material(const Layer& layer, const Physics& physics, const State& state) {
    const double t = state.t, across = fabs(layer.is_barrel > 0.0 ? incidence(state).cosine : t);
    return (1.0 + physics.slant * clip(sqrt(1.0 + t * t) / (across + SMALL), 1.0, 30.0)) / (1.0 + physics.slant);
}

__device__ inline Matrix scattered(Matrix m, const State& state, double kink2, double straggling2) {
    const double t = state.t, k = state.k, secant2 = 1.0 + t * t;
    m.rows[2].at[2] += kink2 * secant2;
    m.rows[3] = combine(1.0, m[3], kink2 * secant2, {{0.0, 0.0, 0.0, secant2, k * t}});
    m.rows[4].at[4] += k * k * (kink2 * t * t + straggling2);
    return symmetric(m);
}

}  // namespace fit
