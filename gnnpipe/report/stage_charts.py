"""The charts with a row or a panel for each stage: the funnel, the timing, the scores and the loss budget."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from gnnpipe.evaluation.criteria import HARD_PT
from gnnpipe.evaluation.losses.budget import KINDS, Loss, Losses
from gnnpipe.evaluation.losses.fates import UNJUDGED
from gnnpipe.event import EventRanges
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
    Series,
    shortened,
)
from gnnpipe.report.display import stage_title
from gnnpipe.report.findings import Findings
from gnnpipe.report.verdicts import place_name

_KIND_COLOURS = dict(zip(KINDS, (BLUE, ORANGE, GREEN, PURPLE, GREY), strict=True))
_EDGE_COLOURS = {"true": BLUE, "false": VERMILION, "not labelled": GREY, "edges": SKY}
_WIDEST_LINEAR_RANGE = 50
_SCORE_LABELS: dict[str | None, str] = {"logits": "score (logit)", "probabilities": "score (probability)"}


def funnel_chart(findings: Findings) -> Iterator[Bars]:
    judged = {each.stage: each.counts for each in findings.evaluation.stages} if findings.evaluation else {}
    bars = []
    for row in findings.stages:
        if counts := judged.get(row.stage.position):
            sums = {"true": counts.pure_edges, "false": counts.judged_edges, "not labelled": counts.edges}
            ends = {kind: total / counts.events for kind, total in sums.items()}
        elif row.events:
            ends = {"edges": row.total_edges / row.events}
        else:
            continue
        bars.append(Bar(stage_title(row.stage), _stacked(ends), f"{max(ends.values()):,.0f}"))
    if not bars:
        return
    label, sizes = "edges per event (mean)", [bar.spans[-1][1] for bar in bars if bar.spans] or [1]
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
    """The summary's times leave out the events that loaded kernels. A killed run has no summary, only records."""
    summarised = {row["position"]: row["seconds"] for row in findings.run.summary.get("stages", [])}
    seconds = summarised or {row.stage.position: row.seconds for row in findings.stages}
    return {position: time for position, time in seconds.items() if time is not None}


def timing_chart(findings: Findings) -> Iterator[Bars]:
    times = {position: 1000 * seconds for position, seconds in stage_seconds(findings).items()}
    total = sum(times.values()) or 1
    bars = [
        Bar(stage_title(findings.run.stage_at(position)), [(0, time, "time")], f"{time:,.1f} ms, {time / total:.0%}")
        for position, time in times.items()
    ]
    if bars:
        axis = Axis.linear("milliseconds per event (median)", 0, max(times.values()))
        yield Bars("timing", "Timing of each stage", axis, bars, {"time": GREEN})


def score_charts(findings: Findings) -> Iterator[Plot]:
    """One chart for each stage that sets the scores. If a sigmoid follows that stage, it shows the probabilities."""
    rows = findings.stages
    for before, row, after in zip([None, *rows], rows, [*rows[1:], None], strict=False):
        if not (scores := row.scores) or not any(scores.counts):
            continue
        if after and after.scores and after.stage.role.kind == "sigmoid":
            continue
        was = before.scores if before else None
        if was and (sum(was.counts) != sum(scores.counts) or was.counts == scores.counts):
            continue  # The stage only dropped edges, or left them alone.
        title = stage_title((before if before and row.stage.role.kind == "sigmoid" else row).stage)
        shown = [("edges", BLUE, scores.counts)]
        if scores.true is not None and scores.false is not None:
            shown = [("true edges", BLUE, scores.true), ("false edges", VERMILION, scores.false)]
        series = [Series.histogram(label, colour, scores.bin_edges, counts) for label, colour, counts in shown]
        x = Axis.linear(_SCORE_LABELS.get(scores.kind, "score"), scores.bin_edges[0], scores.bin_edges[-1])
        y = Axis.of_counts("edges", (count for _, _, counts in shown for count in counts))
        cut = after.cut if after else None
        yield Plot(f"scores-{row.stage.position:02d}", f"Scores of {title}", x, y, series, "steps", cut)


def _loss_budgets(findings: Findings) -> Iterator[tuple[str, str, Losses]]:
    """Yields the name, the title and the losses of each region and pT threshold that has targets."""
    for region in findings.regions or ([findings.evaluation.whole] if findings.evaluation else []):
        for cut in (0, HARD_PT):
            losses = region.budget.losses.get(cut) if region.budget else None
            if losses and (targets := losses.targets["all"]):
                which = f"{targets:,} targets" + (f" above {cut} GeV" if cut else "")
                title = f"{losses.lost['all']:,} of {which} lost" + (f", in {region.name}" if region.volumes else "")
                yield f"losses-{cut}gev" + ("-labelled-volumes" if region.volumes else ""), title, losses


def budget_charts(findings: Findings) -> Iterator[Bars]:
    """Each budget has a chart of the stages' totals, in their order, and one of the causes, the largest first."""
    events = EventRanges.of(findings.budget.events if findings.budget else [])
    label = f"lost targets in events {shortened(str(events))}"
    for name, title, losses in _loss_budgets(findings):
        for suffix, kind, places in (("-stages", "stage", losses.stages), ("", "cause", losses.places)):
            bars = [_loss_bar(findings, loss, losses.targets["all"]) for loss in places] or [Bar("nowhere", [], "0")]
            x = Axis.linear(label, 0, max((loss.lost["all"] for loss in places), default=1), whole=True)
            yield Bars(name + suffix, f"By {kind}: {title}", x, bars, _KIND_COLOURS)


def _loss_bar(findings: Findings, loss: Loss, targets: int) -> Bar:
    is_stage = loss.stage is not None and loss.stage >= 0
    label = stage_title(findings.run.stage_at(loss.stage or 0)) if is_stage else place_name(findings.run, loss.stage)
    if loss.type == UNJUDGED[0].type:
        label = UNJUDGED[1]
    elif loss.cause != "all":
        label = f"{loss.cause}, at {label}"
    spans = _stacked(dict(zip(KINDS, accumulate(loss.lost[kind] for kind in KINDS), strict=True)))
    return Bar(label, spans, f"{loss.lost['all']:,} ({loss.lost['all'] / targets:.2%})")
