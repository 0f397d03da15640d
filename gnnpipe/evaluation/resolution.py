"""Compares fitted track parameters with the true ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gnnpipe.evaluation.criteria import HARD_PT, PRIMARY_RADIUS, Selection
from gnnpipe.evaluation.matching import Match, picked
from gnnpipe.event import Array
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import Particles

FITTED = ("pt", "eta", "phi", "d0", "z0")
_ONE_SIGMA = (0.15866, 0.84134)

Residuals = dict[str, Array]


@dataclass(frozen=True)
class Range:
    low: float
    high: float | None


@dataclass(frozen=True)
class Resolution:
    """Describes the fits in one range of true pT and |η|. The widths are keyed by parameter."""

    pt: Range
    abs_eta: Range
    tracks: int
    median_pt_error: float
    right_charge: float | None
    resolution: dict[str, float | None]
    pull_width: dict[str, float | None]


def parameter_residuals(
    match: Match, listed: Particles, parameters: Mapping[str, Array], selection: Selection
) -> Residuals:
    """Give a row to each fitted track that matches a target from the beam line, whose true perigee needs no field."""
    particles, particle = match.particles, match.particle_of_track
    wanted = particles.are_targets(selection) & (particles.radius <= PRIMARY_RADIUS)
    fit = rows_of(match.members.ids, parameters["track_id"])
    chosen = picked(wanted, particle, False) & (fit >= 0)
    row, fit = rows_of(particles.ids[particle[chosen]], listed.particle_id), fit[chosen]

    (x, y, z), (px, py, pz), pt = listed.vertex[row].T, listed.momentum[row].T, listed.pt[row]
    true = (pt, listed.eta[row], np.arctan2(py, px), (y * px - x * py) / pt, z - (x * px + y * py) * pz / pt**2)
    errors = {name: parameters[name][fit] - value for name, value in zip(FITTED, true, strict=True)}
    errors["phi"] = (errors["phi"] + np.pi) % (2 * np.pi) - np.pi
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {f"pull_{name}": error / parameters[f"sigma_{name}"][fit] for name, error in errors.items()}
    # The curvature is Gaussian, and pT is not.
    pulls["pull_pt"] *= parameters["pt"][fit] / pt
    errors["pt"] /= pt
    right_charge = np.where(listed.charge[row] == 0, np.nan, parameters["charge"][fit] * listed.charge[row] > 0)
    return errors | pulls | {"true_pt": pt, "true_eta": true[1], "right_charge": right_charge}


def resolutions(events: Sequence[Residuals]) -> list[Resolution]:
    """Give an entry to each range of pT and |η| that has tracks. The hard and central ones come first."""
    columns = {name: np.concatenate([event[name] for event in events]) for name in events[0]}
    hard, eta, entries = columns["true_pt"] > HARD_PT, np.abs(columns["true_eta"]), []
    for in_pt, pt_range in ((hard, Range(HARD_PT, None)), (~hard, Range(0, HARD_PT))):
        for span in (Range(0, 1), Range(1, 2), Range(2, None)):
            inside = in_pt & (eta >= span.low) & (eta < (span.high or np.inf))
            own = {name: column[inside] for name, column in columns.items()}
            if tracks := len(own["pt"]):
                charges = own["right_charge"][np.isfinite(own["right_charge"])]
                error, right = float(np.median(np.abs(own["pt"]))), float(charges.mean()) if len(charges) else None
                widths, pulls = ({name: _width(own[kind + name]) for name in FITTED} for kind in ("", "pull_"))
                entries.append(Resolution(pt_range, span, tracks, error, right, widths, pulls))
    return entries


def _width(values: Array) -> float | None:
    """Return half the central 68% interval, which is σ for a Gaussian and ignores the tails."""
    values = values[np.isfinite(values)]
    return float(np.diff(np.quantile(values, _ONE_SIGMA))[0] / 2) if len(values) else None
