#include "../runtime/launch.cuh"

#pragma constants NONE

struct State {
    int root, start, previous, next, length, tried;
};

extern "C" __global__ void mark_walkable(long long n, const long long* edge_index, const float* scores, float cut,
                                         const long long* track_id, bool* keep) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long a = edge_index[edge], b = edge_index[n + edge];
    keep[edge] = scores[edge] > cut && a != b && track_id[a] == 0 && track_id[b] == 0;
}

__device__ inline bool is_unbranched(const long long* hits, long long first, long long end, const long long* starts,
                                     const long long* targets, State* state) {
    for (long long slot = first; slot < end; ++slot) {
        const int hit = (int)hits[slot];
        for (long long edge = starts[hit]; edge < starts[hit + 1]; ++edge) {
            int& previous = state[targets[edge]].previous;
            if (targets[edge] != targets[starts[hit]] || (previous != NONE && previous != hit)) return false;
            previous = hit;
        }
    }
    return true;
}

__device__ inline void search(int start, const long long* starts, const long long* targets, const float* scores,
                              float follow, float branch, State* state) {
    int hit = start;
    state[start] = {NONE, start, NONE, NONE, 1, 0};
    while (hit != NONE) {
        State& here = state[hit];
        const long long edge = starts[hit] + here.tried;
        if (edge == starts[hit + 1] || !(scores[edge] > (here.next == NONE ? follow : branch))) {
            hit = here.previous;
            continue;
        }
        const int target = (int)targets[edge];
        const bool is_free = state[target].root == NONE;
        if (is_free && state[target].start != start) {
            state[target] = {NONE, start, hit, NONE, 1, 0};
            hit = target;
            continue;
        }
        if (is_free && state[target].length >= here.length) {
            here.next = target;
            here.length = state[target].length + 1;
        }
        ++here.tried;
    }
}

__device__ inline void claim_path(int start, State* state) {
    int lowest = start;
    for (int hit = start; hit != NONE; hit = state[hit].next) lowest = min(lowest, hit);
    for (int hit = start; hit != NONE; hit = state[hit].next) state[hit].root = lowest;
}

extern "C" __global__ void walk_components(long long n, const long long* bounds, const long long* hits,
                                           const long long* starts, const long long* targets, const float* scores,
                                           float follow, float branch, long long min_hits, int* state, int* roots) {
    const long long component = thread_item();
    if (component >= n) return;
    State* states = (State*)state;
    const long long first = bounds[component], end = bounds[component + 1];
    const bool is_whole = end - first < min_hits || is_unbranched(hits, first, end, starts, targets, states);
    for (long long slot = first; slot < end; ++slot) {
        const int hit = (int)hits[slot];
        if (is_whole) {
            states[hit].root = (int)component;
        } else if (states[hit].root == NONE) {
            search(hit, starts, targets, scores, follow, branch, states);
            if (states[hit].length >= min_hits) claim_path(hit, states);
        }
        roots[hit] = states[hit].root == NONE ? hit : states[hit].root;
    }
}
