"""Turn the fitted states on their reference planes into the columns of the parameters file."""

from math import sqrt
from typing import Any

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit.algebra import SMALL, Floats, dot, load_matrix, probability, times
from gnnpipe.kernels.planar.kalman import CHI2, HAS_MOMENTUM, HEADING, NDF, REFERENCE, STATE, STATE_COV, load5
from gnnpipe.kernels.planar.propagation import AXES, BEAM_U, BEAM_V, IS_FORWARD
from gnnpipe.kernels.runtime.doubles import store
from gnnpipe.kernels.runtime.launch import inline, kernel, prange
from gnnpipe.tracks import PARAMETER_COLUMNS

PARAMETER_WIDTH = len(PARAMETER_COLUMNS)


@inline
def error_of(errors: Floats, gradient: Floats) -> Any:
    return sqrt(abs(dot(gradient, times(errors, gradient))))


@kernel
def write_parameters(n: int, starts: Array, setup: Array, fits: Array, logits: Array, parameters: Array) -> None:
    for item in prange(n):
        if fits[item, NDF] == 0.0:
            continue
        u, v, tu, tv, qop = load5(fits, item, STATE)
        errors, heading = load_matrix(fits, item, STATE_COV), fits[item, HEADING]
        # The direction in x, y and z has the length `secant`, and changes by the axes u and v with tu and tv.
        ux, uy, uz = heading * setup[AXES], heading * setup[AXES + 1], heading * setup[AXES + 2]
        vx, vy, vz = heading * setup[AXES + 3], heading * setup[AXES + 4], heading * setup[AXES + 5]
        x, y = tu * ux + tv * vx + heading * setup[AXES + 6], tu * uy + tv * vy + heading * setup[AXES + 7]
        z, rho2 = tu * uz + tv * vz + heading * setup[AXES + 8], x * x + y * y + SMALL * SMALL
        secant2 = 1.0 + tu * tu + tv * tv
        secant, grow_u, grow_v = sqrt(secant2), (x * ux + y * uy) / rho2, (x * vx + y * vy) / rho2
        sigma_eta = error_of(errors, (0.0, 0.0, (uz - z * grow_u) / secant, (vz - z * grow_v) / secant, 0.0))
        sigma_phi = error_of(errors, (0.0, 0.0, (x * uy - y * ux) / rho2, (x * vy - y * vx) / rho2, 0.0))

        charge = p = pt = sigma_pt = d0 = z0 = sigma_d0 = sigma_z0 = np.nan
        if fits[item, HAS_MOMENTUM] > 0.0:
            charge, p = -1.0 if qop < 0.0 else 1.0, 1.0 / (abs(qop) + SMALL)
            pt = p * sqrt(rho2) / secant
            sigma_pt = pt * error_of(errors, (0.0, 0.0, grow_u - tu / secant2, grow_v - tv / secant2, -charge * p))
        if setup[IS_FORWARD] == 0.0:
            u, v, slope2 = u - setup[BEAM_U], v - setup[BEAM_V], tu * tu + tv * tv + SMALL
            d0, z0 = heading * (v * tu - u * tv) / sqrt(slope2), fits[item, REFERENCE]
            sigma_d0 = error_of(errors, (-tv, tu, 0.0, 0.0, 0.0)) / sqrt(slope2)
            sigma_z0 = error_of(errors, (tu, tv, u, v, 0.0)) / slope2
        store(parameters, item, 0, (
            1.0 * (starts[item + 2] - starts[item + 1]), charge, pt, np.arcsinh(z / sqrt(rho2)), np.arctan2(y, x), d0,
            z0, sigma_pt, sigma_eta, sigma_phi, sigma_d0, sigma_z0, fits[item, CHI2], fits[item, NDF],
            probability(logits[item]), p,
        ))  # fmt: skip
