"""Time `gnnpipe run` as a user meets it: a process of its own, which reads events and writes tracks."""

import json
import resource
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from gnnpipe.batch.jobs import find_jobs
from gnnpipe.batch.machine import processor
from gnnpipe.batch.usage import measure_usage
from gnnpipe.config import Config, save_config
from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.event import EventRanges
from gnnpipe.io.readers.converted import converted_path
from gnnpipe.io.readers.find import Source
from gnnpipe.io.readers.parts import part_files
from gnnpipe.io.readers.trackml import part_path
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.stages.base import role_of

VERSION = 1


def benchmark(
    config: Config, events: int, *, warm_up: bool = True, keep: Path | None = None, with_usage: bool = False
) -> dict[str, Any]:
    """Return the report that `--json` prints. Converted events and TrackML's are repeated if too few.

    `warm_up` first runs one event, so that nothing is left to compile. `keep` is a folder for the timed run's results.
    `with_usage` adds the launches, the waits and the host's time, which are measured in this process.
    """
    stages = [stage.model_copy(update={"dump": False}) for stage in config.stages]
    config = config.model_copy(update={"stages": stages, "dump": False, "from_stage": None, "workers": None})
    sources = [job.source for job in find_jobs(config)]
    if sources[0].is_graph:
        raise ConfigError(f"{config.input} holds graphs, but a benchmark starts from hits; pass events as --input")
    with TemporaryDirectory(prefix="gnnpipe-benchmark-") as temporary:
        work = Path(temporary)
        if warm_up:
            _run(config, sources, min(config.group, 2), work / "warm-up", work / "warm-up/out")
        output = keep or work / "timed/out"
        report = _report(config, OutputFolder(output), *_run(config, sources, events, work / "timed", output))
    return report | measure_usage(config, sources[:events]) if with_usage else report


def _run(config: Config, sources: list[Source], events: int, work: Path, output: Path) -> tuple[float, float]:
    """Return the wall time and the CPU time of the command."""
    chosen: dict[str, object] = {"events": str(EventRanges.of(source.number for source in sources[:events]))}
    if all(source.kind in ("trackml", "converted") and source.path.exists() for source in sources):
        link_events(sources, events, work / "events")
        chosen = {"input": work / "events", "events": None}
    save_config(config.model_copy(update={**chosen, "output": output}), work / "config.yaml")
    began, cpu_before = perf_counter(), _children_cpu_seconds()
    command = [sys.executable, "-m", "gnnpipe.cli", "run", str(work / "config.yaml")]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        errors = [line.removeprefix("Error: ") for line in process.stderr.splitlines() if line.startswith("Error: ")]
        cause = errors[0] if errors else f"the run ended with status {process.returncode}, perhaps out of memory"
        for link in work.glob("events/*"):
            cause = cause.replace(str(link), str(link.readlink()))
        raise (ConfigError if process.returncode == 2 else GnnpipeError)(cause)
    return perf_counter() - began, _children_cpu_seconds() - cpu_before


def link_events(sources: list[Source], events: int, folder: Path) -> None:
    """Link events into a folder. They keep their numbers, so that they can be scored, and repeats get new ones."""
    folder.mkdir(parents=True)
    for place, source in zip(range(events), cycle(sources), strict=False):
        number = source.number if place < len(sources) else sources[-1].number + 1 + place - len(sources)
        if source.kind == "converted":
            converted_path(folder, number).symlink_to(source.path.absolute())
            continue
        for part, files in (("hits", [source.path]), ("cells", part_files(source.path, "cells"))):
            for file in files[:1]:
                part_path(folder, number, part, compress=file.suffix == ".gz").symlink_to(file.absolute())
    if detectors := sources[0].geometry.file_for(sources[0].path):
        (folder / f"detectors{'.zip' if detectors.suffix == '.zip' else '.csv'}").symlink_to(detectors.absolute())


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _report(config: Config, folder: OutputFolder, wall_seconds: float, cpu_seconds: float) -> dict[str, Any]:
    summary, records = json.loads(folder.summary_path.read_text()), list(folder.records().values())
    events, seconds = len(records), summary["seconds_per_event"]
    finished = sorted(record.ended or 0.0 for record in records)
    later = sum(ended > finished[0] for ended in finished)  # The events after the first group.
    period = (finished[-1] - finished[0]) / later if later else None
    stages, edges_in, roles = [], 0, list(map(role_of, config.stages))
    for stage in summary["stages"]:
        handled = stage["edges"] if roles[stage["position"]].kind == "graph" else max(edges_in, stage["edges"])
        kept = {key: stage[key] for key in ("position", "type", "name", "seconds", "edges")}
        stages.append(kept | {"edges_per_second": handled / stage["seconds"]})
        edges_in = stage["edges"]
    networks = [stage for stage in stages if roles[stage["position"]].kind == "score"]
    scored, scoring = (sum(stage[key] for stage in networks) for key in ("edges", "seconds"))
    return {
        "version": VERSION,
        "events": events,
        "hits_per_event": sum(record.hits or 0 for record in records) / events,
        "seconds_per_event": seconds,
        "edges_scored_per_second": scored / scoring if networks else None,
        "events_per_second": period and 1 / period,
        "startup_seconds": period and wall_seconds - events * period,
        "command_seconds": wall_seconds,
        "command_ratio": wall_seconds / (events * seconds),
        "cores_busy": cpu_seconds / wall_seconds,
        "peak_memory_bytes": summary["peak_memory_bytes"],
        "peak_host_bytes_by_event": [record.peak_memory_bytes["host"] for record in records],
        "stages": stages,
        "processor": processor(),
        **{key: summary[key] for key in ("device", "threads", "streams", "group", "versions", "config_hash")},
    }
