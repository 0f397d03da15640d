"""Fitted track parameters against the true ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from gnnpipe.evaluation.criteria import PRIMARY_RADIUS, Matching, Selection
from gnnpipe.evaluation.figures import HARD_PT
from gnnpipe.evaluation.matching import find_overlaps, track_members
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth

FITTED = ("pt", "eta", "phi", "d0", "z0")
_ETA_RANGES = ((0, 1), (1, 2), (2, None))
_ONE_SIGMA = (0.15866, 0.84134)

Residuals = dict[str, Array]


def parameter_residuals(
    event: Event,
    truth: Truth,
    tracks: Tracks,
    parameters: Mapping[str, Array],
    selection: Selection,
    matching: Matching,
) -> Residuals:
    """A row for each fitted track that matches a target from the beam line, whose true perigee needs no field."""
    particles, members = seen_particles(event, truth), track_members(event, tracks, matching.min_track_hits)
    pairs = find_overlaps(members, particles)
    wanted = particles.are_targets(selection) & (particles.radius <= PRIMARY_RADIUS)
    pair = np.flatnonzero(pairs.matched(matching) & wanted[pairs.particle])

    # `members` numbers the long enough tracks in the order of their ids.
    on_track = (tracks.track_id > 0) & np.isin(tracks.hit_id, event.hits["hit_id"])
    ids, sizes = np.unique(
        np.unique([tracks.track_id[on_track], tracks.hit_id[on_track]], axis=1)[0], return_counts=True
    )
    fit = rows_of(ids[sizes >= matching.min_track_hits][pairs.track[pair]], parameters["track_id"])
    particle_id = np.zeros(len(particles.hits), np.int64)
    particle_id[particles.of_hit[particles.of_hit >= 0]] = truth.particle_id[particles.of_hit >= 0]
    listed = truth.particles
    row, fit = rows_of(particle_id[pairs.particle[pair]], listed.particle_id)[fit >= 0], fit[fit >= 0]

    (x, y, z), (px, py, pz), pt = listed.vertex[row].T, listed.momentum[row].T, listed.pt[row]
    true = (pt, listed.eta[row], np.arctan2(py, px), (y * px - x * py) / pt, z - (x * px + y * py) * pz / pt**2)
    errors = {name: parameters[name][fit] - value for name, value in zip(FITTED, true, strict=True)}
    errors["phi"] = (errors["phi"] + np.pi) % (2 * np.pi) - np.pi
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {f"pull_{name}": error / parameters[f"sigma_{name}"][fit] for name, error in errors.items()}
    # What is Gaussian is the curvature, not pT.
    pulls["pull_pt"] *= parameters["pt"][fit] / pt
    errors["pt"] /= pt
    right_charge = np.where(listed.charge[row] == 0, np.nan, parameters["charge"][fit] * listed.charge[row] > 0)
    return errors | pulls | {"true_pt": pt, "true_eta": true[1], "right_charge": right_charge}


def resolution_figures(events: Sequence[Residuals]) -> list[Figures]:
    """An entry for each range of pT and |η| that has tracks, the hard and central ones first."""
    columns = {name: np.concatenate([event[name] for event in events]) for name in events[0]}
    hard, eta, entries = columns["true_pt"] > HARD_PT, np.abs(columns["true_eta"]), []
    for in_pt, pt_range in ((hard, (HARD_PT, None)), (~hard, (0, HARD_PT))):
        for low, high in _ETA_RANGES:
            own = {name: column[in_pt & (eta >= low) & (eta < (high or np.inf))] for name, column in columns.items()}
            if len(own["pt"]):
                charges = own["right_charge"][np.isfinite(own["right_charge"])]
                entries.append({
                    "pt": dict(zip(("low", "high"), pt_range, strict=True)),
                    "abs_eta": {"low": low, "high": high},
                    "tracks": len(own["pt"]),
                    "median_pt_error": float(np.median(np.abs(own["pt"]))),
                    "right_charge": float(charges.mean()) if len(charges) else None,
                    "resolution": {name: _width(own[name]) for name in FITTED},
                    "pull_width": {name: _width(own[f"pull_{name}"]) for name in FITTED},
                })  # fmt: skip
    return entries


def _width(values: Array) -> float | None:
    """Half the central 68% interval: σ for a Gaussian, and blind to the tails."""
    values = values[np.isfinite(values)]
    return float(np.diff(np.quantile(values, _ONE_SIGMA))[0] / 2) if len(values) else None
