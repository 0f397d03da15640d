#include "../runtime/launch.cuh"

extern "C" __global__ void distances_along(long long n, const long long* starts, const int* members, const float* x,
                                           const float* y, const float* z, const float* flight, bool has_flight,
                                           float* distances) {
    const long long track = thread_item() + 1;
    if (track > n) return;
    const long long first = starts[track], stop = starts[track + 1];
    int start = 0;
    float smallest = 0.0f;
    for (long long slot = first; slot < stop; ++slot) {
        const int hit = members[slot];
        const float flown = has_flight ? flight[hit] : x[hit] * x[hit] + y[hit] * y[hit];
        if (slot == first || flown < smallest) {
            start = hit;
            smallest = flown;
        }
    }
    for (long long slot = first; slot < stop; ++slot) {
        const int hit = members[slot];
        const float dx = x[hit] - x[start], dy = y[hit] - y[start], dz = z[hit] - z[start];
        distances[hit] = dx * dx + dy * dy + dz * dz;
    }
}

extern "C" __global__ void write_order(long long n, const long long* nearest, const int* members,
                                       const long long* starts, const long long* track_id, long long* order) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const long long hit = nearest[members[slot]], track = track_id[hit];
    // On the CPU, group_by refuses the numbers that a faulty stage may leave. Here that would take a wait.
    order[hit] = 0 < track && track <= n ? slot - starts[track] : 0;
}
