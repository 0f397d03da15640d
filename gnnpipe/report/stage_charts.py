"""The charts with a row or a panel for each stage: the funnel, the timing, the scores and the loss budget."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from gnnpipe.evaluation.budget import KINDS
from gnnpipe.evaluation.figures import HARD_PT
from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.tables import regions
from gnnpipe.report.charts import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    Axis,
    Bar,
    Bars,
    Plot,
    Point,
    Series,
)
from gnnpipe.report.display import stage_title
from gnnpipe.report.findings import Findings

_KIND_COLOURS = dict(zip(KINDS, (BLUE, ORANGE, GREEN, PURPLE, GREY), strict=True))
_EDGE_COLOURS = {"true": BLUE, "false": VERMILION, "not labelled": GREY, "edges": SKY}
_WIDEST_LINEAR_RANGE = 50
_SCORE_SERIES = {"true": ("true edges", BLUE), "false": ("false edges", VERMILION)}


def row_title(findings: Findings, position: int) -> str:
    return stage_title(findings.run.stage_at(position))


def funnel_chart(findings: Findings) -> Iterator[Bars]:
    judged = {stage["stage"]: stage for stage in findings.evaluation.get("stages", [])}
    bars = []
    for row in findings.stages:
        if stage := judged.get(row["position"]):
            sums = (stage["judged_edges"] * (stage["purity"] or 0), stage["judged_edges"], stage["edges"])
            ends = dict(zip(("true", "false", "not labelled"), (each / stage["events"] for each in sums), strict=True))
        elif row["events"]:
            ends = {"edges": row["total_edges"] / row["events"]}
        else:
            continue
        bars.append(Bar(row_title(findings, row["position"]), _stacked(ends), f"{max(ends.values()):,.0f}"))
    if not bars:
        return
    label, sizes = "edges in an event (mean)", [bar.spans[-1][1] for bar in bars if bar.spans] or [1]
    if max(sizes) > _WIDEST_LINEAR_RANGE * min(sizes):
        axis = Axis.of_counts(label, (end for bar in bars for _, end, _ in bar.spans))
    else:
        axis = Axis.linear(label, 0, max(sizes), whole=True)
    used = {kind for bar in bars for _, _, kind in bar.spans}
    legend = {kind: colour for kind, colour in _EDGE_COLOURS.items() if kind in used}
    yield Bars("funnel", "Funnel: edges after each stage", axis, bars, legend)


def _stacked(ends: dict[str, float]) -> list[tuple[float, float, str]]:
    spans = zip(pairwise([0, *ends.values()]), ends, strict=True)
    return [(start, end, label) for (start, end), label in spans if end > start]


def stage_seconds(findings: Findings) -> dict[int, float]:
    """The summary's, which leave out the events that paid for loading; a killed run has only its records."""
    rows = findings.run.summary.get("stages") or findings.stages
    return {row["position"]: row["seconds"] for row in rows if row["seconds"] is not None}


def timing_chart(findings: Findings) -> Iterator[Bars]:
    times = {position: 1000 * seconds for position, seconds in stage_seconds(findings).items()}
    total = sum(times.values()) or 1
    bars = [
        Bar(row_title(findings, position), [(0, time, "time")], f"{time:,.1f} ms, {time / total:.0%}")
        for position, time in times.items()
    ]
    if bars:
        axis = Axis.linear("milliseconds for an event (median)", 0, max(times.values()))
        yield Bars("timing", "Timing of each stage", axis, bars, {"time": GREEN})


def score_charts(findings: Findings) -> Iterator[Plot]:
    """One for each stage that sets the scores; if a sigmoid follows it, the probabilities that the cut then sees."""
    rows: list[Figures] = [{}, *findings.stages, {}]
    for before, row, after in zip(rows, rows[1:], rows[2:], strict=False):
        scores = row["scores"]
        if not scores or not any(scores["counts"]) or (after.get("type") == "sigmoid" and after["scores"]):
            continue
        was = before.get("scores")
        if was and (sum(was["counts"]) != sum(scores["counts"]) or was["counts"] == scores["counts"]):
            continue  # The stage only dropped edges, or left them alone.
        title = row_title(findings, (before if before and row["type"] == "sigmoid" else row)["position"])
        shown = _SCORE_SERIES if "true" in scores else {"counts": ("edges", BLUE)}
        series = [histogram(label, colour, scores["bin_edges"], scores[key]) for key, (label, colour) in shown.items()]
        label = {"logits": "score (logit)", "probabilities": "score (probability)"}.get(scores["kind"], "score")
        across = Axis.linear(label, scores["bin_edges"][0], scores["bin_edges"][-1])
        up = Axis.of_counts("edges", (count for key in shown for count in scores[key]))
        yield Plot(f"scores-{row['position']:02d}", f"Scores of {title}", across, up, series, "steps", after.get("cut"))


def histogram(label: str, colour: str, edges: list[float], counts: list[int]) -> Series:
    bins = zip(pairwise(edges), counts, strict=True)
    return Series(label, colour, [Point(left, (left + right) / 2, right, count) for (left, right), count in bins])


def budget_charts(findings: Findings) -> Iterator[Bars]:
    for region, figures in regions(findings.evaluation) or [("whole detector", findings.evaluation)]:
        for cut in (0, HARD_PT):
            losses = figures.get("budget", {}).get(f"losses_{cut}")
            if not losses or not losses["targets"]["all"]:
                continue
            lost, targets = losses["lost"]["all"], losses["targets"]["all"]
            bars = [_loss_bar(findings, place, targets) for place in losses["places"]] or [Bar("nowhere", [], "0")]
            which = f"{targets:,} targets" + (f" above {cut} GeV" if cut else "")
            is_part = figures is not findings.evaluation
            title = f"Loss budget: {lost:,} of {which} lost" + (f", in {region}" if is_part else "")
            most = max((place["lost"]["all"] for place in losses["places"]), default=1)
            name = f"losses-{cut}gev" + ("-labelled-volumes" if is_part else "")
            yield Bars(name, title, Axis.linear("lost targets", 0, most, whole=True), bars, _KIND_COLOURS)


def _loss_bar(findings: Findings, place: Figures, targets: int) -> Bar:
    if place["stage"] is None:
        where = "result" if place["type"] == "tracks" else "every pass"
    else:
        where = row_title(findings, place["stage"])
    lost = place["lost"]
    spans = _stacked(dict(zip(KINDS, accumulate(lost[kind] for kind in KINDS), strict=True)))
    return Bar(f"{place['cause']}, at {where}", spans, f"{lost['all']:,} ({lost['all'] / targets:.2%})")
