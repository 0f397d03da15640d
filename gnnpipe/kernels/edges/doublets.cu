// Neighbouring threads hold neighbours in phi, so a warp searches the same windows and reads nearly the same hits.
// `kept`, `places` and `claimed` are for the CPU.
#include "../runtime/launch.cuh"
#include "shapes.cuh"
#include "../runtime/arrays.cuh"

#pragma constants LAYER_SPAN, CELLS_PER_LAYER, CELLS_PER_RADIAN, PI, PHI_END
#pragma constants STEPS_PER_RADIAN, FIRST, LAST, MOST_LEAVING, TALLY_WIDTH

__device__ inline double on_grid(double phi) { return ceil(phi * STEPS_PER_RADIAN) / STEPS_PER_RADIAN; }
#pragma constants TAKEN_PHI

struct Range {
    float low, high;

    __device__ bool holds(float value) const { return low <= value && value <= high; }
};

// A row of `bounds`.
struct Window {
    float max_dphi, max_curvature;
    Range z0, r, z, delay;
    float max_d0;
    Range slope_x;
    float focus_x;
    Range slope_y;
    float focus_y;
};

struct Tables {
    long long layer_count;
    const int *first_pair, *outer_layer;
    const float *bounds, *limits;
};

struct SortedHits {
    long long count, kind;
    bool is_timed, has_shapes;
    const float *time, *shapes;
    const double* keys;
    const int *cells, *slot_hits;
    const float* columns;
    long long stride;

    __device__ float at(int row, long long slot) const { return columns[row * stride + slot]; }

    __device__ Point point(long long slot) const { return {at(0, slot), at(1, slot), at(2, slot), at(3, slot)}; }

    __device__ Shape shape(long long slot) const { return shape_at(shapes, slot_hits[slot]); }

    __device__ long long first_slot(double key) const {
        const int* cell = cells + (int)floor(key * CELLS_PER_RADIAN) + CELLS_PER_LAYER / 2;
        return cell[0] + search_sorted(keys + cell[0], cell[1] - cell[0], key);
    }
};

// `limits` are those of the hit's layer, and `residuals` its two.
__device__ inline bool fits(const Shape& shape, const float* residuals, const float* limits) {
    return shape.size[0] <= 0.0f || (limits[0] <= residuals[0] && residuals[0] <= limits[1] &&
                                     limits[2] <= residuals[1] && residuals[1] <= limits[3]);
}

__device__ inline bool accepts(const SortedHits& hits, long long from, long long to, const Window& window,
                               const float* limits, int layer, int outer_layer) {
    const Point inner = hits.point(from), outer = hits.point(to);
    const float dz = outer.z - inner.z;
    if (hits.kind == PLANAR_CHORD) {
        if (outer.z <= inner.z) return false;
        if (!window.slope_x.holds(slope(inner.x, outer.x, dz) - window.focus_x * inner.x)) return false;
        if (!window.slope_y.holds(slope(inner.y, outer.y, dz) - window.focus_y * inner.y)) return false;
    } else if (outer.r <= inner.r) {
        return false;
    }
    const Helix path = step(hits.kind, inner, outer);
    const bool points_back = hits.kind == HELIX ? fabsf(path.curvature) <= window.max_curvature
                                                : chord_d0(inner, outer, path.arc) <= window.max_d0;
    if (!points_back || !window.z0.holds(path.z0)) return false;
    if (hits.is_timed) {
        const float dt = hits.time[hits.slot_hits[to]] - hits.time[hits.slot_hits[from]];
        if (!window.delay.holds(delay(hits.kind, dt, path.arc, dz))) return false;
    }
    if (!hits.has_shapes) return true;
    const Shape source = hits.shape(from), target = hits.shape(to);
    const Residuals found = edge_residuals(inner, outer, source, target, path);
    return fits(source, found.values, limits + 4 * layer) && fits(target, found.values + 2, limits + 4 * outer_layer);
}

// Calls `visit` with the slot of each hit that the one in `slot` has an edge to, if either is in the piece.
template <class Visit>
__device__ inline void search(SortedHits hits, long long slot, Tables tables, long long piece_start,
                              long long piece_stop, Visit visit) {
    const int place = (int)(hits.keys[slot] / LAYER_SPAN + 0.5), layer = place % (int)tables.layer_count;
    const double phi = hits.keys[slot] - place * LAYER_SPAN;
    const Point inner = hits.point(slot);
    const bool is_inside = piece_start <= slot && slot < piece_stop;
    const long long lowest = is_inside ? 0 : piece_start, highest = is_inside ? hits.count : piece_stop;
    for (int pair = tables.first_pair[layer]; pair < tables.first_pair[layer + 1]; ++pair) {
        const Window window = reinterpret_cast<const Window*>(tables.bounds)[pair];
        if (!window.r.holds(inner.r) || !window.z.holds(inner.z)) continue;
        const int outer_layer = tables.outer_layer[pair];
        const double centre = (place - layer + outer_layer) * LAYER_SPAN, reach = window.max_dphi;
        for (int turn = -1; turn <= 1; ++turn) {
            const double low = fmax(phi - reach + turn * 2 * PI, -PHI_END);
            const double high = fmin(phi + reach + turn * 2 * PI, PHI_END);
            if (low >= high) continue;
            const long long stop = min(hits.first_slot(centre + on_grid(high)), highest);
            for (long long outer = max(hits.first_slot(centre + on_grid(low)), lowest); outer < stop; ++outer) {
                if (accepts(hits, slot, outer, window, tables.limits, layer, outer_layer)) visit(outer);
            }
        }
    }
}

