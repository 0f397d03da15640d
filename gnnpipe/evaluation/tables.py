"""Reads an evaluation's JSON, for the callers that do not take an `Evaluation` yet."""

from collections.abc import Iterator

from gnnpipe.evaluation.criteria import HARD_PT
from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.text import _RULES
from gnnpipe.evaluation.text import BUDGET_LEGEND as BUDGET_LEGEND
from gnnpipe.evaluation.text import rate_text as rate_text


def regions(report: Figures) -> list[tuple[str, Figures]]:
    """Each part of the detector whose tracks were scored, with its name."""
    named = []
    if "eff_1" in report:
        hard_only = f", pT > {HARD_PT} GeV" if report["unlabelled_hits"] else ""
        named.append((f"whole detector{hard_only}", report))
    if report.get("pixels"):
        named.append((f"volumes {', '.join(map(str, report['pixels']['volumes']))}", report["pixels"]))
    return named


def definitions(report: Figures) -> Iterator[str]:
    selection, matching = report["selection"], report["matching"]
    cuts = [f"pT > {selection['min_pt']:g} GeV", f"{selection['min_layers']}+ layers"]
    if selection["max_eta"] is not None:
        cuts.append(f"|η| < {selection['max_eta']:g}")
    if selection["min_hits"] > 1:
        cuts.append(f"{selection['min_hits']}+ hits")
    if selection["max_radius"] is not None:
        cuts.append(f"produced within {selection['max_radius']:g} mm of the z axis")
    failed = f" ({len(report['failed'])} more could not be scored)" if report["failed"] else ""
    yield f"Events: {report['events']}{failed}. Targets: {', '.join(cuts)}. Tracks: {matching['min_track_hits']}+ hits."
    yield f"Match: {_RULES[matching['rule']].format(100 * matching['fraction'])}."
    if report["unlabelled_hits"]:
        yield f"{report['unlabelled_hits']:,} hits are unlabelled; they are taken to be from below {HARD_PT} GeV."
        if "eff_1" in report and not report["pixels"]:
            yield "No volume is fully labelled, so fakes and the score are unknown; --volumes chooses a region."
