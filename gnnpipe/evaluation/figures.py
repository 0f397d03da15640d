"""Outcomes summed up as the figures that `gnnpipe evaluate` prints."""

from math import inf

from gnnpipe.evaluation.outcomes import GEV_PER_TESLA_MM, Outcomes, calibrated_field
from gnnpipe.evaluation.rates import Figures, binned, mean

HARD_PT = 1
PT_THRESHOLDS = (HARD_PT, 0.9, 0.5, 0)
PT_EDGES = (0, 0.15, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, inf)
ETA_EDGES = (-inf, -4, -3, -2, -1, 0, 1, 2, 3, 4, inf)
RADIUS_EDGES = (0, 1, 10, 30, 100, 300, inf)


def target_figures(outcomes: Outcomes, above_pt: float = 0) -> Figures:
    """Those that depend only on the targets above `above_pt`, and so hold even if softer hits are unlabelled."""
    pt, found = outcomes.target_pt, outcomes.target_found
    counted = pt > above_pt
    return {
        **{f"eff_{cut}": mean(found[pt > cut]) for cut in PT_THRESHOLDS if cut >= above_pt},
        "perfect_1": mean(outcomes.target_perfect[pt > HARD_PT]),
        **{f"targets_{cut}": int((pt > cut).sum()) for cut in PT_THRESHOLDS if cut >= above_pt},
        "hit_efficiency": mean(outcomes.target_hit_efficiency[counted & found]),
        "hit_purity": mean(outcomes.target_hit_purity[counted & found]),
        "efficiency_vs_pt": binned(found[counted], pt[counted], PT_EDGES),
        "efficiency_vs_eta": binned(found[counted], outcomes.target_eta[counted], ETA_EDGES),
        "efficiency_vs_radius": binned(found[counted], outcomes.target_radius[counted], RADIUS_EDGES),
    }


def track_figures(outcomes: Outcomes, field: float | None = None) -> Figures:
    """Those that need every hit labelled. Without a `field` in tesla, it is calibrated on the matched tracks."""
    fake, radius = outcomes.track_fake, outcomes.track_bending_radius
    tesla = field or calibrated_field(radius, outcomes.track_true_pt)
    return {
        "fake": mean(fake),
        "unmatched": mean(outcomes.track_unmatched),
        "duplicate": mean(outcomes.track_duplicate),
        "score": mean(outcomes.event_scores),
        "tracks": len(fake),
        "field": tesla and {"tesla": round(tesla, 6), "source": "given" if field else "matched tracks"},
        "fake_vs_pt": tesla and binned(fake, GEV_PER_TESLA_MM * tesla * radius, PT_EDGES),
        "fake_vs_eta": binned(fake, outcomes.track_eta, ETA_EDGES),
    }
