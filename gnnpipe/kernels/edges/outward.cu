#include "../runtime/launch.cuh"

extern "C" __global__ void measure_reach(long long n, const float* r, const float* z, float* reach) {
    const long long hit = thread_item();
    if (hit < n) reach[hit] = r[hit] * r[hit] + z[hit] * z[hit];
}

extern "C" __global__ void turn_outward(long long n, const long long* edge_index, const float* reach,
                                        long long* outward, long long* turned) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long a = edge_index[edge], b = edge_index[n + edge];
    if (reach[a] > reach[b]) atomicAdd((unsigned long long*)turned, 1ULL);
    const bool is_inward = reach[a] > reach[b] || (reach[a] == reach[b] && a > b);
    outward[edge] = is_inward ? b : a;
    outward[n + edge] = is_inward ? a : b;
}
