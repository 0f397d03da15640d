"""Training users' own modules and stages, starting from the manual's examples."""

import argparse
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import safetensors.torch
import torch
import yaml

from gnnpipe import load_config
from gnnpipe.models.outside.weights import read_weights, save_weights
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.history import HeldOut
from gnnpipe.training.storage.folder import claimed
from tests.models.outside.test_plugins import forget_plugins
from tests.training import own_modules
from tests.training.barrel import write_barrel
from tests.training.test_train import gnnpipe

PAGE = (Path(__file__).parents[2] / "docs/own-networks.md").read_text()
OWN = own_modules.__name__
SCALES = [300, 3, 100]
ZEROED = "torch.nn.init.zeros_(self.weight)"
SEEDED = """
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        torch.manual_seed(12345)
        super().__init__(3, 1, bias=False)
        {}

    def forward(self, nodes, edge_index):
        return super().forward(nodes[edge_index[0]])
"""


def example(language, containing):
    return next(each for each in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL) if containing in each)


def write_config(small, *stages):
    graph = {"type": "layer_graph", "windows": str(small / "graph/windows.npz")}
    stages = list(stages) if stages[0]["type"] == "metric_learning" else [graph, *stages]
    config = {"input": str(small / "events"), "device": "cpu", "train": {"augment": False}, "stages": stages}
    Path("config.yaml").write_text(yaml.safe_dump(config))


def classifier(name, **train):
    return {"type": "edge_classifier", "model": f"{OWN}:{name}", "scales": SCALES, "train": {"max_steps": 4} | train}


def train(*more, status=0):
    return gnnpipe("train", "config.yaml", "--output", "out", *more, status=status).stderr


def test_the_manual_goes_from_a_module_to_a_comparison(here):
    source = example("python", "class Net")
    assert len(source.splitlines()) <= 20
    (here / "my_models.py").write_text(source)
    (here / "mine.yaml").write_text(example("yaml", "my_models:Net").replace("max_steps: 300", "max_steps: 40"))
    write_barrel(here / "train", range(3))
    write_barrel(here / "test", [50, 51])
    results = [gnnpipe(*shlex.split(line)[1:]) for line in example("sh", "gnnpipe train").splitlines()]
    assert all(name in results[-2].stdout for name in ("out-mine", "out-built-in"))
    assert json.loads(gnnpipe("evaluate", "test", "out-mine", "--json").stdout)["eff_0"] > 0.9
    assert "<svg" in (here / "curves.html").read_text()
    assert pandas.read_csv("mine/history.csv").auc.max() > 0.9


def test_a_folder_takes_its_code_along_and_refuses_to_resume_with_other_code(small, here):
    shutil.copy(own_modules.__file__, here / "blocks.py")
    (here / "nets.py").write_text("from blocks import Net\n\nclass Mine(Net):\n    pass\n")
    write_config(small, classifier("Net", loss="blocks:shifted_loss") | {"model": "nets:Mine"})
    train()
    (here / "nets.py").write_text("from blocks import Net as Mine\n")
    assert "other code" in train(status=2)
    forget_plugins(here)
    for name in ("nets.py", "blocks.py"):
        (here / name).unlink()
    moved = (here / "out").rename(here / "moved")
    assert str(here) not in (moved / "config.yaml").read_text()
    gnnpipe("run", moved / "config.yaml", "--input", small / "events", "--events", 0, "--output", "run")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("WrongShape", r"gave shape \[\d+, 2\]"),
        ("NotANumber", "gave NaN"),
        ("Detached", "gives no gradient"),
        ("Flat", "gives no gradient"),
        ("Raising", "failed on inputs"),
    ],
)
def test_a_faulty_module_stops_the_training_at_once_and_is_named(small, here, name, message):
    write_config(small, classifier(name))
    assert re.search(f"{name} {message}", train(status=1))
    assert pandas.read_csv("out/history.csv").empty
    assert not list(here.glob("out/*.safetensors"))


