// Edges are grouped by their hit, so neighbouring threads mostly read the same partners.
#include "../runtime/launch.cuh"
#include "triplets.cuh"

#pragma constants TARGET

extern "C" __global__ void edge_bearings(long long n, long long kind, const int* edges, const long long* sources,
                                         const long long* targets, const float* points, const int* layer,
                                         const int* pair_of, long long layer_count, const float* variances,
                                         long long end, long long stride, float* bearings) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const long long source = sources[edges[slot]], target = targets[edges[slot]];
    const Angles angles = bearing(kind, end == TARGET, point_at(points, source), point_at(points, target));
    const float* terms = variances + (pair_of[layer[source] * layer_count + layer[target]] * 2 + end) * 4;
    bearings[slot] = angles.first;
    bearings[stride + slot] = angles.second;
    bearings[2 * stride + slot] = terms[0] + terms[1] * (angles.first_scale * angles.first_scale);
    bearings[3 * stride + slot] = terms[2] + terms[3] * (angles.second_scale * angles.second_scale);
}

// Threads that mark the same edge all write true.
extern "C" __global__ void mark_continued(long long n, const long long* targets, const long long* arriving_starts,
                                          const int* arriving_edges, const float* arriving,
                                          const long long* leaving_starts, const int* leaving_edges,
                                          const float* leaving, long long stride, float max_chi2, bool* at_source,
                                          bool* at_target) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const int edge = arriving_edges[slot];
    const long long hit = targets[edge];
    const Bearing mine = bearing_at(arriving, stride, slot);
    for (long long partner = leaving_starts[hit]; partner < leaving_starts[hit + 1]; ++partner) {
        if (!passes(mine, bearing_at(leaving, stride, partner), max_chi2)) continue;
        at_target[edge] = true;
        at_source[leaving_edges[partner]] = true;
    }
}
