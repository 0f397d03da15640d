#include "../runtime/launch.cuh"

// Volatile, since a multiprocessor's own cache does not see the others' writes. Halving the path races with other
// threads, harmlessly: whoever wins writes an ancestor.
__device__ inline int find_root(volatile int* parent, int node) {
    for (int above = parent[node]; above != node; above = parent[node]) {
        const int grandparent = parent[above];
        if (grandparent != above) parent[node] = grandparent;
        node = above;
    }
    return node;
}

extern "C" __global__ void start_components(long long n, int* parent) {
    const long long node = thread_item();
    if (node < n) parent[node] = (int)node;
}

extern "C" __global__ void join_components(long long n, const long long* sources, const long long* targets,
                                           const long long* track_id, int* parent) {
    const long long edge = thread_item();
    if (edge >= n) return;
    int a = (int)sources[edge], b = (int)targets[edge];
    if (track_id[a] != 0 || track_id[b] != 0) return;
    while (true) {
        a = find_root(parent, a);
        b = find_root(parent, b);
        const int high = max(a, b);
        if (a == b || atomicCAS(parent + high, high, min(a, b)) == high) return;
    }
}

extern "C" __global__ void find_roots(long long n, int* parent, int* roots) {
    const long long node = thread_item();
    if (node < n) roots[node] = find_root(parent, (int)node);
}

extern "C" __global__ void measure_clusters(long long n, const int* roots, const long long* track_id, int* sizes,
                                            int* last_track) {
    const long long hit = thread_item();
    if (hit >= n) return;
    if (track_id[hit] == 0) atomicAdd(sizes + roots[hit], 1);
    else if (track_id[hit] > *(volatile int*)last_track) atomicMax(last_track, (int)track_id[hit]);
}

extern "C" __global__ void accept_clusters(long long n, const int* sizes, long long min_hits, int* accepted) {
    const long long root = thread_item();
    if (root < n) accepted[root] = sizes[root] >= min_hits;
}

extern "C" __global__ void write_labels(long long n, const int* roots, const long long* track_id,
                                        const long long* before, const int* last_track, long long* labels) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const int root = roots[hit];
    const bool is_new = before[root + 1] > before[root];
    labels[hit] = is_new ? *last_track + before[root + 1] : track_id[hit];
}

extern "C" __global__ void count_borrowed(long long n, const long long* borrowers, int* sizes) {
    const long long hit = thread_item();
    if (hit < n && borrowers[hit] < n) atomicAdd(sizes + borrowers[hit], 1);
}

extern "C" __global__ void label_borrowed(long long n, const long long* borrowers, const long long* labels,
                                          const int* earlier, int* shared) {
    const long long hit = thread_item();
    if (hit < n) shared[hit] = borrowers[hit] < n ? (int)labels[borrowers[hit]] : earlier[hit];
}
