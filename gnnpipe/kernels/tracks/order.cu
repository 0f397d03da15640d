#include "../runtime/launch.cuh"

__device__ inline bool is_nearer(const float* distances, int one, int other) {
    return distances[one] < distances[other] || (distances[one] == distances[other] && one < other);
}

extern "C" __global__ void order_along(long long n, const long long* starts, int* members, const float* x,
                                       const float* y, const float* z, bool has_positions, const float* flight,
                                       bool has_flight, float* distances, long long* order) {
    const long long track = thread_item() + 1;
    if (track > n) return;
    const long long start = starts[track], stop = starts[track + 1];
    int first = 0;
    float smallest = 0.0f;
    for (long long slot = start; has_positions && slot < stop; ++slot) {
        const int hit = members[slot];
        const float flown = has_flight ? flight[hit] : x[hit] * x[hit] + y[hit] * y[hit];
        if (slot == start || flown < smallest) first = hit, smallest = flown;
    }
    for (long long slot = start; has_positions && slot < stop; ++slot) {
        const int hit = members[slot];
        const float dx = x[hit] - x[first], dy = y[hit] - y[first], dz = z[hit] - z[first];
        distances[hit] = dx * dx + dy * dy + dz * dz;
    }
    for (long long gap = has_positions ? stop - start : 0; gap > 1;) {
        gap = gap / 3 | 1;
        for (long long slot = start + gap; slot < stop; ++slot) {
            const int hit = members[slot];
            long long at = slot;
            for (; at - gap >= start && is_nearer(distances, hit, members[at - gap]); at -= gap) {
                members[at] = members[at - gap];
            }
            members[at] = hit;
        }
    }
    for (long long slot = start; slot < stop; ++slot) order[members[slot]] = slot - start;
}
