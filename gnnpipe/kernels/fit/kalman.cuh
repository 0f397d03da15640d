// kalman.py, operation for operation.
#pragma once
#include "propagation.cuh"
#include "update.cuh"

namespace fit {

#pragma constants FEWEST_HITS, MOST_HITS, NODE_WIDTH, CORE, POOR_SEED, SEED_SAGITTA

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

__device__ inline int event_of(long long track, const long long* starts, const int* members, const int* event) {
    return starts[track] < starts[track + 1] ? event[members[starts[track]]] : 0;
}

// `place` chooses among the conditions, each of which has `known` + 1 layers.
__device__ inline Track track_at(long long track, const long long* starts, const int* members, const float* points,
                                 const int* layer, long long place, const double* layers, long long known,
                                 const double* physics, double* scratch) {
    return {members + starts[track], (int)(starts[track + 1] - starts[track]), points, layer,
            reinterpret_cast<const Layer*>(layers) + place * (known + 1),
            reinterpret_cast<const Physics*>(physics)[place], reinterpret_cast<Node*>(scratch) + starts[track] + track};
}

struct Arc {
    double length, cosine, sine;
};

struct Seed {
    State state;
    double k_error;
};

struct Perigee {
    State state;
    double d0;
    Matrix errors;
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
    const double from_beam = curvature_of({track.physics.beam_x, track.physics.beam_y, 0.0}, inner, outer);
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
        const Cov2 weight = weighed(errors, noise, u, w);
        Node& node = track.nodes[row];
        node.state = moved.state, node.noise = noise, node.u = u, node.w = w, node.jacobian = moved.jacobian;
        node.covariance.set(errors);

        state = shifted(moved.state, filtered(errors, weight, u, w));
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

__device__ inline Perigee at_perigee(const Track& track) {
    const Node& before = track.nodes[track.count];
    const Step there = to_perigee(track.physics, before.state);
    Matrix errors = transport(there.jacobian, before.covariance.get());
    const double d0 = -there.left, t = there.state.t, k = there.state.k, slide = -d0 / (1.0 + k * d0);
    const Vec moved = {{0.0, t * slide, k * slide, 0.0, 0.0}};
    const Vec half = combine(1.0, errors[2], 0.5 * errors[2][2], moved);
    errors = plus_outer(plus_outer(errors, 1.0, moved, half), 1.0, half, moved);
    const double pipe = pipe_variance(track.physics, there.state);
    errors.rows[0].at[0] += pipe, errors.rows[1].at[1] += pipe * (1.0 + t * t);
    return {there.state, d0, errors};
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
        const Jacobian jacobian = node.jacobian;
        node.unbiased = smoothed(node.covariance.get(), node.noise, node.u, node.w, adjoint, information);
        smooth_node(node, adjoint, information);
        adjoint = times_ft(jacobian, adjoint);
        information = transport_back(jacobian, information);
    }
}

}  // namespace fit
