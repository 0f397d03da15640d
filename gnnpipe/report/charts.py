"""What a chart shows, apart from how it is drawn: the page draws it as SVG, and matplotlib as PNG or PDF."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, SKY, GREEN, YELLOW = "#0072b2", "#56b4e9", "#009e73", "#f0e442"
ORANGE, VERMILION, PURPLE, GREY = "#e69f00", "#d55e00", "#cc79a7", "#a9b1bc"
SERIES_COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#000000", GREY)
INK, GRID = "#1f2933", "#e4e7eb"

MOST_MARKED_POINTS = 40
"""A line through no more points than this has a dot at each."""

_MOST_TICKS = 6
_MOST_LABEL_LETTERS = 34


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    @classmethod
    def linear(cls, label: str, low: float, high: float, whole: bool = False) -> Self:
        """An axis whose range is widened to round numbers. With `whole`, its ticks are whole numbers."""
        high = high if high > low else low + 1
        least_step = max((high - low) / _MOST_TICKS, 1 if whole else 0)
        power = 10 ** math.floor(math.log10(least_step))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
        first, last = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
        ticks = [round(count * step, 12) for count in range(first, last + 1)]
        return cls(label, ticks[0], ticks[-1], ticks)

    @classmethod
    def of_counts(cls, label: str, counts: Iterable[float]) -> Self:
        """A logarithmic axis over whole decades. It starts below the smallest count, so that count is visible."""
        positive = [count for count in counts if count > 0] or [1]
        first, last = math.ceil(math.log10(min(positive))) - 1, math.floor(math.log10(max(positive))) + 1
        ticks = [10.0**power for power in range(max(first, 0), last + 1)]
        return cls(label, max(10.0**first, 0.5), 10.0**last, ticks, log=True)

    @classmethod
    def decades(cls, label: str, low: float, high: float) -> Self:
        """A logarithmic axis over the whole decades that hold a range of positive values."""
        powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 2)
        ticks = [10.0**power for power in powers]
        return cls(label, ticks[0], ticks[-1], ticks[:: math.ceil(len(ticks) / _MOST_TICKS)], log=True)

    def overflows(self, interval: tuple[float, float] | None) -> list[float]:
        """The ends of the axis that an error bar goes beyond. An arrowhead marks each."""
        least, most = interval or (self.low, self.high)
        return [end for end, excess in ((self.low, self.low - least), (self.high, most - self.high)) if excess > 1e-9]

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1. Values outside the range are put at its ends."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Point:
    """A bin from `left` to `right`, drawn at `middle`, with an error bar over `interval`."""

    left: float
    middle: float
    right: float
    value: float
    interval: tuple[float, float] | None = None
    entries: int = 0


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    points: Sequence[Point]

    @classmethod
    def histogram(cls, label: str, colour: str, edges: Sequence[float], counts: Sequence[int]) -> Self:
        bins = zip(pairwise(edges), counts, strict=True)
        return cls(label, colour, [Point(left, (left + right) / 2, right, count) for (left, right), count in bins])


@dataclass(frozen=True)
class Plot:
    """`name` is the name of the file that it is saved as. `cut` is marked by a vertical line."""

    name: str
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    style: Literal["points", "steps", "lines"]
    cut: float | None = None

    @property
    def legend(self) -> dict[str, str]:
        return {series.label: series.colour for series in self.series if series.label}


@dataclass(frozen=True)
class Bar:
    """`spans` are (start, end, the legend's label), drawn in order; `text` is written after them."""

    label: str
    spans: Sequence[tuple[float, float, str]]
    text: str


@dataclass(frozen=True)
class Bars:
    """Horizontal bars, from the top down. `legend` gives each label's colour."""

    name: str
    title: str
    x: Axis
    bars: Sequence[Bar]
    legend: dict[str, str]


Chart = Plot | Bars


def tick_text(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}".replace("-", "−")
    return f"{value:g}".replace("-", "−")


def shortened(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= _MOST_LABEL_LETTERS else label[: _MOST_LABEL_LETTERS - 1] + "…"


def outline(series: Series) -> list[tuple[float, float]]:
    """The corners of a histogram, from zero back to zero."""
    corners = [(edge, point.value) for point in series.points for edge in (point.left, point.right)]
    return [(corners[0][0], 0), *corners, (corners[-1][0], 0)]
