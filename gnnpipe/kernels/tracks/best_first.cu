// A cluster's thread is that of its lowest hit, and writes to its own hits only, or to those of the partner it takes in.
#include "../runtime/launch.cuh"

#pragma constants NONE

struct Hits {
    const int *volume_id, *layer_id, *module_id;
    const float *x, *y, *z;
    float overlap;

    __device__ float squared_norm(int hit) const { return x[hit] * x[hit] + y[hit] * y[hit] + z[hit] * z[hit]; }

    // A particle leaves two hits in a layer only where two modules overlap.
    __device__ bool clash(int a, int b) const {
        if (layer_id[a] != layer_id[b] || volume_id[a] != volume_id[b]) return false;
        if (module_id[a] == module_id[b]) return true;
        const float dx = x[a] - x[b], dy = y[a] - y[b], dz = z[a] - z[b];
        return dx * dx + dy * dy + dz * dz >= overlap * overlap * fmaxf(squared_norm(a), squared_norm(b));
    }
};

__device__ inline bool conflict(int first, int second, const int* following, const Hits& hits) {
    int a = first;
    do {
        int b = second;
        do {
            if (hits.clash(a, b)) return true;
            b = following[b];
        } while (b != second);
        a = following[a];
    } while (a != first);
    return false;
}

__device__ inline void absorb(int root, int other, int* roots, int* following) {
    for (int hit = other; roots[hit] != root; hit = following[hit]) roots[hit] = root;
    const int after_root = following[root];
    following[root] = following[other];
    following[other] = after_root;
}

extern "C" __global__ void component_keys(long long n, const long long* sources, const int* score_bits,
                                          const int* component, long long* keys) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long magnitude = score_bits[edge] & 0x7FFFFFFF;
    const long long merit = magnitude > 0x7F800000 ? 0x7FFFFFFF : score_bits[edge] >= 0 ? magnitude : -magnitude;
    keys[edge] = ((long long)component[sources[edge]] << 32) + 0x7FFFFFFF - merit;
}

extern "C" __global__ void start_rings(long long n, int* roots, int* following, int* is_too_large) {
    const long long hit = thread_item();
    if (hit < n) roots[hit] = following[hit] = (int)hit;
    if (hit == 0) *is_too_large = 0;
}

extern "C" __global__ void merge_components(long long n, const long long* keys, const long long* ranking,
                                            const long long* sources, const long long* targets,
                                            const long long* track_id, const int* volume_id, const int* layer_id,
                                            const int* module_id, const float* x, const float* y, const float* z,
                                            float overlap, long long most_edges, int* roots, int* following,
                                            int* is_too_large) {
    long long slot = thread_item();
    if (slot >= n) return;
    const long long component = keys[slot] >> 32;
    if (slot > 0 && keys[slot - 1] >> 32 == component) return;
    if (slot + most_edges < n && keys[slot + most_edges] >> 32 == component) {
        *is_too_large = 1;
        return;
    }
    const Hits hits = {volume_id, layer_id, module_id, x, y, z, overlap};
    for (; slot < n && keys[slot] >> 32 == component; ++slot) {
        const long long a = sources[ranking[slot]], b = targets[ranking[slot]];
        if (track_id[a] != 0 || track_id[b] != 0 || roots[a] == roots[b]) continue;
        const int root = min(roots[a], roots[b]), other = max(roots[a], roots[b]);
        if (!conflict(root, other, following, hits)) absorb(root, other, roots, following);
    }
}

extern "C" __global__ void ranked_ends(long long n, const long long* ranking, const long long* sources,
                                       const long long* targets, long long* ends) {
    const long long rank = thread_item();
    if (rank >= n) return;
    ends[2 * rank] = sources[ranking[rank]];
    ends[2 * rank + 1] = targets[ranking[rank]];
}

extern "C" __global__ void start_clusters(long long n, const long long* starts, const long long* track_id, int* roots,
                                          int* following, long long* cursor) {
    const long long hit = thread_item();
    if (hit >= n) return;
    roots[hit] = following[hit] = (int)hit;
    cursor[hit] = track_id[hit] == 0 ? starts[hit] : starts[hit + 1];
}

extern "C" __global__ void choose_partners(long long n, const long long* starts, const int* slots,
                                           const long long* ends, const long long* track_id, const int* roots,
                                           const int* following, const int* volume_id, const int* layer_id,
                                           const int* module_id, const float* x, const float* y, const float* z,
                                           float overlap, long long* cursor, int* partners) {
    if (thread_item() >= n) return;
    const int root = (int)thread_item();
    partners[root] = NONE;
    if (roots[root] != root) return;
    const Hits hits = {volume_id, layer_id, module_id, x, y, z, overlap};
    long long best = starts[n];
    int hit = root;
    do {
        // A hit's slots ascend in rank, and its cursor never returns to those that were refused.
        long long at = cursor[hit];
        for (; at < starts[hit + 1] && slots[at] < best; ++at) {
            const int other = roots[ends[slots[at] ^ 1]];
            if (other == root || track_id[other] != 0 || conflict(root, other, following, hits)) continue;
            best = slots[at];
            partners[root] = other;
            break;
        }
        cursor[hit] = at;
        hit = following[hit];
    } while (hit != root);
}

extern "C" __global__ void merge_partners(long long n, const int* partners, long long round_number, int* roots,
                                          int* following, int* last) {
    if (thread_item() >= n) return;
    const int root = (int)thread_item(), other = partners[root];
    if (other <= root || partners[other] != root) return;
    absorb(root, other, roots, following);
    *last = (int)round_number;
}
