#!/usr/bin/env python3
"""Compares time and accuracy with ACTS's combinatorial Kalman filter on the same events. See docs/results.md."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import click

from gnnpipe import GnnpipeError, load_config
from gnnpipe.batch.benchmark import benchmark
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.evaluation.text import rate_text
from gnnpipe.report import require_matplotlib
from scripts.markdown_table import markdown_table

FIGURES = ("eff_1", "eff_0.9", "eff_0.5", "eff_0", "perfect_1", "fake", "score")
PLOTTED = {"eff_0.5": "efficiency above 0.5 GeV", "eff_0": "efficiency at any $p_T$", "score": "TrackML score"}
CAVEAT = "The CKF's time includes a Kalman fit."

Row = dict[str, Any]


def run_peer(peer: Path, work: Path, preset: str, sample: list[str]) -> float:
    """Return the CKF's seconds an event. The peer also writes the events, which are the same for every preset."""
    command = [sys.executable, str(peer), str(work), "--ckf", preset, *sample]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise GnnpipeError(f"{peer} failed: {(process.stderr.strip().splitlines() or [process.returncode])[-1]}")
    return float(json.loads((work / f"ckf-{preset}/timing.json").read_text())["seconds_per_event"])


def row_of(finder: str, seconds: list[float], events: Path, tracks: Path) -> Row:
    report = evaluate(events, tracks, Options(dumps=False))
    if report["failed"]:
        raise GnnpipeError(f"{tracks} cannot be scored: {report['failed']}")
    figures = {key: report[key] for key in FIGURES}
    return {"finder": finder, "seconds_per_event": median(seconds), "seconds_by_round": seconds, **figures}


def table(pairs: list[Row]) -> str:
    lines = [["finder", "s/event", "times as fast", *FIGURES]]
    for pair in pairs:
        for row, ratio in ((pair["ckf"], ""), (pair["gnnpipe"], f"{pair['ratio']:.1f}")):
            figures = (rate_text(row[key]) for key in FIGURES)
            lines.append([row["finder"], f"{row['seconds_per_event']:.2f}", ratio, *figures])
    return markdown_table(lines, text_columns=1)


def plot(pairs: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(PLOTTED)), PLOTTED.items(), strict=True):
        for side, marker in (("gnnpipe", "o"), ("ckf", "s")):
            rows = [pair[side] for pair in pairs if pair[side][key] is not None]
            points = [(row["seconds_per_event"], row[key]) for row in rows]
            axes.scatter([x for x, _ in points], [y for _, y in points], marker=marker)
            for row, point in zip(rows, points, strict=True):
                axes.annotate(row["finder"], point, xytext=(0, 7), textcoords="offset points", ha="center")
        axes.set(xscale="log", xlabel="seconds an event, one thread", ylabel=title)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter("")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.2)
        axes.grid(alpha=0.3)
    figure.supxlabel(CAVEAT, fontsize="small")
    figure.savefig(path, dpi=110)


@click.command(context_settings={"show_default": True})
@click.argument("peer", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--events", type=click.IntRange(min=2), default=5)
@click.option("--particles", type=click.IntRange(min=1), default=10_000)
@click.option("--seed", type=click.IntRange(min=0), default=42)
@click.option("--rounds", type=click.IntRange(min=1), default=1, help="How often the finders take turns.")
@click.option("--deep", default="trackml", metavar="CONFIG", help="The config to compare with the `deep` CKF.")
@click.option("--fast", default="trackml-fast", metavar="CONFIG", help="The config to compare with the `fast` CKF.")
def main(peer: Path, work: Path, events: int, particles: int, seed: int, rounds: int, deep: str, fast: str) -> None:
    """Run PEER, the path of acts_peer.py, and gnnpipe in turns on one thread, and print a Markdown table.

    The report and the plot are WORK/comparison.json and WORK/comparison.png.
    """
    names, work = {"deep": deep, "fast": fast}, work.absolute()
    sample = work / f"seed{seed}-{events}x{particles}"
    options = [f"--seed={seed}", f"--events={events}", f"--particles={particles}"]
    try:
        require_matplotlib()
        settings = {"input": sample / "events", "threads": 1, "streams": 1, "device": "cpu"}
        configs = {preset: load_config(name).model_copy(update=settings) for preset, name in names.items()}
        theirs: dict[str, list[float]] = {preset: [] for preset in names}
        ours: dict[str, list[Row]] = {preset: [] for preset in names}
        for turn in range(rounds):
            for preset, config in configs.items():
                theirs[preset].append(run_peer(peer, sample, preset, options))
                shutil.rmtree(sample / f"gnnpipe-{preset}", ignore_errors=True)
                ours[preset].append(benchmark(config, events, warm_up=turn == 0, keep=sample / f"gnnpipe-{preset}"))
                click.echo(f"{preset}: {theirs[preset][-1]} s, {ours[preset][-1]['seconds_per_event']:.3f} s", err=True)
        pairs = []
        for preset, name in names.items():
            seconds = [report["seconds_per_event"] for report in ours[preset]]
            ckf = row_of(f"CKF {preset}", theirs[preset], sample / "events", sample / f"ckf-{preset}")
            own = row_of(Path(name).stem, seconds, sample / "events", sample / f"gnnpipe-{preset}")
            ratio = ckf["seconds_per_event"] / own["seconds_per_event"]
            pairs.append({"ratio": ratio, "ckf": ckf, "gnnpipe": own, "benchmarks": ours[preset]})
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error
    report = {"version": 1, "seed": seed, "events": events, "particles": particles, "note": CAVEAT, "pairs": pairs}
    (work / "comparison.json").write_text(json.dumps(report, indent=2) + "\n")
    plot(pairs, work / "comparison.png")
    click.echo(f"{table(pairs)}\n\n{CAVEAT}")


if __name__ == "__main__":
    main()
