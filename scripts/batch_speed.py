#!/usr/bin/env python3
"""What a second worker gains, and what keeping the books of many events costs. See docs/clusters.md."""

import shutil
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import click
import numpy as np

from gnnpipe import Event, load_config
from gnnpipe.batch.benchmark import link_events
from gnnpipe.batch.identity import describe_input
from gnnpipe.batch.jobs import find_jobs, find_sources
from gnnpipe.batch.status import status
from gnnpipe.event import event_name
from gnnpipe.io.readers.trackml import part_path, write_event
from gnnpipe.io.run.folder import OutputFolder
from scripts.markdown_table import markdown_table

EVENTS_A_SHARD = 100


def timed(*arguments: object) -> float:
    """The wall time of a gnnpipe command, start-up included."""
    began = perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "gnnpipe.cli", *map(str, arguments)], capture_output=True, text=True
    )
    if process.returncode:
        raise click.ClickException(process.stderr)
    return perf_counter() - began


def warm_rate(output: Path) -> float:
    """Events a second, from when every process has finished its first event to when the last event is written."""
    records = sorted(OutputFolder(output).records().values(), key=lambda record: record.ended or 0)
    warm = max({record.run: record.ended or 0 for record in reversed(records)}.values())
    after = [record for record in records if (record.ended or 0) > warm]
    # Of an event that was under way at that moment, only the rest counts.
    shares = (min(1, (record.ended - warm) / (record.ended - record.began)) for record in after)
    return sum(shares) / (after[-1].ended - warm)


@click.group()
def main() -> None:
    """Run these on an idle machine."""


@main.command()
@click.argument("config")
@click.argument("source", metavar="EVENTS", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--events", default=40, show_default=True, help="The input's are repeated if need be.")
def workers(config: str, source: Path, work: Path, events: int) -> None:
    """No workers, one and two, each with one thread. WORK/workers is replaced."""
    shutil.rmtree(work := work / "workers", ignore_errors=True)
    sources = find_sources(load_config(config).model_copy(update={"input": source.absolute()}))
    link_events(sources, events, work / "events")
    run = ["run", config, "--input", work / "events", "--device", "cpu", "--threads", 1]
    timed(*run, "--output", work / "compiling", "--events", sources[0].number)
    figures = {}
    for count in (0, 1, 2):
        seconds = timed(*run, "--output", work / str(count), *(["--workers", count] if count else []))
        figures[count] = warm_rate(work / str(count)), seconds
    rows = [
        [str(count or "none"), f"{rate:.3f}", f"{rate / figures[1][0]:.2f}", f"{seconds:.1f}"]
        for count, (rate, seconds) in figures.items()
    ]
    click.echo(
        markdown_table([["workers", "events/s, warm", "against one", f"s for {events} events in all"], *rows], 1)
    )


def write_tiny_events(folder: Path, count: int) -> None:
    """One straight track through the pixel barrel."""
    radius = np.array([32, 72, 116, 172], np.float32)
    hits = {"hit_id": np.arange(1, 5), "x": radius, "y": radius / 100, "z": radius / 2}
    ids = {"volume_id": [8] * 4, "layer_id": [2, 4, 6, 8], "module_id": [1] * 4}
    write_event(folder, Event(0, hits | {name: np.array(column, np.int32) for name, column in ids.items()}))
    content = part_path(folder, 0, "hits", compress=False).read_bytes()
    for number in range(1, count):
        part_path(folder, number, "hits", compress=False).write_bytes(content)


def finish_by_copying(config: str, events: Path, folder: OutputFolder, spared: range) -> None:
    """Gives the events the files and record of event 0, which is the same event: a real run would take an hour."""
    model = folder.record(0)
    contents = {name.removeprefix(event_name(0)): (folder.path / name).read_bytes() for name in model.files}
    for job in find_jobs(load_config(config).model_copy(update={"input": events.absolute()})):
        if job.source.number not in spared and not folder.holds(job.tracks):
            for part, content in contents.items():
                (folder.path / f"{job.source.name}{part}").write_bytes(content)
            own = {"event": job.source.number, "files": job.files, "input": describe_input(job)}
            own["sizes"] = {f"{job.source.name}{part}": len(content) for part, content in contents.items()}
            record = model.model_copy(update=own).model_dump_json(exclude_none=True)
            (folder.records_path / f"{job.source.name}.json").write_text(record)


def between_events(folder: OutputFolder, events: range) -> float:
    """The seconds an event that are not spent on reconstructing it, after the first event or group if others follow."""
    records = list(folder.records_of(events))
    own = [record for record in records if record.began > records[0].began] or records
    return (own[-1].ended - own[0].began - sum(record.seconds for record in own)) / len(own)


def bookkeeping_row(config: str, work: Path, count: int) -> list[str]:
    events, folder, shards = work / "events", OutputFolder(work / "out"), max(2, count // EVENTS_A_SHARD)
    write_tiny_events(events, count)
    run = ["run", config, "--input", events, "--device", "cpu", "--threads", 1, "--output"]
    timed(*run, work / "compiling", "--events", 0)
    one_event = timed(*run, folder.path, "--shard", f"0/{count}")
    shard = range(1, count, shards)
    finish_by_copying(config, events, folder, spared=shard)
    timed(*run, folder.path, "--shard", f"1/{shards}")
    seconds = timed(*run, folder.path, "--shard", f"1/{shards}"), timed(*run, folder.path), timed("status", folder.path)
    if status(folder)["done"] != count:
        raise click.ClickException(f"{folder.path} does not hold {count} finished events")
    timed(*run, work / "grouped", "--shard", f"1/{shards}", "--group", EVENTS_A_SHARD // 2)
    costs = between_events(folder, shard), between_events(OutputFolder(work / "grouped"), shard)
    return [f"{count:,}", *(f"{each:.1f}" for each in (one_event, *seconds, *(1000 * cost for cost in costs)))]


@main.command()
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--config", default="trackml", show_default=True, help="Its stages decide the size of a record.")
@click.option("--events", "counts", type=int, multiple=True, default=(1000, 100_000), show_default=True)
def bookkeeping(work: Path, config: str, counts: tuple[int, ...]) -> None:
    """Whole commands on a folder of so many four-hit events. WORK/bookkeeping is replaced."""
    shutil.rmtree(work := work / "bookkeeping", ignore_errors=True)
    titles = ["events", "list, and do a shard of one event, s", "resume a shard, s", "resume all, s", "status, s"]
    rows = [bookkeeping_row(config, work / str(count), count) for count in counts]
    click.echo(markdown_table([[*titles, "reading, writing and records, ms an event", "in groups of 50"], *rows], 0))


if __name__ == "__main__":
    main()
