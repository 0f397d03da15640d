"""A K0s mass peak from the analysis tables, with a vertex fit that uses the tracks' covariances.

    gnnpipe run demo --output out --format analysis
    gnnpipe evaluate data/demo out --tables tables
    python examples/k0s_peak.py out --truth tables

It needs pandas. The truth tables are optional: with them, the fitted vertices are compared with the true ones.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

PION, K0S = 0.13957, 0.497611  # GeV
GEV_PER_TESLA_MM = 0.299792458e-3
PERIGEE = ["d0", "z0", "phi", "theta", "qop"]
# The steps of the numerical derivatives: by the vertex in mm, and then by each track's phi, theta and q/p.
STEPS = np.array([1e-4] * 3 + [1e-7] * 6)


def perigee(vertex, direction, field):
    """The five parameters of helices that leave these vertices [N,3] with this phi, theta and q/p [N,3]."""
    phi, theta, qop = direction.T
    curvature = -qop * field * GEV_PER_TESLA_MM / np.sin(theta)
    place = (vertex[:, 0] + 1j * vertex[:, 1]) * np.exp(-1j * phi)
    turn = np.angle(1 - 1j * curvature * place)
    d0 = (abs(1 - 1j * curvature * place) - 1) / curvature
    return np.column_stack([d0, vertex[:, 2] + turn / curvature / np.tan(theta), phi + turn, theta, qop])


def crossings(pairs, field):
    """For each of the two points where a pair's circles cross: the vertex, and both tracks' phi, theta and q/p."""
    d0, z0, phi, theta, qop = pairs.T  # Each is [2,N].
    radius = -np.sin(theta) / (qop * field * GEV_PER_TESLA_MM)
    centre = 1j * (d0 + radius) * np.exp(1j * phi)
    gap = centre[1] - centre[0]
    along = (abs(gap) ** 2 + radius[0] ** 2 - radius[1] ** 2) / (2 * abs(gap))
    for side in (1j, -1j):
        point = centre[0] + gap / abs(gap) * (along + side * np.sqrt((radius[0] ** 2 - along**2).clip(min=0)))
        turn = np.angle(1j * (point - centre) / radius * np.exp(-1j * phi))
        z = z0 + radius * turn / np.tan(theta)
        directions = np.stack([phi + turn, theta, qop], axis=-1)
        yield np.column_stack([point.real, point.imag, z.mean(axis=0), *directions]), abs(z[1] - z[0])


def fit_vertices(values, pairs, weights, field):
    """Least squares for a common vertex and both momenta. Returns these nine values, their covariance, and χ²."""

    def predicted(values):
        return np.hstack([perigee(values[:, :3], values[:, at : at + 3], field) for at in (3, 6)])

    for _ in range(6):
        here = predicted(values)
        residuals = pairs.reshape(-1, 10) - here
        residuals[:, [2, 7]] = np.angle(np.exp(1j * residuals[:, [2, 7]]))
        jacobian = np.stack([(predicted(values + step) - here) / step.sum() for step in np.diag(STEPS)], axis=-1)
        cov = np.linalg.inv(jacobian.transpose(0, 2, 1) @ weights @ jacobian)
        values = values + (cov @ jacobian.transpose(0, 2, 1) @ weights @ residuals[..., None])[..., 0]
    return values, cov, np.einsum("ni,nij,nj->n", residuals, weights, residuals)


def candidates(tracks, field):
    """One event's pairs of oppositely charged tracks that miss the beam line, and meet in a vertex."""
    tracks = tracks[abs(tracks.d0) > 3 * tracks.sigma_d0]
    parameters, cov = tracks[PERIGEE].to_numpy(float), np.array(tracks["cov"].tolist()).reshape(-1, 5, 5)
    rows = np.argwhere((tracks.charge.to_numpy()[:, None] > 0) & (tracks.charge.to_numpy() < 0))
    (one, one_gap), (other, other_gap) = crossings(parameters[rows], field)
    is_close = np.minimum(one_gap, other_gap) < 10
    rows, start = rows[is_close], np.where((one_gap < other_gap)[:, None], one, other)[is_close]
    weights = np.zeros((len(rows), 10, 10))
    weights[:, :5, :5], weights[:, 5:, 5:] = np.linalg.inv(cov[rows.T])
    values, vertex_cov, chi2 = fit_vertices(start, parameters[rows], weights, field)

    phi, theta, qop = values[:, 3:].reshape(-1, 2, 3).T
    momenta = np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)]) / abs(qop)
    px, py, pz = momenta.sum(axis=1)
    x, y, z = values[:, :3].T
    found = pd.DataFrame({"x": x, "y": y, "z": z, "chi2": chi2, "cov": list(vertex_cov[:, :3, :3])})
    found["mass"] = np.sqrt(np.hypot(1 / qop, PION).sum(axis=0) ** 2 - px**2 - py**2 - pz**2)
    found["plus"], found["minus"] = tracks.track_id.to_numpy()[rows.T]
    points_back = (x * px + y * py) > 0.999 * np.hypot(x, y) * np.hypot(px, py)
    return found[(chi2 < 10) & (np.hypot(x, y) > 2) & points_back]


def vertex_chi2(found, tables):
    """Of the fitted minus the true vertex, for the candidates whose two tracks really start in one point."""
    truth = pd.read_parquet(tables / "tracks.parquet").merge(
        pd.read_parquet(tables / "particles.parquet", columns=["event_id", "particle_id", "vx", "vy", "vz"])
    )
    starts = truth.set_index(["event_id", "track_id"])[["vx", "vy", "vz"]]
    plus, minus = (
        starts.reindex(zip(found.event_id, found[name], strict=True)).to_numpy() for name in ("plus", "minus")
    )
    is_true = (plus == minus).all(axis=1)
    errors, cov = (found[["x", "y", "z"]].to_numpy() - plus)[is_true], np.array(found["cov"][is_true].tolist())
    return np.einsum("ni,nij,nj->n", errors, np.linalg.inv(cov.reshape(-1, 3, 3)), errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the output folder of a run with --format analysis")
    parser.add_argument("--field", type=float, default=2.0, help="Bz in tesla")
    parser.add_argument("--truth", type=Path, help="the folder that `gnnpipe evaluate --tables` wrote")
    options = parser.parse_args()

    events = pd.read_parquet(options.out / "analysis/tracks").groupby("event_id")
    found = pd.concat(candidates(tracks, options.field).assign(event_id=number) for number, tracks in events)
    counts, edges = np.histogram(1000 * found.mass, np.arange(450, 551, 5))
    for count, edge in zip(counts, edges, strict=False):
        print(f"{edge} MeV {count:5d} {'#' * round(50 * count / max(counts.max(), 50))}")
    peak = found[abs(found.mass - K0S) < 0.025]
    if peak.empty:
        raise SystemExit("There is no candidate near the K0s mass; use more events, and check --field.")
    low, middle, high = 1000 * peak.mass.quantile([0.16, 0.5, 0.84])
    print(f"{len(peak)} candidates peak at {middle:.1f} MeV, with a width of {(high - low) / 2:.1f} MeV.")
    if options.truth:
        chi2 = vertex_chi2(peak, options.truth)
        print(
            f"{len(chi2)} are true decays. Their vertices' χ² against the truth has the median {np.median(chi2):.2f}."
        )
        print("With perfect covariances it would be 2.37.")


if __name__ == "__main__":
    main()
