#include "../runtime/launch.cuh"
#include "kalman.cuh"

using namespace fit;

#pragma constants SAMPLE, FEWEST_FOR_FIELD, MOST_SAY, UNIT, TILTS, OFFSETS, TILT_NUDGE, SHIFT_NUDGE, TRIALS
#pragma constants PRIOR_WIDTH, SIGNIFICANT, TAIL, EQUATIONS, HOPELESS, TILT_X

// CUDA adds 64-bit integers only as unsigned ones, which comes to the same bits.
__device__ inline long long add_to(long long* sum, long long term) {
    return (long long)atomicAdd(reinterpret_cast<unsigned long long*>(sum), (unsigned long long)term);
}

__device__ inline const Physics& physics_at(const double* physics, long long place) {
    return reinterpret_cast<const Physics*>(physics)[place];
}

extern "C" __global__ void count_fittable(long long n, const long long* starts, const int* members, const int* event,
                                          long long* counts) {
    const long long item = thread_item();
    if (item < n && fittable(starts[item + 2] - starts[item + 1])) add_to(counts + event[members[starts[item + 1]]], 1);
}

extern "C" __global__ void draw_sample(long long n, const long long* starts, const int* members, const float* points,
                                       const int* event, const long long* counts, long long* rows_used,
                                       long long* chosen, long long* offsets) {
    const long long item = thread_item();
    if (item >= n) return;
    const long long first = starts[item + 1], count = starts[item + 2] - first;
    chosen[item] = offsets[item] = 0;
    if (!fittable(count)) return;
    const long long digits = (long long)(clip(fabs((double)points[4LL * members[first]]), 0.0, 1e9) * 4096.0);
    if (digits % (1 + counts[event[members[first]]] / SAMPLE) != 0) return;
    chosen[item] = item + 1;
    offsets[item] = add_to(rows_used, count + 1);
}

__device__ inline double long_tailed(double residual, double variance) {
    const double chi2 = residual * residual / variance;
    return chi2 < CORE ? chi2 : CORE + CORE * log(chi2 / CORE);
}

extern "C" __global__ void add_deviances(long long n, const long long* chosen, const long long* offsets,
                                         const long long* starts, const int* members, const int* event,
                                         long long trials, double* innovations, long long* sums) {
    const long long item = thread_item();
    if (item >= n || chosen[item] == 0) return;
    const long long track = chosen[item];
    double *rows = innovations + 4 * offsets[item] * trials, least = 0.0;
    for (long long trial = 0; trial < trials; ++trial) {
        double deviance = 0.0;
        for (long long row = 0; row <= starts[track + 1] - starts[track]; ++row) {
            const double* at = rows + 4 * (row * trials + trial);
            const double term = long_tailed(at[0], at[2]) + long_tailed(at[1], at[3]) + log(at[2] * at[3]);
            deviance += isfinite(term) && at[2] > 0.0 ? term : HOPELESS;
        }
        rows[4 * trial] = deviance;
        least = trial == 0 ? deviance : lesser(least, deviance);
    }
    for (long long trial = 0; trial < trials; ++trial) {
        const double excess = lesser(rows[4 * trial] - least, MOST_SAY);
        add_to(sums + event[members[starts[track]]] * trials + trial, (long long)(excess * UNIT));
    }
}

__device__ inline void copy_conditions(const double* layers, long long known, const double* physics, long long source,
                                       double* new_layers, double* new_physics, long long at) {
    const long long size = (known + 1) * LAYER_WIDTH;
    for (long long each = 0; each < size; ++each) new_layers[at * size + each] = layers[source * size + each];
    reinterpret_cast<Physics*>(new_physics)[at] = physics_at(physics, source);
}

extern "C" __global__ void choose_conditions(long long n, const long long* sums, long long trials, const double* layers,
                                             long long known, const double* physics, double* new_layers,
                                             double* new_physics) {
    const long long event = thread_item();
    if (event >= n) return;
    long long best = 0;
    for (long long trial = 0; trial < trials; ++trial) {
        if (sums[event * trials + trial] < sums[event * trials + best]) best = trial;
    }
    copy_conditions(layers, known, physics, best, new_layers, new_physics, event);
}

__device__ inline double nudge(long long offset) { return offset < TILTS ? TILT_NUDGE : SHIFT_NUDGE; }

