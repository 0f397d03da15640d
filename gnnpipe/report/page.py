"""The report as one self-contained HTML file."""

import base64
import hashlib
import shlex
from collections.abc import Iterator
from xml.etree.ElementTree import Element, tostring

from gnnpipe import __version__
from gnnpipe.event import EventRanges
from gnnpipe.report import sections
from gnnpipe.report.findings import Findings
from gnnpipe.report.markup import tag
from gnnpipe.report.packing import packed

_SECTIONS = {
    "event": ("Event display", sections.event_section),
    "stages": ("Funnel and timing", sections.stages_section),
    "scores": ("Score distributions", sections.scores_section),
    "efficiency": ("Efficiency and fakes", sections.efficiency_section),
    "budget": ("Loss budget", sections.budget_section),
    "tracks": ("Tracks", sections.tracks_section),
    "run": ("The run", sections.run_section),
}
_SCRIPTS = ("save.js", "unpack.js", "view.js", "display.js")
_HEADLINES = {
    "eff_1": ("efficiency above 1\N{NO-BREAK SPACE}GeV", ".2%"),
    "eff_0": ("efficiency at any pT", ".2%"),
    "fake": ("fake tracks", ".2%"),
    "score": ("TrackML score", ".4f"),
}
_MISFIT_NOTES = ("unknown_layer_hits", "unknown_module_hits", "misplaced_hits")
_MOST_NOTES = 10


def page(findings: Findings) -> str:
    name = findings.run.path.resolve().name
    script = '"use strict";\n' + "\n".join(map(sections.asset, _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # The browser then runs no script but ours, and fetches nothing.
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data: blob:"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="generator", content=f"gnnpipe {__version__}"),
        tag("title", f"{name}: gnnpipe report"),
        tag("link", rel="icon", href="data:,"),
        tag("style", sections.asset("page.css")),
    )
    parts = (
        tag("section", tag("h2", title), *fill(findings), id=f"{key}-section")
        for key, (title, fill) in _SECTIONS.items()
    )
    body = tag(
        "body",
        tag("header", tag("h1", tag("small", "gnnpipe report"), name), *_overview(findings)),
        tag("nav", *(tag("a", title, href=f"#{key}-section") for key, (title, _) in _SECTIONS.items())),
        tag("main", *parts),
        tag("footer", f"Written by gnnpipe {__version__}."),
        _event_data(findings),
        tag("script", script, type="module"),
    )
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), encoding='unicode', method='html')}\n"


def _overview(findings: Findings) -> Iterator[Element]:
    run = findings.run
    if findings.events != run.events:
        read = f"{len(findings.events):,} of the run's {len(run.events):,} events ({EventRanges.of(findings.events)})"
        yield tag("p", f"Times and totals cover the whole run. The rest covers {read}; --events chooses others.")
    yield tag("div", *(tag("div", tag("b", value), label) for value, label in _tiles(findings)), class_="tiles")
    notes = list(findings.notes)
    if failed := sum(record.status == "failed" for record in run.records.values()):
        notes.insert(0, f"Failed events: {failed:,}. Their causes are at the end of this page.")
    if misfits := _misfit_hits(findings):
        remedy = "choose a config for this detector, or make one with gnnpipe train"
        notes.insert(0, f"{misfits:,} hits are not where the models expect them; {remedy}.")
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"And {len(notes) - _MOST_NOTES:,} more."]
    yield from (tag("p", note, class_="note") for note in notes)


def _misfit_hits(findings: Findings) -> int:
    """Takes the largest count of any stage, since every pass counts the same hits again."""
    notes = (stage.get("notes", {}) for stage in findings.run.summary.get("stages", []))
    return max((sum(each.get(key, 0) for key in _MISFIT_NOTES) for each in notes), default=0)


def _tiles(findings: Findings) -> Iterator[tuple[str, str]]:
    summary, events = findings.run.summary, len(findings.run.events)
    yield f"{events:,}", "event" if events == 1 else "events"
    if summary.get("tracks"):
        yield f"{summary['tracks']:,}", "tracks"
    if summary.get("seconds_per_event") is not None:
        yield f"{summary['seconds_per_event']:.3g} s", f"per event, on {summary.get('device')}"
    for key, (label, style) in _HEADLINES.items():
        # With unlabelled hits, some figures are known only for the fully labelled volumes.
        for region in findings.regions:
            if (rate := region.rates.get(key)) and rate.value is not None:
                yield format(rate.value, style), f"{label}, {region.name}" if region.volumes else label
                break


def _event_data(findings: Findings) -> Element | None:
    if findings.display is None:
        return None
    words = ["gnnpipe", "explain", str(findings.run.path), "--event", str(findings.display.event.number)]
    explain = shlex.join(words if findings.given_truth is None else [*words, "--truth", findings.given_truth])
    return tag("script", packed(findings.display, explain), type="application/json", id="event-data")
