// kalman.py, operation for operation.
#include "../runtime/launch.cuh"
#include "../fit/update.cuh"
#include "kalman.cuh"

using namespace planar;

#pragma constants CELLS, SUMMARY_WIDTH, MOST_PASSES, QOP_PRIOR, SETTLED, PION_MASS, FEWEST_HITS, MOST_HITS

// One track, and all that its fit reads.
struct Track {
    const Setup& setup;
    const float *grid, *x, *y, *z;
    const Plane* planes;
    const bool* active;
    int* hits;
    Node* nodes;
    int last;
    double heading;

    __device__ Point local_point(int hit) const {
        const auto along = [&](const double* axis) { return x[hit] * axis[0] + y[hit] * axis[1] + z[hit] * axis[2]; };
        return {along(setup.axes[0]), along(setup.axes[1]), along(setup.axes[2])};
    }

    __device__ double radius2(double u, double v) const {
        return (u - setup.beam_u) * (u - setup.beam_u) + (v - setup.beam_v) * (v - setup.beam_v);
    }
};

struct Pass {
    Vec state;
    Matrix errors;
    double chi2, worst, holes;
};

__device__ inline int nearest_plane(const Track& track, double w) {
    int low = 0, high = (int)track.setup.plane_count - 1;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (2.0 * w > track.planes[middle].centre + track.planes[middle + 1].centre) low = middle + 1;
        else high = middle;
    }
    return low;
}

__device__ inline void place_hits(Track& track) {
    Point lowest = track.local_point(track.hits[0]), highest = lowest;
    for (int row = 0; row <= track.last; ++row) {
        const Point point = track.local_point(track.hits[row]);
        if (point.w < lowest.w) lowest = point;
        if (point.w > highest.w) highest = point;
    }
    const bool narrows = track.radius2(highest.u, highest.v) < track.radius2(lowest.u, lowest.v);
    track.heading = track.setup.is_forward == 0.0 && narrows ? -1.0 : 1.0;
    for (int row = 1; row <= track.last; ++row) {
        const int hit = track.hits[row];
        const double w = track.local_point(hit).w;
        int place = row;
        for (; place > 0 && track.heading * (track.local_point(track.hits[place - 1]).w - w) > 0.0; --place)
            track.hits[place] = track.hits[place - 1];
        track.hits[place] = hit;
    }
    for (int row = 0; row <= track.last; ++row) {
        Node& node = track.nodes[row];
        node.point = track.local_point(track.hits[row]), node.plane = nearest_plane(track, node.point.w);
    }
}

__device__ inline Vec seed(const Track& track, double qop) {
    const auto [u, v, w] = track.nodes[track.last].point;
    int other = track.last - 1;
    while (other > 0 && fabs(track.nodes[other].point.w - w) < 0.05 * fabs(track.nodes[0].point.w - w)) --other;
    const Point to = track.nodes[other].point;
    double tu = (to.u - u) / (to.w - w), tv = (to.v - v) / (to.w - w);
    for (int shot = 0; shot < 3 && qop != 0.0; ++shot) {
        const Vec there = propagate(track.setup, track.grid, track.heading, {{u, v, tu, tv, qop}}, w, to.w).state;
        tu += (to.u - there[0]) / (to.w - w), tv += (to.v - there[1]) / (to.w - w);
    }
    return {{u, v, tu, tv, qop}};
}

__device__ inline bool has_sensor(const Track& track, int number, Point before, Point after) {
    const Plane& plane = track.planes[number];
    const double share = (plane.centre - before.w) / (after.w - before.w);
    const double i = (before.u + share * (after.u - before.u) - plane.u_low) * plane.u_scale;
    const double j = (before.v + share * (after.v - before.v) - plane.v_low) * plane.v_scale;
    return 0.0 <= i && i < CELLS && 0.0 <= j && j < CELLS && track.active[(number * CELLS + (int)i) * CELLS + (int)j];
}

__device__ inline Pass filter_once(const Track& track, Vec state, double qop_variance, double scattering) {
    const double qop = state[4], secant2 = 1.0 + state[2] * state[2] + state[3] * state[3];
    Matrix errors = diagonal({{400.0, 400.0, 0.1 * secant2 * secant2, 0.1 * secant2 * secant2, qop_variance}});
    double chi2 = 0.0, worst = 0.0, holes = 0.0;
    for (int row = track.last; row >= 0; --row) {
        Node& node = track.nodes[row];
        const Node& after = track.nodes[min(row + 1, track.last)];
        const Vec start = {{state[0], state[1], state[2], state[3], qop}};
        const Propagated there = propagate(track.setup, track.grid, track.heading, start, after.point.w, node.point.w);
        state = combine(1.0, there.state, state[4] - qop, there.columns[4]);
        errors = transport(transposed(there.columns), errors);
        const int own = (int)node.plane, following = (int)after.plane;
        for (int skipped = min(own, following) + 1; skipped < max(own, following); ++skipped) {
            if (!has_sensor(track, skipped, node.point, after.point)) continue;
            const Plane& plane = track.planes[skipped];
            errors = scattered(errors, state, plane.kink * plane.kink * scattering, node.point.w - plane.centre);
            holes += 1.0;
        }
        const Plane& plane = track.planes[own];
        node.u = node.point.u - state[0], node.v = node.point.v - state[1];
        node.noise = {plane.sigma_u * plane.sigma_u, 0.0, plane.sigma_v * plane.sigma_v};
        const Cov2 weight = weighed(errors, node.noise, node.u, node.v);
        node.covariance.set(errors);
        for (int i = 0; i < 3; ++i) node.columns[i] = there.columns[2 + i];
        state = combine(1.0, state, 1.0, filtered(errors, weight, node.u, node.v));
        errors = scattered(errors, state, plane.kink * plane.kink * scattering, 0.0);
        const double own_chi2 = quadratic(weight, node.u, node.v);
        chi2 += own_chi2, worst = greater(worst, own_chi2);
    }
    return {state, errors, chi2, worst, holes};
}

