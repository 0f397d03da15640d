"""Sums outcomes up as rates and curves."""

from collections.abc import Sequence
from math import inf

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.evaluation.criteria import HARD_PT, PT_THRESHOLDS
from gnnpipe.evaluation.kinematics import calibrated_field
from gnnpipe.evaluation.outcomes import Outcomes, pooled
from gnnpipe.evaluation.rates import Rate, binned
from gnnpipe.evaluation.results import Field, Region

PT_EDGES = (0, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, inf)
ETA_EDGES = (-inf, -4, -3, -2, -1, 0, 1, 2, 3, 4, inf)
RADIUS_EDGES = (0, 1, 10, 30, 100, 300, inf)


def region_figures(events: Sequence[Outcomes], field: float | None = None, *, hard_only: bool = False) -> Region:
    """With `hard_only`, give only the figures that hold even if the hits of softer particles are unlabelled.

    Without a `field` in tesla, the field is calibrated on the matched tracks.
    """
    outcomes, least_pt = pooled(events), HARD_PT if hard_only else 0
    pt, found = outcomes.target_pt, outcomes.target_found
    counted = pt > least_pt
    rates = {f"eff_{cut}": Rate.of(found[pt > cut]) for cut in PT_THRESHOLDS if cut >= least_pt} | {
        "perfect_1": Rate.of(outcomes.target_perfect[pt > HARD_PT]),
        "hit_efficiency": Rate.of(outcomes.target_hit_efficiency[counted & found]),
        "hit_purity": Rate.of(outcomes.target_hit_purity[counted & found]),
    }
    curves = {
        "efficiency_vs_pt": binned(found[counted], pt[counted], PT_EDGES),
        "efficiency_vs_eta": binned(found[counted], outcomes.target_eta[counted], ETA_EDGES),
        "efficiency_vs_radius": binned(found[counted], outcomes.target_radius[counted], RADIUS_EDGES),
    }
    if hard_only:
        return Region(rates, curves, hard_only=True)
    fake, radius = outcomes.track_fake, outcomes.track_bending_radius
    rates |= {
        "fake": Rate.of(fake),
        "unmatched": Rate.of(outcomes.track_unmatched),
        "duplicate": Rate.of(outcomes.track_duplicate),
        "score": Rate.of(outcomes.event_scores),
    }
    curves["fake_vs_eta"] = binned(fake, outcomes.track_eta, ETA_EDGES)
    if not (tesla := field or calibrated_field(radius, outcomes.track_true_pt)):
        return Region(rates, curves)
    curves["fake_vs_pt"] = binned(fake, GEV_PER_TESLA_MM * tesla * radius, PT_EDGES)
    return Region(rates, curves, Field(round(tesla, 6), "given" if field else "matched tracks"))
