// One thread an edge, or a hit. All the threads of a warp read the same weight at once, which costs one load.
// The source is compiled for each WIDTH. Its loops are then unrolled, so that a thread's rows stay in registers.
#include "../../kernels/runtime/launch.cuh"
#include "../../kernels/network/attention.cuh"

#pragma constants INPUT_COUNT, PARTNER, FROM_RIVALS, OWN, FROM_TRIPLETS, HIDDEN, UPDATE
#pragma constants RIVAL_FOCUS, OWN_BIAS, TRIPLET_FOCUS, HIDDEN_BIAS, KINKS, KINK_ROWS

#ifndef WIDTH
#define WIDTH 32
#endif
constexpr int GROUPS = WIDTH / LANES, MATRIX = WIDTH * WIDTH;
constexpr int UNROLLED = WIDTH <= 64 ? 64 : 1;  // Wider rows would not fit the registers anyway.

template <int Groups> struct RowOf {
    Lanes groups[Groups];

    __device__ float at(int column) const { return groups[column / LANES].values[column % LANES]; }
};
using Row = RowOf<GROUPS>;

__device__ __forceinline__ Row row_at(const float* table, long long row) {
    return reinterpret_cast<const Row*>(table)[row];
}

__device__ __forceinline__ void put(float* table, long long row, const Row& values) {
    reinterpret_cast<Row*>(table)[row] = values;
}

__device__ __forceinline__ void add(Row& sum, float factor, const Row& row) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) sum.groups[group].add(factor, row.groups[group]);
}

// base + row @ weights
template <int Groups>
__device__ __forceinline__ Row product(Row base, const RowOf<Groups>& row, const float* __restrict__ weights) {
#pragma unroll UNROLLED
    for (int k = 0; k < Groups * LANES; ++k) add(base, row.at(k), row_at(weights, k));
    return base;
}

__device__ __forceinline__ Row rectified(Row row) {
#pragma unroll
    for (int column = 0; column < WIDTH; ++column) {
        row.groups[column / LANES].values[column % LANES] = fmaxf(row.at(column), 0.0f);
    }
    return row;
}

__device__ __forceinline__ float dot(const Row& row, const float* weights) {
    float sum = 0.0f;
#pragma unroll
    for (int column = 0; column < WIDTH; ++column) sum = fmaf(row.at(column), weights[column], sum);
    return sum;
}

// `starts` points at this row's. `kinks` is null for links without any.
__device__ __forceinline__ Row attend(const Row& own, const float* partner, const long long* starts,
                                      const int* partners, const float* kinks, const float* kink_weights,
                                      const float* focus) {
    Row heard = {}, mean = {};
    float norm = 1.0f;
#pragma unroll 1
    for (long long link = starts[0]; link < starts[1]; ++link) {
        Row message = row_at(partner, partners[link]);
        if (kinks) add(message, 1.0f, own);
#pragma unroll 1
        for (int k = 0; kinks && k < KINK_COUNT; ++k) {
            const float kink = kinks[link * KINK_COUNT + k];
            add(message, kink, row_at(kink_weights, k));
            add(message, fabsf(kink), row_at(kink_weights, KINK_COUNT + k));
        }
        message = rectified(message);
        const float weight = weight_of(dot(message, focus));
        norm += weight;
        add(heard, weight, message);
    }
    add(mean, 1.0f / norm, heard);
    return mean;
}

extern "C" __global__ void embed_edges(long long n, const float* zero, const float* inputs, const int* pairs,
                                       const float* mean, const float* scale, const float* encode,
                                       const float* pair_bias, const float* embed, float* state) {
    const long long edge = thread_item();
    if (edge >= n) return;
    auto scaled = reinterpret_cast<const RowOf<INPUT_COUNT / LANES>*>(inputs)[edge];
#pragma unroll
    for (int k = 0; k < INPUT_COUNT; ++k) {
        scaled.groups[k / LANES].values[k % LANES] = (scaled.at(k) - mean[k]) / scale[k];
    }
    put(state, edge, product({}, rectified(product(row_at(pair_bias, pairs[edge]), scaled, encode)), embed));
}

// The first threads take the edges, and the others the hits at either end.
extern "C" __global__ void prepare_round(long long n, long long edge_count, long long hit_count, const float* state,
                                         const float* matrices, const float* vectors, const long long* starts_0,
                                         const int* edges_0, float* partner_0, float* pooled_0,
                                         const long long* starts_1, const int* edges_1, float* partner_1,
                                         float* pooled_1) {
    const long long item = thread_item();
    if (item >= n) return;
    if (item < edge_count) {
        const Row mine = row_at(state, item);
#pragma unroll 1
        for (int end = 0; end < 2; ++end) {
            put(end ? partner_1 : partner_0, item, product({}, mine, matrices + (PARTNER + end) * MATRIX));
        }
        return;
    }
    const int end = item - edge_count >= hit_count;
    const long long hit = item - edge_count - end * hit_count, *starts = (end ? starts_1 : starts_0) + hit;
    if (starts[0] == starts[1]) return;
    const float* focus = vectors + (RIVAL_FOCUS + end) * WIDTH;
    const Row heard = attend({}, state, starts, end ? edges_1 : edges_0, nullptr, nullptr, focus);
    put(end ? pooled_1 : pooled_0, hit, product({}, heard, matrices + (FROM_RIVALS + end) * MATRIX));
}

extern "C" __global__ void update_edges(long long n, float* state, const float* matrices, const float* vectors,
                                        const long long* sources, const float* rivals_0, const float* partner_0,
                                        const long long* starts_0, const int* links_0, const float* kinks_0,
                                        const long long* targets, const float* rivals_1, const float* partner_1,
                                        const long long* starts_1, const int* links_1, const float* kinks_1) {
    const long long edge = thread_item();
    if (edge >= n) return;
    Row hidden = row_at(vectors, HIDDEN_BIAS);
#pragma unroll 1
    for (int end = 0; end < 2; ++end) {
        const Row own = product(row_at(vectors, OWN_BIAS + end), row_at(state, edge), matrices + (OWN + end) * MATRIX);
        const Row heard = attend(own, end ? partner_1 : partner_0, (end ? starts_1 : starts_0) + edge,
                                 end ? links_1 : links_0, end ? kinks_1 : kinks_0,
                                 vectors + (KINKS + end * KINK_ROWS) * WIDTH, vectors + (TRIPLET_FOCUS + end) * WIDTH);
        hidden = product(hidden, heard, matrices + (FROM_TRIPLETS + end) * MATRIX);
        add(hidden, 1.0f, end ? row_at(rivals_1, targets[edge]) : row_at(rivals_0, sources[edge]));
    }
    const Row mine = row_at(state, edge);
    hidden = rectified(product(hidden, mine, matrices + HIDDEN * MATRIX));
    put(state, edge, product(mine, hidden, matrices + UPDATE * MATRIX));
}

extern "C" __global__ void read_logits(long long n, const float* state, const float* decode, const float* bias,
                                       const float* logit, const float* offset, float* out) {
    const long long edge = thread_item();
    if (edge < n) out[edge] = dot(rectified(product(row_at(bias, 0), row_at(state, edge), decode)), logit) + *offset;
}
