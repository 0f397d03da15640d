"""Charts as SVG. All styling is in attributes, so that a chart looks the same outside the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from gnnpipe.report.charts import (
    GRID,
    INK,
    MOST_MARKED_POINTS,
    Axis,
    Bars,
    Chart,
    Plot,
    Series,
    outline,
    shortened,
    tick_text,
)
from gnnpipe.report.markup import tag

_PLOT_WIDTH, _PLOT_HEIGHT, _BARS_WIDTH = 400, 300, 610
_ROW_HEIGHT, _LETTER_WIDTH = 19, 6.8
_TOP, _BOTTOM = 52, 44


@dataclass(frozen=True)
class _Area:
    left: float
    right: float
    bottom: float
    x_axis: Axis

    def x(self, value: float) -> float:
        return self.left + self.x_axis.share(value) * (self.right - self.left)

    def y(self, y_axis: Axis, value: float) -> float:
        return self.bottom - y_axis.share(value) * (self.bottom - _TOP)


def as_svg(chart: Chart) -> Element:
    if isinstance(chart, Plot):
        width, height = _PLOT_WIDTH, _PLOT_HEIGHT
        marks = _plot(chart, _Area(66, width - 16, height - _BOTTOM, chart.x))
    else:
        width, height = _BARS_WIDTH, _TOP + _ROW_HEIGHT * len(chart.bars) + _BOTTOM
        left = 16 + _LETTER_WIDTH * max(len(shortened(bar.label)) for bar in chart.bars)
        right = width - 16 - _LETTER_WIDTH * max(len(bar.text) for bar in chart.bars)
        marks = _bars(chart, _Area(left, right, height - _BOTTOM, chart.x))
    legend, further_rows = _legend(chart.legend, width)
    height += further_rows * _ROW_HEIGHT
    return tag(
        "svg",
        tag("rect", width=width, height=height, fill="white"),
        tag("text", chart.title, x=8, y=18, font_size=13.5, font_weight="600"),
        *legend,
        tag("g", *marks, transform=f"translate(0 {further_rows * _ROW_HEIGHT})"),
        viewBox=f"0 0 {width} {height}",
        role="img",
        aria_label=chart.title,
        font_family="system-ui, Helvetica, Arial, sans-serif",
        font_size=11.5,
        fill=INK,
    )


def _legend(colours: dict[str, str], width: float) -> tuple[list[Element], int]:
    """Returns its elements, and how many rows it has after the first."""
    x, row, elements = 8.0, 0, list[Element]()
    for label, colour in colours.items():
        length = 14 + 0.92 * _LETTER_WIDTH * len(label)
        if elements and x + length > width:
            x, row = 8.0, row + 1
        y = 30 + row * _ROW_HEIGHT
        elements += [
            tag("rect", x=x, y=y, width=10, height=10, rx=2, fill=colour),
            tag("text", label, x=x + 14, y=y + 9),
        ]
        x += length + 12
    return elements, row


def _x_axis(area: _Area) -> Iterator[Element]:
    for tick in area.x_axis.ticks:
        x = area.x(tick)
        yield tag("line", x1=x, x2=x, y1=_TOP, y2=area.bottom, stroke=GRID)
        yield tag("text", tick_text(tick), x=x, y=area.bottom + 16, text_anchor="middle")
    yield tag("text", area.x_axis.label, x=(area.left + area.right) / 2, y=area.bottom + 35, text_anchor="middle")


def _bars(chart: Bars, area: _Area) -> Iterator[Element]:
    yield from _x_axis(area)
    for row, bar in enumerate(chart.bars):
        top = _TOP + row * _ROW_HEIGHT + 3
        yield tag("text", shortened(bar.label), tag("title", bar.label), x=8, y=top + 11)
        for start, end, label in bar.spans:
            hint = tag("title", f"{label}: {round(end - start, 2):,.10g}")
            size = {"width": area.x(end) - area.x(start), "height": _ROW_HEIGHT - 5}
            yield tag("rect", hint, x=area.x(start), y=top, fill=chart.legend[label], **size)
        yield tag("text", bar.text, x=area.x(max((end for _, end, _ in bar.spans), default=0)) + 5, y=top + 11)


def _plot(chart: Plot, area: _Area) -> Iterator[Element]:
    yield from _x_axis(area)
    for tick in chart.y.ticks:
        y = area.y(chart.y, tick)
        yield tag("line", x1=area.left, x2=area.right, y1=y, y2=y, stroke=GRID)
        yield tag("text", tick_text(tick), x=area.left - 6, y=y + 4, text_anchor="end")
    turned = f"translate(14 {(_TOP + area.bottom) / 2}) rotate(-90)"
    yield tag("text", chart.y.label, transform=turned, text_anchor="middle")
    yield tag("path", d=f"M{area.left} {_TOP}V{area.bottom}H{area.right}", fill="none", stroke=INK)
    for index, series in enumerate(chart.series):
        if chart.style == "points":
            yield _points(series, index, chart.y, area)
        else:
            yield (_steps if chart.style == "steps" else _line)(series, chart.y, area)
    if chart.cut is not None:
        x = area.x(chart.cut)
        yield tag("line", x1=x, x2=x, y1=_TOP, y2=area.bottom, stroke=INK, stroke_dasharray="4 3")
        shift, anchor = (4, "start") if chart.x.share(chart.cut) < 0.7 else (-4, "end")
        yield tag("text", f"cut {chart.cut:.3g}", x=x + shift, y=_TOP + 12, text_anchor=anchor)


def _steps(series: Series, y_axis: Axis, area: _Area) -> Element:
    corners = " ".join(f"{area.x(x):.1f},{area.y(y_axis, y):.1f}" for x, y in outline(series))
    colour = series.colour
    return tag("polyline", points=corners, stroke=colour, stroke_width=1.5, fill=colour, fill_opacity=0.16)


def _line(series: Series, y_axis: Axis, area: _Area) -> Element:
    places = [(area.x(point.middle), area.y(y_axis, point.value)) for point in series.points]
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    dots = [tag("circle", cx=x, cy=y, r=2) for x, y in places if len(places) <= MOST_MARKED_POINTS]
    line = tag("polyline", points=corners, fill="none")
    return tag("g", line, *dots, stroke=series.colour, stroke_width=1.3, fill=series.colour)


def _points(series: Series, index: int, y_axis: Axis, area: _Area) -> Element:
    group = tag("g", stroke=series.colour, stroke_width=1.3, fill="white" if index % 2 else series.colour)
    for point in series.points:
        x, y = area.x(point.middle), area.y(y_axis, point.value)
        least, most = (area.y(y_axis, end) for end in point.interval or (point.value, point.value))
        bars = f"M{area.x(point.left):.1f} {y:.1f}H{area.x(point.right):.1f}M{x:.1f} {least:.1f}V{most:.1f}"
        hint = tag("title", f"{point.value:.4f}: {round(point.value * point.entries):,} of {point.entries:,}")
        group.extend([tag("path", d=bars, class_="error-bar"), tag("circle", hint, cx=x, cy=y, r=3)])
        for end in y_axis.overflows(point.interval):
            head = f"M{x - 4:.1f} {area.y(y_axis, end):.1f}h8l-4 {6 if end == y_axis.low else -6}z"
            hint = tag("title", "The error bar goes on: from {:.4f} to {:.4f}".format(*point.interval or ()))
            group.append(tag("path", hint, d=head, fill=series.colour, stroke="none", class_="overflow"))
    return group
