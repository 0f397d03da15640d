#include "../runtime/launch.cuh"
#include "kalman.cuh"

using namespace fit;

#pragma constants UNCERTAIN

extern "C" __global__ void release_unfittable(long long n, const long long* starts, const long long* track_id,
                                              long long* released) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long track = track_id[hit];
    released[hit] = fittable(starts[track + 1] - starts[track]) ? track : 0;
}

extern "C" __global__ void make_claims(long long n, const long long* chosen, const long long* offsets,
                                       const long long* starts, const int* hits, const float* logits, const int* layer,
                                       const int* module, long long* claims, bool* dropped, bool* again) {
    const long long item = thread_item();
    if (item >= n) return;
    const long long track = chosen[item], first = offsets[item], last = offsets[item + 1];
    const long long middle = first + starts[track + 1] - starts[track];
    for (long long row = first; row < last; ++row) {
        const int hit = hits[row];
        const float logit = logits[row];
        if (fabsf(logit) < UNCERTAIN) again[track] = true;
        bool beaten = !(logit > 0.0f);
        for (long long other = first; other < last && !beaten; ++other) {
            const bool better = logits[other] > logit || (logits[other] == logit && other < row);
            if (better && layer[hits[other]] == layer[hit])
                beaten = module[hits[other]] == module[hit] || (row >= middle && other >= middle);
        }
        if (row < middle) dropped[hit] = beaten;
        else if (!beaten) atomicMax(claims + hit, ((long long)(clip(logit, 0.0, 1e3) * 65536.0) << 32) + track);
    }
}

extern "C" __global__ void settle_claims(long long n, const long long* claims, const bool* dropped,
                                         const long long* track_id, long long* moved, bool* again) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long before = track_id[hit];
    const long long after = claims[hit] != 0 ? claims[hit] & 0xFFFFFFFFLL : dropped[hit] ? 0 : before;
    moved[hit] = after;
    if (after != before) again[before] = true, again[after] = true;
}

extern "C" __global__ void accept_tracks(long long n, const long long* starts, const float* logits, long long min_hits,
                                         float min_logit, int* accepted) {
    const long long track = thread_item();
    if (track >= n) return;
    const long long count = starts[track + 1] - starts[track];
    accepted[track] = track > 0 && fittable(count) && count >= min_hits && logits[track] >= min_logit;
}

extern "C" __global__ void renumber_tracks(long long n, const long long* track_id, const long long* before,
                                           long long* labels) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long track = track_id[hit];
    labels[hit] = before[track + 1] > before[track] ? before[track + 1] : 0;
}
