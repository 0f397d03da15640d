#include "../runtime/launch.cuh"

#pragma constants NO_LAYER

extern "C" __global__ void find_nearest_layer(long long n, const float* x, const float* y, const float* z,
                                              const float* r, float axis_x, float axis_y, float axis_z,
                                              const float* extents, long long layer_count, float reach, int* layer) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const float along = axis_x * x[hit] + axis_y * y[hit] + axis_z * z[hit];
    int nearest = NO_LAYER;
    float least = reach;
    for (int each = 0; each < layer_count; ++each) {
        const float* extent = extents + 4 * each;
        const float off_r = fmaxf(extent[0] - r[hit], r[hit] - extent[1]);
        const float off_z = fmaxf(extent[2] - along, along - extent[3]);
        const float distance = fmaxf(fmaxf(off_r, off_z), 0.0f);
        if (distance < least) {
            nearest = each;
            least = distance;
        }
    }
    layer[hit] = nearest;
}
