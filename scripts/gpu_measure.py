"""The steps of gpu-check that take a full event. It runs them with the checkout on PYTHONPATH."""

import itertools
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import numpy as np
import torch

from gnnpipe import Event, GnnpipeError, load_config, read_events
from gnnpipe.batch.benchmark import benchmark
from gnnpipe.batch.streams import in_streams
from gnnpipe.config.stage_types import stage_label
from gnnpipe.graph.hits import shape_columns
from gnnpipe.io.readers.converted import converted_path, write_converted
from gnnpipe.pipeline.memory import SMALL_BATCH_ROWS, free_caches
from gnnpipe.stages.edge_classifier import EdgeClassifier
from tests.support.agreement import compare, pipeline_on
from tests.support.host_cuda import context_named

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = (ROOT / "gpu-kit/event", ROOT.parent / "shared/data/trackml/full")
FULL_EVENT_HITS = 120_000
SECONDS_A_TRIAL = 5
GROUPS, GROUPS_A_RUN = (1, 16), 12


def overlaid(events, hit_count):
    """Overlay copies of the events, each rotated further in phi. The cells are left out, as they cannot be rotated."""
    parts = []
    for turn, event in enumerate(itertools.cycle(events)):
        turned = (event.hits["x"] + 1j * event.hits["y"]) * np.exp(1j * turn)
        parts.append({**event.hits, "x": np.float32(turned.real), "y": np.float32(turned.imag)})
        if sum(len(part["x"]) for part in parts) >= hit_count:
            break
    hits = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Event(0, hits | {"hit_id": np.arange(len(hits["x"]))})


def full_event(path):
    if origin := path or next(filter(Path.is_dir, SAMPLES), None):
        event = next(iter(read_events(origin)))
    else:
        event, origin = overlaid(list(read_events(ROOT / "data/demo")), FULL_EVENT_HITS), "the demo events, overlaid"
    print(f"{len(event):,} hits, from {origin}")
    return event


def inference_settings(config, inference):
    """The overrides that make all of gnnpipe's own networks run through `torch`, or as `fused` kernels."""
    own = (at for at, stage in enumerate(config.stages) if isinstance(stage, EdgeClassifier) and not stage.is_outside)
    return [f"stages.{position}.inference={inference}" for position in own]


def agreement(reference, config, event, device):
    print(f"{'':36}{'edges':>10}{'same':>6}{'score gap':>11}{'tracks':>8}{'same':>9}")
    holds = True
    for row in compare(reference, event, context_named(device), config):
        edges = f"{row.edges:10,}{'yes' if row.same_edges else 'no':>6}{row.score_gap:11.1e}"
        remarks = ["" if row.holds else "FAILED", *(f"{name} fell back" for name in row.fallbacks)]
        print(f"{row.label:36}{edges}{row.tracks:8,}{row.same_tracks:9.2%}", *remarks)
        holds &= row.holds
    return holds


def trial(pipeline, event, device, stream_count, batch_rows=None):
    """Return the rate, and each event's seconds, stage reports and tracks. Each stream's first event is a warm-up."""
    contexts = [context_named(device, max(pipeline.context.threads // stream_count, 1)) for _ in range(stream_count)]

    def attempt(_, context, last_try):
        context.batch_rows = batch_rows
        result = pipeline.process(event, context=context)
        return result.seconds, result.stages, result.tracks.track_id.tobytes() + result.tracks.order.tobytes()

    def timed(count):
        began = time.perf_counter()
        outcomes = list(in_streams(range(count), attempt, iter(contexts).__next__, stream_count))
        return time.perf_counter() - began, outcomes

    rounds = int(np.clip(SECONDS_A_TRIAL / timed(stream_count)[0], 1, 50))
    seconds, outcomes = timed(rounds * stream_count)
    return len(outcomes) / seconds, *zip(*outcomes, strict=True)


def streams(config, event, device):
    place = context_named(device).device
    pipeline = pipeline_on(config, context_named(device))
    pipeline.process(event)  # Compiles the kernels.
    print(f"{'streams':16}{'events':>7}{'events/s':>10}{'ms an event':>13}{'GPU MiB in use':>16}{'reserved':>10}")
    tracks, stage_reports = set(), None
    for count, batch_rows in ((1, None), (2, None), (4, None), (1, SMALL_BATCH_ROWS)):
        free_caches()
        if place.is_cuda:
            torch.cuda.reset_peak_memory_stats(place.index)
        rate, seconds, reports, found = trial(pipeline, event, device, count, batch_rows)
        peaks = (torch.cuda.max_memory_allocated, torch.cuda.max_memory_reserved)
        used, reserved = (f"{peak(place.index) >> 20:,}" if place.is_cuda else "-" for peak in peaks)
        name = f"{count}, in batches" if batch_rows else str(count)
        print(f"{name:16}{len(seconds):7}{rate:10.2f}{1e3 * median(seconds):13.1f}{used:>16}{reserved:>10}")
        tracks.update([] if batch_rows else found)
        stage_reports = stage_reports or reports
    print("Milliseconds in each stage, with one stream:")
    for position, reports in enumerate(zip(*stage_reports, strict=True)):
        milliseconds = 1e3 * median(report.seconds for report in reports)
        print(f"  {stage_label(position, config.stages[position]):36}{milliseconds:9.2f}")
    print("Every run gave the same tracks." if len(tracks) == 1 else f"FAILED: {len(tracks)} different sets of tracks.")
    return len(tracks) == 1


def throughput(config, event, device):
    """Whole runs from converted files to committed tracks, alone and in groups."""
    place = context_named(device).device
    sizes = GROUPS if place.is_cuda else (1, 2)
    print(f"{'group':>6}{'in a graph':>12}{'events/s':>10}{'launches':>10}{'waits':>7}{'host ms':>9}{'GPU MiB':>9}")
    with TemporaryDirectory(prefix="gpu-check-") as work:
        write_converted(converted_path(Path(work), 0), {**event.hits, **shape_columns(event)}, None, "")
        for size in sizes:
            settings = config.model_copy(update={"input": Path(work), "device": str(place), "group": size})
            report = benchmark(settings, size * (GROUPS_A_RUN if place.is_cuda else 2), warm_up=False, with_usage=True)
            counts = f"{report['events_per_graph']:12}{report['events_per_second']:10.2f}{report['launches']:10}"
            peak = report["peak_memory_bytes"].get("gpu", 0) >> 20
            print(f"{size:6}{counts}{report['waits']:7}{1e3 * report['host_seconds_per_event']:9.1f}{peak:9,}")
            free_caches()
    return True


TIMINGS = {"streams": streams, "throughput": throughput}


@click.command(help=__doc__)
@click.argument("step", type=click.Choice(["agreement", "streams", "throughput"]))
@click.option("--device", required=True)
@click.option("--config", required=True)
@click.option("--input", "events", type=click.Path(path_type=Path))
@click.option("--inference", type=click.Choice(["torch", "fused"]), required=True)
def main(step, device, config, events, inference):
    try:
        context_named(device)
        reference, event = load_config(config), full_event(events)
        chosen = load_config(config, inference_settings(reference, inference))
        passed = (
            agreement(reference, chosen, event, device) if step == "agreement" else TIMINGS[step](chosen, event, device)
        )
    except GnnpipeError as error:
        sys.exit(str(error))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
