#include "../runtime/launch.cuh"
#include "shapes.cuh"

extern "C" __global__ void pack_shapes(long long n, const float* u_x, const float* u_y, const float* u_z,
                                       const float* v_x, const float* v_y, const float* v_z, const float* size_u,
                                       const float* size_v, const int* layer, const float* response, float* shapes) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const Vector u = {u_x[hit], u_y[hit], u_z[hit]}, v = {v_x[hit], v_y[hit], v_z[hit]};
    const Vector cross = {u.y * v.z - u.z * v.y, u.z * v.x - u.x * v.z, u.x * v.y - u.y * v.x};
    const float length = sqrtf(cross.x * cross.x + cross.y * cross.y + cross.z * cross.z) + TINY;
    const Vector w = {cross.x / length, cross.y / length, cross.z / length};
    const float depth = response[2 * layer[hit]], drift = response[2 * layer[hit] + 1];
    reinterpret_cast<Shape*>(shapes)[hit] = {
        {depth * u.x - drift * w.x, depth * u.y - drift * w.y, depth * u.z - drift * w.z},
        {depth * v.x, depth * v.y, depth * v.z},
        {size_u[hit], size_v[hit]},
        w,
    };
}

extern "C" __global__ void measure_residuals(long long n, long long kind, const long long* sources,
                                             const long long* targets, const float* points, const float* shapes,
                                             float* residuals) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long source = sources[edge], target = targets[edge];
    const Point inner = point_at(points, source), outer = point_at(points, target);
    reinterpret_cast<Residuals*>(residuals)[edge] =
        edge_residuals(inner, outer, shape_at(shapes, source), shape_at(shapes, target), step(kind, inner, outer));
}
