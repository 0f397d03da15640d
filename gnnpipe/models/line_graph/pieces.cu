#include "../../kernels/runtime/launch.cuh"

extern "C" __global__ void mark_touching(long long n, const long long* sources, const long long* targets,
                                         const bool* is_reached, bool* touches) {
    const long long edge = thread_item();
    if (edge < n) touches[edge] = is_reached[sources[edge]] || is_reached[targets[edge]];
}
