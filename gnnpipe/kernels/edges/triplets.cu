// Edges are grouped by their hit, so neighbouring threads mostly read the same partners.
#include "../runtime/launch.cuh"
#include "triplets.cuh"

#pragma constants TARGET, RARITY

extern "C" __global__ void edge_bearings(long long n, long long kind, const int* edges, const long long* sources,
                                         const long long* targets, const float* points, const int* layer,
                                         const int* pair_of, long long layer_count, const float* variances,
                                         bool has_rarities, const float* rarities, const long long* starts,
                                         bool is_piece, const bool* in_piece, long long end, long long stride,
                                         float* bearings) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const long long source = sources[edges[slot]], target = targets[edges[slot]];
    if (is_piece && !in_piece[end == TARGET ? target : source]) return;
    const Angles angles = bearing(kind, end == TARGET, point_at(points, source), point_at(points, target));
    const int pair = pair_of[layer[source] * layer_count + layer[target]];
    const float* terms = variances + (pair * 2 + end) * 4;
    if (has_rarities) bearings[RARITY * stride + slot] = rarities[pair];
    bearings[slot] = angles.first;
    bearings[stride + slot] = angles.second;
    bearings[2 * stride + slot] = terms[0] + terms[1] * (angles.first_scale * angles.first_scale);
    bearings[3 * stride + slot] = terms[2] + terms[3] * (angles.second_scale * angles.second_scale);
}
