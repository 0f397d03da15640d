"""Plant a shift in one barrel layer, and recover it from the unbiased residuals.

    python examples/layer_shift.py plant data/demo shifted --layer 8 4 --shift 0.03 -0.02 0.05
    gnnpipe run demo --input shifted --output out --format analysis
    gnnpipe evaluate shifted out --tables tables
    python examples/layer_shift.py measure out --truth tables

It needs pandas. The truth tables are optional: with them, only tracks whose hits are all from one particle are used.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

LAYER = ["volume_id", "layer_id"]


def plant(options):
    """Copy a folder of TrackML events, and move one layer's hits."""
    shutil.copytree(options.events, options.shifted)
    for path in options.shifted.glob("*-hits.csv*"):
        hits = pd.read_csv(path)
        hits.loc[(hits[LAYER] == options.layer).all(axis=1), ["x", "y", "z"]] += options.shift
        hits.to_csv(path, index=False)


def fit_shift(hits):
    """One layer's shift in x, y and z, by weighted least squares, with its errors and the χ² that it explains."""
    phi, none = np.arctan2(hits.y, hits.x), np.zeros(len(hits))
    # A moved hit seems to slide along its track, back onto the cylinder. So a radial shift also shows in z.
    around = np.column_stack([-np.sin(phi), np.cos(phi), none])
    along = np.column_stack([-np.cos(phi) * np.sinh(hits.eta), -np.sin(phi) * np.sinh(hits.eta), none + 1])
    sigma = np.concatenate([hits.sigma_residual_u, hits.sigma_residual_v])
    design, pulls = (
        np.vstack([around, along]) / sigma[:, None],
        np.concatenate([hits.residual_u, hits.residual_v]) / sigma,
    )
    shift = np.zeros(3)
    for _ in range(10):  # Wrong hits and hard scatters count less.
        weighted = design.T / (1 + ((pulls - design @ shift) / 3) ** 2)
        information = weighted @ design
        shift = np.linalg.solve(information, weighted @ pulls)
    errors = np.sqrt(np.linalg.inv(information).diagonal())
    names = ["dx", "dy", "dz", "sigma_dx", "sigma_dy", "sigma_dz", "chi2"]
    return pd.Series([*shift, *errors, shift @ information @ shift], names)


def measure(options):
    tracks = pd.read_parquet(options.out / "analysis/tracks").query("pt > 0.5 and hits >= 6 and quality > 0.9")
    if options.truth:
        tracks = tracks.merge(
            pd.read_parquet(options.truth / "tracks.parquet").query("purity == 1")[["event_id", "track_id"]]
        )
    hits = pd.read_parquet(options.out / "analysis/hits").merge(tracks[["event_id", "track_id", "eta"]])
    # Where modules overlap, a track's second hit in the layer has moved too, and would hide the shift.
    hits = hits.drop_duplicates(["event_id", "track_id", *LAYER], keep=False).query("on_disc == 0")
    hits = hits.dropna(subset="residual_u").groupby(LAYER).filter(lambda layer: len(layer) >= 20)
    shifts = hits.groupby(LAYER)[hits.columns].apply(fit_shift)
    print(shifts.round(4).to_string())

    # The neighbours of a moved layer seem to move the other way, but less significantly.
    (volume, layer), best = shifts.chi2.idxmax(), shifts.loc[shifts.chi2.idxmax()]
    if best.chi2 < 30:
        print("No layer has moved.")
    else:
        print(f"Volume {volume}, layer {layer} has moved by {best.dx:.3f} {best.dy:.3f} {best.dz:.3f} mm.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    planting, measuring = commands.add_parser("plant"), commands.add_parser("measure")
    planting.add_argument("events", type=Path, help="a folder of TrackML events")
    planting.add_argument("shifted", type=Path, help="a new folder for their copy")
    planting.add_argument("--layer", type=int, nargs=2, required=True, metavar=("VOLUME", "LAYER"))
    planting.add_argument("--shift", type=float, nargs=3, required=True, metavar=("X", "Y", "Z"), help="in mm")
    planting.set_defaults(command=plant)
    measuring.add_argument("out", type=Path, help="the output folder of a run with --format analysis")
    measuring.add_argument("--truth", type=Path, help="the folder that `gnnpipe evaluate --tables` wrote")
    measuring.set_defaults(command=measure)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
