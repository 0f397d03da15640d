#include "../runtime/launch.cuh"

#pragma constants HIDDEN, ROWS_PER_ITEM

__device__ inline void dense(const float* source, int width, const float* weights, float (&target)[HIDDEN]) {
    for (int unit = 0; unit < HIDDEN; ++unit) target[unit] = weights[width * HIDDEN + unit];
    for (int place = 0; place < width; ++place)
        for (int unit = 0; unit < HIDDEN; ++unit) target[unit] += weights[place * HIDDEN + unit] * source[place];
    for (int unit = 0; unit < HIDDEN; ++unit) target[unit] = target[unit] > 0.0f ? target[unit] : 0.0f;
}

extern "C" __global__ void evaluate_rows(long long n, long long rows, long long width, const float* inputs,
                                         const float* weights, float* logits) {
    const long long item = thread_item();
    if (item >= n) return;
    const float* last = weights + (width + HIDDEN + 2) * HIDDEN;
    for (long long row = item * ROWS_PER_ITEM; row < rows && row < (item + 1) * ROWS_PER_ITEM; ++row) {
        float first[HIDDEN], second[HIDDEN];
        dense(inputs + row * width, (int)width, weights, first);
        dense(first, HIDDEN, weights + (width + 1) * HIDDEN, second);
        float total = last[HIDDEN];
        for (int place = 0; place < HIDDEN; ++place) total += last[place] * second[place];
        logits[row] = total;
    }
}
