// The tables that filter_tracks reads and writes. kalman.py describes them.
#pragma once
#include "propagation.cuh"

namespace planar {

#pragma constants PLANE_WIDTH, NODE_WIDTH, FIT_WIDTH

struct Plane {
    double centre, sigma_u, sigma_v, kink, u_low, v_low, u_scale, v_scale;
};

struct Point {
    double u, v, w;
};

struct Node {
    Point point;
    double plane;
    Triangle covariance;
    double u, v;
    Cov2 noise;
    Vec columns[3];
    double unbiased[4];
};

struct Fit {
    Vec state;
    Triangle covariance;
    double reference, heading, has_momentum, holes, chi2, ndf;
};

static_assert(sizeof(Plane) == PLANE_WIDTH * sizeof(double) && sizeof(Node) == NODE_WIDTH * sizeof(double));
static_assert(sizeof(Fit) == FIT_WIDTH * sizeof(double));

}  // namespace planar
