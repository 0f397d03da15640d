"""Sums outcomes up as rates and curves."""

from collections.abc import Sequence
from math import inf

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.evaluation.criteria import HARD_PT, PT_THRESHOLDS
from gnnpipe.evaluation.kinematics import calibrated_field
from gnnpipe.evaluation.outcomes import Outcomes
from gnnpipe.evaluation.particles import above
from gnnpipe.evaluation.rates import Rate, binned
from gnnpipe.evaluation.results import Field, Region
from gnnpipe.event import Array

PT_EDGES = (0, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, inf)
P_EDGES = (0, 1, 2, 3, 5, 10, 20, 50, 100, inf)
ETA_EDGES = (-inf, -4, -3, -2, -1, 0, 1, 2, 3, 4, inf)
RADIUS_EDGES = (0, 1, 10, 30, 100, 300, inf)


def region_figures(
    events: Sequence[Outcomes], field: float | None = None, *, hard_only: bool = False, planar: bool = False
) -> Region:
    """With `hard_only`, give only the figures that hold even if the hits of softer particles are unlabelled.

    Without a `field` in tesla, the field is calibrated on the matched tracks. A `planar` detector has no solenoid, so
    its tracks get no estimate of pT.
    """

    def pooled(name: str) -> Array:
        return np.concatenate([getattr(event, name) for event in events])

    by_event = [_samples(event, hard_only) for event in events]
    samples = {key: [each[key] for each in by_event if key in each] for key in by_event[0]}
    counted = above(pooled("target_pt"), HARD_PT if hard_only else 0)
    targets = {name: pooled(f"target_{name}")[counted] for name in ("found", "p", "pt", "eta", "radius")}
    targets["particle"] = pooled("target_id")[counted]
    targets["event"] = np.concatenate([np.full(len(event.target_id), event.event) for event in events])[counted]
    axes = {"pt": PT_EDGES, "eta": ETA_EDGES, "radius": RADIUS_EDGES} | ({"p": P_EDGES} if planar else {})
    curves = {f"efficiency_vs_{name}": binned(targets["found"], targets[name], edges) for name, edges in axes.items()}
    rates = {key: Rate.of(np.concatenate(values)) for key, values in samples.items()}
    region = Region(rates, curves, hard_only=hard_only, planar=planar, samples=samples, targets=targets)
    if hard_only:
        return region
    fake, radius = pooled("track_fake"), pooled("track_bending_radius")
    curves["fake_vs_eta"] = binned(fake, pooled("track_eta"), ETA_EDGES)
    if not planar and (tesla := field or calibrated_field(radius, pooled("track_true_pt"))):
        curves["fake_vs_pt"] = binned(fake, GEV_PER_TESLA_MM * tesla * radius, PT_EDGES)
        region.field = Field(round(tesla, 6), "given" if field else "matched tracks")
    return region


def _samples(outcomes: Outcomes, hard_only: bool) -> dict[str, Array]:
    """Return the values whose mean is each rate."""
    pt, found, least_pt = outcomes.target_pt, outcomes.target_found, HARD_PT if hard_only else 0
    samples: dict[str, Array] = {f"eff_{cut}": found[above(pt, cut)] for cut in PT_THRESHOLDS if cut >= least_pt}
    samples |= {
        "perfect_1": outcomes.target_perfect[pt > HARD_PT],
        "hit_efficiency": outcomes.target_hit_efficiency[above(pt, least_pt) & found],
        "hit_purity": outcomes.target_hit_purity[above(pt, least_pt) & found],
    }
    if hard_only:
        return samples
    of_tracks = {
        "fake": outcomes.track_fake,
        "unmatched": outcomes.track_unmatched,
        "duplicate": outcomes.track_duplicate,
    }
    return outcomes.lhcb | samples | of_tracks | {"score": outcomes.event_scores}
