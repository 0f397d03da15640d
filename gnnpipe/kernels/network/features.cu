#include "../runtime/launch.cuh"
#include "../edges/shapes.cuh"

#pragma constants INPUT_COUNT, FARTHEST_Z0, PER_PERCENT

// A row of `inputs`. It is built in registers, and the alignment lets it be stored four values at a time.
struct alignas(16) Inputs {
    float values[INPUT_COUNT];
};

__device__ inline float crowding(const long long* starts, long long row) {
    return sqrtf(sqrtf((float)(starts[row + 1] - starts[row])));
}

__device__ inline void describe_chord(long long kind, Point inner, Point outer, float chord, Inputs& row) {
    const float dz = outer.z - inner.z, length = sqrtf(chord * chord + dz * dz), d0 = chord_d0(inner, outer, chord);
    row.values[5] = sqrtf(d0);
    row.values[6] = sqrtf(sqrtf(d0));
    row.values[7] = compressed(PER_PERCENT * (outer.r - inner.r) / length);
    row.values[17] = sqrtf(length);
    if (kind != PLANAR_CHORD) return;
    const float slope_x = slope(inner.x, outer.x, dz), slope_y = slope(inner.y, outer.y, dz);
    row.values[8] = compressed(PER_PERCENT * slope_x);
    row.values[16] = compressed(PER_PERCENT * slope_y);
    row.values[22] = compressed(inner.x - inner.z * slope_x);
    row.values[23] = compressed(inner.y - inner.z * slope_y);
    row.values[24] = inner.x;
    row.values[25] = inner.y;
}

extern "C" __global__ void describe_edges(long long n, long long kind, const long long* sources,
                                          const long long* targets, const float* points, const float* time,
                                          float time_scale, const float* shapes, const int* layer,
                                          const int* pair_of, long long layer_count, const long long* inward,
                                          const long long* outward, const long long* leaving,
                                          const long long* arriving, float* inputs, int* pairs) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long source = sources[edge], target = targets[edge];
    const Point inner = point_at(points, source), outer = point_at(points, target);
    const Shape ends[2] = {shape_at(shapes, source), shape_at(shapes, target)};
    const Helix path = step(kind, inner, outer);
    const float z0 = kind == HELIX ? path.z0 : fmaxf(-FARTHEST_Z0, fminf(path.z0, FARTHEST_Z0));
    const auto [dip_angle, transverse_share] = dip(path.arc, outer.z - inner.z);
    const float bend = fabsf(path.curvature);
    const float side = outer.z > inner.z || (outer.z == inner.z && inner.z >= 0.0f) ? 1.0f : -1.0f;
    pairs[edge] = pair_of[layer[source] * layer_count + layer[target]];

    Inputs row;
    row.values[0] = sqrtf(inner.r);
    row.values[1] = sqrtf(outer.r);
    row.values[2] = side * inner.z;
    row.values[3] = side * outer.z;
    row.values[4] = sqrtf(path.arc);
    row.values[5] = bend;
    row.values[6] = sqrtf(sqrtf(bend));
    row.values[7] = sqrtf(bend * transverse_share);
    row.values[8] = fabsf(dip_angle);
    row.values[9] = sqrtf(transverse_share);
    row.values[10] = compressed(side * z0);
    row.values[11] = sqrtf(fabsf(z0));
    row.values[12] = crowding(inward, edge);
    row.values[13] = crowding(outward, edge);
    row.values[14] = crowding(leaving, source);
    row.values[15] = crowding(arriving, target);
    row.values[16] = inner.r / (inner.r + outer.r + TINY);
    row.values[17] = bend * outer.r;
    const Residuals residuals = edge_residuals(inner, outer, ends[0], ends[1], path);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
        const float value = compressed(residuals.values[column]);
        row.values[18 + column] = value;
        row.values[22 + column] = fabsf(value);
        row.values[26 + column] = sqrtf(sqrtf(fabsf(ends[column / 2].size[column % 2])));
    }
    if (time_scale > 0.0f) {
        const float dt = time[target] - time[source], dz = outer.z - inner.z;
        row.values[30] = compressed(compressed(delay(kind, dt, path.arc, dz) / time_scale));
        row.values[31] = compressed(compressed(dt / (NS_PER_MM * sqrtf(path.arc * path.arc + dz * dz))));
    } else {
        row.values[30] = ends[0].size[0] > 0.0f;
        row.values[31] = ends[1].size[0] > 0.0f;
    }
    if (kind != HELIX) describe_chord(kind, inner, outer, path.arc, row);
    reinterpret_cast<Inputs*>(inputs)[edge] = row;
}
