#!/usr/bin/env python3
"""Plots accuracy against time, from a JSON file of measurements. See docs/results.md."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

# A sample has a `title`, the axis labels of the figures that are `plotted`, and a row in `finders` for each finder.
Sample = dict[str, Any]


def plot(samples: Sequence[Sample], note: str, path: Path) -> None:
    """A row of panels for each sample."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(11, 3.7 * len(samples)), layout="constrained")
    for panels, sample in zip(figure.subfigures(len(samples), squeeze=False)[:, 0], samples, strict=True):
        panels.suptitle(sample["title"])
        for axes, (key, label) in zip(
            panels.subplots(1, len(sample["plotted"])), sample["plotted"].items(), strict=True
        ):
            rows = sorted(
                (row for row in sample["finders"] if row[key] is not None), key=lambda row: row["seconds_per_event"]
            )
            for place, row in enumerate(rows):
                point, style = (row["seconds_per_event"], row[key]), "oC0" if row["is_gnnpipe"] else "sC1"
                axes.plot(*point, style)
                axes.annotate(
                    row["finder"],
                    point,
                    xytext=(0, 7 if place % 2 else -14),
                    textcoords="offset points",
                    ha="center",
                    size="small",
                )
            axes.set(xscale="log", xlabel="seconds an event, one thread", ylabel=label)
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_minor_formatter("")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.margins(0.2)
            axes.grid(alpha=0.3)
    figure.supxlabel(note, fontsize="small")
    figure.savefig(path, dpi=110)


@click.command()
@click.argument("measurements", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("image", type=click.Path(dir_okay=False, path_type=Path))
def main(measurements: Path, image: Path) -> None:
    """Draw IMAGE from MEASUREMENTS, which is docs/figures/speed.json or a comparison.json of compare_ckf.py."""
    report = json.loads(measurements.read_text())
    plot(report["samples"], report["note"], image)


if __name__ == "__main__":
    main()
