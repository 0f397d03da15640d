// A thread has one slot at either end. Edges are grouped by their hit, so neighbours mostly read the same partners.
#include "../runtime/launch.cuh"
#include "triplets.cuh"

#pragma constants RARITY, DEAREST, NEVER, QUARTER

__device__ inline float cheapest(const float* own, long long slot, const float* other, const long long* starts,
                                 long long stride, float max_chi2) {
    const Bearing mine = bearing_at(own, stride, slot);
    float best = NEVER;
    for (long long partner = starts[0]; partner < starts[1]; ++partner) {
        const auto [scaled, scale] = scaled_chi2(mine, bearing_at(other, stride, partner));
        if (!(scaled <= scale * max_chi2)) continue;
        const float tail = 1.0f + QUARTER * (scaled / scale);
        const float rarity = other[RARITY * stride + partner] * own[RARITY * stride + slot];
        best = fminf(best, fminf(sqrtf(scale) * (tail * tail * tail) * rarity, DEAREST));
    }
    return best;
}

extern "C" __global__ void price_edges(long long n, const long long* sources, const long long* leaving_starts,
                                       const int* leaving_edges, const float* leaving, const long long* targets,
                                       const long long* arriving_starts, const int* arriving_edges,
                                       const float* arriving, long long stride, float max_chi2, bool is_piece,
                                       const bool* in_piece, float* costs) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const long long source = sources[leaving_edges[slot]], target = targets[arriving_edges[slot]];
    costs[slot] = costs[stride + slot] = NEVER;
    if (!is_piece || in_piece[source]) {
        costs[slot] = cheapest(leaving, slot, arriving, arriving_starts + source, stride, max_chi2);
    }
    if (!is_piece || in_piece[target]) {
        costs[stride + slot] = cheapest(arriving, slot, leaving, leaving_starts + target, stride, max_chi2);
    }
}

__device__ inline bool is_kept(const float* costs, long long slot, const long long* starts, long long most,
                               float odds) {
    const float own = costs[slot];
    if (own > DEAREST) return false;
    if (most == 0 && odds >= NEVER) return true;
    long long cheaper = 0;
    for (long long rival = starts[0]; rival < starts[1]; ++rival) {
        cheaper += costs[rival] < own;
        if (own > costs[rival] * odds) return false;
    }
    return most == 0 || cheaper < most;
}

// The two threads of an edge both write true.
extern "C" __global__ void keep_cheapest(long long n, const long long* sources, const long long* leaving_starts,
                                         const int* leaving_edges, const long long* targets,
                                         const long long* arriving_starts, const int* arriving_edges, long long stride,
                                         const float* costs, long long most, float odds, bool* keep) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const int leaving = leaving_edges[slot], arriving = arriving_edges[slot];
    if (is_kept(costs, slot, leaving_starts + sources[leaving], most, odds)) keep[leaving] = true;
    if (is_kept(costs + stride, slot, arriving_starts + targets[arriving], most, odds)) keep[arriving] = true;
}
