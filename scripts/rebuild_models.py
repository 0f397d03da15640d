#!/usr/bin/env python3
"""Rebuild the shipped models and cuts in configs/. See docs/model-card.md."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from gnnpipe import load_config
from gnnpipe.stages.select import ScoreCut

SCRIPTS = Path(__file__).resolve().parent
CONFIGS = SCRIPTS.parent / "configs"
TRAINED = ("trackml", "trackml-pixels", "trackml-fast")
SIMULATION = ("--events", "30", "--seed", "1", "--clean", "0.6")
DEMO_HEADER = "# The `trackml` pipeline on the demo events. scripts/rebuild_models.py writes this file.\n"
GNNPIPE = (sys.executable, "-m", "gnnpipe.cli")


def training_events(real_tracks: Path, work: Path) -> Path:
    simulated, unfinished, events = work / "simulated", work / "events.partial", work / "events"
    if not events.exists():
        subprocess.run([*GNNPIPE, "simulate", simulated, *SIMULATION], check=True)
        if unfinished.exists():
            shutil.rmtree(unfinished)
        subprocess.run([sys.executable, SCRIPTS / "mix_real_tracks.py", simulated, real_tracks, unfinished], check=True)
        unfinished.rename(events)
    return events


def train(name: str, events: Path, work: Path) -> None:
    """Train on one thread, since these networks are too small to gain much from a second."""
    log_path = work / f"{name}.log"
    click.echo(f"Training {name}; its progress is in {log_path}", err=True)
    options = ("--input", events, "--output", work / name, "--device", "cpu", "--threads", "1")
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


def demo_text(trackml: str) -> str:
    return f"{DEMO_HEADER}input: ../data/demo\n{trackml[trackml.index('stages:') :]}"


@click.command()
@click.argument("real_tracks", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
def main(real_tracks: Path, work: Path) -> None:
    """Simulate events in WORK, mix in the Parquet file REAL_TRACKS, train, and replace the models in configs/.

    If it is interrupted, the same command goes on from where it stopped.
    """
    try:
        events = training_events(real_tracks, work)
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from error
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: train(name, events, work), TRAINED))
    for name in TRAINED:
        install(work / name / "config.yaml", CONFIGS / f"{name}.yaml")
    (CONFIGS / "demo.yaml").write_text(demo_text((CONFIGS / "trackml.yaml").read_text()))


if __name__ == "__main__":
    main()
