#!/usr/bin/env python3
"""Rebuild the shipped models and cuts in configs/. See docs/model-card.md."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from gnnpipe import load_config
from gnnpipe.io.readers.trackml import part_path
from gnnpipe.stages.select import ScoreCut

SCRIPTS = Path(__file__).resolve().parent
CONFIGS = SCRIPTS.parent / "configs"
TRAINED, BALANCED = ("trackml", "trackml-pixels", "trackml-fast"), "trackml-balanced"
SIMULATION = ("--events 30 --clean 0.6",)
# `trackml-balanced` learns from ordinary events, then jets, and then five and twelve times the density.
CLEAN = "--field uniform --clean 1 --beam wide"
CROWDED_SIMULATION = (
    "--events 10 --clean 0.6",
    f"--first-event 10 --events 3 {CLEAN} --particles 4000 --jets 40",
    "--first-event 13 --events 1 --field solenoid --beam wide --particles 4000 --jets 30",
    f"--first-event 14 --events 2 {CLEAN} --wedge 0.2",
    f"--first-event 16 --events 2 {CLEAN} --wedge 0.08",
)
WITHOUT_CELLS = (10, 11, 14, 15, 17)
# Its networks see more false edges in training than in use, and it shares the refiner and the fitter of `trackml`.
BALANCED_TRAINING = (
    "hard_graph.max_odds=30", "soft_graph.max_odds=20", "soft_graph.continuations=4", "soft_graph.max_rarity=null",
    "hard_graph.continuations=10", "soft_graph.max_doublets=null", "rest_graph.max_doublets=null",
    "refine.train=null", "fit.train=null",
)  # fmt: skip
DISPLACED, DISPLACED_SIMULATION = "trackml-displaced", "--events 16 --seed 2 --clean 0.6 --displaced 2000"
VELO_SAMPLES = {"velo": "train", "velo-timed": "timed-train"}
DEMO_HEADER = "# The `trackml` pipeline on the demo events. scripts/rebuild_models.py writes this file.\n"
GNNPIPE = (sys.executable, "-m", "gnnpipe.cli")


def training_events(
    real_tracks: Path, work: Path, simulation: tuple[str, ...], without_cells: tuple[int, ...] = ()
) -> Path:
    simulated, unfinished, events = work / "simulated", work / "events.partial", work / "events"
    if not events.exists():
        for options in simulation:
            subprocess.run([*GNNPIPE, "simulate", simulated, "--seed", "1", *options.split()], check=True)
        if unfinished.exists():
            shutil.rmtree(unfinished)
        subprocess.run([sys.executable, SCRIPTS / "mix_real_tracks.py", simulated, real_tracks, unfinished], check=True)
        for number in without_cells:
            part_path(unfinished, number, "cells", compress=False).unlink()
        unfinished.rename(events)
    return events


def train(name: str, events: Path, work: Path, *more: str | Path) -> None:
    """Train on one thread, since these networks are too small to gain much from a second."""
    log_path = work / f"{name}.log"
    click.echo(f"Training {name}; its progress is in {log_path}", err=True)
    options = ("--input", events, "--output", work / name, "--device", "cpu", "--threads", "1", *more)
    with log_path.open("a") as log:
        if subprocess.run([*GNNPIPE, "train", CONFIGS / f"{name}.yaml", *options], stderr=log).returncode:
            raise click.ClickException(f"training failed; the cause is at the end of {log_path}")


def install(trained: Path, config: Path) -> None:
    """Copy the model files to where the config names them, and write the cuts into its text, keeping the comments."""
    text = config.read_text()
    for new, old in zip(load_config(trained).stages, load_config(config).stages, strict=True):
        for key, path in old.files.items():
            path.parent.mkdir(exist_ok=True)
            shutil.copyfile(new.files[key], path)
        if isinstance(new, ScoreCut):
            text, count = re.subn(rf"(name: {new.name}, cut: )[^,}}]+", rf"\g<1>{new.cut!r}", text)
            if count != 1:
                raise click.ClickException(f"{config}: write the cut as `name: {new.name}, cut: NUMBER`")
    config.write_text(text)


def rebuild_released(real_tracks: Path, work: Path) -> None:
    events = training_events(real_tracks, work, SIMULATION)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: train(name, events, work), TRAINED))
    for name in TRAINED:
        install(work / name / "config.yaml", CONFIGS / f"{name}.yaml")
    (CONFIGS / "demo.yaml").write_text(demo_text((CONFIGS / "trackml.yaml").read_text()))


def rebuild_balanced(real_tracks: Path, work: Path) -> None:
    """Each of its three networks starts from that of `trackml-fast`."""
    events = training_events(real_tracks, work / "crowded", CROWDED_SIMULATION, WITHOUT_CELLS)
    model = str(CONFIGS / "trackml-fast/gnn.safetensors")
    stages = [{"type": "edge_classifier", "name": f"{each}_gnn", "model": model} for each in ("hard", "soft", "rest")]
    (work / "start.yaml").write_text(json.dumps({"stages": stages}))
    changes = [f"--set=stages.{change}" for change in BALANCED_TRAINING]
    train(BALANCED, events, work, "--start-from", work / "start.yaml", *changes)
    install(work / BALANCED / "config.yaml", CONFIGS / f"{BALANCED}.yaml")


def rebuild_displaced(work: Path) -> None:
    subprocess.run([*GNNPIPE, "simulate", work / "displaced", *DISPLACED_SIMULATION.split()], check=True)
    train(DISPLACED, work / "displaced", work)
    install(work / DISPLACED / "config.yaml", CONFIGS / f"{DISPLACED}.yaml")


def rebuild_velo(samples: Path, work: Path) -> None:
    for name, sample in VELO_SAMPLES.items():
        train(name, samples / sample, work)
        install(work / name / "config.yaml", CONFIGS / f"{name}.yaml")


def demo_text(trackml: str) -> str:
    return f"{DEMO_HEADER}input: ../data/demo\n{trackml[trackml.index('stages:') :]}"


@click.command()
@click.argument("real_tracks", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--only-balanced", is_flag=True, help="Rebuild only trackml-balanced, on the other models as they are.")
@click.option(
    "--velo", type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Rebuild velo and velo-timed too, from this folder's samples train and timed-train.",
)  # fmt: skip
def main(real_tracks: Path, work: Path, only_balanced: bool, velo: Path | None) -> None:
    """Simulate events in WORK, mix in the Parquet file REAL_TRACKS, train, and replace the models in configs/.

    If it is interrupted, the same command goes on from where it stopped.
    """
    try:
        if not only_balanced:
            rebuild_released(real_tracks, work)
            rebuild_displaced(work)
        rebuild_balanced(real_tracks, work)
        if velo:
            rebuild_velo(velo, work)
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from error


if __name__ == "__main__":
    main()
