#!/usr/bin/env python3
"""Measures how a config's time and memory grow with the number of particles and of events. See docs/results.md."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from gnnpipe import Config, GnnpipeError, load_config
from gnnpipe.batch.benchmark import benchmark
from gnnpipe.batch.identity import run_identity
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.evaluation.text import rate_text
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.run.records import write_text
from scripts.markdown_table import markdown_table

FIGURES = ("eff_1", "fake")
REPEATS = 3
MOST_REPEATED = 2  # Above this factor an event takes so long that one cold run tells its time.

Report = dict[str, Any]


def events_folder(work: Path, seed: int, particles: int, volumes: list[int] | None, events: int = 1) -> Path:
    """Simulate the CKF's events, which have no noise, secondaries or cells. `volumes` keeps only those hits."""
    sample = work / f"seed{seed}-{events}x{particles}"
    if not (done := sample / "simulated").exists():
        options = ["--ckf=none", f"--seed={seed}", f"--events={events}", f"--particles={particles}"]
        if subprocess.run([sys.executable, Path(__file__).with_name("acts_ckf.py"), sample, *options]).returncode:
            raise GnnpipeError("the events cannot be simulated; that needs pyacts and pandas")
        done.touch()
    if not volumes:
        return sample / "events"
    folder = sample / "-".join(map(str, ["volumes", *volumes]))
    folder.mkdir(exist_ok=True)
    for source in find_labelled(sample / "events"):
        event, truth = source.read()
        kept = np.isin(event.hits["volume_id"], volumes)
        write_truth(folder, source.number, truth.of_hits(kept), compress=False)
        write_event(folder, replace(event, hits={name: column[kept] for name, column in event.hits.items()}))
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
@click.option("--seed", type=click.IntRange(min=0), default=5)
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
        volumes = config.train.volumes if config.train else None
        folder = work / "reports" / f"{run_identity(config).config_hash[:12]}-threads{threads}"
        for factor in sorted(factors):
            events = events_folder(work, seed, max(round(factor * particles), 1), volumes)
            run = partial(measure, config, events, REPEATS if factor <= MOST_REPEATED else 1, folder / "tracks")
            reports[factor] = remembered(folder / f"{events.parent.name}.json", run)
            click.echo(table(reports).splitlines()[-1], err=True)
        click.echo(table(reports))
        if long_run:
            events = events_folder(work, seed, particles, volumes, min(long_run, 5))
            run = partial(benchmark, config.model_copy(update={"input": events}), long_run, warm_up=False)
            click.echo("\n" + flatness(remembered(folder / f"{events.parent.name}-run{long_run}.json", run)))
    except GnnpipeError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_status) from error


if __name__ == "__main__":
    main()
