"""Records what became of each target and what each track is, in a form that can be pooled over events."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.kinematics import bending_radius_and_eta, straight_eta
from gnnpipe.evaluation.matching import Match, picked
from gnnpipe.evaluation.score import trackml_score
from gnnpipe.event import Array, Event
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth


@dataclass(frozen=True)
class Outcomes:
    """`target_*` have a row for each target and `track_*` for each track. What needs a match is NaN without one.

    `lhcb` holds the values behind each of LHCb's figures, if its matching is used.
    """

    event: int
    target_id: NDArray[np.int64]
    target_p: NDArray[np.float64]
    target_pt: NDArray[np.float64]
    target_eta: NDArray[np.float64]
    target_radius: NDArray[np.float64]
    target_found: NDArray[np.bool_]
    target_perfect: NDArray[np.bool_]
    target_hit_efficiency: NDArray[np.float64]
    target_hit_purity: NDArray[np.float64]
    track_fake: NDArray[np.bool_]
    track_unmatched: NDArray[np.bool_]
    track_duplicate: NDArray[np.bool_]
    track_bending_radius: NDArray[np.float64]
    track_eta: NDArray[np.float64]
    track_true_pt: NDArray[np.float64]
    event_scores: NDArray[np.float64]
    lhcb: dict[str, Array]


def match_event(event: Event, truth: Truth, tracks: Tracks, selection: Selection, matching: Matching) -> Outcomes:
    return outcomes_of(Match(event, truth, tracks, matching, selection.frame), selection)


def outcomes_of(match: Match, selection: Selection) -> Outcomes:
    event, truth = match.event, match.truth
    particles, pairs = match.particles, match.pairs
    targets = particles.are_targets(selection)
    bending_radius, eta = bending_radius_and_eta(event, match.members)
    if selection.frame.is_planar:
        bending_radius, eta = np.full_like(eta, np.nan), straight_eta(event, match.members, selection.frame)
    score = trackml_score(event, truth, particles, match.tracks)
    return Outcomes(
        event=event.number,
        target_id=particles.ids[targets] - truth.id_shift,
        target_p=particles.p[targets],
        target_pt=particles.pt[targets],
        target_eta=particles.eta[targets],
        target_radius=particles.radius[targets],
        target_found=match.found[targets],
        target_perfect=match.perfect[targets],
        target_hit_efficiency=picked(pairs.shared / pairs.particle_hits, match.pair_of_particle[targets], np.nan),
        target_hit_purity=picked(pairs.shared / pairs.track_hits, match.pair_of_particle[targets], np.nan),
        track_fake=~match.has_majority,
        track_unmatched=match.particle_of_track < 0,
        track_duplicate=match.duplicate,
        track_bending_radius=bending_radius,
        track_eta=eta,
        track_true_pt=picked(particles.pt, match.particle_of_track, np.nan),
        event_scores=np.array([] if score is None else [score]),
        lhcb=_lhcb_values(match, selection) if match.matching.rule == "lhcb" else {},
    )


def _lhcb_values(match: Match, selection: Selection) -> dict[str, Array]:
    particles, pairs = match.particles, match.pairs
    categories = {
        name: particles.are_targets(replace(selection, category=name)) for name in particles.categories or ["all"]
    }
    counted = pairs.matched(match.matching) & categories["all"][pairs.particle]
    return {name: match.found[chosen] for name, chosen in categories.items()} | {
        "ghosts": match.particle_of_track < 0,
        "clones": (np.arange(len(counted)) != match.pair_of_particle[pairs.particle])[counted],
        "hit_eff": (pairs.shared / pairs.particle_hits)[counted],
    }
