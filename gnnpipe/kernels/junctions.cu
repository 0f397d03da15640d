#include "grid.cuh"

extern "C" __global__ void claim_ends(long long n, const long long* ranking, const long long* edge_index,
                                      long long* best_out, long long* best_in) {
    const long long rank = thread_item();
    if (rank >= n) return;
    const long long edge = ranking[rank], merit = n - rank;
    atomicMax(best_out + edge_index[edge], merit);
    atomicMax(best_in + edge_index[n + edge], merit);
}

extern "C" __global__ void mark_winners(long long n, const long long* ranking, const long long* edge_index,
                                        const long long* best_out, const long long* best_in, bool* keep) {
    const long long rank = thread_item();
    if (rank >= n) return;
    const long long edge = ranking[rank], merit = n - rank;
    keep[edge] = best_out[edge_index[edge]] == merit && best_in[edge_index[n + edge]] == merit;
}
