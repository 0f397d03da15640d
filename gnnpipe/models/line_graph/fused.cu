// One thread an edge, or a hit. All the threads of a warp read the same weight at once, which costs one load.
// `scratch` and `cursor` are for CPU threads.
#include "../../kernels/runtime/launch.cuh"
#include "../../kernels/network/attention.cuh"

#pragma constants WIDEST_TWIN, INPUT_COUNT

struct alignas(16) Row {
    float values[WIDEST_TWIN];
};

__device__ inline void put(float* start, Lanes lanes) { *reinterpret_cast<Lanes*>(start) = lanes; }

// out = base + row @ weights. `base` may be `out`.
__device__ inline void product(float* out, const float* base, const float* row, const float* weights, long long depth,
                               long long width, bool rectify) {
    for (long long column = 0; column < width; column += LANES) {
        Lanes sum = lanes_at(base + column);
        for (long long k = 0; k < depth; ++k) sum.add(row[k], lanes_at(weights + k * width + column));
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
            if (rectify) sum.values[lane] = fmaxf(sum.values[lane], 0.0f);
        }
        put(out + column, sum);
    }
}

// `starts` points at this row's. `kinks` is null for links without any.
__device__ inline void attend(const float* own, const float* partner, const long long* starts, const int* partners,
                              const float* kinks, const float* kink_weights, const float* focus, long long width,
                              float* heard) {
    Row message;
    float norm = 1.0f;
    for (long long column = 0; column < width; ++column) heard[column] = 0.0f;
    for (long long link = starts[0]; link < starts[1]; ++link) {
        const float* theirs = partner + partners[link] * width;
        const float* kink = kinks ? kinks + link * KINK_COUNT : nullptr;
        for (long long column = 0; column < width; column += LANES) {
            put(message.values + column, message_of(own + column, theirs + column, kink, kink_weights + column, width));
        }
        float attention = 0.0f;
        for (long long column = 0; column < width; ++column) {
            attention = fmaf(message.values[column], focus[column], attention);
        }
        const float weight = weight_of(attention);
        norm += weight;
        for (long long column = 0; column < width; ++column) {
            heard[column] = fmaf(weight, message.values[column], heard[column]);
        }
    }
    for (long long column = 0; column < width; ++column) heard[column] *= 1.0f / norm;
}

struct Side {
    const long long* hits;
    const float *rivals, *partner;
    const long long* starts;
    const int* partners;
    const float *kinks, *weights;
};

// `weights` stacks: own, from_triplets, own_bias, focus, kinks.
__device__ inline void listen(float* hidden, const float* base, const float* mine, long long edge, long long width,
                              Side side) {
    const float *from_triplets = side.weights + width * width, *own_bias = from_triplets + width * width;
    const float *focus = own_bias + width, *kink_weights = focus + width;
    Row own, heard;
    product(own.values, own_bias, mine, side.weights, width, width, false);
    attend(own.values, side.partner, side.starts + edge, side.partners, side.kinks, kink_weights, focus, width,
           heard.values);
    product(hidden, base, heard.values, from_triplets, width, width, false);
    const float* rivals = side.rivals + side.hits[edge] * width;
    for (long long column = 0; column < width; ++column) hidden[column] += rivals[column];
}

extern "C" __global__ void embed_edges(long long n, long long width, const float* scratch, const long long* cursor,
                                       const float* zero, const float* inputs, const int* pairs, const float* mean,
                                       const float* scale, const float* encode, const float* pair_bias,
                                       const float* embed, float* state) {
    const long long edge = thread_item();
    if (edge >= n) return;
    float scaled[INPUT_COUNT];
    for (int k = 0; k < INPUT_COUNT; ++k) scaled[k] = (inputs[edge * INPUT_COUNT + k] - mean[k]) / scale[k];
    Row hidden;
    product(hidden.values, pair_bias + pairs[edge] * width, scaled, encode, INPUT_COUNT, width, true);
    product(state + edge * width, zero, hidden.values, embed, width, width, false);
}

extern "C" __global__ void project_edges(long long n, long long width, const float* zero, const float* state,
                                         const float* weights_0, float* partner_0, const float* weights_1,
                                         float* partner_1) {
    const long long edge = thread_item();
    if (edge >= n) return;
    product(partner_0 + edge * width, zero, state + edge * width, weights_0, width, width, false);
    product(partner_1 + edge * width, zero, state + edge * width, weights_1, width, width, false);
}

extern "C" __global__ void pool_rivals(long long n, long long width, const float* scratch, const long long* cursor,
                                       const float* zero, const float* state, const long long* hits,
                                       const long long* starts, const int* edges, const float* no_kinks,
                                       const float* focus, const float* weights, float* pooled) {
    const long long row = thread_item();
    if (row >= n) return;
    Row heard;
    attend(zero, state, starts + row, edges, nullptr, zero, focus, width, heard.values);
    product(pooled + hits[row] * width, zero, heard.values, weights, width, width, false);
}

extern "C" __global__ void update_edges(long long n, long long width, const float* scratch, const long long* cursor,
                                        float* state, const float* hidden_weights, const float* hidden_bias,
                                        const float* update,
                                        const long long* sources, const float* rivals_0, const float* partner_0,
                                        const long long* starts_0, const int* links_0, const float* kinks_0,
                                        const float* side_0, const long long* targets, const float* rivals_1,
                                        const float* partner_1, const long long* starts_1, const int* links_1,
                                        const float* kinks_1, const float* side_1) {
    const long long edge = thread_item();
    if (edge >= n) return;
    float* mine = state + edge * width;
    Row row;
    float* hidden = row.values;
    listen(hidden, hidden_bias, mine, edge, width, {sources, rivals_0, partner_0, starts_0, links_0, kinks_0, side_0});
    listen(hidden, hidden, mine, edge, width, {targets, rivals_1, partner_1, starts_1, links_1, kinks_1, side_1});
    product(hidden, hidden, mine, hidden_weights, width, width, true);
    product(mine, mine, hidden, update, width, width, false);
}

extern "C" __global__ void read_logits(long long n, long long width, const float* scratch, const long long* cursor,
                                       const float* state, const float* decode, const float* bias, const float* logit,
                                       const float* offset, float* out) {
    const long long edge = thread_item();
    if (edge >= n) return;
    Row hidden;
    product(hidden.values, bias, state + edge * width, decode, width, width, true);
    float sum = 0.0f;
    for (long long column = 0; column < width; ++column) sum = fmaf(hidden.values[column], logit[column], sum);
    out[edge] = sum + *offset;
}
