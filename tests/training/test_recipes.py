"""The shipped recipes, from events to tracks."""

import json
import re
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from gnnpipe import load_config
from gnnpipe.cli import main
from gnnpipe.config.paths import shipped_configs, shipped_recipes
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.models.standard import Embedding
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training import driver
from gnnpipe.training.networks.embedding import hinge_loss, pair_distances
from gnnpipe.training.networks.interaction import on_longest_paths
from tests.support.barrel import columns_of, graph_of
from tests.training.barrel import barrel_event, write_barrel

QUICK = {
    "metric-learning": {
        "stages.graph.train": "{max_steps: 120, width: 32, layers: 2, batch_edges: 128}",
        "stages.filter.train": "{max_steps: 40, width: 16, rounds: 0, batch_edges: 1000}",
        "stages.gnn.train": "{max_steps: 120, width: 16, rounds: 2, batch_edges: 1000}",
        "train.augment": "false",
    },
    "module-map": {
        "stages.graph.train": "{rotations: 30}",
        "stages.gnn.train": "{max_steps: 120, width: 16, rounds: 2, batch_edges: 1000}",
    },
}


def gnnpipe(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


def train(recipe, events, output, *more, status=0):
    changes = [f"--set={key}={value}" for key, value in QUICK[recipe].items()]
    return gnnpipe(
        "train", recipe, "--input", events, "--output", output, "--device=cpu", *changes, *more, status=status
    )


def on_modules(event, truth):
    x, y, z = (event.hits[name] for name in "xyz")
    module_id = 100 * np.floor(np.arctan2(y, x) * 5 + 16) + np.floor(z / 80 + 50)
    return replace(event, hits={**event.hits, "module_id": module_id.astype(np.int32)}), truth


def write_flat(path, numbers):
    """With no layers and no momenta but pT."""
    lines = ["event_id,hit_id,x,y,z,particle_id,pt"]
    for event, truth in map(barrel_event, numbers):
        columns = [*(event.hits[name] for name in ("hit_id", "x", "y", "z")), truth.particle_id]
        pt = np.append(0, truth.particles.pt)[truth.particle_id]
        lines += [",".join(map(str, (event.number, *row))) for row in zip(*columns, pt, strict=True)]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    return {
        "metric-learning": write_flat(folder / "hits.csv", range(8)),
        "module-map": write_barrel(folder / "modules", range(8), on_modules),
    }


@pytest.fixture(scope="module")
def trained(events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for recipe in QUICK:
        train(recipe, events[recipe], folder / recipe, "--events=0-5")
    return folder


@pytest.mark.parametrize("recipe", QUICK)
def test_a_trained_recipe_finds_the_tracks_of_new_events(recipe, events, trained, tmp_path):
    gnnpipe("run", trained / recipe / "config.yaml", "--input", events[recipe], "--events=6-7", "--output", tmp_path)
    figures = json.loads(gnnpipe("evaluate", events[recipe], tmp_path, "--events=6-7", "--json").stdout)
    graph = json.loads((trained / recipe / "training.json").read_text())["finished"]["0"]["held_out"]
    assert graph["efficiency"] > 0.9
    assert graph["edges"] < 20_000  # Of 500,000 pairs.
    assert figures["eff_0"] > 0.6


@pytest.mark.parametrize("recipe", QUICK)
def test_an_untrained_recipe_says_how_to_train_it(recipe, events, tmp_path):
    result = gnnpipe("run", recipe, "--input", events[recipe], "--output", tmp_path, status=2)
    assert f"gnnpipe train {recipe} --input" in result.stderr
    assert recipe in shipped_recipes().keys() - shipped_configs().keys()


@pytest.mark.parametrize("recipe", QUICK)
def test_no_true_edge_is_an_error(recipe, events, tmp_path):
    result = train(recipe, events[recipe], tmp_path, "--set=stages.graph.train.min_pt=999", status=2)
    assert "no true edge to learn from" in result.stderr


def test_a_plain_map_holds_all_that_it_learned_from_and_rotations_add_to_it(events, trained, tmp_path):
    (tmp_path / "plain.yaml").write_text(
        "stages: [{type: module_map, model: map.npz, train: {rotations: 0, margin: 0}}]"
    )
    one_event = ["--input", events["module-map"], "--events=0"]
    result = gnnpipe("train", tmp_path / "plain.yaml", *one_event, "--output", tmp_path / "out")
    assert "too few hits for a module map" in result.stderr
    assert json.loads((tmp_path / "out/training.json").read_text())["finished"]["0"]["held_out"]["efficiency"] == 1
    plain, rotated = (ModuleMapModel.load(folder / "map.npz") for folder in (tmp_path / "out", trained / "module-map"))
    assert len(plain.triplets) <= 600 < len(rotated.triplets)  # 150 tracks of 6 hits.


def test_training_can_start_from_earlier_weights(events, trained, tmp_path):
    earlier = trained / "metric-learning"
    slow = [f"--set=stages.{name}.train={{max_steps: 1, learning_rate: 1e-9}}" for name in ("graph", "filter", "gnn")]
    train("metric-learning", events["metric-learning"], tmp_path, "--events=0-1", "--start-from", earlier, *slow)
    old, new = (Embedding.load(load_config(folder / "config.yaml").stages[0].model) for folder in (earlier, tmp_path))
    torch.testing.assert_close(new.state_dict(), old.state_dict())


def test_successive_edges_skip_no_hit_that_the_graph_can_reach(context):
    radii = np.array([10.0, 20, 30, 40, 15, 25, 35])
    graph = graph_of(context, columns_of(radii, 0 * radii, 0 * radii, np.zeros(7, int)))
    edges = np.array([[0, 2], [1, 0], [1, 2], [1, 3], [2, 3], [4, 6]]).T
    assert on_longest_paths(graph, edges, context).tolist() == [False, True, True, False, True, True]


@pytest.mark.parametrize("spread", [0, 1e6])
def test_the_embeddings_loss_stays_finite(spread):
    points = (spread * torch.arange(24.0).reshape(12, 2)).requires_grad_()
    loss = hinge_loss(*pair_distances(points, torch.tensor([1, 2, 3, 4, 1, 2, 3, 4, 0, 0, 5, 6]))[:3])
    loss.backward()
    assert loss > 1
    assert torch.cat([loss[None], points.grad.flatten()]).isfinite().all()


@pytest.mark.parametrize("recipe", QUICK)
def test_on_a_gpu_training_and_running_keep_to_their_stream(recorder, recipe, events, tmp_path):
    changes = {key: re.sub(r"(max_steps|rotations): \d+", r"\1: 1", value) for key, value in QUICK[recipe].items()}
    config = load_config(recipe, ["events=0-1", *map("=".join, changes.items())])
    context = ExecutionContext("cuda:1")
    assert driver.train(config, events[recipe], tmp_path, context, Mock(), False).exists()
    assert {launch.stream for launch in recorder.launches} == {context.stream}
