#include "grid.cuh"

extern "C" __global__ void name_pairs(long long n, const long long* rows, const long long* starts, long long* found) {
    const long long query = thread_item();
    if (query >= n) return;
    for (long long slot = starts[query]; slot < starts[query + 1]; ++slot) {
        const long long other = found[slot] & 0xFFFFFFFFLL;
        found[slot] = min(rows[query], other) * n + max(rows[query], other);
    }
}

extern "C" __global__ void mark_distinct(long long n, const long long* pairs, bool* is_first) {
    const long long slot = thread_item();
    if (slot < n) is_first[slot] = slot == 0 || pairs[slot] != pairs[slot - 1];
}

extern "C" __global__ void write_pairs(long long n, const long long* pairs, const long long* slots, long long count,
                                       bool shuffles, long long* edge_index) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long low = pairs[slots[edge]] / count, high = pairs[slots[edge]] % count;
    const long long mixed = (low * 1103515245 + high * 1664525) & 0x7FFFFFFF;
    const bool is_flipped = shuffles && ((((mixed ^ (mixed >> 15)) * 1540483477) >> 30) & 1);
    edge_index[edge] = is_flipped ? high : low;
    edge_index[n + edge] = is_flipped ? low : high;
}
