#include "../runtime/launch.cuh"
#include "../runtime/arrays.cuh"

#pragma constants NARROW_FLOAT, WIDE_INTEGER, WIDE_FLOAT

extern "C" __global__ void number_events(long long n, const long long* starts, long long events, int* event) {
    const long long hit = thread_item();
    if (hit < n) event[hit] = (int)search_sorted(starts, events, hit + 1) - 1;
}

__device__ inline long long ordered(long long bits, long long largest, long long infinity) {
    const long long magnitude = bits & largest;
    return magnitude > infinity ? largest : bits >= 0 ? magnitude : -magnitude;
}

extern "C" __global__ void describe_hits(long long n, const float* x, const float* y, const int* event,
                                         const int* volume, const int* layer, long long per_event, long long per_volume,
                                         long long per_layer, long long lowest, float* r, float* phi, long long* keys) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const double wide_x = x[hit] + 0.0, wide_y = y[hit] + 0.0;
    r[hit] = (float)sqrt(wide_x * wide_x + wide_y * wide_y);
    phi[hit] = (float)atan2(wide_y, wide_x);
    const long long place = event[hit] * per_event + volume[hit] * per_volume + layer[hit] * per_layer - lowest;
    keys[hit] = (place << 32) + ordered(__float_as_int(phi[hit]), 0x7FFFFFFF, 0x7F800000);
}

struct Tables {
    const int* narrow;
    const long long* wide;
    long long pitch;
    const long long* layout;
    long long columns;

    __device__ long long kind(long long column) const { return layout[2 * column + 1]; }

    __device__ long long bits(long long column, long long hit) const {
        const long long at = layout[2 * column] * pitch + hit;
        return kind(column) < WIDE_INTEGER ? narrow[at] : wide[at];
    }

    __device__ long long value(long long column, long long hit) const {
        const long long word = bits(column, hit);
        if (kind(column) == NARROW_FLOAT) return ordered(word, 0x7FFFFFFF, 0x7F800000);
        return kind(column) == WIDE_FLOAT ? ordered(word, 0x7FFFFFFFFFFFFFFFLL, 0x7FF0000000000000LL) : word;
    }

    __device__ bool precedes(long long one, long long other) const {
        for (long long column = 0; column < columns; ++column) {
            const long long first = value(column, one), second = value(column, other);
            if (first != second) return first < second;
        }
        return one < other;
    }
};

extern "C" __global__ void break_ties(long long n, const long long* keys, const int* narrow, const long long* wide,
                                      long long pitch, const long long* layout, long long columns, long long* order) {
    const long long first = thread_item();
    if (first + 1 >= n || keys[first + 1] != keys[first] || (first > 0 && keys[first - 1] == keys[first])) return;
    const Tables tables = {narrow, wide, pitch, layout, columns};
    const long long stop = first + search_sorted(keys + first, n - first, keys[first] + 1);
    for (long long gap = stop - first; gap > 1;) {
        gap = gap / 3 | 1;
        for (long long slot = first + gap; slot < stop; ++slot) {
            const long long hit = order[slot];
            long long at = slot;
            for (; at - gap >= first && tables.precedes(hit, order[at - gap]); at -= gap) order[at] = order[at - gap];
            order[at] = hit;
        }
    }
}

extern "C" __global__ void gather_columns(long long n, const long long* order, const int* narrow, const long long* wide,
                                          long long pitch, const long long* layout, long long columns, int* new_narrow,
                                          long long* new_wide) {
    const long long slot = thread_item();
    if (slot >= n) return;
    const Tables tables = {narrow, wide, pitch, layout, columns};
    long long narrow_row = 0, wide_row = 0;
    for (long long column = 0; column < columns; ++column) {
        const long long bits = tables.value(column, order[slot]) == 0 ? 0 : tables.bits(column, order[slot]);
        if (tables.kind(column) < WIDE_INTEGER) new_narrow[narrow_row++ * pitch + slot] = (int)bits;
        else new_wide[wide_row++ * pitch + slot] = bits;
    }
}
