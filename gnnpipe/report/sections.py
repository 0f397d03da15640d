"""The page's sections. A section that lacks truth or dumps says how to get them."""

import shlex
from collections.abc import Iterable, Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, fromstring

from gnnpipe.evaluation.budget import CAUSES
from gnnpipe.evaluation.text import BUDGET_LEGEND, definitions, rate_text
from gnnpipe.event import event_name
from gnnpipe.inspection.describe.funnel import FunnelRow
from gnnpipe.report.charts import Bars, Chart
from gnnpipe.report.display import stage_title
from gnnpipe.report.findings import Findings
from gnnpipe.report.markup import table, tag
from gnnpipe.report.stage_charts import budget_charts, funnel_chart, score_charts, stage_seconds, timing_chart
from gnnpipe.report.svg import as_svg
from gnnpipe.report.track_charts import ERROR_BARS, rate_charts, track_charts

_MOST_FAILURES = 200
_MOST_EVENTS_TO_DUMP = 10
_VERDICTS = (
    "A found track matches a particle. A fragment has mostly one particle's hits, but too few of them. A fake has no "
    "majority particle. A lost particle is a target that no track matches. Where the legend shows only a sample of the "
    "edges, the true edges are those of the particles with the highest pT, and the others are sampled uniformly. The "
    "pT cut does not apply to false edges."
)


def asset(name: str) -> str:
    return (files("gnnpipe.report") / "assets" / name).read_text(encoding="utf-8")


def all_charts(findings: Findings) -> list[Chart]:
    makers = (funnel_chart, timing_chart, score_charts, budget_charts)
    rates = rate_charts(findings.evaluation) if findings.evaluation else ()
    return [*(chart for make in makers for chart in make(findings)), *rates, *track_charts(findings.tracks)]


def event_section(findings: Findings) -> Iterator[Element]:
    if (display := findings.display) is None:
        yield _caption("No event can be shown.")
        return
    yield fromstring(asset("display.html"))
    yield _caption(
        f"{event_name(display.event.number)}, with straight lines from hit to hit. "
        + (_VERDICTS if display.truth else "Where the legend shows only a sample of the edges, the sample is uniform.")
    )
    if not findings.run.dump_folders(display.event.number):
        yield _needs_dumps(findings, "To step through the stages, the event needs dumps")


def stages_section(findings: Findings) -> Iterator[Element]:
    yield _charts([*funnel_chart(findings), *timing_chart(findings)])
    if findings.run.summary.get("events") == 1:
        yield _caption("The run had only one event, so these times include loading the kernels.")
    if findings.stages:
        yield tag("details", tag("summary", "Each stage's figures"), *_stage_table(findings))


def _stage_table(findings: Findings) -> Iterator[Element]:
    seconds = stage_seconds(findings)
    ceilings = {step.place.stage: step.ceiling for step in findings.budget.steps} if findings.budget else {}
    notes = {stage["position"]: stage.get("notes", {}) for stage in findings.run.summary.get("stages", [])}

    def cells(row: FunnelRow) -> dict[str, str]:
        at, rates = row.stage.position, row.rates
        return {
            "stage": stage_title(row.stage),
            "type": row.stage.type,
            "edges": "-" if row.edges is None else f"{row.edges:,}",
            "tracks": "-" if row.tracks is None else f"{row.tracks:,}",
            "ms": f"{1000 * seconds[at]:,.1f}" if at in seconds else "-",
            "edge efficiency": rate_text(rates.efficiency if rates else None),
            "above 1 GeV": rate_text(rates.efficiency_1 if rates else None),
            "edge purity": rate_text(rates.purity if rates else None),
            "ceiling": rate_text(ceilings.get(at, {}).get("eff_0")),
            "ceiling above 1 GeV": rate_text(ceilings.get(at, {}).get("eff_1")),
            "notes": ", ".join(f"{key} {count:,}" for key, count in notes.get(at, {}).items()) or "-",
        }

    rows = [cells(row) for row in findings.stages]
    header = [key for key in rows[0] if any(row[key] != "-" for row in rows)]
    yield table(header, ([row[key] for key in header] for row in rows), 2)
    yield _caption(
        "Edges, tracks and times are medians over events. A later pass is judged only on the hits that earlier passes"
        " left over. The ceiling is the best track efficiency that is still possible after the stage."
    )


