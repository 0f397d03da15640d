#include "../runtime/launch.cuh"

extern "C" __global__ void count_misfits(long long n, const float* points, const int* layer, const int* masked,
                                         bool has_mask, const int* event, const double* bounds, long long known,
                                         int* counts) {
    const long long hit = thread_item();
    if (hit >= n) return;
    if (layer[hit] == known) {
        if (!(has_mask && masked[hit] != 0)) atomicAdd(counts + 2 * event[hit], 1);
        return;
    }
    const double *own = bounds + 4 * layer[hit], r = points[4 * hit + 3], z = points[4 * hit + 2];
    if (!(own[0] <= r && r <= own[1] && own[2] <= z && z <= own[3])) atomicAdd(counts + 2 * event[hit] + 1, 1);
}

// Threads that mark the same event all write true.
extern "C" __global__ void mark_tracked(long long n, const int* event, const long long* before, const long long* after,
                                        bool* is_tracked) {
    const long long hit = thread_item();
    if (hit >= n) return;
    if (before[hit] != 0) is_tracked[2 * event[hit]] = true;
    if (after[hit] != 0) is_tracked[2 * event[hit] + 1] = true;
}

extern "C" __global__ void find_edge_starts(long long n, const int* event, const long long* sources,
                                            long long edge_count, long long* starts) {
    const long long item = thread_item();
    if (item >= n) return;
    long long low = 0, high = edge_count;
    while (low < high) {
        const long long middle = (low + high) / 2;
        if (event[sources[middle]] < item) low = middle + 1;
        else high = middle;
    }
    starts[item] = low;
}