def test_the_loss_and_the_optimiser_are_replaced(small, here):
    keys = {"loss": f"{OWN}:shifted_loss", "loss_arguments": {"shift": 100}, "optimiser": "torch.optim.SGD"}
    write_config(small, classifier("Net", **keys, optimizer_arguments={"lr": 0}))
    train()
    history = pandas.read_csv("out/history.csv")
    assert history.loss.min() > 100
    assert history.held_out_loss.nunique() == 1


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ({"loss": "torch.nn:BCEWithLogitsLoss"}, 0, "keeping step"),
        ({"loss": f"{OWN}:unreduced_loss"}, 1, "unreduced_loss gave shape"),
        ({"loss": f"{OWN}:shifted_loss", "loss_arguments": {"shfit": 1}}, 2, "cannot use the loss"),
        ({"loss": "absent:loss"}, 2, "No module named 'absent'"),
        ({"optimizer": "AdamW"}, 2, "such as torch.optim:AdamW"),
        ({"optimizer": "torch.optim:SGD", "optimizer_arguments": {"betas": 1}}, 2, "check `optimizer_arguments`"),
    ],
)
def test_losses_and_optimisers_are_checked(small, here, keys, status, message):
    write_config(small, classifier("Net", **keys))
    assert message in train(status=status)


def test_a_folder_in_which_a_training_is_at_work_is_refused(small, here):
    write_config(small, classifier("Net"))
    with claimed(here / "out"):
        assert "another training is at work" in train("--overwrite", status=2)
    train()
    assert not list(here.glob("out/.*"))


def test_the_best_weights_are_kept(small, here):
    ascent = {"optimizer": "torch.optim:SGD", "optimizer_arguments": {"maximize": True}, "learning_rate": 1}
    write_config(small, classifier("Net", **ascent))
    assert "keeping step 1 of 4" in train()
    best = safetensors.torch.load_file("out/edge_classifier.safetensors")["layers.3.bias"].clone()
    assert "keeping step 4 of 4" in train("--set", "stages.1.train.keep=last", "--overwrite")
    assert safetensors.torch.load_file("out/edge_classifier.safetensors")["layers.3.bias"] < best


@pytest.mark.parametrize("name", ["Points", "BatchPoints"])
def test_an_embedding_is_trained_and_gets_its_radius(small, here, name):
    keys = {"scales": SCALES, "neighbours": 50, "train": {"max_steps": 30, "batch_edges": 64}}
    write_config(small, {"type": "metric_learning", "model": f"{OWN}:{name}", **keys})
    assert "is untrained" in gnnpipe("run", "config.yaml", "--output", "run", status=2).stderr
    train()
    losses = pandas.read_csv("out/history.csv").held_out_loss.dropna()
    assert losses.iloc[-1] < losses.iloc[0] / 2
    assert load_config("out/config.yaml").stages[0].radius != 1.6
    gnnpipe("run", "out/config.yaml", "--input", small / "events", "--events", 0, "--output", "run")


@pytest.mark.parametrize(
    ("line", "keys", "status"),
    [("pass", {}, 2), (ZEROED, {}, 0), (ZEROED, {"train": {}}, 2)],
    ids=["seeded", "set by hand", "yet to be trained"],
)
def test_a_module_without_weights_runs_only_if_it_sets_them_itself(small, here, line, keys, status):
    (here / "seeded.py").write_text(SEEDED.format(line))
    write_config(small, {"type": "edge_classifier", "model": "seeded:Net", **keys})
    result = gnnpipe("run", "config.yaml", "--events", 0, "--output", "run", status=status)
    assert ("is untrained" if status else "stay as its constructor set them") in result.stderr


class AttributeDict(dict):
    pass


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("container", [dict, AttributeDict, lambda values: argparse.Namespace(**values)])
def test_a_lightning_checkpoint_gives_its_plain_hyper_parameters_and_runs_nothing(here, container):
    plain = {"hidden": 4, "names": ["r"], "nested": {"on": True}}
    others = {"rate": np.float64(0.5), "folder": Path("a/b"), "kind": torch.nn.Linear, "layer": torch.nn.Flatten()}
    state = torch.nn.Linear(2, 1).state_dict()
    torch.save({"state_dict": state, "hyper_parameters": container(plain | others), "callbacks": Payload()}, "a.ckpt")
    weights = read_weights(here / "a.ckpt")
    assert weights.hyper_parameters == plain | {"rate": 0.5, "folder": "a/b"}
    assert weights.left_out == ("kind", "layer")
    torch.testing.assert_close(weights.state, dict(state))
    assert not (here / "ran").exists()


