#include "../runtime/launch.cuh"
#include "hit_search.cuh"

using namespace fit;

extern "C" __global__ void hit_bins(long long n, const float* points, const int* layer, int* bins) {
    const long long hit = thread_item();
    if (hit < n) bins[hit] = layer[hit] * BINS + bin_of(azimuth(points[4 * hit], points[4 * hit + 1])) % BINS;
}
