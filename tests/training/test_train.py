import json
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
import torch
import yaml
from click.testing import CliRunner

from gnnpipe import load_config
from gnnpipe.cli import main
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.cuts import ghosts, track_merit
from gnnpipe.training.examples import Example
from gnnpipe.training.networks import descent, objective
from gnnpipe.training.storage import store
from gnnpipe.truth import NOISE, UNLABELLED
from tests.training.barrel import write_barrel

STAGES = [
    {"type": "layer_graph", "windows": "windows.npz", "train": {"gate_efficiency": 0.999}},
    {"type": "edge_classifier", "model": "gnn.safetensors", "train": {"width": 16, "rounds": 1, "max_steps": 40}},
    {"type": "sigmoid"},
    {"type": "score_cut", "train": {"efficiency": 0.99}},
    {"type": "score_cut", "train": {}},
    {"type": "best_first"},
]


def gnnpipe(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


def models(folder):
    return {
        name: (folder / name).read_bytes() for name in ("windows.npz", "gnn.safetensors", "config.yaml", "history.csv")
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("barrel")
    write_barrel(folder / "events", range(4))
    (folder / "recipe.yaml").write_text(
        yaml.safe_dump({"input": "events", "device": "cpu", "train": {"augment": False}, "stages": STAGES})
    )
    return folder


@pytest.fixture(scope="module")
def train(folder):
    return lambda output, *more, **keys: gnnpipe("train", folder / "recipe.yaml", "--output", output, *more, **keys)


@pytest.fixture(scope="module")
def trained(folder, train):
    train(folder / "trained")
    return folder / "trained"


def figures_on_new_events(config, tmp_path):
    events = write_barrel(tmp_path / "new", [50, 51])
    gnnpipe("run", config, "--input", events, "--output", tmp_path / "out")
    return json.loads(gnnpipe("evaluate", events, tmp_path / "out", "--json").stdout)


def test_a_trained_folder_can_be_moved_and_finds_the_tracks_of_new_events(trained, tmp_path):
    moved = shutil.copytree(trained, tmp_path / "moved")
    assert load_config(moved / "config.yaml").stages[1].model == moved / "gnn.safetensors"
    figures = figures_on_new_events(moved / "config.yaml", tmp_path)
    assert figures["eff_0"] > 0.97
    assert figures["fake"] < 0.03


def test_a_cut_keeps_its_share_of_the_held_out_true_edges(trained):
    finished = json.loads((trained / "training.json").read_text())["finished"]
    before, after = (finished[position]["held_out"] for position in "23")
    assert after["efficiency"] / before["efficiency"] == pytest.approx(0.99, abs=0.002)
    assert after["purity"] > before["purity"]


def test_the_history_has_every_step_and_the_held_out_figures_at_intervals(trained):
    history = pandas.read_csv(trained / "history.csv")
    assert list(history) == ["stage", "step", "loss", "held_out_loss", "auc", "purity"]
    assert (set(history.stage), list(history.step)) == ({"01-edge_classifier"}, list(range(1, 41)))
    first, *_, last = history.dropna().itertuples()
    assert (first.step, last.step) == (4, 40)
    assert last.held_out_loss < first.held_out_loss
    assert last.auc > max(first.auc, 0.9)


def test_nothing_changes_if_no_example_or_batch_stays_in_memory(trained, train, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BYTES", 0)
    train(tmp_path)
    assert models(tmp_path) == models(trained)


def test_the_seed_decides_the_models(trained, train, tmp_path):
    train(tmp_path / "other", "--set", "train.seed=1")
    assert models(tmp_path / "other")["gnn.safetensors"] != models(trained)["gnn.safetensors"]


def test_an_interrupted_training_resumes_to_the_same_models(trained, train, tmp_path, monkeypatch):
    steps, gradient = [], descent.Descent._gradient

    def interrupting(*arguments):
        steps.append(None)
        if len(steps) == 15:
            raise KeyboardInterrupt
        return gradient(*arguments)

    monkeypatch.setattr(descent, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(descent.Descent, "_gradient", interrupting)
    train(tmp_path, status=130)
    assert not (tmp_path / "config.yaml").exists()
    with (tmp_path / "history.csv").open("a") as file:
        file.write("01-edge_classifier,15,0.5,,,\n01-edge_cl")  # As if it was killed after its checkpoint.
    messages = train(tmp_path).stderr
    assert "resuming at step 14 of 40" in messages
    assert "reading events" not in messages
    assert not (tmp_path / "graph-cache").exists()
    assert (models(tmp_path), len(steps), list(tmp_path.glob("checkpoint*"))) == (models(trained), 41, [])


def test_another_training_is_refused_without_overwrite(trained, train, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "copy")
    assert "other train" in train(copy, "--set", "train.seed=1", status=2).stderr
    assert "other events" in train(copy, "--input", write_barrel(tmp_path / "new", [8, 9]), status=2).stderr
    (copy / "training.json").unlink()
    assert "already holds config.yaml" in train(copy, status=2).stderr
    assert models(copy) == models(trained)
    train(copy, "--set", "train.seed=1", "--overwrite")
    assert models(copy) != models(trained)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_failed_overwrite_leaves_the_old_config_only_if_that_is_being_trained(trained, folder, tmp_path, in_place):
    copy = shutil.copytree(trained, tmp_path / "copy")
    config = copy / "config.yaml" if in_place else folder / "recipe.yaml"
    failing = ("--set", "stages.1.train.learning_rate=1e30", "--overwrite")
    gnnpipe("train", config, "--input", folder / "events", "--output", copy, *failing, status=1)
    assert (copy / "config.yaml").exists() == in_place


def test_a_stage_without_a_train_block_keeps_its_model(trained, folder, tmp_path):
    keep = ("--set", "stages.1.train=null", "--set", "train.seed=1")
    gnnpipe("train", trained / "config.yaml", "--input", folder / "events", "--output", tmp_path, *keep)
    assert models(tmp_path)["gnn.safetensors"] == models(trained)["gnn.safetensors"]


def test_mostly_unlabelled_events_train_well(train, tmp_path):
    def mostly_unlabelled(event, truth):
        return event, replace(truth, particle_id=np.where(truth.particle_id > 50, UNLABELLED, truth.particle_id))

    train(tmp_path / "trained", "--input", write_barrel(tmp_path / "events", range(6), mostly_unlabelled))
    assert figures_on_new_events(tmp_path / "trained/config.yaml", tmp_path)["eff_0"] > 0.95


def test_targets_and_merit_on_paper(folder):
    example = Example.read(find_labelled(folder / "events")[0], None, False, ExecutionContext("cpu"))
    example = replace(example, particle=np.array([1, 1, 1, 2, NOISE, NOISE, UNLABELLED, UNLABELLED]), pt=np.zeros(8))
    pure, weight = example.targets(np.array([[0, 2, 4, 0, 6], [1, 3, 5, 6, 7]]))
    assert (pure.tolist(), weight.tolist()) == ([True, False, False, False, False], [1, 1, 1, 0, 0])
    assert track_merit(example, np.array([1, 1, 1, 0, 1, 0, 1, 1])) == 3 - 0.5


def test_a_ghost_has_no_particle_with_70_percent_of_its_hits(folder):
    context = ExecutionContext("cpu")
    example = Example.read(find_labelled(folder / "events")[0], None, False, context)
    particle, second, track_id = np.zeros((3, example.graph.num_nodes), np.int64)
    particle[:17] = [1, 1, 1, NOISE, 2, 2, 3, 4, 4, 5, 6, 6, UNLABELLED, UNLABELLED, NOISE, NOISE, NOISE]
    track_id[:17], second[9] = [1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5, 5], 4
    graph = replace(example.graph, track_id=context.upload(track_id))
    found = ghosts(replace(example, particle=particle, second_particle=second), graph, context)
    assert found.tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("logit", [-100.0, 100.0])
@pytest.mark.parametrize("label", [0.0, 1.0])
def test_extreme_logits_give_a_finite_loss_and_gradient(logit, label):
    logits = torch.tensor([logit], requires_grad=True)
    loss = objective.edge_loss(logits, torch.tensor([label]), torch.ones(1))
    loss.backward()
    wrong = float((logit > 0) != label)
    assert (loss.item(), logits.grad.abs().item()) == pytest.approx((100 * wrong, wrong), abs=1e-6)


def test_a_loss_that_is_not_finite_stops_the_training(train, tmp_path):
    message = train(tmp_path, "--set", "stages.1.train.learning_rate=1e30", status=1).stderr
    assert "the loss is not finite" in message
    assert not (tmp_path / "gnn.safetensors").exists()


def test_one_event_trains_with_a_warning(train, folder, tmp_path):
    assert "none can be held out" in train(tmp_path, "--input", folder / "events/event000000000-hits.csv").stderr


def test_a_pass_with_nothing_left_to_learn_still_runs(folder, tmp_path):
    take_all = [STAGES[0], {"type": "connected_components", "min_hits": 1}]
    (tmp_path / "recipe.yaml").write_text(
        yaml.safe_dump({"stages": [*take_all, STAGES[0] | {"hits": "unused"}, *STAGES[1:]]})
    )
    result = gnnpipe("train", tmp_path / "recipe.yaml", "--input", folder / "events", "--output", tmp_path / "trained")
    assert "will reject every edge" in result.stderr
    assert figures_on_new_events(tmp_path / "trained/config.yaml", tmp_path)["tracks"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("stages.0.train.min_pt=1000", "no true edge to learn from"),
        ("stages.3.train={}", "needs an `efficiency`"),
        ("stages.1.train.widht=8", "width"),
        ("train.volumes=[5]", "no true edge to learn from"),
    ],
)
def test_settings_that_cannot_work_are_named(train, tmp_path, change, message):
    assert message in train(tmp_path, "--set", change, status=2).stderr


def test_a_broken_event_is_named(train, folder, tmp_path):
    events = shutil.copytree(folder / "events", tmp_path / "events")
    (events / "event000000002-truth.csv").unlink()
    assert "event000000002" in train(tmp_path / "trained", "--input", events, status=1).stderr
