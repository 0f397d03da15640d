#include "../runtime/launch.cuh"
#include "hit_search.cuh"

using namespace fit;

extern "C" __global__ void hit_bins(long long n, const float* points, const int* layer, const int* event,
                                    long long known, int* bins) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const double phi = azimuth(points[4 * hit], points[4 * hit + 1]);
    bins[hit] = (event[hit] * ((int)known + 1) + layer[hit]) * BINS + bin_of(phi) % BINS;
}
