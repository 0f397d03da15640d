#include "../runtime/launch.cuh"

#pragma constants LEAST_DOUBT

// Threads that doubt the same component all write true.
extern "C" __global__ void doubt_components(long long n, const long long* sources, const float* scores, float sure,
                                            const int* roots, bool* is_doubted) {
    const long long edge = thread_item();
    if (edge < n && !(scores[edge] >= sure)) is_doubted[roots[sources[edge]]] = true;
}

extern "C" __global__ void settle_edges(long long n, const long long* sources, const float* scores, const int* roots,
                                        const bool* is_doubted, bool* in_doubt, float* logits) {
    const long long edge = thread_item();
    if (edge >= n) return;
    in_doubt[edge] = is_doubted[roots[sources[edge]]];
    logits[edge] = logf(scores[edge] / fmaxf(1.0f - scores[edge], LEAST_DOUBT));
}
