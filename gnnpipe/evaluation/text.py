"""Lays an evaluation out for a terminal."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gnnpipe.evaluation.criteria import HARD_PT, PRIMARY_RADIUS
from gnnpipe.evaluation.losses.budget import FORWARD_ETA, KINDS, SHORT_LAYERS, SOFT_P, SOFT_PT, Budget, Loss
from gnnpipe.evaluation.losses.fates import Place
from gnnpipe.evaluation.rates import Bin, Rate, rate_digits
from gnnpipe.evaluation.resolution import OUTLIER_PULL, Range, Statistics
from gnnpipe.evaluation.results import Evaluation, Region, StageEdges
from gnnpipe.event import EventRanges

_RULES = {
    "double": "over {0:g}% of the track's hits and of the particle's in common",
    "track": "over {0:g}% of the track's hits from the particle",
    "particle": "over {0:g}% of the particle's hits on the track",
    "perfect": "exactly the same hits",
    "lhcb": "at least {0:g}% of the track's hits from the particle, as in LHCb",
}
_LHCB_MEANINGS = {
    "long": "efficiency, long tracks, 2 < η < 5",
    "all": "efficiency, all targets",
    "electrons": "efficiency, long electrons",
    "strange": "efficiency, long, from strange decays",
    "ghosts": "tracks that match no particle",
    "clones": "further matched tracks of a target",
    "hit_eff": "a target's hits on a matched track",
}
_MEANINGS = _LHCB_MEANINGS | {
    "hit_efficiency": "a found target's hits on its track",
    "hit_purity": "that track's hits from the target",
    "fake": "tracks with no majority particle",
    "unmatched": "tracks that match no particle",
    "duplicate": "further tracks of one particle",
    "score": "TrackML score",
}
_ERRORS = {
    "pt": ("pT, %", 100),
    "p": ("p, %", 100),
    "eta": ("η, 0.001", 1000),
    "phi": ("φ, mrad", 1000),
    "d0": ("d0, µm", 1000),
    "z0": ("z0, µm", 1000),
}
_CURVES = (
    ("p", "p", "p, GeV"),
    ("pt", "pT", "pT, GeV"),
    ("eta", "η", "η"),
    ("radius", "production radius", "radius, mm"),
)
_LAST_CHANCE = (
    "A lost target is counted at the last stage where it could still have been found.\n"
    "Its kind is the first of these that fits:\n"
)
BUDGET_LEGEND = (
    _LAST_CHANCE + f"displaced (over {PRIMARY_RADIUS:g} mm), short (at most {SHORT_LAYERS} layers), "
    f"soft (below {SOFT_PT} GeV),\nforward (|η| > {FORWARD_ETA})."
)


_PLANAR_LEGEND = (
    _LAST_CHANCE
    + f"displaced (over {PRIMARY_RADIUS:g} mm from a collider's beam), short (at most {SHORT_LAYERS} layers),\n"
    f"soft (p below {SOFT_P} GeV)."
)


def render(evaluation: Evaluation) -> Iterator[RenderableType]:
    """Give the headline figures first, then what qualifies them, and then the details."""
    yield from (_summary(region, evaluation) for region in evaluation.regions)
    yield from (Text(f"Warning: {printable(warning)}\n") for warning in evaluation.warnings)
    yield Text("\n".join([*definitions(evaluation), ""]))
    for region in evaluation.regions:
        yield from _curves(region)
    yield from parameter_tables(evaluation)
    if budget := evaluation.whole.budget:
        yield _stages(evaluation.stages)
        for region in evaluation.regions or [evaluation.whole]:
            yield from _budget(region.name, region.budget) if region.budget else ()
        notes = map(printable, budget.notes or ())
        yield Text("\n".join([budget_scope(evaluation), budget_legend(evaluation), *notes]))


def budget_legend(evaluation: Evaluation) -> str:
    return _PLANAR_LEGEND if evaluation.selection.frame.is_planar else BUDGET_LEGEND


def budget_scope(evaluation: Evaluation) -> str:
    covered = evaluation.whole.budget.events if evaluation.whole.budget else []
    if len(covered) == len(evaluation.events):
        return f"The loss budget covers every scored event: {EventRanges.of(covered)}."
    share = f"{len(covered):,} of the {len(evaluation.events):,} scored events"
    return f"The loss budget covers only the {share} that have dumps: {EventRanges.of(covered)}."


def meaning(key: str, evaluation: Evaluation) -> str:
    if key in _MEANINGS:
        return _MEANINGS[key]
    kind, _, threshold = key.partition("_")
    least = max(float(threshold), evaluation.selection.min_pt)
    return f"{'efficiency' if kind == 'eff' else 'found exactly'}, {f'pT > {least:g} GeV' if least else 'all targets'}"


def headline_rates(region: Region) -> dict[str, Rate]:
    """LHCb's figures replace ours. Leave out pT thresholds that no target passes, and TrackML's score for planes."""
    if "ghosts" in region.rates:
        return {key: rate for key, rate in region.rates.items() if key in _LHCB_MEANINGS}
    has_targets = len(region.targets["found"]) > 0
    rates = {key: rate for key, rate in region.rates.items() if key != "score" or not region.planar}
    return {key: rate for key, rate in rates.items() if rate.total or not has_targets or key == "fake"}


def printable(text: str) -> str:
    """Show control characters in users' names, so that they do not reach the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def new_table(title: str, text_columns: Sequence[str], number_columns: Sequence[str], caption: str = "") -> Table:
    table = Table(title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, min_width=64, pad_edge=False)
    table.caption, table.caption_justify = caption, "left"
    for name in (*text_columns, *number_columns):
        table.add_column(name, justify="left" if name in text_columns else "right", overflow="fold")
    return table


