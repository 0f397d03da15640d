// crossings.py, operation for operation.
#pragma once
#include "kalman.cuh"

namespace fit {

#pragma constants MOST_CROSSINGS, WIDEST_TURN, MARGIN

struct Intersection {
    double path, beside;
    Position point;
};

struct Crossing {
    int layer, node;
    double path, within;
    Position point;
};

__device__ inline bool is_far_behind(const Layer& layer, const State& s) {
    return layer.is_barrel <= 0.0 && (layer.z_low - s.z + s.t * (s.x * s.cx + s.y * s.cy)) * s.t < 0.0;
}

__device__ inline int last_node_before(const Track& track, const Layer& layer) {
    const double radius = 0.5 * (layer.r_low + layer.r_high), z = 0.5 * (layer.z_low + layer.z_high);
    for (int row = track.count - 1; row >= 0; --row) {
        const State& s = track.nodes[row].state;
        if (layer.is_barrel > 0.0 ? s.x * s.x + s.y * s.y < radius * radius : (z - s.z) * s.t > 0.0) return row;
    }
    return track.count;
}

__device__ inline Intersection intersect(const Layer& layer, const Physics& physics, const State& state) {
    const auto [x, y, z, cx, cy, t, k] = state;
    const double outwards = x * cx + y * cy;
    const bool is_barrel = layer.is_barrel > 0.0;
    double path = (0.5 * (layer.z_low + layer.z_high) - z) / t, tangents;
    if (!is_barrel && !(-outwards < path && path < 2.0 * layer.r_high)) return {};
    const double curvature = k * bending_at(physics, x, y, z, cx, cy, t).strength;
    if (is_barrel) {
        const double radius = 0.5 * (layer.r_low + layer.r_high), gap = radius * radius - (x * x + y * y);
        const double square =
            outwards * outwards + gap * (1.0 + curvature * (y * cx - x * cy - 0.25 * gap * curvature));
        if (!(square > 0.0)) return {};
        tangents = gap / (outwards + sqrt(square) + SMALL);
        path = tangents * arctan_ratio(clip(0.5 * curvature * tangents, -1.5, 1.5));
    } else {
        const double half2 = 0.25 * curvature * path * (curvature * path);
        tangents = path * (15.0 - half2) / (15.0 - 6.0 * half2);
    }
    if (!(fabs(curvature * path) < WIDEST_TURN)) return {};
    const double ahead = tangents / (1.0 + 0.25 * curvature * tangents * (curvature * tangents));
    const double left = 0.5 * curvature * tangents * ahead;
    const Position point = {x + ahead * cx - left * cy, y + ahead * cy + left * cx, z + t * path};
    if (is_barrel) return {path, greater(layer.z_low - point.z, point.z - layer.z_high) / sqrt(1.0 + t * t), point};
    const double r = sqrt(point.x * point.x + point.y * point.y);
    return {path, greater(layer.r_low - r, r - layer.r_high), point};
}

__device__ inline int find_crossings(const Track& track, int known, Crossing* crossings) {
    int found = 0;
    for (int each = 0; each < known && found < MOST_CROSSINGS; ++each) {
        const Layer& layer = track.layers[each];
        if (is_far_behind(layer, track.nodes[track.count].state)) continue;
        bool has_hit = false;
        for (int row = 0; row < track.count; ++row) has_hit |= track.layer_of(row) == each;
        if (has_hit) continue;
        const int row = last_node_before(track, layer);
        const auto [path, beside, point] = intersect(layer, track.physics, track.nodes[row].state);
        const double thickness = lesser(layer.r_high - layer.r_low, layer.z_high - layer.z_low);
        if ((row == track.count ? path < 0.0 : path > 0.0) && beside < MARGIN * fabs(path) + 0.5 * thickness)
            crossings[found++] = {each, row, path, beside < 0.0 ? 1.0 : 0.0, point};
    }
    return found;
}

__device__ inline double layers_skipped(const Crossing* crossings, int found, const Crossing& which) {
    double skipped = 0.0;
    for (int other = 0; other < found; ++other)
        if (crossings[other].node == which.node && fabs(crossings[other].path) < fabs(which.path))
            skipped += crossings[other].within;
    return skipped;
}

}  // namespace fit
