"""Users' own stages and torch modules, starting from the very examples in the manual."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

from gnnpipe import ConfigError, EventError, Gives, Stage, load_config
from gnnpipe.pipeline.step import apply_stage
from tests.support.outside_models import Passing, bare_graph, passing_scores, random_graph
from tests.toy import TRACKS, Project, toy_stages

PAGE = (Path(__file__).parents[3] / "docs/python.md").read_text()
PASSING = "tests.support.outside_models:Passing"


def example(language, containing):
    [block] = [each for each in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL) if containing in each]
    return block


def forget_plugins(folder):
    """As if another process went on."""
    sys.path[:] = [entry for entry in sys.path if not entry.startswith(str(folder))]
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    yield Project(tmp_path / "project")
    forget_plugins(tmp_path)


def with_stage(project, stage):
    project.write_config([toy_stages()[0], stage, toy_stages()[-1]])


@pytest.mark.parametrize(
    ("file", "spelling"),
    [
        ("my_stages.py", "my_stages:ShortEdges"),
        ("code/my stages.py", "code/my stages.py:ShortEdges"),
        ("json.py", "json:ShortEdges"),
        ("mine/edges.py", "mine.edges:ShortEdges"),
    ],
)
def test_the_documented_stage_runs_from_beside_the_config_and_again_from_the_saved_one(project, file, spelling):
    source = project.folder / file
    source.parent.mkdir(exist_ok=True)
    source.write_text(example("python", "(Stage)"))
    if source.parent.name == "mine":
        (source.parent / "__init__.py").write_text("LIMIT = 5")
        source.write_text(f"from . import LIMIT\n{source.read_text()}")
    with_stage(project, {"type": spelling, "max_dz": 5})
    project.run()
    assert project.tracks(1) == TRACKS
    assert sys.modules["json"] is json
    forget_plugins(project.folder)
    project.run("--output", project.folder / "again", config=project.out / "config.yaml")
    assert project.tracks_bytes(project.folder / "again") == project.tracks_bytes()


def test_a_stage_s_source_is_part_of_the_identity_and_its_place_is_not(project, tmp_path):
    (project.folder / "my_stages.py").write_text(example("python", "(Stage)"))
    with_stage(project, {"type": "my_stages:ShortEdges"})
    project.run()
    moved = shutil.copytree(project.folder, tmp_path / "moved")
    project.run(config=moved / "toy.yaml")
    (moved / "my_stages.py").write_text(example("python", "(Stage)").replace("<=", ">"))
    assert "--overwrite" in project.run(config=moved / "toy.yaml", status=2).output


def test_the_documented_module_runs_with_its_weights(project):
    (project.folder / "my_models.py").write_text(source := example("python", "(nn.Module)"))
    assert len(source.splitlines()) <= 20
    names = {}
    exec(source, names)
    module = names["EdgeFilter"](width=64)
    torch.save(module.state_dict(), project.folder / "filter.pt")
    project.write_config([toy_stages()[0], *yaml.safe_load(example("yaml", "EdgeFilter"))])
    project.run()
    forget_plugins(project.folder)
    project.run("--output", project.folder / "again", config=project.out / "config.yaml")
    for out in (project.out, project.folder / "again"):
        dump = out / "dump/event000000001/01-edge_classifier"
        nodes, edges, scores = (np.load(dump / f"{name}.npy") for name in ("node_features", "edge_index", "scores"))
        expected = module(torch.tensor(nodes / np.float32([1000, np.pi, 1000])), torch.tensor(edges))
        np.testing.assert_allclose(scores, expected.detach(), atol=1e-6)


def test_entry_points(project, monkeypatch, classify, cpu):
    listing = project.folder / "site/mine-1.dist-info"
    listing.mkdir(parents=True)
    (listing / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (listing / "entry_points.txt").write_text(
        f"[gnnpipe.models]\npassing = {PASSING}\n[gnnpipe.stages]\nshort_edges = my_stages:ShortEdges\n"
    )
    (listing.parent / "my_stages.py").write_text(example("python", "(Stage)"))
    monkeypatch.syspath_prepend(listing.parent)
    with_stage(project, {"type": "short_edges", "max_dz": 5})
    project.run()
    assert project.tracks(1) == TRACKS
    nodes, edges = random_graph()
    np.testing.assert_allclose(
        classify(bare_graph(cpu, nodes, edges), "passing"), passing_scores(nodes, edges), 0, 1e-5
    )


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path),
    ],
)
def test_weights_in_each_form(save, classify, cpu, tmp_path, caplog):
    save({"weight": 2 * Passing().weight.detach()}, tmp_path / "weights")
    nodes, edges = random_graph()
    scores = classify(bare_graph(cpu, nodes, edges), PASSING, weights=tmp_path / "weights")
    np.testing.assert_allclose(scores, 2 * passing_scores(nodes, edges), atol=1e-5)
    assert caplog.text == ""


class Random(Passing):
    def __init__(self):
        super().__init__()
        torch.nn.init.normal_(self.weight)


def test_without_weights_a_random_module_is_refused_and_a_fixed_one_warns(classify, cpu, caplog):
    with pytest.raises(ConfigError, match="Random has no `weights`, and is untrained"):
        classify(bare_graph(cpu, *random_graph()), f"{__name__}:Random")
    classify(bare_graph(cpu, *random_graph()), PASSING)
    assert "has parameters but no `weights`" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "absent:Net"}, "No module named 'absent'.*beside the config"),
        ({"model": "absent.py:Net"}, "the file does not exist"),
        ({"model": "broken:Net"}, "SyntaxError"),
        ({"model": f"{PASSING}s"}, "has no attribute 'Passings'"),
        ({"model": "builtins:dict"}, "gives dict; name a torch.nn.Module"),
        ({"arguments": {"depth": 2}}, "'depth'; check `arguments`"),
        ({"arguments": {"features": 4}, "weights": "state.pt"}, "state.pt does not fit .*size mismatch"),
        ({"weights": "whole.pt"}, "holds more than tensors"),
        ({"weights": "absent.pt"}, "absent.pt does not exist"),
        ({"type": PASSING}, "a torch module goes in"),
    ],
)
def test_a_bad_module_is_found_before_any_event(project, keys, message):
    (project.folder / "broken.py").write_text("class Net(")
    torch.save(Passing().state_dict(), project.folder / "state.pt")
    torch.save(Passing(), project.folder / "whole.pt")
    with_stage(project, {"type": "edge_classifier", "model": PASSING} | keys)
    assert re.search(message, project.run(status=2).output)


def test_a_module_may_replace_a_shipped_classifier_whose_train_block_stays():
    stage = load_config("trackml-fast", [f"stages.gnn.model={PASSING}"]).stages[1]
    assert (str(stage.model), stage.is_outside) == (PASSING, True)


def test_a_file_with_a_colon_in_its_name_is_a_file(project):
    with_stage(project, {"type": "edge_classifier", "model": "gnn:best.pt"})
    assert load_config(project.config).stages[1].model == project.folder / "gnn:best.pt"
    with_stage(project, {"type": "edge_classifier"})
    with pytest.raises(ConfigError, match="the key 'model' is missing"):
        load_config(project.config)


class Setting(Stage):
    type = "setting"

    changes: Any

    @property
    def gives(self):
        return Gives(scores="logits")

    def __call__(self, graph, context):
        return replace(graph, **self.changes)


def test_a_stage_may_give_plain_torch_tensors(cpu):
    changes = {"scores": torch.tensor([1.0, 2]).double(), "edge_index": torch.tensor([[0, 1], [2, 0]]).int().T}
    graph = apply_stage(Setting(changes=changes), "mine", bare_graph(cpu, *random_graph(3, 2)), cpu)
    assert (graph.scores.numpy().tolist(), graph.scores.dtype, graph.score_kind) == (
        [[1], [2]],
        torch.float32,
        "logits",
    )
    assert (graph.edge_index.is_contiguous, graph.edge_index.dtype) == (True, torch.int64)


def test_any_positive_labels_are_tracks(cpu):
    stage = Setting(changes={"track_id": torch.tensor([2**60, 7, 2**60])})
    assert apply_stage(stage, "mine", bare_graph(cpu, *random_graph(3, 2)), cpu).track_id.numpy().tolist() == [2, 1, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": torch.ones(3)}, r"must be floats of shape \[2, 1\]"),
        ({"scores": np.ones(2)}, "set scores to a ndarray"),
        ({"edge_index": torch.ones(2, 2)}, "must be integers"),
        ({"edge_index": torch.tensor([[0], [3]])}, "put 3 in edge_index, which goes from 0 to 2"),
        ({"track_id": torch.tensor([0, -1, 1])}, "put -1 in track_id"),
    ],
)
def test_a_graph_that_would_crash_a_kernel_fails_the_event(cpu, changes, message):
    with pytest.raises(EventError, match=message):
        apply_stage(Setting(changes=changes), "mine", bare_graph(cpu, *random_graph(3, 2)), cpu)
