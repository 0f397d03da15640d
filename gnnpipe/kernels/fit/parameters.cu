#include "../runtime/launch.cuh"
#include "kalman.cuh"

using namespace fit;

#pragma constants PARAMETER_WIDTH

extern "C" __global__ void sort_members(long long n, const long long* starts, const float* points, float* distances,
                                        int* members) {
    const long long item = thread_item();
    if (item >= n) return;
    const long long first = starts[item + 1], last = starts[item + 2];
    if (!fittable(last - first)) return;
    const float* innermost = points + 4LL * members[first];
    for (long long slot = first + 1; slot < last; ++slot)
        if (points[4LL * members[slot] + 3] < innermost[3]) innermost = points + 4LL * members[slot];
    for (long long slot = first; slot < last; ++slot) {
        const int hit = members[slot];
        const float* point = points + 4LL * hit;
        const float dx = point[0] - innermost[0], dy = point[1] - innermost[1], dz = point[2] - innermost[2];
        distances[hit] = dx * dx + dy * dy + dz * dz;
        long long place = slot;
        for (; place > first && distances[members[place - 1]] > distances[hit]; --place)
            members[place] = members[place - 1];
        members[place] = hit;
    }
}

extern "C" __global__ void measure_innovations(long long n, const long long* chosen, const long long* offsets,
                                               const long long* starts, const int* members, const float* points,
                                               const int* layer, const int* event, long long per_event,
                                               long long trials, const double* all_layers, long long known,
                                               const double* all_physics, double* scratch, double* innovations) {
    const long long item = thread_item();
    if (item >= n || chosen[item] == 0) return;
    for (long long trial = 0; trial < trials; ++trial) {
        const long long place = event_of(chosen[item], starts, members, event) * per_event + trial;
        const Track track =
            track_at(chosen[item], starts, members, points, layer, place, all_layers, known, all_physics, scratch);
        if (track.physics.bend == 0.0) continue;
        double* rows = innovations + 4 * (offsets[item] * trials + trial);
        filter_track(track);
        for (int row = 0; row < track.count; ++row) {
            const Node& node = track.nodes[row];
            const Cov2 s = added(node.noise, position_cov(node.covariance.get()));
            store(rows + 4 * trials * row, {node.u, node.w - node.u * s.uw / s.uu, s.uu, s.ww - s.uw * s.uw / s.uu});
        }
        const Beam beam = beam_measurement(track);
        store(rows + 4 * trials * track.count, {beam.residual, 0.0, beam.variance, 1.0});
    }
}

extern "C" __global__ void fit_parameters(long long n, const long long* starts, const int* members, const float* points,
                                          const int* layer, const int* event, const double* all_layers, long long known,
                                          const double* all_physics, float field_sign, const float* logits,
                                          double* scratch, float* parameters) {
    const long long item = thread_item();
    if (item >= n) return;
    const int place = event_of(item + 1, starts, members, event);
    const Track track =
        track_at(item + 1, starts, members, points, layer, place, all_layers, known, all_physics, scratch);
    if (!fittable(track.count)) return;
    const double chi2 = filter_track(track);
    const auto [s, d0, errors] = at_perigee(track);
    const double curvature = fabs(s.k) + 1e-12, secant2 = 1.0 + s.t * s.t, pt = track.physics.bend / curvature;
    const double values[] = {
        1.0 * track.count, s.k * field_sign > 0.0 ? -1.0 : 1.0, pt, asinh(s.t), atan2(s.cy, s.cx), d0, s.z,
        pt * sqrt(errors[4][4]) / curvature, sqrt(errors[3][3] / secant2), sqrt(errors[2][2]), sqrt(errors[0][0]),
        sqrt(errors[1][1]), chi2, 2.0 * track.count - 5.0, probability(logits[item + 1]), pt * sqrt(secant2)};
    double total = 0.0;
    for (const double value : values) total += fabs(value);
    if (total < 1e30) store(parameters + PARAMETER_WIDTH * item, values);
}
