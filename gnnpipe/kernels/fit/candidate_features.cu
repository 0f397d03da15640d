#include "../runtime/launch.cuh"
#include "propagation.cuh"
#include "../edges/shapes.cuh"
#include "candidates.cuh"

using namespace fit;

#pragma constants TRACK_INPUTS, OWN_INPUTS, MATE_INPUTS, OWNER_INPUTS, INPUT_WIDTH, NO_RIVAL

struct Described {
    const long long *starts, *track_id;
    const int *members, *layer, *module, *counts, *candidates;
    const float *points, *hit_fits, *summaries;
};

__device__ inline void describe_mates(const Described& s, long long hit, long long track, bool barrel, float* target) {
    double mates = 0.0, shares_module = 0.0, worst = 0.0, depth = 0.0, distance2 = 0.0;
    const Point own = point_at(s.points, hit);
    for (long long slot = s.starts[track]; slot < s.starts[track + 1]; ++slot) {
        const long long mate = s.members[slot];
        if (mate == hit || s.layer[mate] != s.layer[hit]) continue;
        const Point other = point_at(s.points, mate);
        const double dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
        if (mates == 0.0 || dx * dx + dy * dy + dz * dz < distance2) {
            distance2 = dx * dx + dy * dy + dz * dz;
            depth = fabs(barrel ? (double)(other.r - own.r) : dz);
        }
        mates += 1.0, worst = greater(worst, s.hit_fits[mate * HIT_FIT_WIDTH + FIT]);
        if (s.module[mate] == s.module[hit]) shares_module = 1.0;
    }
    store(target, {mates > 0.0 ? 1.0 : 0.0, mates, shares_module, worst, plain_log(1.0 + 4.0 * depth),
                   plain_log(1.0 + sqrt(distance2))});
}

__device__ inline void describe_owner(const Described& s, long long hit, long long track, float* target) {
    const long long owner = s.track_id[hit];
    if (owner == 0 || owner == track) {
        for (int place = 0; place < OWNER_INPUTS; ++place) target[place] = 0.0f;
        return;
    }
    const long long size = s.starts[owner + 1] - s.starts[owner], own_size = s.starts[track + 1] - s.starts[track];
    double wanted = 0.0, doubled = 0.0;
    for (int place = 0; place < s.counts[track]; ++place)
        wanted += s.track_id[s.candidates[track * MOST_CANDIDATES + place]] == owner ? 1.0 : 0.0;
    for (long long slot = s.starts[owner]; slot < s.starts[owner + 1]; ++slot) {
        bool shared = false;
        for (long long own = s.starts[track]; own < s.starts[track + 1]; ++own)
            shared |= s.layer[s.members[own]] == s.layer[s.members[slot]];
        doubled += shared ? 1.0 : 0.0;
    }
    const bool outranks = own_size > size || (own_size == size && track < owner);
    const float *summary = s.summaries + owner * SUMMARY_WIDTH, *fit_row = s.hit_fits + hit * HIT_FIT_WIDTH;
    store(target, {1.0, outranks ? 1.0 : -1.0, summary[SIZE], summary[TRACK_FIT], fit_row[FIT], fit_row[AREA], wanted,
                   wanted / size, doubled / size});
}

extern "C" __global__ void candidate_inputs(long long n, const long long* chosen, const long long* offsets,
                                            const long long* starts, const int* members, const long long* track_id,
                                            const float* points, const int* layer, const int* module,
                                            const float* shapes, long long hit_count, const double* layers,
                                            const float* hit_fits, const float* summaries, const int* counts,
                                            const int* candidates, int* hits, float* inputs) {
    const long long item = thread_item();
    if (item >= n) return;
    const Described all = {starts, track_id, members, layer, module, counts, candidates, points, hit_fits, summaries};
    const long long track = chosen[item], first = starts[track], count = starts[track + 1] - first;
    const long long base = hit_count + track * MOST_CANDIDATES;
    const int* wanted = candidates + track * MOST_CANDIDATES;
    for (long long place = 0; place < offsets[item + 1] - offsets[item]; ++place) {
        const long long row = offsets[item] + place;
        const int hit = place < count ? members[first + place] : wanted[place - count];
        const long long fit_row = place < count ? hit : base + place - count;
        hits[row] = hit;
        float* target = inputs + row * INPUT_WIDTH;
        for (int each = 0; each < HIT_FIT_WIDTH; ++each) *target++ = hit_fits[fit_row * HIT_FIT_WIDTH + each];
        for (int each = 0; each < TRACK_INPUTS; ++each) *target++ = summaries[track * SUMMARY_WIDTH + each];
        double rival = NO_RIVAL, free_rival = NO_RIVAL;
        for (int each = 0; each < counts[track]; ++each) {
            const int other = wanted[each];
            if (other == hit || layer[other] != layer[hit]) continue;
            const double misfit = hit_fits[(base + each) * HIT_FIT_WIDTH + OTHER_FIT];
            rival = lesser(rival, misfit);
            free_rival = lesser(free_rival, track_id[other] == 0 ? misfit : NO_RIVAL);
        }
        const bool is_barrel = reinterpret_cast<const Layer*>(layers)[layer[hit]].is_barrel > 0.0;
        const Point point = point_at(points, hit);
        const float* size = shape_at(shapes, hit).size;
        store(target, {place < count ? 1.0 : 0.0, rival, free_rival, plain_log(point.r),
                       plain_log(100.0 + fabs((double)point.z)), is_barrel ? 1.0 : 0.0, size[0] > 0.0f ? 1.0 : 0.0,
                       plain_log(1.0 + size[0]), plain_log(1.0 + size[1])});
        describe_mates(all, hit, track, is_barrel, target + OWN_INPUTS);
        describe_owner(all, hit, track, target + OWN_INPUTS + MATE_INPUTS);
    }
}
