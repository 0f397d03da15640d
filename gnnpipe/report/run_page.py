"""The report of one run. A section that lacks truth or dumps gives the command that adds them."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

from gnnpipe.evaluation.losses.fates import CAUSES
from gnnpipe.evaluation.text import budget_legend, budget_scope, definitions, parameter_tables, rate_text
from gnnpipe.event import EventRanges, event_name
from gnnpipe.inspection.describe.funnel import FunnelRow
from gnnpipe.report import commands
from gnnpipe.report.display import stage_title
from gnnpipe.report.findings import Findings
from gnnpipe.report.markup import table, tag
from gnnpipe.report.packing import packed
from gnnpipe.report.page import Page, Part, asset, caption, converted, folded_file, note
from gnnpipe.report.stage_charts import budget_charts, funnel_chart, score_charts, stage_seconds, timing_chart
from gnnpipe.report.track_charts import ERROR_BARS, rate_charts, track_charts

_MOST_FAILURES = 200
_HEADLINES = {
    "eff_1": ("efficiency above 1\N{NO-BREAK SPACE}GeV", ".2%"),
    "eff_0": ("efficiency at any pT", ".2%"),
    "fake": ("fake tracks", ".2%"),
    "score": ("TrackML score", ".4f"),
}
_PLANAR_HEADLINES = {
    "eff_0": ("efficiency", ".2%"),
    "fake": _HEADLINES["fake"],
    "duplicate": ("duplicate tracks", ".2%"),
}
_HIT_WARNINGS = {
    "misplaced_hits": "are not where the models expect them; choose a config for this detector, or train one",
    "unknown_layer_hits": "are on layers that the models were not trained on",
    "untrained_region_hits": "lie further along their layers than any hit that the models were trained on",
    "unknown_module_hits": "are on modules that the module map does not have",
    "hot_module_hits": "are on modules that are far busier than their layer's others; mask_modules leaves them out",
}
_VERDICTS = (
    "A found track matches a particle. A fragment has mostly one particle's hits, but too few of them. A fake has no "
    "majority particle. A lost particle is a target that no track matches. Where the legend shows only a sample of the "
    "edges, the true edges are those of the particles with the highest pT, and the others are sampled uniformly. The "
    "pT cut does not apply to false edges."
)


def run_page(findings: Findings) -> Page:
    run = findings.run
    page = Page(run.path.resolve().name, [*_run_warnings(findings), *findings.notes], display=findings.display)
    if findings.events != run.events:
        read = f"{len(findings.events):,} of the run's {len(run.events):,} events ({EventRanges.of(findings.events)})"
        page.header.append(
            tag("p", f"Times and totals cover the whole run. The rest covers {read}; --events chooses others.")
        )
    page.add_tiles(_tiles(findings))
    page.add_section("event", "Event display", _event_section(findings))
    page.add_section("stages", "Funnel and timing", _stages_section(findings))
    page.add_section("scores", "Score distributions", _scores_section(findings))
    page.add_section("efficiency", "Efficiency and fakes", _efficiency_section(findings))
    page.add_section("budget", "Loss budget", _budget_section(findings))
    page.add_section("tracks", "Tracks", _tracks_section(findings))
    page.add_section("run", "The run", _run_section(findings))
    if not findings.evaluation and not findings.request.without_truth:
        page.hints.append("The report has no efficiencies: --truth EVENTS adds them.")
    if not findings.has_dumps:
        page.hints.append("The run has no dumps: with gnnpipe run --dump, the report shows each stage's edges.")
    return page


def _run_warnings(findings: Findings) -> Iterator[str]:
    # Every pass counts the same hits again, so the largest count is taken.
    notes = [stage.get("notes", {}) for stage in findings.run.summary.get("stages", [])]
    for key, finding in _HIT_WARNINGS.items():
        if count := max((each.get(key, 0) for each in notes), default=0):
            yield f"{count:,} hits {finding}."
    if empty := findings.run.summary.get("events_without_tracks"):
        yield f"Events without any track: {empty:,}."
    if failed := sum(record.status == "failed" for record in findings.run.records.values()):
        yield f"Failed events: {failed:,}. Their causes are at the end of the page."


def _tiles(findings: Findings) -> Iterator[tuple[str, str]]:
    summary, events = findings.run.summary, len(findings.run.events)
    for key, (label, style) in (_PLANAR_HEADLINES if findings.is_planar else _HEADLINES).items():
        # With unlabelled hits, some figures are known only for the fully labelled volumes.
        for region in findings.regions:
            if (rate := region.rates.get(key)) and rate.value is not None:
                yield format(rate.value, style), f"{label}, {region.name}" if region.volumes else label
                break
    yield f"{events:,}", "event" if events == 1 else "events"
    if summary.get("tracks"):
        yield f"{summary['tracks']:,}", "tracks"
    if summary.get("seconds_per_event") is not None:
        yield f"{summary['seconds_per_event']:.3g} s", f"per event, on {summary.get('device')}"


def _event_section(findings: Findings) -> Iterator[Part]:
    if (display := findings.display) is None:
        yield caption("No event can be shown.")
        return
    yield fromstring(asset("display.html"))
    yield tag(
        "script",
        packed(display, commands.explain(findings, display.event.number)),
        type="application/json",
        id="event-data",
    )
    yield caption(
        f"{event_name(display.event.number)}, with straight lines from hit to hit. "
        + (
            _VERDICTS
            if display.particles
            else "Where the legend shows only a sample of the edges, the sample is uniform."
        )
    )
    if not findings.run.dump_folders(display.event.number):
        yield _needs_dumps(findings, "To step through the stages, the event needs dumps")


def _stages_section(findings: Findings) -> Iterator[Part]:
    yield [*funnel_chart(findings), *timing_chart(findings)] or caption("The folder has no records of the stages.")
    if findings.run.summary.get("events") == 1:
        yield caption("The run had only one event, so these times include loading the kernels.")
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
    yield caption(
        "Edges, tracks and times are medians over events. A later pass is judged only on the hits that earlier passes"
        " left over. The ceiling is the best track efficiency that is still possible after the stage."
    )


def _scores_section(findings: Findings) -> Iterator[Part]:
    if charts := list(score_charts(findings)):
        yield charts
        yield caption("A true edge joins two hits of one particle. The outer bins include everything beyond them.")
        if not findings.evaluation:
            yield _needs_truth(findings, "To tell true edges from false ones, the report needs truth")
    elif findings.has_dumps:
        yield caption("No dump holds scores.")
    else:
        yield _needs_dumps(findings, "The score distributions need dumps")


def _efficiency_section(findings: Findings) -> Iterator[Part]:
    if not findings.evaluation:
        yield _needs_truth(findings, "Efficiency and fake rates need truth")
    elif not findings.regions:
        yield caption("The run made no tracks. The table of stages above gives its edge efficiency.")
    else:
        yield list(rate_charts(findings.evaluation))
        yield caption(*definitions(findings.evaluation), ERROR_BARS)


def _budget_section(findings: Findings) -> Iterator[Part]:
    if not findings.evaluation:
        yield _needs_truth(findings, "The loss budget needs truth")
    if not findings.has_dumps:
        yield _needs_dumps(findings, "The loss budget needs dumps")
    if findings.evaluation and findings.budget and (charts := list(budget_charts(findings))):
        yield tag("p", budget_scope(findings.evaluation))
        yield charts
        causes = {bar.label.partition(",")[0] for chart in charts for bar in chart.bars}
        meanings = [f"{cause.capitalize()}: {meaning}." for cause, meaning in CAUSES.items() if cause in causes]
        yield caption(budget_legend(findings.evaluation), *meanings, *(findings.budget.notes or ()))
    elif findings.evaluation and findings.has_dumps:
        yield caption("The loss budget needs targets, and complete dumps of the edges, hit ids and tracks.")


def _tracks_section(findings: Findings) -> Iterator[Part]:
    yield (
        list(track_charts(findings.tracks, findings.is_planar)) if findings.tracks else caption("There are no tracks.")
    )
    if findings.evaluation:
        yield from map(converted, parameter_tables(findings.evaluation))


def _run_section(findings: Findings) -> Iterator[Part]:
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
        yield folded_file(run.path / "config.yaml")


def _needs_truth(findings: Findings, lack: str) -> Element:
    if findings.has_unused_truth:
        return note(f"{lack}. ", tag("code", commands.report(findings)), " uses the truth of the run's input.")
    command = tag("code", f"{commands.report(findings)} --truth EVENTS")
    return note(f"{lack}. ", command, " adds it, if you put the path of the events with their truth for EVENTS.")


def _needs_dumps(findings: Findings, lack: str) -> Element:
    if not findings.run.config:
        return note(f"{lack}, which gnnpipe run --dump writes. This folder has no config.yaml to run again.")
    remedy = " adds them, and leaves the tracks as they are. Then write the report again."
    return note(f"{lack}. ", tag("code", commands.dump(findings)), remedy)
