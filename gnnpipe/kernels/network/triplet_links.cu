// Edges are grouped by their hit, so neighbouring threads mostly read the same partners.
#include "../runtime/launch.cuh"
#include "../edges/triplets.cuh"

#pragma constants KINK_COUNT, SAGITTA_UNIT, CURVATURE_UNIT

__device__ inline float squared_pull(Angle own, Angle other) {
    const float difference = other.value - own.value;
    return difference * difference / (other.variance + own.variance);
}

__device__ inline float kink(long long kind, Angle own, Angle other) {
    const float pull = compressed((other.value - own.value) / sqrtf(other.variance + own.variance));
    return kind != HELIX || other.value + own.value >= 0.0f ? pull : -pull;
}

__device__ inline float curve(long long kind, Point first, Point middle, Point last) {
    const float x = middle.x, y = middle.y;
    const float ax = first.x - x, ay = first.y - y, bx = last.x - x, by = last.y - y;
    if (kind == PLANAR_CHORD) {
        const float before = fabsf(first.z - middle.z), after = fabsf(last.z - middle.z);
        const float off_x = ax * after + bx * before, off_y = ay * after + by * before;
        return sqrtf(off_x * off_x + off_y * off_y) / (SAGITTA_UNIT * (before + after) + TINY);
    }
    const float a2 = ax * ax + ay * ay, b2 = bx * bx + by * by, turn = ax * by - ay * bx;
    const float sides = sqrtf(a2 * b2 * ((ax - bx) * (ax - bx) + (ay - by) * (ay - by))) + TINY;
    if (kind != HELIX) return 2.0f * turn / sides / CURVATURE_UNIT;
    const float distance = (turn * (x * x + y * y) + x * (a2 * by - b2 * ay) + y * (b2 * ax - a2 * bx)) / sides;
    return x * ay - y * ax >= 0.0f ? distance : -distance;
}

// Into links `first` to `link`, which ascend in the chi2 that stands in for their first kink. None passes `stop`.
__device__ inline void insert(int partner, float chi2, long long first, long long link, long long stop, int* partners,
                              float* kinks) {
    for (; link > first && chi2 < kinks[(link - 1) * KINK_COUNT]; --link) {
        if (link == stop) continue;
        partners[link] = partners[link - 1];
        kinks[link * KINK_COUNT] = kinks[(link - 1) * KINK_COUNT];
    }
    if (link == stop) return;
    partners[link] = partner;
    kinks[link * KINK_COUNT] = chi2;
}

extern "C" __global__ void count_triplets(long long n, const long long* hit, const int* edges, const float* own,
                                          const long long* other_starts, const float* other, long long stride,
                                          float max_chi2, long long most, bool is_partial, const bool* wanted,
                                          int* counts) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const int edge = edges[slot];
    if (is_partial && !wanted[edge]) most = 0;
    const long long stop = other_starts[hit[edge] + 1];
    const Bearing mine = bearing_at(own, stride, slot);
    int found = 0;
    for (long long partner = other_starts[hit[edge]]; partner < stop && found < most; ++partner) {
        found += passes(mine, bearing_at(other, stride, partner), max_chi2);
    }
    counts[edge] = found;
}

extern "C" __global__ void choose_triplets(long long n, const long long* hit, const int* edges, const float* own,
                                           const long long* other_starts, const float* other, long long stride,
                                           float max_chi2, long long most, const long long* starts, int* owners,
                                           int* partners, float* kinks) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const int edge = edges[slot];
    const long long first = starts[edge], last = starts[edge + 1];
    if (first == last) return;
    const int start = (int)other_starts[hit[edge]], stop = (int)other_starts[hit[edge] + 1];
    const Bearing mine = bearing_at(own, stride, slot);
    long long filled = first;
    for (int partner = start; partner < stop; ++partner) {
        const Bearing theirs = bearing_at(other, stride, partner);
        if (!passes(mine, theirs, max_chi2)) continue;
        const float chi2 = squared_pull(mine.dip, theirs.dip) + squared_pull(mine.direction, theirs.direction);
        if (last - first < most) partners[filled] = partner;
        else insert(partner, chi2, first, filled, last, partners, kinks);
        if (filled < last) owners[filled++] = (int)slot;
    }
}

extern "C" __global__ void measure_kinks(long long n, const long long* size, long long kind, const int* owners,
                                         const long long* hit, const long long* far_hit, const int* edges,
                                         const float* own, const int* other_edges, const float* other,
                                         long long stride, const float* points, int* partners, float* kinks) {
    const long long link = thread_item();
    if (link >= n || link >= *size) return;
    const Bearing mine = bearing_at(own, stride, owners[link]), theirs = bearing_at(other, stride, partners[link]);
    const int edge = edges[owners[link]], other_edge = other_edges[partners[link]];
    partners[link] = other_edge;
    float* row = kinks + link * KINK_COUNT;
    row[0] = kink(kind, mine.dip, theirs.dip);
    row[1] = kink(kind, mine.direction, theirs.direction);
    row[2] = compressed(
        curve(kind, point_at(points, far_hit[edge]), point_at(points, hit[edge]), point_at(points, hit[other_edge])));
}
