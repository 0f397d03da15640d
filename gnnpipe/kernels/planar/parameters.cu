#include "../runtime/launch.cuh"
#include "kalman.cuh"

using namespace planar;

#pragma constants PARAMETER_WIDTH

__device__ inline double error_of(const Matrix& errors, const Vec& gradient) {
    return sqrt(fabs(dot(gradient, times(errors, gradient))));
}

extern "C" __global__ void write_parameters(long long n, const long long* starts, const double* setup,
                                            const double* fits, const float* logits, float* parameters) {
    const long long item = thread_item();
    if (item >= n) return;
    const Fit& found = reinterpret_cast<const Fit*>(fits)[item];
    if (found.ndf == 0.0) return;
    const Setup& frame = *reinterpret_cast<const Setup*>(setup);
    const Matrix errors = found.covariance.get();
    const double tu = found.state[2], tv = found.state[3], qop = found.state[4], heading = found.heading;
    const double ux = heading * frame.axes[0][0], uy = heading * frame.axes[0][1], uz = heading * frame.axes[0][2];
    const double vx = heading * frame.axes[1][0], vy = heading * frame.axes[1][1], vz = heading * frame.axes[1][2];
    const double x = tu * ux + tv * vx + heading * frame.axes[2][0], y = tu * uy + tv * vy + heading * frame.axes[2][1];
    const double z = tu * uz + tv * vz + heading * frame.axes[2][2], rho2 = x * x + y * y + SMALL * SMALL;
    const double secant2 = 1.0 + tu * tu + tv * tv, secant = sqrt(secant2);
    const double grow_u = (x * ux + y * uy) / rho2, grow_v = (x * vx + y * vy) / rho2;
    const double sigma_eta =
        error_of(errors, {{0.0, 0.0, (uz - z * grow_u) / secant, (vz - z * grow_v) / secant, 0.0}});
    const double sigma_phi = error_of(errors, {{0.0, 0.0, (x * uy - y * ux) / rho2, (x * vy - y * vx) / rho2, 0.0}});

    double charge, p, pt, sigma_pt, d0, z0, sigma_d0, sigma_z0;
    charge = p = pt = sigma_pt = d0 = z0 = sigma_d0 = sigma_z0 = __int_as_float(0x7FC00000);  // NaN
    if (found.has_momentum > 0.0) {
        charge = qop < 0.0 ? -1.0 : 1.0, p = 1.0 / (fabs(qop) + SMALL), pt = p * sqrt(rho2) / secant;
        sigma_pt = pt * error_of(errors, {{0.0, 0.0, grow_u - tu / secant2, grow_v - tv / secant2, -charge * p}});
    }
    if (frame.is_forward == 0.0) {
        const double u = found.state[0] - frame.beam_u, v = found.state[1] - frame.beam_v;
        const double slope2 = tu * tu + tv * tv + SMALL;
        d0 = heading * (v * tu - u * tv) / sqrt(slope2), z0 = found.reference;
        sigma_d0 = error_of(errors, {{-tv, tu, 0.0, 0.0, 0.0}}) / sqrt(slope2);
        sigma_z0 = error_of(errors, {{tu, tv, u, v, 0.0}}) / slope2;
    }
    store(parameters + PARAMETER_WIDTH * item,
          {1.0 * (starts[item + 2] - starts[item + 1]), charge, pt, asinh(z / sqrt(rho2)), atan2(y, x), d0, z0,
           sigma_pt, sigma_eta, sigma_phi, sigma_d0, sigma_z0, found.chi2, found.ndf, probability(logits[item]), p});
}
