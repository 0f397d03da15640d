#include "../runtime/launch.cuh"
#include "kalman.cuh"

using namespace fit;

#pragma constants PERIGEE_WIDTH, RESIDUAL_WIDTH

__device__ inline void on_surface(bool is_barrel, const State& state, double u, double w, Cov2 cov, double* target) {
    const auto [r, cosine, sine] = incidence(state);
    const double t = state.t;
    const double a = is_barrel ? 1.0 / (cosine + SMALL) : cosine, b = is_barrel ? 0.0 : -sine / (t + SMALL);
    const double c = is_barrel ? t * sine / (cosine + SMALL) : -sine, d = is_barrel ? 1.0 : -cosine / (t + SMALL);
    store(target, {a * u + b * w, c * u + d * w, quadratic(cov, a, b), quadratic(cov, c, d)});
}

extern "C" __global__ void analyse_tracks(long long n, const long long* starts, const int* members, const float* points,
                                          const int* layer, const int* event, const double* all_layers, long long known,
                                          const double* all_physics, double* scratch, double* perigees,
                                          double* residuals) {
    const long long item = thread_item();
    if (item >= n) return;
    const int place = event_of(item + 1, starts, members, event);
    const Track track =
        track_at(item + 1, starts, members, points, layer, place, all_layers, known, all_physics, scratch);
    if (!fittable(track.count)) return;
    filter_track(track);
    const Perigee perigee = at_perigee(track);
    store(perigees + PERIGEE_WIDTH * item, {perigee.state.t, perigee.state.k});
    reinterpret_cast<Triangle*>(perigees + PERIGEE_WIDTH * item + 2)->set(perigee.errors);
    if (track.count == FEWEST_HITS) return;
    smooth_track(track, {}, 0.0);
    for (int row = 0; row < track.count; ++row) {
        const Node& node = track.nodes[row];
        const auto [u, w, cov] = node.unbiased;
        on_surface(track.layers[track.layer_of(row)].is_barrel > 0.0, node.state, u, w, cov,
                   residuals + (long long)RESIDUAL_WIDTH * track.hits[row]);
    }
}
