#include "../runtime/launch.cuh"
#include "helix.cuh"
#include "../runtime/arrays.cuh"

extern "C" __global__ void locate(long long n, const float* x, const float* y, const float* z, const float* r,
                                  const int* volume_id, const int* layer_id, const long long* known,
                                  long long known_count, float* points, int* layer, int* unknown) {
    const long long hit = thread_item();
    if (hit >= n) return;
    reinterpret_cast<Point*>(points)[hit] = {x[hit], y[hit], z[hit], r[hit]};
    const long long key = volume_id[hit] * (1LL << 32) + layer_id[hit];
    long long position = search_sorted(known, known_count, key);
    if (position == known_count || known[position] != key) {
        position = known_count;
        atomicAdd(unknown, 1);
    }
    layer[hit] = (int)position;
}
