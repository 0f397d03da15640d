// trajectory.py, operation for operation.
#pragma once
#include "helix.cuh"

#pragma constants HELIX, PLANAR_CHORD, NS_PER_MM, PER_METRE

struct Angles {
    float first, second, first_scale, second_scale;
};

__device__ inline Helix step(long long kind, Point inner, Point outer) {
    if (kind == HELIX) return helix(inner, outer);
    const float dx = outer.x - inner.x, dy = outer.y - inner.y;
    const float chord = sqrtf(dx * dx + dy * dy) + TINY;
    return {0.0f, chord, inner.z - (outer.z - inner.z) * ((inner.x * dx + inner.y * dy) / chord) / chord};
}

__device__ inline float chord_d0(Point inner, Point outer, float chord) {
    return fabsf(inner.x * (outer.y - inner.y) - inner.y * (outer.x - inner.x)) / chord;
}

__device__ inline float slope(float first, float second, float dz) { return (second - first) / (fabsf(dz) + TINY); }

__device__ inline float delay(long long kind, float dt, float arc, float dz) {
    return (kind == PLANAR_CHORD ? fabsf(dt) : dt) - NS_PER_MM * sqrtf(arc * arc + dz * dz);
}

__device__ inline Angles bearing(long long kind, bool at_target, Point inner, Point outer) {
    const auto [curvature, arc, z0] = step(kind, inner, outer);
    const float dx = outer.x - inner.x, dy = outer.y - inner.y, dz = outer.z - inner.z;
    const auto [dip_angle, transverse_share] = dip(arc, dz);
    const Point at = at_target ? outer : inner;
    if (kind == HELIX) return {dip_angle, 0.5f * curvature * at.r, curvature * transverse_share, curvature};
    if (kind == PLANAR_CHORD) {
        return {dip(fabsf(dz) + TINY, dx).slope, dip(fabsf(dz) + TINY, dy).slope, transverse_share, transverse_share};
    }
    const float direction = dip(fabsf(at.x * dx + at.y * dy) + TINY, at.x * dy - at.y * dx).slope;
    return {dip_angle, direction, transverse_share, PER_METRE * arc};
}