__device__ inline void write_residuals(const Track& track) {
    Vec adjoint = {};
    Matrix information = {}, columns = diagonal({{1.0, 1.0, 1.0, 1.0, 1.0}});
    for (int row = 0; row <= track.last; ++row) {
        Node& node = track.nodes[row];
        const Unbiased found = smoothed(node.covariance.get(), node.noise, node.u, node.v, adjoint, information);
        store(node.unbiased, {found.u, found.w, found.cov.uu, found.cov.ww});
        for (int i = 0; i < 3; ++i) columns.rows[2 + i] = node.columns[i];
        adjoint = times(columns, adjoint), information = transport(columns, information);
    }
}

__device__ inline void fit_track(const Track& track, Fit& result, float* summary) {
    const Setup& setup = track.setup;
    const double typical2 = setup.typical * setup.typical;
    const double prior = setup.strongest > 0.0 ? QOP_PRIOR * QOP_PRIOR * typical2 : 0.0;
    const Point start = track.nodes[0].point, end = track.nodes[track.last].point;
    const double du = end.u - start.u, dv = end.v - start.v, dw = end.w - start.w;
    const double sine2 = (du * du + dv * dv) / (du * du + dv * dv + dw * dw);
    double qop = 0.0, variance = 0.0, scattering = typical2 * (1.0 + setup.per_angle * setup.per_angle * sine2);
    bool is_curved = false;
    Pass pass = {};
    for (int done = 0; done < MOST_PASSES; ++done) {
        pass = filter_once(track, seed(track, qop), prior, scattering);
        const double change = pass.state[4] - qop;
        qop = pass.state[4], variance = pass.errors[4][4], is_curved = variance < 0.1 * prior;
        if (!is_curved || (done > 0 && change * change < SETTLED * SETTLED * qop * qop + 0.25 * variance)) break;
        const double trust = typical2 / (typical2 + variance), inverse_p2 = trust * (trust * qop * qop + variance);
        scattering = inverse_p2 * (1.0 + PION_MASS * PION_MASS * inverse_p2);
    }

    double w = start.w;
    Vec state = pass.state;
    Matrix errors = pass.errors;
    const bool is_forward = setup.is_forward > 0.0;
    for (int done = 0; done < (is_forward ? 1 : 3); ++done) {
        const double tu = state[2], tv = state[3];
        double step = -((state[0] - setup.beam_u) * tu + (state[1] - setup.beam_v) * tv) / (tu * tu + tv * tv + SMALL);
        if (is_forward) step = lesser(setup.target - w, 0.0);
        const Propagated there = propagate(setup, track.grid, track.heading, state, w, w + step);
        state = there.state, errors = transport(transposed(there.columns), errors), w += step;
    }
    for (int missed = 0; is_forward && missed < (int)track.nodes[0].plane; ++missed) {
        const Plane& plane = track.planes[missed];
        if (plane.centre > w) errors = scattered(errors, state, plane.kink * plane.kink * scattering, w - plane.centre);
    }
    if (!(dot(state, state) + pass.chi2 + errors[4][4] < 1e30)) return;
    for (int i = 0; i < 4; ++i)
        if (!(errors[i][i] > 0.0 && errors[i][i] < 1e30)) return;
    const double count = track.last + 1.0, ndf = 2.0 * count - (is_curved ? 5.0 : 4.0);
    const bool has_momentum = is_curved && (variance < typical2 || qop * qop > 9.0 * variance);
    result = {state, {}, w, track.heading, has_momentum ? 1.0 : 0.0, pass.holes, pass.chi2, ndf};
    result.covariance.set(errors);
    store(summary, {plain_log(count), plain_log(1.0 + pass.chi2 / ndf), plain_log(1.0 + pass.worst),
                    plain_log(1.0 + pass.holes), plain_log(1e-6 + sine2), plain_log(scattering),
                    plain_log(0.01 + track.radius2(state[0], state[1])),
                    plain_log(1.0 + track.radius2(start.u, start.v)), plain_log(1.0 + track.radius2(end.u, end.v)),
                    plain_log(1.0 + fabs(dw))});
}

extern "C" __global__ void filter_tracks(long long n, const long long* starts, int* members, const float* x,
                                         const float* y, const float* z, const double* setup, const float* grid,
                                         const double* planes, const bool* active, bool smooth, double* nodes,
                                         double* fits, float* summaries) {
    const long long item = thread_item();
    if (item >= n) return;
    const long long first = starts[item + 1], count = starts[item + 2] - first;
    if (count < FEWEST_HITS || count > MOST_HITS) return;
    Track track = {*reinterpret_cast<const Setup*>(setup), grid, x, y, z, reinterpret_cast<const Plane*>(planes),
                   active, members + first, reinterpret_cast<Node*>(nodes) + first, (int)count - 1, 1.0};
    place_hits(track);
    fit_track(track, reinterpret_cast<Fit*>(fits)[item], summaries + SUMMARY_WIDTH * item);
    if (smooth) write_residuals(track);
}
