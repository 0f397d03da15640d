#include "../runtime/launch.cuh"

extern "C" __global__ void apply_sigmoid(long long n, float* values) {
    const long long item = thread_item();
    if (item >= n) return;
    const float decay = expf(-fabsf(values[item]));  // At most 1, so nothing overflows.
    values[item] = (values[item] >= 0.0f ? 1.0f : decay) / (1.0f + decay);
}

extern "C" __global__ void mark_at_least(long long n, const float* scores, float cut, bool* keep) {
    const long long edge = thread_item();
    if (edge < n) keep[edge] = scores[edge] >= cut;
}

extern "C" __global__ void mark_best(long long n, const long long* ranking, long long limit, bool* keep) {
    const long long rank = thread_item();
    if (rank < n) keep[ranking[rank]] = rank < limit;
}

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
