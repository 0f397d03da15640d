#!/usr/bin/env python3
"""Measures how a config's time and memory grow with the number of particles and of events. See docs/results.md."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from gnnpipe import Config, GnnpipeError, load_config
from gnnpipe.batch.benchmark import benchmark
from gnnpipe.batch.identity import run_identity
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.evaluation.text import rate_text
from gnnpipe.io.readers.trackml import part_path, write_event, write_truth
from gnnpipe.io.run.records import write_text
from gnnpipe.simulation import detector
from gnnpipe.simulation.events import simulate_event
from gnnpipe.simulation.settings import Settings
from gnnpipe.tensor.heap import release_freed_memory
from scripts.markdown_table import markdown_table

FIGURES = ("eff_1", "fake")
REPEATS = 3
MOST_REPEATED = 2  # Above this factor an event takes so long that one cold run tells its time.

Report = dict[str, Any]
get_detector = cache(lambda: detector.Detector())


def events_folder(work: Path, seed: int, particles: int, events: int = 1) -> Path:
    """Simulate events like the CKF's, with a uniform field and without noise, secondaries or cells."""
    folder = work / f"seed{seed}-{events}x{particles}"
    settings = Settings(seed, particles, "uniform", "wide", noise=0, inefficiency=0, secondaries=False)
    for number in range(events):
        if not part_path(folder, number, "hits", compress=False).exists():
            event, truth = simulate_event(get_detector(), settings, number)
            write_truth(folder, number, truth, compress=False)
            write_event(folder, replace(event, cells=None))
    release_freed_memory()
    return folder


def remembered(path: Path, measure: Callable[[], Report]) -> Report:
    if not path.exists():
        write_text(path, json.dumps(measure(), indent=2) + "\n")
    report: Report = json.loads(path.read_text())
    return report


def measure(config: Config, events: Path, repeats: int, tracks: Path) -> Report:
    shutil.rmtree(tracks, ignore_errors=True)
    report = benchmark(config.model_copy(update={"input": events}), repeats, warm_up=False, keep=tracks)
    for repeat in sorted(tracks.glob("event*.csv")):
        if not repeat.name.startswith("event000000000"):
            repeat.unlink()
    figures = evaluate(events, tracks, Options(dumps=False))
    shutil.rmtree(tracks)
    return report | {key: figures[key] for key in FIGURES}


def table(reports: dict[float, Report]) -> str:
    lines = [["particles", "hits", "most edges", "s/event", "peak GB", *FIGURES]]
    for factor, report in reports.items():
        edges, peak = max(stage["edges"] for stage in report["stages"]), report["peak_memory_bytes"]["host"]
        sizes = [f"{report['hits_per_event']:,.0f}", f"{edges:,}", f"{report['seconds_per_event']:.3g}"]
        figures = (rate_text(report[key]) for key in FIGURES)
        lines.append([f"× {factor:g}", *sizes, f"{peak / 1e9:.2f}", *figures])
    return markdown_table(lines, text_columns=0)


def flatness(report: Report) -> str:
    peaks = report["peak_host_bytes_by_event"]
    counts = sorted({1, *(max(len(peaks) // share, 1) for share in (20, 4, 2, 1))})
    return "Peak memory after " + "; ".join(f"event {count}: {peaks[count - 1] / 1e9:.3f} GB" for count in counts) + "."


@click.command(context_settings={"show_default": True})
@click.argument("config_file", metavar="CONFIG")
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--factor", "factors", type=click.FloatRange(0, min_open=True), multiple=True, default=(0.1, 1, 2, 4, 10))
@click.option("--particles", type=click.IntRange(min=1), default=10_000, help="The number of particles at factor 1.")
@click.option("--long-run", type=click.IntRange(min=0), default=200, help="Events in the run that watches memory.")
@click.option("--seed", type=click.IntRange(min=0), default=7)
@click.option("--threads", type=click.IntRange(min=1), default=1)
def main(
    config_file: str, work: Path, factors: tuple[float, ...], particles: int, long_run: int, seed: int, threads: int
) -> None:
    """Simulate an event at each factor in WORK, benchmark CONFIG on it, and print a Markdown table.

    Run again, this does only what is missing. To measure anew, delete WORK/reports.
    """
    work, reports = work.absolute(), {}
    try:
        config = load_config(config_file, [f"threads={threads}", "device=cpu"])
        folder = work / "reports" / f"{run_identity(config).config_hash[:12]}-threads{threads}"
        for factor in sorted(factors):
            events = events_folder(work, seed, max(round(factor * particles), 1))
            run = partial(measure, config, events, REPEATS if factor <= MOST_REPEATED else 1, folder / "tracks")
            reports[factor] = remembered(folder / f"{events.name}.json", run)
            click.echo(table(reports).splitlines()[-1], err=True)
        click.echo(table(reports))
        if long_run:
            events = events_folder(work, seed, particles, min(long_run, 5))
            run = partial(benchmark, config.model_copy(update={"input": events}), long_run, warm_up=False)
            click.echo("\n" + flatness(remembered(folder / f"{events.name}-run{long_run}.json", run)))
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error


if __name__ == "__main__":
    main()
