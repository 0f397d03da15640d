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
from scripts.plot_speed import plot

FIGURES = ("eff_1", "eff_0.9", "eff_0.5", "eff_0", "perfect_1", "fake", "score")
PLOTTED = {"eff_0.5": "efficiency above 0.5 GeV", "eff_0": "efficiency at any $p_T$", "score": "TrackML score"}
PRESETS = ("deep", "fast")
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


def table(rows: list[Row]) -> str:
    lines = [["finder", "s/event", "times as fast", *FIGURES]]
    for row in rows:
        ratio, figures = f"{row['ratio']:.1f}" if row["is_gnnpipe"] else "", (rate_text(row[key]) for key in FIGURES)
        lines.append([row["finder"], f"{row['seconds_per_event']:.2f}", ratio, *figures])
    return markdown_table(lines, text_columns=1)


def compare(
    peer: Path, sample: Path, options: list[str], preset: str, names: tuple[str, ...], events: int, rounds: int
) -> list[Row]:
    """One preset of the CKF, and then the configs that take turns with it."""
    settings = {"input": sample / "events", "threads": 1, "streams": 1, "device": "cpu"}
    configs = {Path(name).stem: load_config(name).model_copy(update=settings) for name in names}
    theirs: list[float] = []
    ours: dict[str, list[float]] = {name: [] for name in configs}
    for _ in range(rounds):
        theirs.append(run_peer(peer, sample, preset, options))
        for name, config in configs.items():
            shutil.rmtree(sample / name, ignore_errors=True)
            # The first event, which may have to compile, does not count for the time.
            ours[name].append(benchmark(config, events, warm_up=False, keep=sample / name)["seconds_per_event"])
            click.echo(f"CKF {preset}: {theirs[-1]} s, {name}: {ours[name][-1]:.3f} s", err=True)
    rows = [row_of(f"CKF {preset}", theirs, sample / "events", sample / f"ckf-{preset}") | {"is_gnnpipe": False}]
    for name, seconds in ours.items():
        ratio = median(theirs) / median(seconds)
        rows.append(row_of(name, seconds, sample / "events", sample / name) | {"is_gnnpipe": True, "ratio": ratio})
    return rows


@click.command(context_settings={"show_default": True})
@click.argument("paths", metavar="[PEER] WORK", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--events", type=click.IntRange(min=2), default=5)
@click.option("--particles", type=click.IntRange(min=1), default=10_000)
@click.option("--seed", type=click.IntRange(min=0), default=42)
@click.option("--rounds", type=click.IntRange(min=1), default=1, help="How often the finders take turns.")
@click.option("--ckf", "presets", type=click.Choice(PRESETS), multiple=True, default=PRESETS)
@click.option("--deep", multiple=True, default=("trackml", "trackml-balanced"), metavar="CONFIG", help="Beside `deep`.")
@click.option("--fast", multiple=True, default=("trackml-fast",), metavar="CONFIG", help="Beside `fast`.")
def main(
    paths: tuple[Path, ...], events: int, particles: int, seed: int, rounds: int, presets: tuple[str, ...],
    **names: tuple[str, ...],
) -> None:  # fmt: skip
    """Run the CKF and gnnpipe in turns on one thread, and print a Markdown table.

    PEER is the script that runs the CKF: by default acts_ckf.py. The report and the plot are WORK/comparison.json and
    WORK/comparison.png.
    """
    if len(paths) > 2:
        raise click.UsageError("give WORK, or PEER and WORK")
    peer, work = (Path(__file__).with_name("acts_ckf.py"), *paths)[-2], paths[-1].absolute()
    sample = work / f"seed{seed}-{events}x{particles}"
    options = [f"--seed={seed}", f"--events={events}", f"--particles={particles}"]
    try:
        require_matplotlib()
        rows = [row for each in presets for row in compare(peer, sample, options, each, names[each], events, rounds)]
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error
    title = f"ACTS: {events} events of {particles:,} particles, seed {seed}"
    samples = [{"title": title, "plotted": PLOTTED, "finders": rows}]
    (work / "comparison.json").write_text(
        json.dumps({"version": 2, "note": CAVEAT, "samples": samples}, indent=2) + "\n"
    )
    plot(samples, CAVEAT, work / "comparison.png")
    click.echo(f"{table(rows)}\n\n{CAVEAT}")


if __name__ == "__main__":
    main()
