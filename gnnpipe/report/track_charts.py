"""The charts of a run's result: efficiency and fakes, and what the tracks are like."""

from collections.abc import Iterator

import numpy as np

from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.tables import regions
from gnnpipe.event import Array
from gnnpipe.report.charts import BLUE, VERMILION, Axis, Plot, Point, Series
from gnnpipe.report.findings import Findings
from gnnpipe.report.plots import AXES, bin_span
from gnnpipe.report.plots import TRACKS_TO_SET_THE_SCALE as ENOUGH
from gnnpipe.report.stage_charts import histogram

_CURVES = {
    "efficiency_vs_pt": ("Efficiency against pT", "true pT [GeV]"),
    "efficiency_vs_eta": ("Efficiency against η", "true η"),
    "efficiency_vs_radius": ("Efficiency against production radius", "production radius [mm]"),
    "fake_vs_pt": ("Fakes against pT", "estimated pT [GeV]"),
    "fake_vs_eta": ("Fakes against η", "estimated η"),
}
_BINS = 30
_MOST_HITS_BINS = 40


def rate_charts(findings: Findings) -> Iterator[Plot]:
    for key, (title, label) in _CURVES.items():
        scale, low, high, ticks = AXES[key.rpartition("_")[2]]
        curves = [
            (region, colour, bins)
            for (region, figures), colour in zip(regions(findings.evaluation), (BLUE, VERMILION), strict=False)
            if (bins := [entry for entry in figures.get(key) or [] if entry["total"]])
        ]
        if not curves:
            continue
        entries = [entry for _, _, bins in curves for entry in bins]
        # Every point is on the axis, but only well filled bins' bars are sure to be.
        reach = [
            end for entry in entries for end in (entry["interval"] if entry["total"] >= ENOUGH else [entry["rate"]])
        ]
        if key.startswith("fake"):
            up = Axis.linear("fake rate", 0, max(reach))
        else:
            up = Axis.linear("efficiency", min(*reach, 0.95), 1)
        series = [Series(name, colour, [_point(entry, low, high) for entry in bins]) for name, colour, bins in curves]
        yield Plot(key.replace("_vs_", "-"), title, Axis(label, low, high, ticks, scale == "log"), up, series, "points")


def _point(entry: Figures, low: float, high: float) -> Point:
    hint = f"{entry['rate']:.4f}: {entry['passed']:,} of {entry['total']:,}"
    return Point(*bin_span(entry, low, high), entry["rate"], tuple(entry["interval"]), hint)


def track_charts(findings: Findings) -> Iterator[Plot]:
    """These need no truth."""
    if (hits := findings.tracks.get("hits")) is not None:
        most = min(int(hits.max()), _MOST_HITS_BINS)
        yield _spectrum(
            "hits", "Hits on a track", Axis.linear("hits", 0, most + 1, True), np.arange(most + 1) + 0.5, hits
        )
    for name, title, label in (("pt", "Tracks' pT", "fitted pT [GeV]"), ("eta", "Tracks' η", "fitted η")):
        if name in findings.tracks:
            scale, low, high, ticks = AXES[name]
            edges = (np.geomspace if scale == "log" else np.linspace)(low, high, _BINS + 1)
            yield _spectrum(name, title, Axis(label, low, high, ticks, scale == "log"), edges, findings.tracks[name])


def _spectrum(name: str, title: str, across: Axis, edges: Array, values: Array) -> Plot:
    counts = np.histogram(values, [-np.inf, *edges[1:-1], np.inf])[0].tolist()
    up = Axis.linear("tracks", 0, max(counts), whole=True)
    return Plot(f"tracks-{name}", title, across, up, [histogram("", BLUE, edges.tolist(), counts)], "steps")
