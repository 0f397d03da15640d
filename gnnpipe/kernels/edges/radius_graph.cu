#include "../runtime/launch.cuh"

#pragma constants LEAF_POINTS, ROW_BITS

__device__ inline long long first_point(long long cell, long long level, long long count) {
    return ((cell - (1LL << level)) * count) >> level;
}

__device__ inline long long bits_of(float value) { return __float_as_int(value); }

extern "C" __global__ void measure_cells(long long n, long long level, long long count, long long dims,
                                         const float* points, const long long* rows, float* boxes, int* axes,
                                         long long* lowest, long long* keys) {
    const long long item = thread_item();
    if (item >= n) return;
    const long long cell = n + item;
    const long long first = first_point(cell, level, count), end = first_point(cell + 1, level, count);
    float *low = boxes + 2 * cell * dims, *high = low + dims;
    int widest = 0;
    for (int axis = 0; axis < dims; ++axis) {
        float least = points[first * dims + axis], greatest = least;
        for (long long point = first; point < end; ++point) {
            least = min(least, points[point * dims + axis]);
            greatest = max(greatest, points[point * dims + axis]);
        }
        low[axis] = least;
        high[axis] = greatest;
        if (greatest - least > high[widest] - low[widest]) widest = axis;
    }
    long long lowest_row = rows[first];
    for (long long point = first; point < end; ++point) {
        lowest_row = min(lowest_row, rows[point]);
        const long long bits = bits_of(points[point * dims + widest]);
        keys[point] = (item << 32) + (bits >= 0 ? bits : -(bits & 0x7FFFFFFF));
    }
    axes[cell] = widest;
    lowest[cell] = lowest_row;
}

__device__ inline void replace_farthest(long long* heap, long long size, long long key) {
    long long place = 0;
    while (2 * place + 1 < size) {
        long long child = 2 * place + 1;
        if (child + 1 < size && heap[child + 1] > heap[child]) ++child;
        if (heap[child] <= key) break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = key;
}

// A point is a box whose two corners are one.
__device__ inline float box_distance(const float* query, const float* low, const float* high, long long dims) {
    float total = 0;
    for (long long axis = 0; axis < dims; ++axis) {
        const float gap = query[axis] - min(max(query[axis], low[axis]), high[axis]);
        total += gap * gap;
    }
    return total;
}

extern "C" __global__ void search_tree(long long n, const float* queries, const long long* own_rows, long long depth,
                                       long long count, long long dims, const float* points, const long long* rows,
                                       const float* boxes, const int* axes, const long long* lowest,
                                       float squared_radius, long long most, bool fills, long long* counts,
                                       const long long* starts, long long* found, long long* tried) {
    const long long query = thread_item();
    if (query >= n) return;
    tried[query] = 0;
    if (fills && counts[query] == 0) return;
    const float* here = queries + query * dims;
    long long* heap = fills ? found + starts[query] : found;
    long long bound = (bits_of(squared_radius) + 1) << ROW_BITS, seen = 0, cell = 1, pending = 0;
    for (long long slot = 0; fills && slot < counts[query]; ++slot) heap[slot] = bound;
    while (true) {
        const float* low = boxes + 2 * cell * dims;
        const bool is_near = (bits_of(box_distance(here, low, low + dims, dims)) << ROW_BITS) + lowest[cell] < bound;
        if (is_near && cell < (1LL << depth)) {
            cell = 2 * cell + (here[axes[cell]] > boxes[(4 * cell + 1) * dims + axes[cell]]);
            pending = 2 * pending + 1;
            continue;
        }
        if (is_near) tried[query] += LEAF_POINTS;
        const long long end = is_near ? first_point(cell + 1, depth, count) : 0;
        for (long long point = is_near ? first_point(cell, depth, count) : 0; point < end; ++point) {
            const float* there = points + point * dims;
            const long long key = (bits_of(box_distance(here, there, there, dims)) << ROW_BITS) + rows[point];
            if (key >= bound || rows[point] == own_rows[query]) continue;
            ++seen;
            if (fills) {
                replace_farthest(heap, counts[query], key);
                bound = heap[0];
            }
        }
        if (pending == 0 || (!fills && seen >= most)) break;
        for (; (pending & 1) == 0; pending >>= 1) cell >>= 1;
        cell ^= 1;
        pending ^= 1;
    }
    if (!fills) counts[query] = min(seen, most);
}

extern "C" __global__ void name_pairs(long long n, const long long* rows, const long long* starts, long long* found) {
    const long long query = thread_item();
    if (query >= n) return;
    for (long long slot = starts[query]; slot < starts[query + 1]; ++slot) {
        const long long other = found[slot] & 0xFFFFFFFFLL;
        found[slot] = min(rows[query], other) * n + max(rows[query], other);
    }
}

extern "C" __global__ void write_pairs(long long n, const long long* pairs, long long count, bool shuffles,
                                       long long* edge_index) {
    const long long edge = thread_item();
    if (edge >= n) return;
    const long long low = pairs[edge] / count, high = pairs[edge] % count;
    const long long mixed = (low * 1103515245 + high * 1664525) & 0x7FFFFFFF;
    const bool is_flipped = shuffles && ((((mixed ^ (mixed >> 15)) * 1540483477) >> 30) & 1);
    edge_index[edge] = is_flipped ? high : low;
    edge_index[n + edge] = is_flipped ? low : high;
}