def scores_section(findings: Findings) -> Iterator[Element]:
    if charts := list(score_charts(findings)):
        yield _charts(charts)
        yield _caption("A true edge joins two hits of one particle. The outer bins include everything beyond them.")
        if not findings.evaluation:
            yield _needs_truth("To tell true edges from false ones, the report needs truth")
    elif findings.has_dumps:
        yield _caption("No dump holds scores.")
    else:
        yield _needs_dumps(findings, "The score distributions need dumps")


def efficiency_section(findings: Findings) -> Iterator[Element]:
    if not findings.evaluation:
        yield _needs_truth("Efficiency against pT and η needs truth")
    elif not findings.regions:
        yield _caption("The run made no tracks. The table of stages above gives its edge efficiency.")
    else:
        yield _charts(rate_charts(findings.evaluation))
        yield _caption(" ".join([*definitions(findings.evaluation), ERROR_BARS]))


def budget_section(findings: Findings) -> Iterator[Element]:
    if not findings.evaluation:
        yield _needs_truth("The loss budget needs truth")
    if not findings.has_dumps:
        yield _needs_dumps(findings, "The loss budget needs dumps")
    if findings.budget and (charts := list(budget_charts(findings))):
        yield _charts(charts)
        causes = {bar.label.partition(",")[0] for chart in charts for bar in chart.bars}
        meanings = [f"{cause.capitalize()}: {meaning}." for cause, meaning in CAUSES.items() if cause in causes]
        yield _caption(" ".join([BUDGET_LEGEND, *meanings, *(findings.budget.notes or ())]))
    elif findings.evaluation and findings.has_dumps:
        yield _caption("The loss budget needs targets, and complete dumps of the edges, hit ids and tracks.")


def tracks_section(findings: Findings) -> Iterator[Element]:
    yield _charts(track_charts(findings.tracks)) if findings.tracks else _caption("There are no tracks.")


def run_section(findings: Findings) -> Iterator[Element]:
    run = findings.run
    if failures := [record for record in run.records.values() if record.status == "failed"]:
        rows = ((event_name(record.event), record.cause or "") for record in failures[:_MOST_FAILURES])
        yield table(("failed event", "cause"), rows, 2)
    memory = run.summary.get("peak_memory_bytes", {})
    facts = {
        "input": run.config.get("input"),
        **{key: run.summary.get(key) for key in ("device", "threads", "streams")},
        "peak memory": ", ".join(f"{size / 1e6:,.0f} MB ({place})" for place, size in memory.items()),
        "ran on the CPU instead": ", ".join(run.summary.get("fallbacks", [])),
        "versions": ", ".join(f"{name} {version}" for name, version in run.summary.get("versions", {}).items()),
        "config hash": run.summary.get("config_hash"),
    }
    yield table((), ((name, str(value)) for name, value in facts.items() if value), 2)
    if run.config:
        text = (run.path / "config.yaml").read_text(encoding="utf-8", errors="replace")
        yield tag("details", tag("summary", "config.yaml"), tag("div", tag("pre", text), class_="scrolls"))


def _charts(charts: Iterable[Chart]) -> Element:
    grid = tag("div", class_="charts")
    for chart in charts:
        buttons = (tag("button", kind.upper(), value=kind, title=f"Save as {kind.upper()}") for kind in ("png", "svg"))
        grid.append(tag("figure", as_svg(chart), tag("span", *buttons), data_name=chart.name))
        if isinstance(chart, Bars):
            grid.set("class", "charts wide")
    return grid


def _caption(text: str) -> Element:
    return tag("p", text, class_="caption")


def _needs_truth(lack: str) -> Element:
    return tag("p", f"{lack}: pass ", tag("code", "--truth EVENTS"), " to gnnpipe report.", class_="note")


def _needs_dumps(findings: Findings, lack: str) -> Element:
    run, shown = findings.run, findings.display
    one_event = f" --dump-events {shown.event.number}" if shown and len(run.events) > _MOST_EVENTS_TO_DUMP else ""
    command = tag("code", f"gnnpipe run {shlex.quote(str(run.path / 'config.yaml'))} --dump{one_event}")
    remedy = " adds them, and leaves the tracks as they are. Then write the report again."
    return tag("p", f"{lack}. ", command, remedy, class_="note")