__device__ inline double wrapped(double phi) {
    if (fabs(phi) < PHI_END) return phi;
    phi -= 2 * PI * floor(phi / (2 * PI) + 0.5);
    return fabs(phi) < PHI_END ? phi : 0.0;
}

extern "C" __global__ void search_keys(long long n, const int* layer, const float* phi, const long long* track_id,
                                       const int* event, long long layer_count, double* keys) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long place = event[hit] * layer_count + (track_id[hit] == 0 ? layer[hit] : layer_count - 1);
    keys[hit] = place * LAYER_SPAN + (track_id[hit] == 0 ? on_grid(wrapped(phi[hit])) : TAKEN_PHI);
}

extern "C" __global__ void gather_sorted(long long n, const long long* order, const float* points, long long stride,
                                         int* slot_hits, float* columns) {
    const long long slot = thread_item();
    if (slot >= n) return;
    slot_hits[slot] = (int)order[slot];
    for (int axis = 0; axis < 4; ++axis) columns[axis * stride + slot] = points[order[slot] * 4 + axis];
}

extern "C" __global__ void start_cells(long long n, const double* keys, long long key_count, int* cells) {
    const long long cell = thread_item();
    if (cell < n) cells[cell] = (int)search_sorted(keys, key_count, cell / CELLS_PER_RADIAN - LAYER_SPAN / 2);
}

extern "C" __global__ void count_doublets(long long n, long long kind, bool is_timed, bool has_shapes,
                                          const float* points, const float* time, const float* shapes,
                                          const double* keys, const int* cells, const int* slot_hits,
                                          const float* columns, long long stride, long long layer_count,
                                          const int* first_pair, const int* outer_layer, const float* bounds,
                                          const float* limits, long long piece_start, long long piece_stop,
                                          const int* kept, const int* places, const long long* claimed, long long most,
                                          bool* is_crowded, int* counts) {
    const long long inner = thread_item();
    if (inner >= n) return;
    int found = 0;
    search({n, kind, is_timed, has_shapes, time, shapes, keys, cells, slot_hits, columns, stride}, inner,
           {layer_count, first_pair, outer_layer, bounds, limits}, piece_start, piece_stop,
           [&](long long) { ++found; });
    if (found > most) is_crowded[inner] = true;
    counts[inner] = is_crowded[inner] ? 0 : found;
}

extern "C" __global__ void fill_doublets(long long n, long long kind, bool is_timed, bool has_shapes,
                                         const float* points, const float* time, const float* shapes,
                                         const double* keys, const int* cells, const int* slot_hits,
                                         const float* columns, long long stride, long long layer_count,
                                         const int* first_pair, const int* outer_layer, const float* bounds,
                                         const float* limits, long long piece_start, long long piece_stop,
                                         const int* kept, const int* places, const long long* starts,
                                         long long* sources, long long* targets) {
    const long long inner = thread_item();
    if (inner >= n || starts[inner] == starts[inner + 1]) return;
    long long edge = starts[inner];
    search({n, kind, is_timed, has_shapes, time, shapes, keys, cells, slot_hits, columns, stride}, inner,
           {layer_count, first_pair, outer_layer, bounds, limits}, piece_start, piece_stop, [&](long long outer) {
               sources[edge] = slot_hits[inner];
               targets[edge++] = slot_hits[outer];
           });
}

extern "C" __global__ void tally_doublets(long long n, const long long* starts, const int* event, long long* tally) {
    const long long slot = thread_item();
    if (slot >= n) return;
    long long* row = tally + event[slot] * TALLY_WIDTH;
    if (slot == 0 || event[slot - 1] != event[slot]) row[FIRST] = starts[slot];
    if (slot == n - 1 || event[slot + 1] != event[slot]) row[LAST] = starts[slot + 1];
    const long long leaving = starts[slot + 1] - starts[slot];
    if (leaving > *(volatile long long*)(row + MOST_LEAVING)) atomicMax(row + MOST_LEAVING, leaving);
}
