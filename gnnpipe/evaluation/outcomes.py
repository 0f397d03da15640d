"""Records what became of each target and what each track is, in a form that can be pooled over events."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.kinematics import bending_radius_and_eta
from gnnpipe.evaluation.matching import Match, picked
from gnnpipe.evaluation.score import trackml_score
from gnnpipe.event import Event
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth


@dataclass(frozen=True)
class Outcomes:
    """`target_*` have a row for each target and `track_*` for each track. What needs a match is NaN without one."""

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


def pooled(events: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(*(np.concatenate([getattr(event, field.name) for event in events]) for field in fields(Outcomes)))


def match_event(event: Event, truth: Truth, tracks: Tracks, selection: Selection, matching: Matching) -> Outcomes:
    match = Match(event, truth, tracks, matching)
    particles, pairs = match.particles, match.pairs
    targets = particles.are_targets(selection)
    bending_radius, eta = bending_radius_and_eta(event, match.members)
    score = trackml_score(event, truth, particles, tracks)
    return Outcomes(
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
    )