extern "C" __global__ void nudge_conditions(long long n, const long long* counts, const double* layers, long long known,
                                            const double* physics, double* new_layers, double* new_physics) {
    const long long item = thread_item(), event = item / TRIALS, trial = item % TRIALS;
    if (item >= n) return;
    copy_conditions(layers, known, physics, event, new_layers, new_physics, item);
    bool is_uniform = true;
    for (const double term : physics_at(physics, event).shape) is_uniform &= term == 0.0;
    if (counts[event] < FEWEST_FOR_FIELD || (is_uniform && trial > TILTS)) {
        reinterpret_cast<Physics*>(new_physics)[item].bend = 0.0;
    } else if (trial > 0) {
        new_physics[item * FULL_WIDTH + TILT_X + trial - 1] = nudge(trial - 1);
    }
}

__device__ inline double solve(const long long* sums, double (&found)[OFFSETS]) {
    double equations[OFFSETS][TRIALS];
    for (int row = 0; row < OFFSETS; ++row) {
        for (int column = 0; column < TRIALS; ++column) equations[row][column] = sums[row * TRIALS + column] / UNIT;
        equations[row][row] += 1.0 / (PRIOR_WIDTH * PRIOR_WIDTH);
    }
    for (int pivot = 0; pivot < OFFSETS; ++pivot) {
        for (int row = 0; row < OFFSETS; ++row) {
            const double factor = row == pivot ? 0.0 : equations[row][pivot] / equations[pivot][pivot];
            for (int column = 0; column < TRIALS; ++column) equations[row][column] -= factor * equations[pivot][column];
        }
    }
    double gain = 0.0;
    for (int row = 0; row < OFFSETS; ++row) {
        found[row] = -equations[row][OFFSETS] / equations[row][row];
        gain -= found[row] * (sums[row * TRIALS + OFFSETS] / UNIT);
    }
    return gain;
}

extern "C" __global__ void add_field_terms(long long n, const long long* chosen, const long long* offsets,
                                           const long long* starts, const int* members, const int* event,
                                           const double* nudged, const double* innovations, const long long* earlier,
                                           long long* sums) {
    const long long item = thread_item();
    if (item >= n || chosen[item] == 0) return;
    const long long track = chosen[item], place = event[members[starts[track]]];
    if (physics_at(nudged, place * TRIALS).bend == 0.0) return;
    double equations[OFFSETS][TRIALS] = {}, found[OFFSETS], slopes[TRIALS];
    solve(earlier + place * EQUATIONS, found);
    for (long long each = 0; each < 2 * (starts[track + 1] - starts[track]); ++each) {
        const double* at = innovations + 4 * (offsets[item] + each / 2) * TRIALS + each % 2;
        const double here = at[0], width = sqrt(at[2]);
        double left = slopes[OFFSETS] = here / width;
        bool is_usable = isfinite(left);
        for (int row = 0; row < OFFSETS; ++row) {
            const bool is_tried = physics_at(nudged, place * TRIALS + row + 1).bend != 0.0;
            slopes[row] = is_tried ? (at[4 * (row + 1)] - here) / width : 0.0;
            is_usable &= fabs(slopes[row]) < TAIL;
            left += found[row] * slopes[row];
        }
        if (!is_usable) continue;
        const double weight = 1.0 / (1.0 + left * left / (TAIL * TAIL));
        for (int row = 0; row < OFFSETS; ++row) {
            for (int column = 0; column < TRIALS; ++column) {
                equations[row][column] += weight * slopes[row] * slopes[column];
            }
        }
    }
    for (int row = 0; row < OFFSETS; ++row) {
        for (int column = 0; column < TRIALS; ++column) {
            const long long term = (long long)(clip(equations[row][column], -1e6, 1e6) * UNIT);
            add_to(sums + place * EQUATIONS + row * TRIALS + column, term);
        }
    }
}

extern "C" __global__ void move_fields(long long n, const long long* sums, const double* physics, double* moved) {
    const long long event = thread_item();
    if (event >= n) return;
    double found[OFFSETS];
    const double gain = solve(sums + event * EQUATIONS, found);
    reinterpret_cast<Physics*>(moved)[event] = physics_at(physics, event);
    if (!(gain > SIGNIFICANT)) return;
    for (int offset = 0; offset < OFFSETS; ++offset) {
        moved[event * FULL_WIDTH + TILT_X + offset] = found[offset] * nudge(offset);
    }
}
