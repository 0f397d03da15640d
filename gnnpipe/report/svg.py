"""Charts as SVG. All styling is in attributes, so that a chart looks the same outside the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from gnnpipe.report.charts import GRID, INK, Axis, Bars, Chart, Plot, Series, outline, shortened, tick_text
from gnnpipe.report.markup import tag

_PLOT_WIDTH, _PLOT_HEIGHT, _BARS_WIDTH = 400, 300, 610
_ROW_HEIGHT, _LETTER_WIDTH = 19, 6.8
_TOP, _BOTTOM = 52, 44


@dataclass(frozen=True)
class _Frame:
    left: float
    right: float
    bottom: float
    across: Axis

    def x(self, value: float) -> float:
        return self.left + self.across.share(value) * (self.right - self.left)

    def y(self, up: Axis, value: float) -> float:
        return self.bottom - up.share(value) * (self.bottom - _TOP)


def as_svg(chart: Chart) -> Element:
    if isinstance(chart, Plot):
        width, height, legend = _PLOT_WIDTH, _PLOT_HEIGHT, {each.label: each.colour for each in chart.series}
        marks = _plot(chart, _Frame(66, width - 16, height - _BOTTOM, chart.across))
    else:
        width, height, legend = _BARS_WIDTH, _TOP + _ROW_HEIGHT * len(chart.bars) + _BOTTOM, chart.legend
        left = 16 + _LETTER_WIDTH * max(len(shortened(bar.label)) for bar in chart.bars)
        right = width - 16 - _LETTER_WIDTH * max(len(bar.text) for bar in chart.bars)
        marks = _bars(chart, _Frame(left, right, height - _BOTTOM, chart.across))
    return tag(
        "svg",
        tag("rect", width=width, height=height, fill="white"),
        tag("text", chart.title, x=8, y=18, font_size=13.5, font_weight="600"),
        *_legend(legend),
        *marks,
        viewBox=f"0 0 {width} {height}",
        role="img",
        aria_label=chart.title,
        font_family="system-ui, Helvetica, Arial, sans-serif",
        font_size=11.5,
        fill=INK,
    )


def _legend(colours: dict[str, str]) -> Iterator[Element]:
    x = 8.0
    for label, colour in colours.items():
        if label:
            yield tag("rect", x=x, y=30, width=10, height=10, rx=2, fill=colour)
            yield tag("text", label, x=x + 14, y=39)
            x += 26 + 0.92 * _LETTER_WIDTH * len(label)


def _across(frame: _Frame) -> Iterator[Element]:
    for tick in frame.across.ticks:
        x = frame.x(tick)
        yield tag("line", x1=x, x2=x, y1=_TOP, y2=frame.bottom, stroke=GRID)
        yield tag("text", tick_text(tick), x=x, y=frame.bottom + 16, text_anchor="middle")
    yield tag("text", frame.across.label, x=(frame.left + frame.right) / 2, y=frame.bottom + 35, text_anchor="middle")


def _bars(chart: Bars, frame: _Frame) -> Iterator[Element]:
    yield from _across(frame)
    for row, bar in enumerate(chart.bars):
        top = _TOP + row * _ROW_HEIGHT + 3
        yield tag("text", shortened(bar.label), tag("title", bar.label), x=8, y=top + 11)
        for start, end, label in bar.spans:
            hint = tag("title", f"{label}: {round(end - start, 2):,.10g}")
            size = {"width": frame.x(end) - frame.x(start), "height": _ROW_HEIGHT - 5}
            yield tag("rect", hint, x=frame.x(start), y=top, fill=chart.legend[label], **size)
        yield tag("text", bar.text, x=frame.x(max((end for _, end, _ in bar.spans), default=0)) + 5, y=top + 11)


def _plot(chart: Plot, frame: _Frame) -> Iterator[Element]:
    yield from _across(frame)
    for tick in chart.up.ticks:
        y = frame.y(chart.up, tick)
        yield tag("line", x1=frame.left, x2=frame.right, y1=y, y2=y, stroke=GRID)
        yield tag("text", tick_text(tick), x=frame.left - 6, y=y + 4, text_anchor="end")
    turned = f"translate(14 {(_TOP + frame.bottom) / 2}) rotate(-90)"
    yield tag("text", chart.up.label, transform=turned, text_anchor="middle")
    yield tag("path", d=f"M{frame.left} {_TOP}V{frame.bottom}H{frame.right}", fill="none", stroke=INK)
    for index, series in enumerate(chart.series):
        yield _steps(series, chart.up, frame) if chart.style == "steps" else _points(series, index, chart.up, frame)
    if chart.cut is not None:
        x = frame.x(chart.cut)
        yield tag("line", x1=x, x2=x, y1=_TOP, y2=frame.bottom, stroke=INK, stroke_dasharray="4 3")
        shift, anchor = (4, "start") if chart.across.share(chart.cut) < 0.7 else (-4, "end")
        yield tag("text", f"cut {chart.cut:.3g}", x=x + shift, y=_TOP + 12, text_anchor=anchor)


def _steps(series: Series, up: Axis, frame: _Frame) -> Element:
    corners = " ".join(f"{frame.x(x):.1f},{frame.y(up, y):.1f}" for x, y in outline(series))
    colour = series.colour
    return tag("polyline", points=corners, stroke=colour, stroke_width=1.5, fill=colour, fill_opacity=0.16)


def _points(series: Series, index: int, up: Axis, frame: _Frame) -> Element:
    group = tag("g", stroke=series.colour, stroke_width=1.3, fill="white" if index else series.colour)
    for point in series.points:
        x, y = frame.x(point.middle), frame.y(up, point.value)
        least, most = (frame.y(up, end) for end in point.interval or (point.value, point.value))
        bars = f"M{frame.x(point.left):.1f} {y:.1f}H{frame.x(point.right):.1f}M{x:.1f} {least:.1f}V{most:.1f}"
        group.extend(
            [tag("path", d=bars, class_="error-bar"), tag("circle", tag("title", point.hint), cx=x, cy=y, r=3)]
        )
    return group
