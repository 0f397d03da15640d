#include "../runtime/launch.cuh"
#include "../runtime/arrays.cuh"

struct Hit {
    float r, phi, z, eta, x, y;
};

#pragma constants PI, TURN, TINY

__device__ inline bool within(const float* bounds, int cut, float value) {
    return bounds[2 * cut] <= value && value <= bounds[2 * cut + 1];
}

__device__ inline bool doublet_fits(const Hit& a, const Hit& b, const float* bounds) {
    const float dr = b.r - a.r, raw = b.phi - a.phi;
    const float dphi = raw > PI ? raw - TURN : raw < -PI ? raw + TURN : raw;
    const float z0 = dr == 0 ? 0 : a.z - a.r * (b.z - a.z) / dr, slope = dr == 0 ? 0 : dphi / dr;
    return within(bounds, 0, z0) && within(bounds, 1, dphi) && within(bounds, 2, slope) &&
           within(bounds, 3, b.eta - a.eta);
}

__device__ inline float turn(float u1, float v1, float u2, float v2) {
    return (u1 * v2 - v1 * u2) / sqrtf((u1 * u1 + v1 * v1) * (u2 * u2 + v2 * v2) + TINY);
}

extern "C" __global__ void find_modules(long long n, const int* layer, const int* module_id, const long long* track_id,
                                        const long long* known, long long count, int* module, int* unknown) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long key = ((long long)layer[hit] << 32) + module_id[hit];
    long long place = search_sorted(known, count, key);
    if (place == count || known[place] != key) {
        place = count;
        atomicAdd(unknown, 1);
    }
    module[hit] = (int)(track_id[hit] == 0 ? place : count);
}

extern "C" __global__ void pair_hits(long long n, const float* hits, const int* module, const long long* hit_starts,
                                     const int* members, const long long* starts, const int* partners,
                                     const float* bounds, bool fills, long long* places, long long* sources,
                                     long long* targets, int* edge_link) {
    const long long a = thread_item();
    if (a >= n) return;
    const Hit* all = (const Hit*)hits;
    long long edge = fills ? places[a] : 0;
    for (long long link = starts[module[a]]; link < starts[module[a] + 1]; ++link) {
        for (long long slot = hit_starts[partners[link]]; slot < hit_starts[partners[link] + 1]; ++slot) {
            if (!doublet_fits(all[a], all[members[slot]], bounds + 8 * link)) continue;
            if (fills) {
                sources[edge] = a;
                targets[edge] = members[slot];
                edge_link[edge] = (int)link;
            }
            ++edge;
        }
    }
    if (!fills) places[a] = edge;
}

extern "C" __global__ void mark_triplets(long long n, const float* hits, const long long* edge_starts,
                                         const long long* sources, const long long* targets, const int* edge_link,
                                         const long long* starts, const int* partners, const float* bounds,
                                         bool* keep) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const Hit* all = (const Hit*)hits;
    const Hit a = all[sources[edge]], b = all[targets[edge]];
    long long link = starts[edge_link[edge]];
    const long long end = starts[edge_link[edge] + 1];
    for (long long onward = edge_starts[targets[edge]]; onward < edge_starts[targets[edge] + 1]; ++onward) {
        while (link < end && partners[link] < edge_link[onward]) ++link;
        if (link == end) return;
        const Hit c = all[targets[onward]];
        if (partners[link] == edge_link[onward] &&
            within(bounds + 4 * link, 1, turn(b.r - a.r, b.z - a.z, c.r - b.r, c.z - b.z)) &&
            within(bounds + 4 * link, 0, turn(b.x - a.x, b.y - a.y, c.x - b.x, c.y - b.y))) {
            keep[edge] = keep[onward] = true;
        }
    }
}
