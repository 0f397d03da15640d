"""Lays an evaluation out for a terminal."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gnnpipe.evaluation.budget import FORWARD_ETA, KINDS, SHORT_LAYERS, SOFT_PT, Budget, Loss, Place
from gnnpipe.evaluation.criteria import HARD_PT, PRIMARY_RADIUS, PT_THRESHOLDS
from gnnpipe.evaluation.rates import Bin, Rate
from gnnpipe.evaluation.resolution import Range, Resolution
from gnnpipe.evaluation.results import Evaluation, Region, StageEdges

_RULES = {
    "double": "over {0:g}% of the track's hits and of the particle's in common",
    "track": "over {0:g}% of the track's hits from the particle",
    "particle": "over {0:g}% of the particle's hits on the track",
    "perfect": "exactly the same hits",
}
MEANINGS = {f"eff_{cut}": f"efficiency, pT > {cut} GeV" for cut in PT_THRESHOLDS} | {
    "perfect_1": f"found exactly, pT > {HARD_PT} GeV",
    "hit_efficiency": "a found target's hits on its track",
    "hit_purity": "that track's hits from the target",
    "fake": "tracks with no majority particle",
    "unmatched": "tracks that match no particle",
    "duplicate": "further tracks of one particle",
    "score": "TrackML score",
}
_CURVES = (("pt", "pT", "pT, GeV"), ("eta", "η", "η"), ("radius", "production radius", "radius, mm"))
BUDGET_LEGEND = (
    "A target is lost where it had its last chance. Its kind is the first that fits:\n"
    f"displaced (over {PRIMARY_RADIUS:g} mm), short (at most {SHORT_LAYERS} layers), "
    f"soft (below {SOFT_PT} GeV),\nforward (|η| > {FORWARD_ETA})."
)


def render(evaluation: Evaluation) -> Iterator[RenderableType]:
    for region in evaluation.regions:
        yield from _curves(region)
    if evaluation.parameters:
        yield from _parameters(evaluation.parameters)
    if budget := evaluation.whole.budget:
        yield _stages(evaluation.stages)
        for region in evaluation.regions or [evaluation.whole]:
            yield from _budget(region.name, region.budget) if region.budget else ()
        yield Text("\n".join([BUDGET_LEGEND, *(budget.notes or ()), ""]))
    yield from map(_summary, evaluation.regions)
    yield Text("\n".join(definitions(evaluation)))


def _table(title: str, text_columns: Sequence[str], number_columns: Sequence[str], caption: str = "") -> Table:
    table = Table(title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, min_width=64, pad_edge=False)
    table.caption, table.caption_justify = caption, "left"
    for name in (*text_columns, *number_columns):
        table.add_column(name, justify="left" if name in text_columns else "right", overflow="fold")
    return table


def _summary(region: Region) -> Table:
    table = _table(f"Tracks: {region.name}", ("figure", "meaning"), ("value", "error", "out of"))
    for key, rate in region.rates.items():
        counts = [rate_text(rate.error), f"{rate.total:,}"] if isinstance(rate.passed, int) else []
        table.add_row(key, MEANINGS[key], rate_text(rate.value), *counts)
    return table


def _curves(region: Region) -> Iterator[RenderableType]:
    for key, title, axis in _CURVES:
        curves = list(filter(None, (region.curves.get(f"{rate}_vs_{key}") for rate in ("efficiency", "fake"))))
        columns = ("targets", "efficiency", "tracks", "fake")[: 2 * len(curves)]
        table = _table(f"Against {title}: {region.name}", (axis,), columns)
        for bins in zip(*curves, strict=True):
            if any(entry.rate.total for entry in bins):
                table.add_row(_range(bins[0]), *(cell for entry in bins for cell in _bin_cells(entry.rate)))
        if table.row_count:
            yield table
    if field := region.field:
        origin = "as given" if field.source == "given" else "calibrated on the matched tracks"
        yield Text(
            "Targets are binned by their true pT and η; tracks by an estimate from their\n"
            f"hits, in a field of {field.tesla:.2f} T ({origin}).\n"
        )


def _parameters(entries: list[Resolution]) -> Iterator[RenderableType]:
    ranges = ("pT, GeV", "|η|")
    widths = _table("Resolutions", ranges, ("tracks", "pT, %", "η, 0.001", "φ, mrad", "d0, µm", "z0, µm"))
    pulls = _table("Pull widths", ranges, ("pT", "η", "φ", "d0", "z0", "right charge"))
    for entry in entries:
        place = (_range(entry.pt), _range(entry.abs_eta))
        scaled = (_width_text(value, 100 if name == "pt" else 1000) for name, value in entry.resolution.items())
        widths.add_row(*place, f"{entry.tracks:,}", *scaled)
        pulls.add_row(*place, *map(_width_text, entry.pull_width.values()), rate_text(entry.right_charge))
    yield from (widths, pulls)
    yield Text(
        f"These are matched targets made within {PRIMARY_RADIUS:g} mm of the z axis. Widths are half the central 68%.\n"
    )


def _stages(stages: list[StageEdges]) -> Table:
    columns = ("hits", "edges", "efficiency", f"> {HARD_PT} GeV", "purity")
    caption = "Hits and edges are means over events. A later pass is judged on the hits left to it."
    table = _table("Edges after each stage", ("stage",), columns, caption)
    for stage in stages:
        sizes = (f"{size / stage.counts.events:,.0f}" for size in (stage.counts.hits, stage.counts.edges))
        rates = map(rate_text, vars(stage.counts.rates).values())
        table.add_row(Text(f"{stage.stage:02d} {stage.type}"), *sizes, *rates)
    return table


def _budget(region: str, budget: Budget) -> Iterator[RenderableType]:
    keys = [key for key in ("eff_0", "eff_0.9", "eff_1", "perfect_1", "score") if key in budget.steps[0].ceiling]
    caption = f"The last column is {keys[0]} with no help from later passes or refinement."
    table = _table(f"Ceiling after each stage: {region}", ("stage",), (*keys, "alone"), caption)
    for step in budget.steps:
        rates = [*(step.ceiling[key] for key in keys), step.alone[keys[0]]]
        table.add_row(Text(f"{_stage_name(step.place)} {step.place.part or step.place.type}"), *map(rate_text, rates))
    yield table
    for cut in (0, HARD_PT):
        if (losses := budget.losses.get(cut)) and losses.targets["all"]:
            title = f"Lost targets{f' above {cut} GeV' if cut else ''}: {region.partition(', pT')[0]}"
            table = _table(title, ("where",), ("all", *KINDS))
            rows = [(f"{_stage_name(place)} {place.cause}", place.lost) for place in losses.places]
            for name, counts in [*rows, ("lost in all", losses.lost), ("of targets", losses.targets)]:
                table.add_row(Text(name), *(f"{count:,}" for count in counts.values()))
            yield table


def _stage_name(place: Place | Loss) -> str:
    if place.stage is None:
        return "final" if place.type == "tracks" else "every pass:"
    return f"{place.stage:02d}"


def definitions(evaluation: Evaluation) -> Iterator[str]:
    selection, matching = evaluation.selection, evaluation.matching
    cuts = [f"pT > {selection.min_pt:g} GeV", f"{selection.min_layers}+ layers"]
    if math.isfinite(selection.max_eta):
        cuts.append(f"|η| < {selection.max_eta:g}")
    if selection.min_hits > 1:
        cuts.append(f"{selection.min_hits}+ hits")
    if math.isfinite(selection.max_radius):
        cuts.append(f"produced within {selection.max_radius:g} mm of the z axis")
    failed = f" ({len(evaluation.failed)} more could not be scored)" if evaluation.failed else ""
    events = f"{len(evaluation.events)}{failed}"
    yield f"Events: {events}. Targets: {', '.join(cuts)}. Tracks: {matching.min_track_hits}+ hits."
    yield f"Match: {_RULES[matching.rule].format(100 * matching.fraction)}."
    if evaluation.unlabelled_hits:
        yield f"{evaluation.unlabelled_hits:,} hits are unlabelled; they are taken to be from below {HARD_PT} GeV."
        if evaluation.regions and not evaluation.labelled:
            yield "No volume is fully labelled, so fakes and the score are unknown; --volumes chooses a region."


def _range(span: Bin | Range) -> str:
    if span.low is None:
        return f"below {span.high:g}"
    return f"from {span.low:g}" if span.high is None else f"{span.low:g} to {span.high:g}"


def _bin_cells(rate: Rate) -> tuple[str, str]:
    return f"{rate.total:,}", f"{rate.value:.4f} ± {rate.error:.4f}" if rate.total else "-"


def _width_text(value: float | None, scale: float = 1) -> str:
    return "-" if value is None else f"{value * scale:,.{2 if value * scale < 100 else 0}f}"


def rate_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
