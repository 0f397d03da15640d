// kalman.py, operation for operation.
#pragma once
#include "propagation.cuh"

namespace fit {

#pragma constants FEWEST_HITS, MOST_HITS, NODE_WIDTH, CORE, WORST, POOR_SEED, SEED_SAGITTA

// A hit's residual from the fit to the other hits, and that residual's covariance.
struct Unbiased {
    double u, w;
    Cov2 cov;
};

// A row of `scratch`.
struct Node {
    State state;
    Triangle covariance;
    double kink2;
    Cov2 noise;
    double u, w;
    union {
        Jacobian jacobian;
        Unbiased unbiased;
    };
};
static_assert(sizeof(Node) == NODE_WIDTH * sizeof(double));

// One track, and all that its fit reads.
struct Track {
    const int* hits;
    int count;
    const float* points;
    const int* layer;
    const Layer* layers;
    const Physics& physics;
    Node* nodes;

    __device__ Position position(int hit) const { return {points[4 * hit], points[4 * hit + 1], points[4 * hit + 2]}; }
    __device__ int layer_of(int row) const { return layer[hits[row]]; }
};

__device__ inline Track track_at(long long track, const long long* starts, const int* members, const float* points,
                                 const int* layer, const double* layers, const double* physics, double* scratch) {
    return {members + starts[track], (int)(starts[track + 1] - starts[track]), points, layer,
            reinterpret_cast<const Layer*>(layers), *reinterpret_cast<const Physics*>(physics),
            reinterpret_cast<Node*>(scratch) + starts[track] + track};
}

struct Arc {
    double length, cosine, sine;
};

struct Seed {
    State state;
    double k_error;
};

struct Beam {
    Vec row;
    double residual, variance, z;
};

__device__ inline bool fittable(long long count) { return count >= FEWEST_HITS && count <= MOST_HITS; }

__device__ inline double distance_xy(Position a, Position b) {
    return sqrt((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)) + 1e-6;
}

__device__ inline double curvature_of(Position a, Position b, Position c) {
    const double cross = (b.x - a.x) * (c.y - b.y) - (b.y - a.y) * (c.x - b.x);
    return 2.0 * cross / (distance_xy(a, b) * distance_xy(b, c) * distance_xy(a, c));
}

__device__ inline Arc arc(double chord, double curvature) {
    const double sine = clip(0.5 * curvature * chord, -0.999, 0.999), cosine = sqrt(1.0 - sine * sine);
    return {2.0 * chord / (1.0 + cosine) * arctan_ratio(sine / (1.0 + cosine)), cosine, sine};
}

__device__ inline Seed seed(const Track& track) {
    const Position inner = track.position(track.hits[0]), outer = track.position(track.hits[track.count - 1]);
    Position middle = inner;
    double widest = -1.0;
    for (int row = 1; row < track.count - 1; ++row) {
        const Position point = track.position(track.hits[row]);
        const double span = lesser(distance_xy(point, inner), distance_xy(point, outer));
        if (span > widest) middle = point, widest = span;
    }
    const double before = distance_xy(inner, middle), after = distance_xy(middle, outer);
    const double from_beam = curvature_of({0.0, 0.0, 0.0}, inner, outer);
    double curvature = curvature_of(inner, middle, outer), k_error = SEED_SAGITTA / (before * after);
    if (fabs(curvature - from_beam) < 3.0 * k_error) {
        curvature = from_beam;
        k_error = lesser(k_error, fabs(from_beam) + 0.1 * k_error);
    }
    const double t = (outer.z - inner.z) / (arc(before, curvature).length + arc(after, curvature).length);
    const Position start = after > 0.25 * before ? middle : inner;
    const double chord = distance_xy(start, outer), ex = (outer.x - start.x) / chord, ey = (outer.y - start.y) / chord;
    const Arc last = arc(chord, curvature);
    const double bending = clip(bending_at(track.physics, middle.x, middle.y, middle.z, ex, ey, t).strength, 0.2, 5.0);
    return {{outer.x, outer.y, outer.z, last.cosine * ex - last.sine * ey, last.cosine * ey + last.sine * ex, t,
             curvature / bending},
            k_error};
}

__device__ inline double filter_from(State state, double k_error, const Track& track) {
    const Physics& physics = track.physics;
    const double k = state.k, secant2 = 1.0 + state.t * state.t;
    const auto [inverse_p, inv_beta2] = inverse_momentum(physics, sqrt(k * k + 0.1 * k_error * k_error), state.t);
    Matrix errors = diagonal(
        {{400.0, 400.0 * secant2, 0.04, 0.01 * secant2 * secant2, 0.25 * k * k + 25.0 * k_error * k_error + 1e-7}});
    double chi2 = 0.0;
    for (int row = track.count - 1; row >= 0; --row) {
        const Layer& layer = track.layers[track.layer_of(row)];
        const Position point = track.position(track.hits[row]);
        const Step moved = step(physics, state, point);
        errors = transport(moved.jacobian, errors);
        const double u = moved.left, w = point.z - moved.state.z;
        Cov2 noise = hit_covariance(layer, moved.state);
        const Cov2 cov = added(noise, position_cov(errors));
        const double excess = quadratic(inverse(cov), u, w) * (1.0 / WORST) - 1.0;
        if (excess > 0.0) noise = added(noise, {excess * cov.uu, excess * cov.uw, excess * cov.ww});
        Node& node = track.nodes[row];
        node.state = moved.state, node.noise = noise, node.u = u, node.w = w, node.jacobian = moved.jacobian;
        node.covariance.set(errors);

        const Cov2 weight = inverse(added(noise, position_cov(errors)));
        const Vec gain_u = combine(weight.uu, errors[0], weight.uw, errors[1]);
        const Vec gain_w = combine(weight.uw, errors[0], weight.ww, errors[1]);
        state = shifted(moved.state, combine(u, gain_u, w, gain_w));
        errors = plus_outer(plus_outer(errors, -1.0, gain_u, errors[0]), -1.0, gain_w, errors[1]);
        chi2 += quadratic(weight, u, w);

        const double crossed = material(layer, physics, state), strength = layer.kink * inverse_p;
        node.kink2 = strength * strength * inv_beta2 * crossed;
        const double share = row > 0 && track.layer_of(row - 1) == track.layer_of(row) ? physics.overlap : 1.0;
        const double lost = clip(share * crossed * physics.loss * inverse_p * inv_beta2, -0.2, 0.2);
        errors = scattered(errors, state, share * node.kink2, lost * lost);
        state.k -= state.k * lost;
    }
    Node& before = track.nodes[track.count];
    before.state = state, before.kink2 = track.nodes[0].kink2;
    before.covariance.set(errors);
    return chi2;
}

__device__ inline double filter_track(const Track& track) {
    Seed start = seed(track);
    double chi2 = 0.0;
    for (int attempt = 0; attempt < 2; ++attempt) {
        chi2 = filter_from(start.state, start.k_error, track);
        const Node& before = track.nodes[track.count];
        const double k = before.state.k, change = k - start.state.k;
        if (!(change * change > POOR_SEED * POOR_SEED * k * k + before.covariance.at[14])) break;
        start.state.k = k;
    }
    return chi2;
}

__device__ inline double pipe_variance(const Physics& physics, const State& state) {
    const double secant2 = 1.0 + state.t * state.t;
    const auto [inverse_p, inv_beta2] = inverse_momentum(physics, state.k, state.t);
    const double crossed = (1.0 + physics.slant * sqrt(secant2)) / (1.0 + physics.slant);
    return physics.pipe * inverse_p * (physics.pipe * inverse_p) * inv_beta2 * crossed * secant2;
}

__device__ inline Beam beam_measurement(const Track& track) {
    const Physics& physics = track.physics;
    const Node& before = track.nodes[track.count];
    const Step there = to_perigee(physics, before.state);
    const Vec row = times_ft(there.jacobian, {{1.0, 0.0, 0.0, 0.0, 0.0}});
    const double variance = dot(row, times(before.covariance.get(), row));
    return {row, there.left, variance + physics.beam * physics.beam + pipe_variance(physics, before.state),
            there.state.z};
}

__device__ inline void smooth_node(Node& node, const Vec& adjoint, const Matrix& information) {
    const Matrix errors = node.covariance.get();
    node.state = shifted(node.state, times(errors, adjoint));
    Matrix smoothed;
    for (int i = 0; i < 5; ++i)
        smoothed.rows[i] = combine(1.0, errors[i], -1.0, times(errors, times(information, errors[i])));
    node.covariance.set(smoothed);
}

__device__ inline void smooth_track(const Track& track, const Beam& beam, double beam_weight) {
    Vec adjoint = combine(beam.residual * beam_weight, beam.row, 0.0, beam.row);
    Matrix information = plus_outer({}, beam_weight, beam.row, beam.row);
    smooth_node(track.nodes[track.count], adjoint, information);
    for (int row = 0; row < track.count; ++row) {
        Node& node = track.nodes[row];
        const Matrix errors = node.covariance.get();
        const Cov2 weight = inverse(added(node.noise, position_cov(errors)));
        const Vec gain_u = combine(weight.uu, errors[0], weight.uw, errors[1]);
        const Vec gain_w = combine(weight.uw, errors[0], weight.ww, errors[1]);
        const Vec a = times(information, gain_u), b = times(information, gain_w);
        const Cov2 own = added(weight, {dot(gain_u, a), dot(gain_u, b), dot(gain_w, b)});
        const double adjoint_u = weight.uu * node.u + weight.uw * node.w - dot(gain_u, adjoint);
        const double adjoint_w = weight.uw * node.u + weight.ww * node.w - dot(gain_w, adjoint);
        adjoint.at[0] += adjoint_u, adjoint.at[1] += adjoint_w;
        information.rows[0] =
            combine(1.0, information[0], -1.0, {{2.0 * a[0] - own.uu, a[1] + b[0] - own.uw, a[2], a[3], a[4]}});
        information.rows[1] = combine(1.0, information[1], -1.0, {{0.0, 2.0 * b[1] - own.ww, b[2], b[3], b[4]}});
        information = symmetric(information);
        smooth_node(node, adjoint, information);

        const Jacobian jacobian = node.jacobian;
        const Cov2 cov = inverse({own.uu + SMALL, own.uw, own.ww + SMALL});
        node.unbiased = {cov.uu * adjoint_u + cov.uw * adjoint_w, cov.uw * adjoint_u + cov.ww * adjoint_w, cov};
        adjoint = times_ft(jacobian, adjoint);
        information = transport_back(jacobian, information);
    }
}

}  // namespace fit
