#include "../runtime/launch.cuh"
#include "helix.cuh"
#include "../runtime/arrays.cuh"

#pragma constants HALF_TURN, PLANE_REACH

extern "C" __global__ void locate(long long n, const float* x, const float* y, const float* z, const float* r,
                                  const int* volume_id, const int* layer_id, const long long* known,
                                  long long known_count, float* points, int* layer) {
    const long long hit = thread_item();
    if (hit >= n) return;
    reinterpret_cast<Point*>(points)[hit] = {x[hit], y[hit], z[hit], r[hit]};
    const long long key = volume_id[hit] * (1LL << 32) + layer_id[hit];
    const long long position = search_sorted(known, known_count, key);
    layer[hit] = (int)(position == known_count || known[position] != key ? known_count : position);
}

__device__ inline float azimuth(float x, float y, float r) {
    float tangent = y / (r + fabsf(x) + TINY);
    for (int halving = 0; halving < 2; ++halving) tangent = tangent / (1.0f + sqrtf(1.0f + tangent * tangent));
    const float square = tangent * tangent;
    const float angle = 8.0f * tangent * (1.0f - square * (1.0f / 3.0f - square / 5.0f));
    return x >= 0.0f ? angle : (y >= 0.0f ? HALF_TURN : -HALF_TURN) - angle;
}

extern "C" __global__ void move_to_frame(long long n, const float* axes, float beam_x, float beam_y, bool is_planar,
                                         float* points, float* across) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const Point given = point_at(points, hit);
    const auto along = [&](const float* axis) { return axis[0] * given.x + axis[1] * given.y + axis[2] * given.z; };
    const float x = along(axes) - beam_x, y = along(axes + 3) - beam_y, r = sqrtf(x * x + y * y);
    reinterpret_cast<Point*>(points)[hit] = {x, y, along(axes + 6), r};
    across[hit] = is_planar ? fmaxf(-1.0f, fminf(x / PLANE_REACH, 1.0f)) : azimuth(x, y, r);
}
