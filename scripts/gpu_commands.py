"""The steps of gpu-check that use gnnpipe's command line, on the demo events."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from gnnpipe import load_config
from gnnpipe.io.run.finished import RunFolder
from scripts.gpu_measure import inference_settings

DEMO = Path(__file__).resolve().parents[1] / "data/demo"
# The share of tracks that may differ between the CPU and a GPU, which can round a score to either side of a cut.
TRACK_TOLERANCE = 0.005
SHORT_TRAINING = ("--set=train.augment=0", "--set=stages.gnn.train.max_steps=150")
TRAINED_EFFICIENCY = 0.9


def gnnpipe(*arguments):
    print("gnnpipe", *arguments)
    result = subprocess.run(
        [sys.executable, "-m", "gnnpipe.cli", *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )
    if result.returncode:
        sys.exit(f"{result.stdout}FAILED: the command ended with status {result.returncode}.")
    return result.stdout


def run(config, device, out, *options, events=DEMO):
    """Return the bytes of each event's tracks and parameters."""
    gnnpipe("run", config, "--input", events, "--device", device, "--output", out, *options)
    summary = json.loads((out / "summary.json").read_text())
    if summary["fallbacks"]:
        sys.exit(f"FAILED: some kernels ran on the CPU: {summary['fallbacks']}")
    folder = RunFolder(out)
    tables = {event: folder.tracks(event) for event in folder.events}
    return {
        event: [
            column.tobytes() for column in (each.hit_id, each.track_id, each.order, *(each.parameters or {}).values())
        ]
        for event, each in tables.items()
    }


def files(config, device, work):
    """A run from files gives the CPU's tracks, and the same bytes on two streams."""
    run(config, "cpu", work / "cpu")
    tracks = run(config, device, work / "device")
    print(
        gnnpipe("diff", work / "cpu", work / "device", "--track-tolerance", TRACK_TOLERANCE, "--edge-tolerance", 0.01)
    )
    return tracks and tracks == run(config, device, work / "streams", "--set", "streams=2")


def groups(config, device, work):
    """Events in one graph give the bytes that they give alone, also when they have been converted."""
    gnnpipe("convert", DEMO, work / "events")
    tracks = run(config, device, work / "alone")
    together = run(config, device, work / "group", "--group", 3)
    return tracks and tracks == together == run(
        config, device, work / "converted", "--group", 2, events=work / "events"
    )


def workers(config, device, work):
    tracks = run(config, device, work / "alone")
    return tracks and tracks == run(config, device, work / "workers", "--workers", 2)


def training(_, device, work):
    """A short training gives a model that finds the tracks of the events that it was trained on."""
    gnnpipe("train", "trackml-fast", "--input", DEMO, "--output", work / "model", "--device", device, *SHORT_TRAINING)
    run(work / "model/config.yaml", device, work / "out")
    efficiency = json.loads(gnnpipe("evaluate", DEMO, work / "out", "--json"))["eff_1"]
    print(f"The efficiency above 1 GeV is {efficiency:.3f}, and must be at least {TRAINED_EFFICIENCY}.")
    return efficiency >= TRAINED_EFFICIENCY


def memcheck(config, device, work):
    """Give compute-sanitizer both network paths to watch."""
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # Otherwise an overrun stays inside torch's large blocks.
    paths = {path: inference_settings(load_config(config), path) for path in ("torch", "fused")}
    return all(
        run(config, device, work / path, "--events", 0, *(f"--set={setting}" for setting in settings))
        for path, settings in paths.items()
    )


STEPS = {step.__name__: step for step in (files, groups, workers, training, memcheck)}


@click.command(help=__doc__)
@click.argument("step", type=click.Choice(list(STEPS)))
@click.option("--device", required=True)
@click.option("--config", required=True)
def main(step, device, config):
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as work:
        if not STEPS[step](config, device, Path(work)):
            sys.exit("FAILED: the tracks are not the expected ones.")


if __name__ == "__main__":
    main()
