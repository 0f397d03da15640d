"""What users stored with the release opens, resumes and runs. record.py made the files in 0.1.0/."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gnnpipe
from gnnpipe.cli import main
from tests.support.required import require

STORED = Path(__file__).parent / "0.1.0"
CHECKOUT = Path(__file__).resolve().parents[2]
SHIPPED = ("trackml", "trackml-fast", "trackml-pixels")
TRAININGS = ("layers", "embedding", "modules")
TRACKS = "event000000000-tracks.csv"
BARREL = "--input barrel.csv.gz --threads 1"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Each test works in its own copy."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    for path in (*folder.rglob("*.json"), *folder.rglob("*.yaml")):
        path.write_text(path.read_text().replace("/STORED", str(folder)).replace("/CHECKOUT", str(CHECKOUT)))
    monkeypatch.chdir(folder)


def command(line):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 0, f"{line}: {result.output}"
    return result


def written_when(folder, *patterns):
    times = {path: path.stat().st_mtime_ns for pattern in patterns for path in Path(folder).glob(pattern)}
    assert times
    return times


def members(track_id):
    return {tuple(np.flatnonzero(track_id == track)) for track in range(1, track_id.max() + 1)}


def assert_same_tracks(new, old, share=0.97):
    """Another CPU rounds scores differently, which may change a few tracks."""
    new, old = (members(each if isinstance(each, np.ndarray) else pd.read_csv(each).track_id) for each in (new, old))
    assert len(new & old) >= share * max(len(new), len(old)) > 0


@pytest.mark.parametrize("name", SHIPPED)
def test_the_demo_events_give_the_releases_tracks(name):
    pipeline = gnnpipe.Pipeline(gnnpipe.load_config(name, ["device=cpu"]))
    for event in gnnpipe.read_events(CHECKOUT / "data/demo"):
        assert_same_tracks(pipeline.run(event).track_id, np.load("demo-tracks.npz")[f"{name} {event.number}"], 0.995)


def test_a_config_from_init_runs():
    command("run init.yaml --input event000000000-hits.csv.gz --output new")
    assert_same_tracks(f"new/{TRACKS}", f"trackml-fast-run/{TRACKS}")


@pytest.mark.parametrize("name", TRAININGS)
def test_trained_models_give_the_same_tracks(name):
    command(f"run {name}/config.yaml {BARREL} --events 0 --output new")
    assert_same_tracks(f"new/{TRACKS}", f"{name}-run/{TRACKS}")


@pytest.mark.parametrize("suffix", ["onnx", "pt"])
def test_exported_models_give_the_same_tracks(suffix):
    (model,) = Path("exported").resolve().glob(f"*.{suffix}")
    command(f"run exported/config.yaml {BARREL} --events 0 --output new --set stages.gnn.model={model}")
    assert_same_tracks(f"new/{TRACKS}", f"layers-run/{TRACKS}")


@pytest.mark.parametrize("name", [*SHIPPED, *TRAININGS])
def test_a_finished_run_is_not_done_again(name):
    before = written_when(f"{name}-run", "event*")
    command(f"run {name}-run/config.yaml")
    if name in SHIPPED:
        again = CliRunner().invoke(main, f"run {name} --input event000000000-hits.csv.gz --output {name}-run".split())
        has_gained_a_setting = name == "trackml"
        assert again.exit_code == 2 * has_gained_a_setting
        assert (f"{name}-run/config.yaml`" in again.stderr) == has_gained_a_setting
    assert written_when(f"{name}-run", "event*") == before


def test_a_run_goes_on_with_more_events():
    before = written_when("formats", "event*", "dump/*/*/*")
    command("run formats/config.yaml --events 0-2")
    assert written_when("formats", "event*", "dump/*/*/*").items() > before.items()
    assert set(pd.read_csv("formats/submission.csv").event_id) == {0, 1, 2}


@pytest.mark.parametrize(
    "line",
    [
        "status formats",
        "inspect formats",
        "diff formats formats",
        "explain formats --event 0 --particle 1",
        "report formats",
    ],
)
def test_an_output_folder_opens(line):
    command(line)


@pytest.mark.parametrize(
    "pattern", ["*-tracks.csv", "*-tracks.parquet", "*.root", "*-prototracks.csv", "*.pyg", "submission.csv"]
)
def test_each_output_format_is_scored(pattern):
    Path("alone").mkdir()
    for path in Path("formats").glob(pattern):
        shutil.copy(path, "alone")
    figures = json.loads(command("evaluate barrel.csv.gz alone --events 0-1 --json").stdout)
    assert figures["eff_0"] == json.loads(Path("figures.json").read_text())["eff_0"] > 0.9


def test_a_dump_opens_and_restarts():
    arrays = gnnpipe.load_dump("formats", event=0, stage="gnn")
    assert arrays["edge_index"].shape == (2, len(arrays["scores"]))
    command("run layers/config.yaml --input formats/dump --from 2 --output new")
    assert_same_tracks(f"new/{TRACKS}", f"formats/{TRACKS}")


@pytest.mark.parametrize("name", TRAININGS)
def test_a_finished_training_is_not_done_again(name):
    before = written_when(name, "*.npz", "*.safetensors")
    command(f"train {name}.yaml {BARREL} --output {name}")
    assert written_when(name, "*.npz", "*.safetensors") == before


def test_an_interrupted_training_goes_on_from_its_checkpoint():
    assert "resuming at step 50" in command(f"train layers.yaml {BARREL} --output interrupted").output
    command(f"run interrupted/config.yaml {BARREL} --events 0 --output new")
    assert_same_tracks(f"new/{TRACKS}", f"layers-run/{TRACKS}", 0.9)


def test_a_finished_simulation_is_not_done_again():
    require(find_spec("acts"), "pyacts is not installed")
    shutil.copy(CHECKOUT / "data/demo/detectors.csv.gz", "simulated")
    before = written_when("simulated", "*")
    command("simulate simulated --particles 5 --seed 1 --compress")
    assert written_when("simulated", "*") == before
