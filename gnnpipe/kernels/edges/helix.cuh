// helix.py, operation for operation: another order would round differently, and move edges across cuts.
#pragma once

#pragma constants TINY

// A row of `points`. The alignment lets one instruction load it.
struct alignas(16) Point {
    float x, y, z, r;
};

struct Helix {
    float curvature, arc, z0;
};

struct Dip {
    float slope, transverse_share;
};

__device__ inline Point point_at(const float* points, long long hit) {
    return reinterpret_cast<const Point*>(points)[hit];
}

__device__ inline float cosine_of(float sine) {
    const float squared = 1.0f - sine * sine;
    return sqrtf(squared > 0.0f ? squared : 0.0f);
}

__device__ inline float arc_length(float chord, float curvature) {
    return 3.0f * chord / (2.0f + cosine_of(0.5f * curvature * chord));
}

__device__ inline Helix helix(Point inner, Point outer) {
    const float dx = outer.x - inner.x, dy = outer.y - inner.y;
    const float chord = sqrtf(dx * dx + dy * dy) + TINY;
    const float curvature = 2.0f * (inner.x * dy - inner.y * dx) / (inner.r * outer.r * chord + TINY);
    const float arc = arc_length(chord, curvature);
    return {curvature, arc, inner.z - (outer.z - inner.z) * arc_length(inner.r, curvature) / arc};
}

__device__ inline Dip dip(float arc, float dz) {
    const float length = sqrtf(arc * arc + dz * dz);
    return {2.0f * dz / (length + arc), arc / length};
}

__device__ inline float compressed(float value) { return value / sqrtf(1.0f + fabsf(value)); }