def _summary(region: Region, evaluation: Evaluation) -> Table:
    table = new_table(f"Tracks: {region.name}", ("figure", "meaning"), ("value", "error", "out of"))
    for key, rate in headline_rates(region).items():
        counts = [error_text(rate).removeprefix("± "), f"{rate.total:,}"] if isinstance(rate.passed, int) else []
        table.add_row(key, meaning(key, evaluation), rate_text(rate.value), *counts)
    return table


def _curves(region: Region) -> Iterator[RenderableType]:
    for key, title, axis in _CURVES:
        curves = list(filter(None, (region.curves.get(f"{rate}_vs_{key}") for rate in ("efficiency", "fake"))))
        columns = ("targets", "efficiency", "tracks", "fake")[: 2 * len(curves)]
        table = new_table(f"Against {title}: {region.name}", (axis,), columns)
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


def parameter_tables(evaluation: Evaluation) -> Iterator[Table | Text]:
    """Leave out the parameters that the fit or the truth does not give. A barrel's p adds nothing to its pT and η."""
    entries, planar = evaluation.parameters, evaluation.selection.frame.is_planar
    if not entries:
        return
    names = [name for name in _ERRORS if any(entry.bias[name] is not None for entry in entries)]
    names = [name for name in names if name != "p" or planar]
    pulled = [name for name in names if any(entry.pull_bias.get(name) is not None for entry in entries)]
    ranges, symbols = ("pT, GeV", "|η|", ""), (_ERRORS[name][0].partition(",")[0] for name in pulled)
    errors = new_table("Fitted minus true", ranges, [_ERRORS[name][0] for name in names])
    pulls = new_table("Pulls", ranges, list(symbols))
    shares = new_table("Fitted tracks", ranges[:2], ("tracks", "right charge", f"a pull over {OUTLIER_PULL}"))

    def scaled(values: Statistics) -> Iterator[str]:
        return (_size_text(values[name], _ERRORS[name][1]) for name in names)

    for entry in entries:
        place = (_range(entry.pt), _range(entry.abs_eta))
        errors.add_row(*place, "bias", *scaled(entry.bias))
        errors.add_row("", "", "width", *scaled(entry.resolution))
        pulls.add_row(*place, "bias", *(_size_text(entry.pull_bias[name]) for name in pulled))
        pulls.add_row("", "", "width", *(_size_text(entry.pull_width[name]) for name in pulled))
        shares.add_row(*place, f"{entry.tracks:,}", rate_text(entry.right_charge), rate_text(entry.outliers))
    yield from (table for table, columns in ((errors, names), (pulls, pulled), (shares, True)) if columns)
    origin = "" if planar else f" made within {PRIMARY_RADIUS:g} mm of the beam"
    yield Text(f"These are the matched targets{origin}.\nA bias is the median, and a width is half the central 68%.\n")


def _stages(stages: list[StageEdges]) -> Table:
    columns = ("hits", "edges", "efficiency", f"> {HARD_PT} GeV", "purity")
    caption = "Hits and edges are means over events. A later pass is judged on the hits left to it."
    table = new_table("Edges after each stage", ("stage",), columns, caption)
    for stage in stages:
        sizes = (f"{size / stage.counts.events:,.0f}" for size in (stage.counts.hits, stage.counts.edges))
        rates = map(rate_text, vars(stage.counts.rates).values())
        table.add_row(Text(printable(f"{stage.stage:02d} {stage.type}")), *sizes, *rates)
    return table


