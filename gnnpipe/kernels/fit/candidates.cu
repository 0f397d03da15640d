#include "crossings.cuh"
#include "../runtime/launch.cuh"
#include "hit_search.cuh"
#include "../edges/shapes.cuh"
#include "candidates.cuh"

using namespace fit;

#pragma constants MOST_SKIPPED

struct Members {
    double worst, mean_fit, area, layers, shaped, misshapen, worst_shape;
};

__device__ inline Pair shape_fit(const float* shapes, int hit, const State& state) {
    const Vector direction = {(float)state.cx, (float)state.cy, (float)state.t};
    const Shape& shape = shape_at(shapes, hit);
    return {signed_log(residual(shape, 0, direction)), signed_log(residual(shape, 1, direction))};
}

__device__ inline Members describe_members(const Track& track, const float* shapes, float* hit_fits) {
    Members all = {};
    for (int row = 0; row < track.count; ++row) {
        const int hit = track.hits[row], layer = track.layer_of(row);
        const auto [u, w, cov] = track.nodes[row].unbiased;
        const double misfit = plain_log(1.0 + quadratic(inverse(cov), u, w));
        const double area = plain_log(determinant(cov));
        const auto [shape_u, shape_v] = shape_fit(shapes, hit, track.nodes[row].state);
        const double place = layer == track.layer_of(track.count - 1) ? 1.0 : layer == track.layer_of(0) ? -1.0 : 0.0;
        store(hit_fits + (long long)hit * HIT_FIT_WIDTH,
              {misfit, plain_log(1.0 + u * u / cov.uu), area, misfit, shape_u, shape_v, 0.0, place});
        all.worst = greater(all.worst, misfit), all.mean_fit += misfit, all.area += area;
        all.layers += row == 0 || layer != track.layer_of(row - 1) ? 1.0 : 0.0;
        all.shaped += shape_at(shapes, hit).size[0] > 0.0f ? 1.0 : 0.0;
        all.misshapen += shape_u * shape_u + shape_v * shape_v;
        all.worst_shape = greater(all.worst_shape, shape_u * shape_u + shape_v * shape_v);
    }
    all.mean_fit /= track.count, all.area /= track.count, all.shaped /= track.count, all.misshapen /= track.count;
    return all;
}

__device__ inline bool is_worst_of_layer(const Track& track, const float* hit_fits, int row) {
    const float own = hit_fits[(long long)track.hits[row] * HIT_FIT_WIDTH + FIT];
    for (int other = 0; other < track.count; ++other) {
        const float mate = hit_fits[(long long)track.hits[other] * HIT_FIT_WIDTH + FIT];
        if (track.layer_of(other) == track.layer_of(row) && (mate > own || (mate == own && other < row))) return false;
    }
    return true;
}

__device__ inline Prediction without_own_hit(const Track& track, int row) {
    const Node& node = track.nodes[row];
    const Position point = track.position(track.hits[row]);
    State s = node.state;
    s.x = point.x + node.unbiased.u * s.cy, s.y = point.y - node.unbiased.u * s.cx, s.z = point.z - node.unbiased.w;
    return {s, node.unbiased.cov};
}

__device__ inline Prediction at_crossing(const Track& track, const Crossing& crossing, double skipped) {
    const Node& node = track.nodes[crossing.node];
    const Step moved = step(track.physics, node.state, crossing.point);
    const Matrix errors = transport(moved.jacobian, node.covariance.get());
    const Cov2 cov = added(hit_covariance(track.layers[crossing.layer], moved.state), position_cov(errors));
    const double path = moved.jacobian[5], unknown = 0.3 * skipped + (crossing.node < track.count - 1 ? 0.25 : 0.0);
    return {moved.state, widened(cov, moved.state.t, unknown * node.kink2 * path * path)};
}