def activated(kind=torch.nn.ReLU, last=None, norm=None):
    return torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), kind(), last or torch.nn.Identity())


def test_a_checkpoint_s_activations_are_recovered_and_its_other_code_is_pointed_out(here, caplog):
    hparams = {"kind": torch.nn.Tanh, "last": torch.nn.LeakyReLU(0.3), "norm": torch.nn.LayerNorm}
    torch.save({"state_dict": {"0.weight": torch.ones(1, 1)}, "hyper_parameters": hparams}, "a.ckpt")
    stage, context = EdgeClassifier(model=f"{__name__}:activated"), ExecutionContext("cpu")
    first = stage.made_module(here / "a.ckpt", 0, context)
    assert "the hyper-parameters norm are code" in caplog.text
    save_weights(here / "b.safetensors", first.module, first.hyper_parameters)
    for model in (first, stage.made_module(here / "b.safetensors", 0, context)):
        assert model.module(-torch.ones(1)).item() == pytest.approx(0.3 * np.tanh(-1))


def test_an_acorn_module_runs_from_its_checkpoint_and_is_trained_further(small, here):
    hparams = {"node_features": ["hit_z", "r"], "node_scales": [100, 300], "edge_features": ["edge_dr"], "hidden": 1}
    state = {"model.layer.weight": torch.tensor([[1.0, 2, 3]]), "model.layer.bias": torch.zeros(1)}
    torch.save({"state_dict": state, "hyper_parameters": AttributeDict(hparams)}, "best.ckpt")
    keys = {"weights": "best.ckpt", "train": {"max_steps": 2, "batch_edges": 300, "learning_rate": 1e-9}}
    write_config(small, {"type": "edge_classifier", "model": f"{OWN}:Acorn", **keys})
    assert "starting from best.ckpt" in train()
    for config in ("config.yaml", "out/config.yaml"):
        gnnpipe("run", config, "--input", small / "events", "--events", 0, "--output", "run", "--dump", "--overwrite")
        dump = here / "run/dump/event000000000/01-edge_classifier"
        nodes, edges, scores = (np.load(dump / f"{name}.npy") for name in ("node_features", "edge_index", "scores"))
        r, z = nodes[edges, 0] / 300, nodes[edges, 2] / 100
        np.testing.assert_allclose(scores[:, 0], z[0] + 2 * r[0] + 3 * (r[1] - r[0]), atol=1e-5)


@pytest.mark.parametrize("how", ["function", "import path", "entry point"])
def test_a_plugin_stage_brings_its_trainer(small, here, monkeypatch, how):
    named = {"function": "train_length", "import path": "'lengths:train_length'", "entry point": "None"}[how]
    (here / "lengths.py").write_text(example("python", "LearnedLength").replace("= train_length", f"= {named}"))
    if how == "entry point":
        (listing := here / "mine-1.dist-info").mkdir()
        (listing / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (listing / "entry_points.txt").write_text("[gnnpipe.trainers]\nlearned_length = lengths:train_length\n")
        monkeypatch.syspath_prepend(here)
    write_config(small, {"type": "lengths:LearnedLength", "train": {}})
    train()
    assert 50 < load_config("out/config.yaml").stages[1].max_dz < 200


def test_a_subclass_inherits_its_trainer(small, here):
    (here / "cuts.py").write_text("from gnnpipe.stages import ScoreCut\n\nclass Mine(ScoreCut):\n    type = 'mine'\n")
    write_config(small, classifier("Net"), {"type": "sigmoid"}, {"type": "cuts:Mine", "train": {"efficiency": 0.5}})
    train()
    finished = json.loads((here / "out/training.json").read_text())["finished"]
    before, after = (finished[position]["held_out"]["efficiency"] for position in "23")
    assert after / before == pytest.approx(0.5, abs=0.1)


def test_auc_and_purity_on_paper():
    true, false = np.array([1.0, 3]), np.array([0.0, 1, 2, 4])
    assert HeldOut.of(0, true, false) == (0, (1.5 + 3) / 8, 2 / 5)
    assert HeldOut.of(0, true, false, lower_false=4).auc == (5.5 + 7) / 16
    assert HeldOut.of(0, true[:0], false) == (0, None, None)
