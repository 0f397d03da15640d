#include "launch.cuh"
#include "arrays.cuh"

extern "C" __global__ void bound_groups(long long n, const int* ordered, const long long* order, long long count,
                                        long long groups, long long* starts, int* members) {
    const long long item = thread_item();
    if (item < count) members[item] = (int)order[item];
    if (item <= groups) starts[item] = search_sorted(ordered, count, (int)item);
}
