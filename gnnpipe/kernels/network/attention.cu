// A thread sums one row's links in order, a group of columns at a time so that the sums stay in registers.
#include "../runtime/launch.cuh"
#include "attention.cuh"

extern "C" __global__ void average_messages(long long n, const float* own, long long own_step, const float* partner,
                                            long long width, const long long* starts, const int* partners,
                                            const float* kinks, bool has_kinks, const float* kink_weights,
                                            const float* focus, float* heard) {
    const long long row = thread_item();
    if (row >= n) return;
    const float* mine = own + row * own_step * width;
    for (long long group = 0; group < width; group += LANES) {
        Lanes sum = {};
        float norm = 1.0f;
        for (long long link = starts[row]; link < starts[row + 1]; ++link) {
            const float* theirs = partner + partners[link] * width;
            const float* kink = has_kinks ? kinks + link * KINK_COUNT : nullptr;
            Lanes wanted = {};
            float attention = 0.0f;
            for (long long column = 0; column < width; column += LANES) {
                const Lanes message = message_of(mine + column, theirs + column, kink, kink_weights + column, width);
                const Lanes weights = lanes_at(focus + column);
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) {
                    attention = fmaf(message.values[lane], weights.values[lane], attention);
                }
                if (column == group) wanted = message;
            }
            const float weight = weight_of(attention);
            norm += weight;
            sum.add(weight, wanted);
        }
        Lanes mean = {};
        mean.add(1.0f / norm, sum);
        *reinterpret_cast<Lanes*>(heard + row * width + group) = mean;
    }
}
