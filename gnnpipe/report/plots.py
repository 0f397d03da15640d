"""An evaluation report's curves, drawn with matplotlib."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.tables import definitions, regions
from gnnpipe.io.atomic import atomic_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FILE_NAME = "efficiency.png"
TRACKS_TO_SET_THE_SCALE = 20  # The long bar of a nearly empty bin would flatten all the others.

_PANELS = {
    "efficiency_vs_pt": ("true $p_T$ [GeV]", "efficiency"),
    "efficiency_vs_eta": ("true $\\eta$", "efficiency"),
    "efficiency_vs_radius": ("production radius [mm]", "efficiency"),
    "fake_vs_pt": ("estimated $p_T$ [GeV]", "fake rate"),
    "fake_vs_eta": ("estimated $\\eta$", "fake rate"),
}
# Where the open-ended first and last bins are drawn to, and the ticks.
AXES = {
    "pt": ("log", 0.1, 20, (0.1, 0.2, 0.5, 1, 2, 5, 10, 20)),
    "eta": ("linear", -5, 5, (-4, -2, 0, 2, 4)),
    "radius": ("log", 0.3, 1000, (1, 10, 100, 1000)),
}


def require_matplotlib(flag: str = "--plots") -> None:
    if find_spec("matplotlib") is None:
        raise ConfigError(f"{flag} needs matplotlib; {install_remedy('plots')}")


def write_plots(report: Figures, folder: Path) -> Path:
    if not regions(report):
        raise ConfigError("--plots: the run has no tracks to plot; end it with a stage such as best_first")
    path = folder / FILE_NAME
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as temporary:
            draw(report).savefig(temporary, format="png", dpi=120)
    except OSError as error:
        raise ConfigError(f"--plots: cannot write {path} ({error.strerror}); choose another folder") from error
    return path


def draw(report: Figures) -> "Figure":
    # Without pyplot, no display is needed and no global state is touched.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.6), layout="constrained")
    *panels, key = figure.subplots(2, 3).flat
    for axes, (name, (across, up)) in zip(panels, _PANELS.items(), strict=True):
        scale, low, high, ticks = AXES[name.rpartition("_")[2]]
        for index, (region, figures) in enumerate(regions(report)):
            _curve(axes, figures.get(name) or [], low, high, index, region)
        axes.set(xscale=scale, xlabel=across, ylabel=up)
        axes.set_xticks(ticks, [f"{tick:g}".replace("-", "−") for tick in ticks])
        axes.set_xlim(low, high)
        axes.grid(alpha=0.3)
        if not axes.containers:
            axes.text(0.5, 0.5, "not known", ha="center", transform=axes.transAxes)
        elif up == "fake rate":
            bins = [entry for _, figures in regions(report) for entry in figures.get(name) or []]
            tops = [entry["interval"][1] for entry in bins if entry["total"] >= TRACKS_TO_SET_THE_SCALE]
            axes.set_ylim(0, 1.1 * max(tops, default=1))
    key.axis("off")
    key.legend(*panels[0].get_legend_handles_labels(), loc="upper left", frameon=False)
    text = "\n".join([*definitions(report), "Bars: 68% Wilson intervals. End bins include all beyond."])
    key.text(0.03, 0.75, text, va="top", fontsize=9, linespacing=1.5, wrap=True, in_layout=False)
    return figure


def bin_span(entry: Figures, low: float, high: float) -> tuple[float, float, float]:
    """A bin's left edge, middle and right edge, on an axis that is logarithmic if it starts above 0."""
    left = low if entry["low"] is None else max(entry["low"], low)
    right = high if entry["high"] is None else entry["high"]
    return left, (left * right) ** 0.5 if low > 0 else (left + right) / 2, right


def _curve(axes: "Axes", bins: list[Figures], low: float, high: float, index: int, label: str) -> None:
    points = []
    for entry in filter(lambda entry: entry["total"], bins):
        left, middle, right = bin_span(entry, low, high)
        rate, (least, most) = entry["rate"], entry["interval"]
        points.append((middle, rate, middle - left, right - middle, max(rate - least, 0), max(most - rate, 0)))
    if points:
        x, y, *bars = zip(*points, strict=True)
        axes.errorbar(x, y, bars[2:], bars[:2], fmt="os"[index], color=f"C{index}", ms=4, lw=1, label=label)