extern "C" __global__ void describe_tracks(long long n, const long long* chosen, const long long* starts,
                                           const int* members, const long long* track_id, const float* points,
                                           const int* layer, const float* shapes, long long hit_count,
                                           const long long* all_bin_starts, const int* binned, const float* columns,
                                           const int* event,
                                           const double* all_layers, long long known, const double* all_physics,
                                           bool search, double* scratch, float* hit_fits, float* summaries, int* counts,
                                           int* candidates, int* totals) {
    if (thread_item() >= n) return;
    const long long number = chosen[thread_item()];
    const int place = event_of(number, starts, members, event);
    const Track track = track_at(number, starts, members, points, layer, place, all_layers, known, all_physics, scratch);
    const long long* bin_starts = all_bin_starts + (search ? place * (known + 1) * BINS : 0);
    const int count = track.count;
    float* summary = summaries + number * SUMMARY_WIDTH;
    counts[number] = totals[thread_item()] = 0;
    if (!fittable(count)) {
        for (int column = 0; column < SUMMARY_WIDTH; ++column) summary[column] = 0.0f;
        return;
    }
    const double chi2 = filter_track(track);
    const Beam beam = beam_measurement(track);
    const double beam_chi2 = beam.residual * beam.residual / beam.variance;
    const double k_variance = track.nodes[count].covariance.at[14];
    smooth_track(track, beam, beam_chi2 < CORE ? 1.0 / beam.variance : 0.0);
    const Members own = describe_members(track, shapes, hit_fits);
    Crossing crossings[MOST_CROSSINGS];
    const int found = find_crossings(track, (int)known, crossings);
    double holes = 0.0, before = 0.0, after = 0.0;
    for (int which = 0; which < found; ++which) {
        const int row = crossings[which].node;
        (row == count ? before : row == count - 1 ? after : holes) += crossings[which].within;
    }
    const double t = track.nodes[count].state.t, k = track.nodes[count].state.k;
    store(summary, {plain_log(1.0 * count), plain_log(1.0 + chi2 / (2.0 * count - 5.0)), own.worst,
                    plain_log(1.0 + beam_chi2), plain_log(track.physics.bend / sqrt(k * k + k_variance)),
                    plain_log(1.0 + fabs(t)), holes, plain_log(1.0 + before), plain_log(1.0 + after), own.mean_fit,
                    own.area, plain_log(own.layers), own.layers < 3.0 ? 1.0 : 0.0, own.shaped, own.misshapen,
                    own.worst_shape, plain_log(1.0 + fabs(beam.residual)), plain_log(beam.variance),
                    plain_log(10.0 + fabs(beam.z)), plain_log(points[4LL * track.hits[0] + 3]),
                    plain_log(points[4LL * track.hits[count - 1] + 3]),
                    plain_log(k_variance / (k * k + k_variance))});

    int taken = 0;
    for (int visit = 0; search && visit < count + found; ++visit) {
        int row = visit, there;
        double skipped = 0.0, side = 0.0;
        Prediction expected, rival;
        if (visit < count) {
            there = track.layer_of(row);
            if (there == known || !is_worst_of_layer(track, hit_fits, row)) continue;
            const Node& node = track.nodes[row];
            expected = {node.state, added(node.noise, position_cov(node.covariance.get()))};
            rival = without_own_hit(track, row);
        } else {
            const Crossing& crossing = crossings[visit - count];
            row = crossing.node, there = crossing.layer, skipped = layers_skipped(crossings, found, crossing);
            if (skipped > MOST_SKIPPED) continue;
            rival = expected = at_crossing(track, crossing, skipped);
            side = row == count ? -1.0 : row == count - 1 ? 1.0 : 0.0;
        }
        const double kink2 = track.nodes[row].kink2;
        const TwoHits nearest = nearest_two(track, number, track_id, bin_starts, binned, there, expected, rival, kink2);
        for (const int candidate : nearest.hits) {
            if (candidate == NONE || taken == MOST_CANDIDATES) continue;
            const Position point = track.position(candidate);
            const auto [both, in_u] = chi2_of(expected, point, kink2);
            const auto [shape_u, shape_v] = shape_fit(shapes, candidate, expected.state);
            store(hit_fits + (hit_count + number * MOST_CANDIDATES + taken) * HIT_FIT_WIDTH,
                  {plain_log(1.0 + both), plain_log(1.0 + in_u), plain_log(determinant(expected.cov)),
                   plain_log(1.0 + chi2_of(rival, point, kink2).first), shape_u, shape_v, skipped, side});
            candidates[number * MOST_CANDIDATES + taken++] = candidate;
        }
    }
    counts[number] = taken, totals[thread_item()] = count + taken;
}
