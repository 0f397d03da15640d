// Edges are grouped by their hit, so neighbouring threads mostly read the same partners.
#include "../runtime/launch.cuh"
#include "triplets.cuh"

#pragma constants TARGET

extern "C" __global__ void edge_bearings(long long n, const int* edges, const long long* sources,
                                         const long long* targets, const float* points, const int* layer,
                                         const int* pair_of, long long layer_count, const float* variances,
                                         long long end, long long stride, float* bearings) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const long long source = sources[edges[slot]], target = targets[edges[slot]];
    const Point inner = point_at(points, source), outer = point_at(points, target);
    const auto [curvature, arc, z0] = helix(inner, outer);
    const auto [slope, transverse_share] = dip(arc, outer.z - inner.z);
    const float scattering = curvature * transverse_share;
    const float* terms = variances + (pair_of[layer[source] * layer_count + layer[target]] * 2 + end) * 4;
    bearings[slot] = slope;
    bearings[stride + slot] = 0.5f * curvature * (end == TARGET ? outer.r : inner.r);
    bearings[2 * stride + slot] = terms[0] + terms[1] * (scattering * scattering);
    bearings[3 * stride + slot] = terms[2] + terms[3] * (curvature * curvature);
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
