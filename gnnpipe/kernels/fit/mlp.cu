// One thread a row. The loops over the units are unrolled, so that both hidden layers stay in registers.
#include "../runtime/launch.cuh"

#pragma constants HIDDEN

struct alignas(16) Units {
    float values[HIDDEN];

    __device__ __forceinline__ void add(const Units& weights, float input) {
#pragma unroll
        for (int unit = 0; unit < HIDDEN; ++unit) values[unit] += weights.values[unit] * input;
    }

    __device__ __forceinline__ float rectified(int unit) const { return values[unit] > 0.0f ? values[unit] : 0.0f; }
};

extern "C" __global__ void evaluate_rows(long long n, long long width, const float* inputs, const float* weights,
                                         float* logits) {
    const long long row = thread_item();
    if (row >= n) return;
    const Units *table = reinterpret_cast<const Units*>(weights);
    const Units *inner = table + width + 1, *last = inner + HIDDEN + 1;
    Units first = table[width];
    for (int place = 0; place < width; ++place) first.add(table[place], inputs[row * width + place]);
    Units second = inner[HIDDEN];
#pragma unroll
    for (int place = 0; place < HIDDEN; ++place) second.add(inner[place], first.rectified(place));
    float total = last[1].values[0];
#pragma unroll
    for (int place = 0; place < HIDDEN; ++place) total += last->values[place] * second.rectified(place);
    logits[row] = total;
}
