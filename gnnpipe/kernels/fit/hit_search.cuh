// hit_search.py, operation for operation.
#pragma once
#include "kalman.cuh"

namespace fit {

#pragma constants BINS, NONE, WIDEST, GATE, TAKEN, pi

// Where a hit is expected, and the covariance of its residual.
struct Prediction {
    State state;
    Cov2 cov;
};

struct Offsets {
    double u, w, ahead;
};

struct TwoHits {
    int hits[2];
};

__device__ inline int bin_of(double phi) { return (int)((phi + 3.0 * pi) * (BINS / (2.0 * pi))); }

__device__ inline Offsets offsets_from(const State& s, Position point) {
    const double dx = point.x - s.x, dy = point.y - s.y, ahead = dx * s.cx + dy * s.cy;
    return {dy * s.cx - dx * s.cy - 0.5 * s.k * ahead * ahead, point.z - s.z - s.t * ahead, ahead};
}

__device__ inline Cov2 widened(Cov2 cov, double t, double variance) {
    const double secant2 = 1.0 + t * t;
    return {cov.uu + variance * secant2, cov.uw, cov.ww + variance * secant2 * secant2};
}

__device__ inline Pair chi2_of(const Prediction& expected, Position point, double kink2) {
    const auto [u, w, ahead] = offsets_from(expected.state, point);
    const Cov2 total = widened(expected.cov, expected.state.t, kink2 * ahead * ahead);
    return {quadratic(inverse(total), u, w), u * u / total.uu};
}

__device__ inline TwoHits nearest_two(const Track& track, long long number, const long long* track_id,
                                      const long long* bin_starts, const int* binned, int there,
                                      const Prediction& expected, const Prediction& rival, double kink2) {
    const Layer& layer = track.layers[there];
    const State& s = rival.state;
    const Incidence angle = incidence(s);
    const double reach_u = sqrt(GATE * rival.cov.uu), reach_w = sqrt(GATE * rival.cov.ww);
    const double r = angle.r, cosine = clip(fabs(angle.cosine), 0.2, 1.0);
    const double depth = layer.is_barrel > 0.0
                             ? greater(layer.r_high - r, r - layer.r_low) / cosine
                             : (greater(layer.z_high - s.z, s.z - layer.z_low) + reach_w) / (fabs(s.t) + SMALL);
    const Cov2 allowance = widened(rival.cov, s.t, kink2 * depth * depth);
    const double half =
        clip((reach_u / cosine + depth * (fabs(angle.sine) + 0.5 * fabs(s.k) * depth)) / r, 0.0, WIDEST);
    const double phi = azimuth(s.x, s.y);

    int best = NONE, second = NONE;
    double best_chi2 = GATE, second_chi2 = GATE;
    for (int each = bin_of(phi - half); each <= bin_of(phi + half); ++each) {
        const long long at = (long long)there * BINS + each % BINS;
        for (long long slot = bin_starts[at]; slot < bin_starts[at + 1]; ++slot) {
            const int hit = binned[slot];
            const Position point = track.position(hit);
            const Offsets off = offsets_from(s, point);
            const bool near = off.w * off.w < GATE * allowance.ww && off.u * off.u < GATE * allowance.uu;
            if (!near || track_id[hit] == number) continue;
            double chi2 = lesser(chi2_of(expected, point, kink2).first, chi2_of(rival, point, kink2).first);
            chi2 += track_id[hit] != 0 ? TAKEN : 0.0;
            if (chi2 < best_chi2) second = best, second_chi2 = best_chi2, best = hit, best_chi2 = chi2;
            else if (chi2 < second_chi2) second = hit, second_chi2 = chi2;
        }
    }
    return {{best, second}};
}

}  // namespace fit
