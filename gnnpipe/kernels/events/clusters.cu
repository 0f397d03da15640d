#include "../runtime/launch.cuh"
#include "../runtime/arrays.cuh"

#pragma constants AXIS_COLUMNS

__device__ inline long long place_of(const long long* keys, long long start, long long stop, long long key) {
    if (start == stop) return -1;
    long long at = (long long)(start + (unsigned long long)key - keys[start]);  // Unsigned numbers may wrap round.
    if (!(start <= at && at < stop && keys[at] == key)) at = start + search_sorted(keys + start, stop - start, key);
    return at < stop && keys[at] == key ? at : -1;
}

extern "C" __global__ void span_cells(long long n, const long long* owner, const int* ch0, const int* ch1,
                                      const long long* cell_starts, const long long* starts, long long events,
                                      const long long* hit_id, int* spans) {
    const long long first = thread_item();
    if (first >= n) return;
    const long long event = search_sorted(cell_starts, events, first + 1) - 1;
    if (first > cell_starts[event] && owner[first - 1] == owner[first]) return;
    const long long hit = place_of(hit_id, starts[event], starts[event + 1], owner[first]);
    if (hit < 0) return;
    int high0 = ch0[first], high1 = ch1[first], low0 = high0, low1 = high1;
    for (long long cell = first + 1; cell < cell_starts[event + 1] && owner[cell] == owner[first]; ++cell) {
        high0 = max(high0, ch0[cell]), high1 = max(high1, ch1[cell]);
        low0 = min(low0, ch0[cell]), low1 = min(low1, ch1[cell]);
    }
    atomicMax(spans + 4 * hit, high0);
    atomicMax(spans + 4 * hit + 1, high1);
    atomicMax(spans + 4 * hit + 2, ~low0);
    atomicMax(spans + 4 * hit + 3, ~low1);
}

extern "C" __global__ void write_shapes(long long n, const int* spans, const int* volume_id, const int* layer_id,
                                        const int* module_id, const long long* layers, long long layer_count,
                                        const long long* first_module, const long long* modules, const float* axes,
                                        long long pitch, float* shapes) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long layer = place_of(layers, 0, layer_count, volume_id[hit] * (1LL << 32) + layer_id[hit]);
    const long long size_u = 2LL + spans[4 * hit] + spans[4 * hit + 2];
    const long long size_v = 2LL + spans[4 * hit + 1] + spans[4 * hit + 3];
    long long module = -1;
    if (layer >= 0 && size_u > 0) {
        module = place_of(modules, first_module[layer], first_module[layer + 1], module_id[hit]);
    }
    for (int column = 0; column < AXIS_COLUMNS; ++column) {
        shapes[column * pitch + hit] = module >= 0 ? axes[module * AXIS_COLUMNS + column] : 0.0f;
    }
    shapes[AXIS_COLUMNS * pitch + hit] = module >= 0 ? (float)size_u : 0.0f;
    shapes[(AXIS_COLUMNS + 1) * pitch + hit] = module >= 0 ? (float)size_v : 0.0f;
}
