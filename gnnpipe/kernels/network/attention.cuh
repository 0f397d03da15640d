#pragma once

#pragma constants LANES, KINK_COUNT

// The alignment lets four values be loaded at a time.
struct alignas(16) Lanes {
    float values[LANES];

    __device__ void add(float factor, Lanes other) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) values[lane] = fmaf(factor, other.values[lane], values[lane]);
    }
};

__device__ inline Lanes lanes_at(const float* start) { return *reinterpret_cast<const Lanes*>(start); }

// `kinks` is null for a link without any.
__device__ inline Lanes message_of(const float* own, const float* partner, const float* kinks,
                                   const float* kink_weights, long long width) {
    Lanes message = lanes_at(own);
    message.add(1.0f, lanes_at(partner));
    for (int k = 0; kinks && k < KINK_COUNT; ++k) {
        message.add(kinks[k], lanes_at(kink_weights + k * width));
        message.add(fabsf(kinks[k]), lanes_at(kink_weights + (KINK_COUNT + k) * width));
    }
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) message.values[lane] = fmaxf(message.values[lane], 0.0f);
    return message;
}

__device__ inline float weight_of(float attention) {
    const float base = 0.5f * (attention + sqrtf(attention * attention + 4.0f));
    return (base * base) * (base * base);
}
