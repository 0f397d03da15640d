"""Compares fitted track parameters with the true ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gnnpipe.evaluation.criteria import HARD_PT, PRIMARY_RADIUS, Selection
from gnnpipe.evaluation.matching import Match, picked
from gnnpipe.event import Array
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import Particles

_WITH_SIGMA = ("pt", "eta", "phi", "d0", "z0")
FITTED = (*_WITH_SIGMA, "p")
OUTLIER_PULL = 5
_ONE_SIGMA = (0.15866, 0.84134)

Residuals = dict[str, Array]
Statistics = dict[str, float | None]
"""A number for each parameter. It is None if the fit or the truth does not give that parameter."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float | None


@dataclass(frozen=True)
class Resolution:
    """Describes the fits in one range of true pT and |η|. Errors of pT and p are relative, and biases are medians."""

    pt: Range
    abs_eta: Range
    tracks: int
    median_pt_error: float | None
    median_p_error: float | None
    right_charge: float | None
    outliers: float | None
    resolution: Statistics
    bias: Statistics
    pull_width: Statistics
    pull_bias: Statistics


def parameter_residuals(
    match: Match, listed: Particles, parameters: Mapping[str, Array], selection: Selection, reference: Sequence[float]
) -> Residuals:
    """Give a row to each fitted track that matches a target. In a barrel, the target must come from the beam line.

    `reference` is the point (x, y) that the fit's d0 and z0 refer to. `scale` is the fitted over the true momentum,
    signed by whether the charges agree, and `unfitted` counts the tracks that were left out for lack of a fit.
    """
    particles, particle, frame = match.particles, match.particle_of_track, selection.frame
    wanted = particles.are_targets(selection) & (frame.is_planar | ~(particles.radius > PRIMARY_RADIUS))
    row = picked(rows_of(particles.ids, listed.particle_id), particle, -1)
    fit, chosen = rows_of(match.members.ids, parameters["track_id"]), picked(wanted, particle, False) & (row >= 0)
    row, fitted = row[chosen & (fit >= 0)], {name: each[fit[chosen & (fit >= 0)]] for name, each in parameters.items()}
    fitted.setdefault("p", fitted["pt"] * np.cosh(fitted["eta"]))

    (x, y, z), (px, py, pz), pt = (listed.vertex[row] - [*reference, 0]).T, listed.momentum[row].T, listed.pt[row]
    phi = listed.columns["phi"][row] if np.isnan(px).all() and "phi" in listed.columns else np.arctan2(py, px)
    with np.errstate(divide="ignore", invalid="ignore"):
        true = (pt, listed.eta[row], phi, (y * px - x * py) / pt, z - (x * px + y * py) * pz / pt**2, listed.p[row])
        errors = {name: fitted[name] - value for name, value in zip(FITTED, true, strict=True)}
        errors["phi"] = (errors["phi"] + np.pi) % (2 * np.pi) - np.pi
        # The truth is given at the vertex. A field turns the track on its way from there to the fit's reference.
        if frame.is_planar and any(frame.field or ()):
            errors |= {name: np.full(len(row), np.nan) for name in _WITH_SIGMA}
        elif not frame.is_planar:
            errors |= {name: np.where(np.hypot(x, y) > PRIMARY_RADIUS, np.nan, errors[name]) for name in FITTED[2:5]}
        pulls = {f"pull_{name}": errors[name] / fitted[f"sigma_{name}"] for name in _WITH_SIGMA}
        pulls["pull_pt"] *= fitted["pt"] / pt  # The curvature is Gaussian, and pT is not.
        errors["pt"], errors["p"] = errors["pt"] / pt, errors["p"] / listed.p[row]
    agreement = np.where(listed.charge[row] == 0, np.nan, np.sign(fitted["charge"] * listed.charge[row]))
    columns = {"true_pt": pt, "true_eta": true[1], "right_charge": agreement.clip(min=0)}
    scale = (1 + errors["p"]) * np.where(agreement < 0, -1, 1)
    return errors | pulls | columns | {"scale": scale, "unfitted": np.array((chosen & (fit < 0)).sum())}


def resolutions(events: Sequence[Residuals]) -> list[Resolution]:
    """Give an entry to each range of pT and |η| that has tracks. The hard and central ones come first."""
    columns = {name: np.concatenate([event[name] for event in events]) for name in events[0] if name != "unfitted"}
    hard, eta, entries = columns["true_pt"] > HARD_PT, np.abs(columns["true_eta"]), []
    for in_pt, pt_range in ((hard, Range(HARD_PT, None)), (~hard, Range(0, HARD_PT))):
        for span in (Range(0, 1), Range(1, 2), Range(2, None)):
            if (inside := in_pt & (eta >= span.low) & ~(eta >= (span.high or np.nan))).any():
                entries.append(_entry(pt_range, span, {name: column[inside] for name, column in columns.items()}))
    return entries


def _entry(pt: Range, eta: Range, own: Residuals) -> Resolution:
    errors, pulls = {name: own[name] for name in FITTED}, {name: own[f"pull_{name}"] for name in _WITH_SIGMA}
    worst = np.fmax.reduce(np.abs(list(pulls.values())))
    charges, outliers = own["right_charge"][np.isfinite(own["right_charge"])], worst[~np.isnan(worst)] > OUTLIER_PULL
    return Resolution(
        pt,
        eta,
        tracks=len(worst),
        median_pt_error=_median(np.abs(own["pt"])),
        median_p_error=_median(np.abs(own["p"])),
        right_charge=float(charges.mean()) if len(charges) else None,
        outliers=float(outliers.mean()) if len(outliers) else None,
        resolution={name: width(values) for name, values in errors.items()},
        bias={name: _median(values) for name, values in errors.items()},
        pull_width={name: width(values) for name, values in pulls.items()},
        pull_bias={name: _median(values) for name, values in pulls.items()},
    )


def _median(values: Array) -> float | None:
    return float(np.median(known)) if len(known := values[np.isfinite(values)]) else None


def width(values: Array) -> float | None:
    """Return half the central 68% interval, which is σ for a Gaussian and ignores the tails. One value has none."""
    values = values[np.isfinite(values)]
    return float(np.diff(np.quantile(values, _ONE_SIGMA))[0] / 2) if len(values) > 1 else None
