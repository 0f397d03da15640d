#pragma once

// np.searchsorted: the first of `count` ascending values that is not below `wanted`.
template <class Value> __device__ inline long long search_sorted(const Value* values, long long count, Value wanted) {
    long long low = 0, high = count;
    while (low < high) {
        const long long middle = (low + high) / 2;
        if (values[middle] < wanted) low = middle + 1;
        else high = middle;
    }
    return low;
}
