"""The charts of a run's result: efficiency and fakes, and the tracks' distributions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gnnpipe.evaluation.rates import Bin
from gnnpipe.evaluation.results import Evaluation
from gnnpipe.event import Array
from gnnpipe.report.charts import BLUE, VERMILION, Axis, Plot, Point, Series

ERROR_BARS = "Error bars are 68% Wilson intervals. The first and last bins include everything beyond them."
# The first and last bins are open-ended, and are drawn as far as the ends of these axes.
_AXES = {
    "pt": Axis("pT [GeV]", 0.1, 20, (0.1, 0.2, 0.5, 1, 2, 5, 10, 20), log=True),
    "eta": Axis("η", -5, 5, (-4, -2, 0, 2, 4)),
    "radius": Axis("production radius [mm]", 0.3, 1000, (1, 10, 100, 1000), log=True),
}
_CURVES = {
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
    for key, title in _CURVES.items():
        is_fake = key.startswith("fake")
        x = _axis(key.rpartition("_")[2], "estimated" if is_fake else "true")
        series = [
            Series(region.name, colour, points)
            for region, colour in zip(evaluation.regions, (BLUE, VERMILION), strict=False)
            if (points := list(_points(region.curves.get(key, []), x)))
        ]
        if series:
            yield Plot(key.replace("_vs_", "-"), title, x, _rate_axis(series, is_fake), series, "points")


def _rate_axis(series: list[Series], is_fake: bool) -> Axis:
    points = [point for each in series for point in each.points]
    ends = [end for point in points if point.entries >= _ENTRIES_TO_SET_THE_SCALE for end in point.interval or ()]
    shown = [*ends, *(point.value for point in points)]
    return Axis.linear("fake rate", 0, max(shown)) if is_fake else Axis.linear("efficiency", min(*shown, 0.95), 1)


def _axis(name: str, adjective: str) -> Axis:
    return replace(_AXES[name], label=f"{adjective} {_AXES[name].label}")


def _points(bins: list[Bin], x: Axis) -> Iterator[Point]:
    for each in bins:
        if (value := each.rate.value) is not None:
            left = x.low if each.low is None else max(each.low, x.low)
            right = x.high if each.high is None else each.high
            middle = (left * right) ** 0.5 if x.log else (left + right) / 2
            yield Point(left, middle, right, value, each.rate.interval, each.rate.total)


def track_charts(tracks: Mapping[str, Array]) -> Iterator[Plot]:
    """Histograms of the tracks' own columns, which need no truth."""
    if (hits := tracks.get("hits")) is not None:
        most = min(int(hits.max()), _MOST_HITS_BINS)
        x = Axis.linear("hits", 0, most + 1, whole=True)
        yield _spectrum("hits", "Hits on a track", x, np.arange(most + 1) + 0.5, hits)
    for name, title in (("pt", "Tracks' pT"), ("eta", "Tracks' η")):
        if name in tracks:
            x = _axis(name, "fitted")
            edges = (np.geomspace if x.log else np.linspace)(x.low, x.high, _BINS + 1)
            yield _spectrum(name, title, x, edges, tracks[name])


def _spectrum(name: str, title: str, x: Axis, edges: Array, values: Array) -> Plot:
    counts = np.histogram(values, [-np.inf, *edges[1:-1], np.inf])[0].tolist()
    y = Axis.linear("tracks", 0, max(counts), whole=True)
    return Plot(f"tracks-{name}", title, x, y, [Series.histogram("", BLUE, edges.tolist(), counts)], "steps")
