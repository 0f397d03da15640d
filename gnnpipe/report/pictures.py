"""The report's figures as PNG, PDF or SVG files, drawn by matplotlib."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.markers import CARETDOWNBASE, CARETUPBASE
from matplotlib.patches import Patch
from PIL import Image

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.compare import Comparison
from gnnpipe.evaluation.results import Evaluation
from gnnpipe.evaluation.text import definitions
from gnnpipe.event import Array, event_name
from gnnpipe.report import written
from gnnpipe.report.charts import GRID, INK, MOST_MARKED_POINTS, Axis, Bars, Chart, Plot, outline, shortened, tick_text
from gnnpipe.report.display import CROWD, THEME, Display
from gnnpipe.report.layers import STYLES, Layer
from gnnpipe.report.track_charts import ERROR_BARS, comparison_charts, rate_charts

_DOTS_AN_INCH = 130
_LEGEND_LETTERS = 45  # About as many as fit in one row.
# A "$" in a stage's name must not start a formula. Type 42 fonts are the ones that journals accept.
_PLAIN: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "axes.axisbelow": True}


@rc_context(_PLAIN)
def write_pictures(charts: Iterable[Chart], display: Display | None, folder: Path, formats: Sequence[str]) -> int:
    """Saves each chart, and the event display, in each format. Returns the number of files."""
    figures = {chart.name: draw_chart(chart) for chart in charts} | ({"event": draw_event(display)} if display else {})
    for name, figure in figures.items():
        for kind in formats:
            _save(figure, folder / f"{name}.{kind}", "--figures")
    return len(figures) * len(formats)


@rc_context(_PLAIN)
def write_plots(result: Evaluation | Comparison, folder: Path) -> Path:
    """Saves the charts of efficiency and fakes together in one picture, for `gnnpipe evaluate --plots`."""
    if isinstance(result, Evaluation) and not result.regions:
        raise ConfigError("--plots: the run has no tracks to plot; end its config with a stage that builds tracks")
    return _save(draw_rates(result), folder / "efficiency.png", "--plots")


def _save(figure: Figure, path: Path, flag: str) -> Path:
    with written(path, flag) as temporary:
        temporary.write_bytes(_encoded(figure, path.suffix[1:]))
    return path


def _encoded(figure: Figure, kind: str) -> bytes:
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format=kind, dpi=_DOTS_AN_INCH)
    if kind != "png":
        return full.getvalue()
    # Line art looks the same in 256 colours, at a third of the size.
    Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png", optimize=True)
    return small.getvalue()


def draw_rates(result: Evaluation | Comparison) -> Figure:
    evaluation = result if isinstance(result, Evaluation) else result.runs[0].evaluation
    charts = list(rate_charts(result) if isinstance(result, Evaluation) else comparison_charts(result))
    rows = len(charts) // 3 + 1
    sheet = Figure(figsize=(14, 4 * rows), layout="constrained")
    *panels, key = np.ravel(np.array(sheet.subfigures(rows, 3)))
    for panel, chart in zip(panels, charts, strict=False):
        _draw(panel, chart)
    text = "\n".join(textwrap.fill(line, 60) for line in (*definitions(evaluation), ERROR_BARS))
    key.text(0.08, 0.85, text, va="top", fontsize=9, linespacing=1.5)
    return sheet


def draw_chart(chart: Chart) -> Figure:
    size = (5.5, 4.2) if isinstance(chart, Plot) else (8, 1.5 + 0.24 * len(chart.bars))
    figure = Figure(figsize=size, layout="constrained")
    _draw(figure, chart)
    return figure


def _draw(figure: Figure | SubFigure, chart: Chart) -> None:
    axes = figure.subplots()
    figure.suptitle(chart.title, x=0.01, ha="left", fontsize=11, fontweight="bold")
    if isinstance(chart, Plot):
        _draw_plot(axes, chart)
    else:
        _draw_bars(axes, chart)
    _set_axis(axes, "x", chart.x)
    axes.spines[["top", "right"]].set_visible(False)
    if handles := [Patch(color=colour, label=label) for label, colour in chart.legend.items()]:
        columns = 5 if sum(map(len, chart.legend)) < _LEGEND_LETTERS else 1
        axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize=9)


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    axes.set(**{f"{name}scale": "log" if axis.log else "linear", f"{name}label": axis.label})
    line = axes.xaxis if name == "x" else axes.yaxis
    line.set_ticks(axis.ticks, [tick_text(tick) for tick in axis.ticks])
    line.set_minor_formatter("")
    line.grid(color=GRID)
    axes.set(**{f"{name}lim": (axis.low, axis.high)})


def _draw_plot(axes: Axes, chart: Plot) -> None:
    for index, series in enumerate(chart.series):
        if chart.style == "steps":
            x, y = np.array(outline(series)).T
            axes.fill_between(x, chart.y.low, y.clip(chart.y.low), color=series.colour, alpha=0.16, linewidth=0)
            axes.plot(x, y.clip(chart.y.low), color=series.colour, linewidth=1.3)
            continue
        if chart.style == "lines":
            x, y = np.array([(point.middle, point.value) for point in series.points]).T
            marker = "o" if len(x) <= MOST_MARKED_POINTS else ""
            axes.plot(x, y, color=series.colour, linewidth=1.3, marker=marker, markersize=3.5, clip_on=False)
            continue
        for point in series.points:
            least, most = np.clip(point.interval or (point.value,) * 2, chart.y.low, chart.y.high)
            marks: dict[str, Any] = {"color": series.colour, "linewidth": 1.1, "clip_on": False}
            axes.plot([point.left, point.right], [point.value] * 2, [point.middle] * 2, [least, most], **marks)
            axes.plot(point.middle, point.value, "o", markersize=4.5, mfc="white" if index % 2 else None, **marks)
            for end in chart.y.overflows(point.interval):
                axes.plot(point.middle, end, marker=CARETDOWNBASE if end == chart.y.low else CARETUPBASE, **marks)
    if chart.cut is not None:
        axes.axvline(chart.cut, color=INK, linestyle="--", linewidth=1)
        axes.text(chart.cut, 0.98, f" cut {chart.cut:.3g}", transform=axes.get_xaxis_transform(), va="top", fontsize=9)
    _set_axis(axes, "y", chart.y)


def _draw_bars(axes: Axes, chart: Bars) -> None:
    for row, bar in enumerate(chart.bars):
        for start, end, label in bar.spans:
            axes.barh(row, end - start, left=start, height=0.72, color=chart.legend[label])
        end = max([chart.x.low, *(end for _, end, _ in bar.spans)])
        axes.annotate(bar.text, (end, row), (4, 0), textcoords="offset points", va="center", fontsize=8.5)
    axes.set_yticks(range(len(chart.bars)), [shortened(bar.label) for bar in chart.bars], fontsize=8.5)
    axes.set_ylim(len(chart.bars) - 0.4, -0.6)


def draw_event(display: Display) -> Figure:
    """Draws the last stage, as the page shows it when it opens."""
    background, text, frame, dots = (THEME[key] for key in ("background", "text", "frame", "hits"))
    figure = Figure(figsize=(11, 4.9), layout="constrained", facecolor=background)
    figure.suptitle(f"{event_name(display.event.number)}, stage: {display.scenes[-1].title}", color=text, fontsize=11)
    views, coordinates = display.views.views, display.views.coordinates
    panels = figure.subplot_mosaic([["0", str(side)] for side in range(1, len(views))], width_ratios=(2, 3))
    layers = [layer for layer in display.scenes[-1].layers if not STYLES[layer.role].hidden]
    for place, view in enumerate(views):
        axes, points = panels[str(place)], np.column_stack([coordinates[view.across], coordinates[view.up]])
        axes.set(xlim=view.bounds[:2], ylim=view.bounds[2:], xlabel=f"{view.across} [mm]", ylabel=f"{view.up} [mm]")
        axes.set_aspect("equal" if view.square else "auto")
        axes.plot(*points.T, ".", color=dots, markersize=1.8, markeredgewidth=0, rasterized=True, zorder=1)
        for layer in layers:
            style, lines = STYLES[layer.role], [points[line] for line in _lines(layer, display.min_pt)]
            crowding = CROWD / max(sum(len(line) - 1 for line in lines), 1)
            looks: dict[str, Any] = {"linewidths": 0.55 * style.width, "linestyles": "--" if style.dashed else "-"}
            alpha = style.opacity * min(1, crowding**0.5)
            axes.add_collection(LineCollection(lines, colors=style.colour, alpha=alpha, **looks))
        axes.set_facecolor(background)
        axes.tick_params(colors=text, labelsize=8)
        axes.spines[:].set_color(frame)
        axes.xaxis.label.set_color(text)
        axes.yaxis.label.set_color(text)
    handles = [_legend_entry(layer) for layer in layers]
    handles += [Line2D([], [], linestyle="", label=f"drawn above {display.min_pt:g} GeV")] if display.min_pt else []
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False, labelcolor=text, fontsize=9)
    return figure


def _lines(layer: Layer, min_pt: float) -> list[Array]:
    starts = np.arange(0, len(layer.nodes) + 1, 2) if layer.starts is None else layer.starts
    drawn = np.arange(len(starts) - 1) if layer.pt is None else np.flatnonzero(~(layer.pt < min_pt))
    return [layer.nodes[starts[line] : starts[line + 1]] for line in drawn]


def _legend_entry(layer: Layer) -> Line2D:
    style, stored = STYLES[layer.role], len(layer.nodes) // 2
    sample = f" (a sample of {stored:,})" if layer.starts is None and stored < layer.total else ""
    label = f"{layer.label}: {layer.total:,}{sample}"
    return Line2D([], [], color=style.colour, linestyle="--" if style.dashed else "-", label=label)
