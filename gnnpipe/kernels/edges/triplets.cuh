#pragma once
#include "trajectory.cuh"

struct Angle {
    float value, variance;
};

// A column of a [4,stride] table.
struct Bearing {
    Angle dip, direction;
};

__device__ inline Bearing bearing_at(const float* table, long long stride, long long slot) {
    return {{table[slot], table[2 * stride + slot]}, {table[stride + slot], table[3 * stride + slot]}};
}

// A chi2, as a numerator and a denominator.
struct Chi2 {
    float scaled, scale;
};

__device__ inline Chi2 scaled_chi2(Bearing own, Bearing other) {
    const float dip_kink = other.dip.value - own.dip.value, turn = other.direction.value - own.direction.value;
    const float dip_variance = other.dip.variance + own.dip.variance;
    const float turn_variance = other.direction.variance + own.direction.variance;
    return {dip_kink * dip_kink * turn_variance + turn * turn * dip_variance, dip_variance * turn_variance};
}

__device__ inline bool passes(Bearing own, Bearing other, float max_chi2) {
    const Chi2 chi2 = scaled_chi2(own, other);
    return chi2.scaled <= chi2.scale * max_chi2;
}
