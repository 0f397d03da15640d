"""The charts of a run's result: efficiency and fakes, and the tracks' distributions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from gnnpipe.evaluation.compare import Comparison
from gnnpipe.evaluation.compare_text import letter
from gnnpipe.evaluation.rates import Bin
from gnnpipe.evaluation.results import Evaluation, Region
from gnnpipe.event import Array
from gnnpipe.report.charts import BLUE, SERIES_COLOURS, Axis, Plot, Point, Series, shortened

ERROR_BARS = (
    "Error bars are 68% Wilson intervals, and an arrowhead marks one that leaves the axis. "
    "The first and last bins include everything beyond them."
)
# The first and last bins are open-ended, and are drawn as far as the ends of these axes.
_AXES = {
    "p": Axis("p [GeV]", 0.5, 200, (0.5, 1, 2, 5, 10, 20, 50, 100, 200), log=True),
    "pt": Axis("pT [GeV]", 0.1, 20, (0.1, 0.2, 0.5, 1, 2, 5, 10, 20), log=True),
    "eta": Axis("η", -5, 5, (-4, -2, 0, 2, 4)),
    "radius": Axis("production radius [mm]", 0.3, 1000, (1, 10, 100, 1000), log=True),
}
_CURVES = {
    "efficiency_vs_p": "Efficiency against p",
    "efficiency_vs_pt": "Efficiency against pT",
    "efficiency_vs_eta": "Efficiency against η",
    "efficiency_vs_radius": "Efficiency against production radius",
    "fake_vs_pt": "Fakes against pT",
    "fake_vs_eta": "Fakes against η",
}
_ENTRIES_TO_SET_THE_SCALE = 20  # The long error bar of a nearly empty bin would flatten all the others.
_BINS = 30
_MOST_HITS_BINS = 40


def rate_charts(evaluation: Evaluation) -> Iterator[Plot]:
    """Each chart has a series for each region."""
    return _rate_charts(evaluation, [(region.name, region) for region in evaluation.regions])


def comparison_charts(comparison: Comparison) -> Iterator[Plot]:
    """Each region has its own charts, with a series for each run."""
    first = comparison.runs[0].evaluation
    for at, region in enumerate(first.regions):
        own = [run.evaluation.regions[at] for run in comparison.runs]
        for chart in _rate_charts(first, list(zip(run_labels(comparison), own, strict=True))):
            y = replace(chart.y, label=f"{chart.y.label}, {region.name}") if len(first.regions) > 1 else chart.y
            yield replace(chart, name=chart.name + ("-labelled-volumes" if region.volumes else ""), y=y)


def run_labels(comparison: Comparison) -> list[str]:
    """Each run's letter, and the last part of its path."""
    return [f"{letter(at)}: {Path(run.name).absolute().name}" for at, run in enumerate(comparison.runs)]


def _rate_charts(evaluation: Evaluation, regions: Sequence[tuple[str, Region]]) -> Iterator[Plot]:
    # Between planes, all tracks may be in one bin of pT or η, which would say nothing.
    fewest_bins = 2 if evaluation.selection.frame.is_planar else 1
    for key, title in _CURVES.items():
        is_fake = key.startswith("fake")
        x = _axis(key.rpartition("_")[2], "estimated" if is_fake else "true")
        curves = [
            (label, colour, region.curves.get(key, []))
            for (label, region), colour in zip(regions, cycle(SERIES_COLOURS))
        ]
        curves = [curve for curve in curves if any(each.rate.total for each in curve[2])]
        series = [
            Series(shortened(label), colour, list(_points(bins, x, (at + 2) / (len(curves) + 3))))
            for at, (label, colour, bins) in enumerate(curves)
        ]
        if any(len(each.points) >= fewest_bins for each in series):
            yield Plot(key.replace("_vs_", "-"), title, x, _rate_axis(series, is_fake), series, "points")


def _rate_axis(series: list[Series], is_fake: bool) -> Axis:
    points = [point for each in series for point in each.points]
    ends = [end for point in points if point.entries >= _ENTRIES_TO_SET_THE_SCALE for end in point.interval or ()]
    shown = [*ends, *(point.value for point in points)]
    return Axis.linear("fake rate", 0, max(shown)) if is_fake else Axis.linear("efficiency", min(*shown, 0.95), 1)


def _axis(name: str, adjective: str) -> Axis:
    return replace(_AXES[name], label=f"{adjective} {_AXES[name].label}")


def _points(bins: list[Bin], x: Axis, share: float) -> Iterator[Point]:
    """Each point lies at this `share` of its bin's width, so that several series' error bars stay apart."""
    for each in bins:
        if (value := each.rate.value) is not None:
            left = x.low if each.low is None else max(each.low, x.low)
            right = x.high if each.high is None else each.high
            middle = left * (right / left) ** share if x.log else left + share * (right - left)
            yield Point(left, middle, right, value, each.rate.interval, each.rate.total)


def track_charts(tracks: Mapping[str, Array], is_planar: bool) -> Iterator[Plot]:
    """Histograms of the tracks' own columns, which need no truth."""
    if (hits := tracks.get("hits")) is not None:
        most = min(int(hits.max()), _MOST_HITS_BINS)
        x = Axis.linear("hits", 0, most + 1, whole=True)
        yield _spectrum("hits", "Hits on a track", x, np.arange(most + 1) + 0.5, hits)
    for name, symbol in (("p", "p") if is_planar else ("pt", "pT"), ("eta", "η")):
        if name in tracks:
            x, title = _axis(name, "fitted"), f"Tracks' {symbol}"
            if is_planar and name == "eta":
                x = Axis.linear(x.label, *np.quantile(tracks[name], (0.001, 0.999)))
            edges = (np.geomspace if x.log else np.linspace)(x.low, x.high, _BINS + 1)
            yield _spectrum(name, title, x, edges, tracks[name])


def _spectrum(name: str, title: str, x: Axis, edges: Array, values: Array) -> Plot:
    counts = np.histogram(values, [-np.inf, *edges[1:-1], np.inf])[0].tolist()
    y = Axis.linear("tracks", 0, max(counts), whole=True)
    return Plot(f"tracks-{name}", title, x, y, [Series.histogram("", BLUE, edges.tolist(), counts)], "steps")
