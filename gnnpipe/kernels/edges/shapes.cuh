#pragma once
#include "trajectory.cuh"

#pragma constants SPREAD, LONGEST

struct Vector {
    float x, y, z;
};

// A row of `shapes`.
struct Shape {
    Vector u, v;
    float size[2];
    Vector normal;
};

// In u and in v at the source, then at the target.
struct Residuals {
    float values[4];
};

__device__ inline const Shape& shape_at(const float* shapes, long long hit) {
    return reinterpret_cast<const Shape*>(shapes)[hit];
}

__device__ inline float along(Vector axis, Vector direction) {
    return fabsf(axis.x * direction.x + axis.y * direction.y + axis.z * direction.z);
}

__device__ inline float residual(const Shape& shape, int axis, Vector direction) {
    if (shape.size[0] <= 0.0f) return 0.0f;
    const float slant = along(axis == 0 ? shape.u : shape.v, direction) / (along(shape.normal, direction) + TINY);
    const float extent = LONGEST < slant ? LONGEST : slant;
    return (shape.size[axis] - 1.0f - extent) / (1.0f + SPREAD * extent);
}

__device__ inline Residuals edge_residuals(Point inner, Point outer, const Shape& source, const Shape& target,
                                           Helix path) {
    const float dx = outer.x - inner.x, dy = outer.y - inner.y;
    const float chord = sqrtf(dx * dx + dy * dy) + TINY;
    const float dz = (outer.z - inner.z) * chord / path.arc;
    const float sine = 0.5f * path.curvature * chord, cosine = cosine_of(sine);
    const Vector leaving = {cosine * dx + sine * dy, cosine * dy - sine * dx, dz};
    const Vector arriving = {cosine * dx - sine * dy, cosine * dy + sine * dx, dz};
    return {{residual(source, 0, leaving), residual(source, 1, leaving), residual(target, 0, arriving),
             residual(target, 1, arriving)}};
}
