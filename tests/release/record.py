"""Store what a release writes, for test_stored.py. Run it as a script in that release's checkout:

    PYTHONPATH=. python record.py FOLDER

The events are made up or are the demo's. The two folders that stored paths lead to are replaced by placeholders.
"""

import io
import os
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch
from zipfile import ZipFile

import numpy as np
import pandas as pd
import yaml
from click.testing import CliRunner
from interface import SHIPPED, promises

import gnnpipe
from gnnpipe.cli import main
from gnnpipe.training import descent

CHECKOUT = Path(gnnpipe.__file__).parents[1]
NETWORK = {"width": 16, "rounds": 1, "max_steps": 60}
SCORES = [{"type": "sigmoid"}, {"type": "score_cut", "name": "cut", "cut": 0.5}]
INTERACTION = {"type": "interaction_network", "model": "gnn.safetensors", "train": NETWORK}
RECIPES = {
    "layers": [
        {"type": "layer_graph", "name": "graph", "windows": "windows.npz", "train": {}},
        {"type": "edge_classifier", "name": "gnn", "model": "gnn.safetensors", "train": NETWORK},
        *SCORES,
        {"type": "best_first", "name": "tracks"},
        {"type": "refine_tracks", "model": "refine.npz", "field": 2.0, "train": {}},
        {"type": "fit_tracks", "model": "fit.npz", "field": 2.0, "train": {}},
    ],
    "embedding": [
        {"type": "metric_learning", "model": "embedding.safetensors", "train": {"width": 16, "max_steps": 150}},
        INTERACTION,
        {"type": "sigmoid"},
        {"type": "walkthrough"},
    ],
    "modules": [
        {"type": "module_map", "model": "map.npz", "train": {"rotations": 0}},
        INTERACTION,
        *SCORES,
        {"type": "connected_components"},
    ],
}


def command(line, status=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == status, f"{line}: {result.output}"
    return result.stdout


def barrel(number, count=60):
    """Helices through six cylinders in 2 T."""
    random, radii = np.random.default_rng(number), np.array([50.0, 90, 140, 200, 270, 350])
    pt, charge = 0.6 + random.exponential(1, (count, 1)), random.choice([-1, 1], (count, 1))
    phi, slope, z0 = random.normal(0, [[[0.3]], [[0.3]], [[20]]], (3, count, 1))
    turn = np.arcsin(radii / (3336 * pt))
    angle, z = phi - charge * turn, z0 + slope * 3336 * pt * turn
    x, y, z = random.normal([radii * np.cos(angle), radii * np.sin(angle), z], 0.05).round(3)
    ids = {"event_id": number, "hit_id": np.arange(z.size).reshape(z.shape) + 1, "volume_id": 1, "layer_id": range(6)}
    ids["module_id"] = (100 * np.floor(angle * 5 + 16) + np.floor(z / 80 + 50)).astype(int)
    truth = {"particle_id": np.arange(count)[:, None] + 1, "pt": pt.round(3)}
    columns = ids | {"x": x, "y": y, "z": z} | truth
    return pd.DataFrame({name: np.broadcast_to(values, z.shape).ravel() for name, values in columns.items()})


def write_trainings():
    pd.concat(map(barrel, range(4))).to_csv("barrel.csv.gz", index=False)
    for name, stages in RECIPES.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"train": {"augment": False}, "stages": stages}))
        command(f"train {name}.yaml --input barrel.csv.gz --output {name} --threads 1")
        command(f"run {name}/config.yaml --input barrel.csv.gz --events 0 --output {name}-run --threads 1")
    losses = [descent.edge_loss] * 50

    def loss_until_interrupted(*arguments):
        if not losses:
            raise KeyboardInterrupt
        return losses.pop()(*arguments)

    with patch.multiple(descent, CHECKPOINT_SECONDS=0, edge_loss=loss_until_interrupted):
        command("train layers.yaml --input barrel.csv.gz --output interrupted --threads 1", status=130)


def write_outputs():
    command("init init.yaml --from trackml-fast")
    command("export layers/config.yaml --output exported")
    formats = "--format parquet,root,prototracks,graph,submission,pyg --dump-stages gnn,tracks --dump-events 0"
    command(f"run layers/config.yaml --input barrel.csv.gz --events 0-1 --output formats --threads 1 {formats}")
    Path("figures.json").write_text(command("evaluate barrel.csv.gz formats --events 0-1 --json"))
    command("simulate simulated --particles 5 --seed 1 --compress")
    Path("simulated/detectors.csv.gz").unlink()  # It is the demo's.


def write_shipped_runs():
    """A whole output folder of each config on a wedge of an event, and its tracks on the whole events."""
    hits = pd.read_csv(CHECKOUT / "data/demo/event000000000-hits.csv.gz")
    hits[abs(np.arctan2(hits.y, hits.x)) < 0.06].to_csv("event000000000-hits.csv.gz", index=False)
    tracks = {}
    for name in SHIPPED[1:]:
        command(f"run {name} --input event000000000-hits.csv.gz --output {name}-run --threads 1")
        pipeline = gnnpipe.Pipeline(gnnpipe.load_config(name))
        for event in gnnpipe.read_events(CHECKOUT / "data/demo"):
            tracks[f"{name} {event.number}"] = pipeline.run(event).track_id.astype(np.int16)
    np.savez_compressed("demo-tracks.npz", **tracks)


def hide_this_machine(folder):
    for path in (*folder.rglob("*.json"), *folder.rglob("*.yaml")):
        text = path.read_text().replace(str(folder), "/STORED").replace(str(CHECKOUT), "/CHECKOUT")
        path.write_text(re.sub(rf"\b{re.escape(socket.gethostname())}\b", "host", text))
    # TorchScript's debug entries quote source paths, and are not needed to load it.
    with ZipFile(io.BytesIO((folder / "exported/gnn.pt").read_bytes())) as old, ZipFile("exported/gnn.pt", "w") as new:
        for entry in old.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                new.writestr(entry, old.read(entry))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("interface.txt").write_text("\n".join(promises()) + "\n")
        write_trainings()
        write_outputs()
        write_shipped_runs()
        hide_this_machine(Path.cwd())
        shutil.copytree(scratch, target)
