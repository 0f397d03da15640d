import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from gnnpipe import load_config
from gnnpipe.cli import main
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation.sensors import sensor_values
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.gate import known_layers
from gnnpipe.training.shapes import fit_response

DEMO = Path(__file__).parents[2] / "data/demo"


def learned_response(with_cells):
    context = ExecutionContext("cpu")
    examples = [Example.read(source, [7, 8, 9], with_cells, context) for source in find_labelled(DEMO)]
    layers = known_layers(examples, context)
    return layers >> 32, fit_response(examples, layers, context)[:-1]


def test_the_simulated_sensors_depth_and_drift_are_recovered():
    volume, response = learned_response(with_cells=True)
    depth, drift = response[volume == 8].T
    depleted, thickness, tangent = (float(sensor_values(8, name)) for name in ("depleted", "thickness", "drift"))
    assert depth == pytest.approx(depleted, abs=0.05)
    assert np.median(drift) == pytest.approx(tangent * depleted * thickness / sensor_values(8, "pitch")[0], abs=0.1)
    assert np.median(response[volume != 8, 0]) == pytest.approx(1, abs=0.1)


def test_without_shapes_the_response_stays_ideal():
    assert (learned_response(with_cells=False)[1] == [1, 0]).all()


def test_training_follows_the_detector_key_and_says_once_if_it_has_no_geometry(tmp_path):
    def train(*more, status=0):
        arguments = ["train", recipe, "--input", events, "--output", tmp_path / "out", "--device=cpu", *more]
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == status, result.output
        return result.stderr

    events = shutil.copytree(DEMO, tmp_path / "a/b/events", ignore=shutil.ignore_patterns("detectors.*"))
    recipe, windows, named = tmp_path / "recipe.yaml", tmp_path / "out/windows.npz", DEMO / "detectors.csv.gz"
    stage = {"type": "layer_graph", "windows": "windows.npz", "train": {"min_pt": 0.5}}
    recipe.write_text(yaml.safe_dump({"train": {"volumes": [8], "drop_shapes": 0}, "stages": [stage]}))

    assert train().count("without cluster shapes") == 1
    without = windows.read_bytes()
    assert "nowhere.csv: cannot be read" in train("--set=detector=nowhere.csv", status=2)
    assert "other geometry" in train(f"--set=detector={named}", status=2)
    assert "without cluster shapes" not in train(f"--set=detector={named}", "--overwrite")
    assert windows.read_bytes() != without
    assert load_config(tmp_path / "out/config.yaml").detector == named
