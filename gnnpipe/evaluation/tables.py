"""An evaluation report, laid out for a terminal."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gnnpipe.evaluation.budget import FORWARD_ETA, KINDS, SHORT_LAYERS, SOFT_PT
from gnnpipe.evaluation.criteria import PRIMARY_RADIUS
from gnnpipe.evaluation.figures import HARD_PT, PT_THRESHOLDS
from gnnpipe.evaluation.rates import Figures, binomial

_RULES = {
    "double": "over {0:g}% of the track's hits and of the particle's in common",
    "track": "over {0:g}% of the track's hits from the particle",
    "particle": "over {0:g}% of the particle's hits on the track",
    "perfect": "exactly the same hits",
}
_RATES = (
    *((f"eff_{cut}", f"efficiency, pT > {cut} GeV", f"targets_{cut}") for cut in PT_THRESHOLDS),
    ("perfect_1", f"found exactly, pT > {HARD_PT} GeV", "targets_1"),
    ("hit_efficiency", "a found target's hits on its track", None),
    ("hit_purity", "that track's hits from the target", None),
    ("fake", "tracks with no majority particle", "tracks"),
    ("unmatched", "tracks that match no particle", "tracks"),
    ("duplicate", "further tracks of one particle", "tracks"),
    ("score", "TrackML score", None),
)
_CURVES = (
    ("Against pT", "pT, GeV", "efficiency_vs_pt", "fake_vs_pt"),
    ("Against η", "η", "efficiency_vs_eta", "fake_vs_eta"),
    ("Against production radius", "radius, mm", "efficiency_vs_radius", ""),
)
BUDGET_LEGEND = (
    "A target is lost where it had its last chance. Its kind is the first that fits:\n"
    f"displaced (over {PRIMARY_RADIUS:g} mm), short (at most {SHORT_LAYERS} layers), "
    f"soft (below {SOFT_PT} GeV),\nforward (|η| > {FORWARD_ETA})."
)


def render(report: Figures) -> Iterator[RenderableType]:
    """The details first, so that the main figures are what stays on the screen."""
    for region, figures in regions(report):
        yield from _curves(region, figures)
    if report.get("parameters"):
        yield from _parameters(report["parameters"])
    if "stages" in report:
        yield _stages(report["stages"])
        for region, figures in regions(report) or [("whole detector", report)]:
            yield from _budget(region, figures["budget"])
        yield Text("\n".join([BUDGET_LEGEND, *report["budget"]["notes"], ""]))
    for region, figures in regions(report):
        yield _summary(region, figures)
    yield Text("\n".join(definitions(report)))


def regions(report: Figures) -> list[tuple[str, Figures]]:
    """Each part of the detector whose tracks were scored, with its name."""
    named = []
    if "eff_1" in report:
        hard_only = f", pT > {HARD_PT} GeV" if report["unlabelled_hits"] else ""
        named.append((f"whole detector{hard_only}", report))
    if report.get("pixels"):
        named.append((f"volumes {', '.join(map(str, report['pixels']['volumes']))}", report["pixels"]))
    return named


def _table(title: str, text_columns: Sequence[str], number_columns: Sequence[str]) -> Table:
    table = Table(title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, min_width=64, pad_edge=False)
    for name in text_columns:
        table.add_column(name, overflow="fold")
    for name in number_columns:
        table.add_column(name, justify="right", overflow="fold")
    return table


def _summary(region: str, figures: Figures) -> Table:
    table = _table(f"Tracks: {region}", ("figure", "meaning"), ("value", "error", "out of"))
    for key, meaning, total_key in _RATES:
        if key in figures and total_key:
            total = figures[total_key]
            error = binomial(round((figures[key] or 0) * total), total)["error"]
            table.add_row(key, meaning, rate_text(figures[key]), rate_text(error), f"{total:,}")
        elif key in figures:
            table.add_row(key, meaning, rate_text(figures[key]))
    return table


def _curves(region: str, figures: Figures) -> Iterator[RenderableType]:
    for title, axis, efficiency_key, fake_key in _CURVES:
        curves, columns = [figures[efficiency_key]], ["targets", "efficiency"]
        if figures.get(fake_key):
            curves.append(figures[fake_key])
            columns += ["tracks", "fake"]
        table = _table(f"{title}: {region}", (axis,), columns)
        for bins in zip(*curves, strict=True):
            if any(entry["total"] for entry in bins):
                table.add_row(_range(bins[0]), *(cell for entry in bins for cell in _bin_cells(entry)))
        if table.row_count:
            yield table
    if field := figures.get("field"):
        origin = "as given" if field["source"] == "given" else "calibrated on the matched tracks"
        yield Text(
            "Targets are binned by their true pT and η; tracks by an estimate from their\n"
            f"hits, in a field of {field['tesla']:.2f} T ({origin}).\n"
        )


def _parameters(entries: list[Figures]) -> Iterator[RenderableType]:
    ranges = ("pT, GeV", "|η|")
    widths = _table("Resolutions", ranges, ("tracks", "pT, %", "η, 0.001", "φ, mrad", "d0, µm", "z0, µm"))
    pulls = _table("Pull widths", ranges, ("pT", "η", "φ", "d0", "z0", "right charge"))
    for entry in entries:
        place = (_range(entry["pt"]), _range(entry["abs_eta"]))
        scaled = (value * (100 if name == "pt" else 1000) for name, value in entry["resolution"].items())
        widths.add_row(*place, f"{entry['tracks']:,}", *(f"{value:,.{2 if value < 100 else 0}f}" for value in scaled))
        cells = ("-" if value is None else f"{value:.2f}" for value in entry["pull_width"].values())
        pulls.add_row(*place, *cells, rate_text(entry["right_charge"]))
    yield from (widths, pulls)
    yield Text(
        f"Of matched targets made within {PRIMARY_RADIUS:g} mm of the z axis. Widths are half the central 68%.\n"
    )


def _stages(stages: list[Figures]) -> Table:
    table = _table("Edges after each stage", ("stage",), ("hits", "edges", "efficiency", f"> {HARD_PT} GeV", "purity"))
    table.caption = "Hits and edges are means over events. A later pass is judged on the hits left to it."
    table.caption_justify = "left"
    for stage in stages:
        table.add_row(
            Text(f"{stage['stage']:02d} {stage['type']}"),
            *(f"{stage[key] / stage['events']:,.0f}" for key in ("hits", "edges")),
            *(rate_text(stage[key]) for key in ("efficiency", "efficiency_1", "purity")),
        )
    return table


def _budget(region: str, budget: Figures) -> Iterator[RenderableType]:
    keys = [key for key in ("eff_0", "eff_0.9", "eff_1", "perfect_1", "score") if key in budget["steps"][0]["ceiling"]]
    table = _table(f"Ceiling after each stage: {region}", ("stage",), (*keys, "alone"))
    for step in budget["steps"]:
        rates = [*(step["ceiling"][key] for key in keys), step["alone"][keys[0]]]
        table.add_row(Text(f"{_stage_name(step)} {step['part'] or step['type']}"), *map(rate_text, rates))
    table.caption, table.caption_justify = f"alone: {keys[0]} with no help from later passes or refinement.", "left"
    yield table
    for cut in (0, HARD_PT):
        if (losses := budget.get(f"losses_{cut}")) and losses["targets"]["all"]:
            title = f"Lost targets{f' above {cut} GeV' if cut else ''}: {region.partition(', pT')[0]}"
            table = _table(title, ("where",), ("all", *KINDS))
            rows = [(f"{_stage_name(place)} {place['cause']}", place["lost"]) for place in losses["places"]]
            for name, counts in [*rows, ("lost in all", losses["lost"]), ("of targets", losses["targets"])]:
                table.add_row(Text(name), *(f"{count:,}" for count in counts.values()))
            yield table


def _stage_name(place: Figures) -> str:
    if place["stage"] is None:
        return "final" if place["type"] == "tracks" else "every pass:"
    return f"{place['stage']:02d}"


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


def _range(entry: Figures) -> str:
    if entry["low"] is None:
        return f"below {entry['high']:g}"
    return f"from {entry['low']:g}" if entry["high"] is None else f"{entry['low']:g} to {entry['high']:g}"


def _bin_cells(entry: Figures) -> tuple[str, str]:
    return f"{entry['total']:,}", f"{entry['rate']:.4f} ± {entry['error']:.4f}" if entry["total"] else "-"


def rate_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