def _budget(region: str, budget: Budget) -> Iterator[RenderableType]:
    keys = [key for key in ("eff_0", "eff_0.9", "eff_1", "perfect_1", "score") if key in budget.steps[0].ceiling]
    caption = f"The last column is {keys[0]} with no help from later passes or refinement."
    table = new_table(f"Ceiling after each stage: {region}", ("stage",), (*keys, "alone"), caption)
    for step in budget.steps:
        rates = [*(step.ceiling[key] for key in keys), step.alone[keys[0]]]
        table.add_row(Text(_place_name(step.place, step.place.part or step.place.type)), *map(rate_text, rates))
    yield table
    for cut in (0, HARD_PT):
        if (losses := budget.losses.get(cut)) and losses.targets["all"]:
            title = f"Lost targets{f' above {cut} GeV' if cut else ''}: {region.partition(', pT')[0]}"
            table = new_table(title, ("where",), ("all", *KINDS))
            rows = []
            for total in losses.stages:
                causes = [each for each in losses.places if (each.stage, each.type) == (total.stage, total.type)]
                rows.append((_place_name(total, causes[0].cause if len(causes) == 1 else "in all"), total.lost))
                rows += [(f"   {printable(each.cause)}", each.lost) for each in causes if len(causes) > 1]
            for name, counts in [*rows, ("lost in all", losses.lost), ("of targets", losses.targets)]:
                table.add_row(Text(name), *(f"{count:,}" for count in counts.values()))
            yield table


def _place_name(place: Place | Loss, what: str) -> str:
    if place.stage is None:
        return f"final {what}" if place.type == "tracks" else what
    return printable(f"{place.stage:02d} {what}") if place.stage >= 0 else what


def definitions(evaluation: Evaluation) -> Iterator[str]:
    selection, matching = evaluation.selection, evaluation.matching
    cuts = [f"pT > {selection.min_pt:g} GeV"] if selection.min_pt else []
    if selection.min_layers > 1:
        cuts.append(f"{selection.min_layers}+ layers")
    if selection.category:
        cuts.append("not electrons, reconstructible in the VELO")
    if math.isfinite(selection.max_eta):
        cuts.append(f"|η| < {selection.max_eta:g}")
    if selection.min_hits > 1:
        cuts.append(f"{selection.min_hits}+ hits")
    if math.isfinite(selection.max_radius):
        cuts.append(f"produced within {selection.max_radius:g} mm of the beam")
    failed = f" ({len(evaluation.failed)} more could not be scored)" if evaluation.failed else ""
    events = f"{len(evaluation.events)}{failed}"
    particles, *_, targets = evaluation.cut_flow.values()
    yield f"Events: {events}. Tracks: {matching.min_track_hits}+ hits."
    yield f"Targets: {targets:,} of the {particles:,} particles with hits ({', '.join(cuts) or 'all that are listed'})."
    yield f"Match: {_RULES[matching.rule].format(100 * matching.fraction)}."
    if evaluation.unlabelled_hits:
        yield f"{evaluation.unlabelled_hits:,} hits are unlabelled; they are taken to be from below {HARD_PT} GeV."
        yield "If their particle_id, -1, means noise, pass --set table.noise=-1."
        if evaluation.regions and not evaluation.labelled:
            yield "No volume is fully labelled, so fakes and the score are unknown; --volumes chooses a region."


def _range(span: Bin | Range) -> str:
    if span.low is None:
        return f"below {span.high:g}"
    return f"from {span.low:g}" if span.high is None else f"{span.low:g} to {span.high:g}"


def _bin_cells(rate: Rate) -> tuple[str, str]:
    return f"{rate.total:,}", f"{rate_text(rate.value)} {error_text(rate):>8}" if rate.total else "-"


def _size_text(value: float | None, scale: float = 1) -> str:
    return "-" if value is None else f"{value * scale:,.{2 if abs(value) * scale < 100 else 0}f}"


def rate_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.{rate_digits(value)}f}"


def error_text(rate: Rate) -> str:
    """At a rate of 0 or 1, the error is one-sided, and reaches to the end of Wilson's interval."""
    sign = "+" if rate.passed == 0 else "-" if rate.passed == rate.total else "± "
    return f"{sign}{rate.spread:.{rate_digits(rate.spread)}f}" if rate.total else "-"
