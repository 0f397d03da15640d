"""Exported files give the scores of the networks that they came from."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from gnnpipe import ConfigError, Pipeline, load_config, read_events
from gnnpipe.cli import main
from gnnpipe.event import SHAPE_COLUMNS
from gnnpipe.models.export.program import Program
from gnnpipe.models.outside.formats import load_outside
from gnnpipe.models.standard import Design
from gnnpipe.stages import EdgeClassifier
from gnnpipe.stages.interaction_network import CYLINDRICAL, InteractionNetwork
from gnnpipe.tensor import ExecutionContext
from tests.kernels.edges.test_trajectory import TRAJECTORIES, hits_for
from tests.support.barrel import RADII, classifier_model, graph_of, random_edges, random_hits, windows_model

each_file = pytest.mark.parametrize("name", ["gnn.onnx", "gnn.pt"])
MANUAL = Path(__file__).parents[2] / "docs/models.md"
CONFIG = """
output: out
stages:
  - {type: layer_graph, windows: windows.npz}
  - {type: edge_classifier, name: gnn, model: own.safetensors, inference: fused, train: {}}
  - {type: sigmoid}
"""


def export(*arguments, status=0):
    result = CliRunner().invoke(main, ["export", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def cpu():
    return ExecutionContext("cpu", 1)


@pytest.fixture
def classify(cpu):
    def classify(graph, model):
        stage = EdgeClassifier(model=model)
        stage.load(cpu)
        return stage(graph, cpu).scores.numpy()[:, 0]

    return classify


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A config with its models, and their export in `exported`."""
    folder = tmp_path_factory.mktemp("export")
    classifier_model().save(folder / "own.safetensors")
    extents = np.array([[radius - 1, radius + 1, -500, 500] for radius in RADII])
    replace(windows_model(), extents=extents).save(folder / "windows.npz")
    (folder / "config.yaml").write_text(CONFIG)
    export(folder / "config.yaml", "--output", folder / "exported")
    return folder


@pytest.fixture
def assert_same_scores(folder, classify, cpu):
    def assert_same_scores(file, hits, edges, hits_for_file=None, edges_for_file=None):
        given = graph_of(cpu, hits_for_file or hits, edges if edges_for_file is None else edges_for_file)
        expected = classify(graph_of(cpu, hits, edges), folder / "own.safetensors")
        np.testing.assert_allclose(classify(given, file), expected, 0, 1e-4)

    return assert_same_scores


def without(hits, names):
    return {name: column for name, column in hits.items() if name not in names}


@each_file
@pytest.mark.parametrize(("hit_count", "edge_count"), [(5, 1), (10, 3), (200, 300), (100, 4500)])
def test_graphs_of_other_sizes(folder, name, assert_same_scores, hit_count, edge_count):
    assert_same_scores(folder / "exported" / name, random_hits(hit_count), random_edges(edge_count, hits=hit_count))


@each_file
def test_no_shapes_unknown_layers_coincident_hits_and_edges_in_any_direction(folder, name, assert_same_scores):
    hits = {key: np.concatenate([column, column]) for key, column in without(random_hits(30), SHAPE_COLUMNS).items()}
    hits["layer_id"][::7], hits["hit_id"] = 99, np.arange(60)
    edges = np.random.default_rng(0).integers(60, size=(2, 900))
    outward = np.where(hits["r"][edges[0]] > hits["r"][edges[1]], edges[::-1], edges)
    assert_same_scores(folder / "exported" / name, hits, outward, edges_for_file=edges)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("timed planes", "net.onnx"),
        ("planes", "net.pt"),
        ("barrel", "net.onnx"),
        ("timed helix off the axis", "net.pt"),
    ],
)
def test_chords_times_and_frames(key, name, classify, cpu, tmp_path):
    model, trajectory = classifier_model(), TRAJECTORIES[key]
    replace(model, gate=replace(model.gate, trajectory=trajectory)).save(tmp_path / "own.safetensors")
    export(tmp_path / "own.safetensors", tmp_path / name)
    hits, edges = hits_for(trajectory), random_edges(900, hits=400)
    expected = classify(graph_of(cpu, hits, edges), tmp_path / "own.safetensors")
    edges[:, ::2] = edges[::-1, ::2].copy()
    np.testing.assert_allclose(classify(graph_of(cpu, hits, edges), tmp_path / name), expected, 0, 1e-4)
    if trajectory.is_timed:
        assert "needs the hits' times" in export(tmp_path / "own.safetensors", "--for-acts", status=2)


def test_the_configs_beam_goes_into_the_file(folder, classify, cpu, tmp_path):
    export(folder / "config.yaml", tmp_path / "net.pt", "--set", "beam=[2, -1]")
    stage, hits, edges = (
        EdgeClassifier(model=folder / "own.safetensors", beam=(2, -1)),
        random_hits(200),
        random_edges(300),
    )
    stage.load(cpu)
    expected = stage(graph_of(cpu, hits, edges), cpu).scores.numpy()[:, 0]
    np.testing.assert_allclose(classify(graph_of(cpu, hits, edges), tmp_path / "net.pt"), expected, 0, 1e-4)


def test_the_files_need_nothing_of_ours(folder):
    model = onnx.load(folder / "exported/gnn.onnx")
    onnx.checker.check_model(model)
    assert [each.domain for each in model.opset_import] == [""]
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == ["nodes", "edge_index", "logits"]
    with pytest.warns(DeprecationWarning, match="torch.jit.load"):
        module = torch.jit.load(folder / "exported/gnn.pt")
    assert {name.partition("::")[0] for name in torch.jit.export_opnames(module)} <= {"aten", "prim"}
    assert module(torch.ones(3, 14), torch.zeros(2, 0, dtype=torch.int64)).shape == (0,)


@pytest.mark.parametrize(("name", "model"), [("config.yaml", "gnn.onnx"), ("config-torchscript.yaml", "gnn.pt")])
def test_the_written_configs_run_as_they_are(folder, name, model, cpu):
    configs = [load_config(path, ["device=cpu"]) for path in (folder / "config.yaml", folder / "exported" / name)]
    assert (configs[1].stages[1].model, configs[1].output) == (folder / "exported" / model, None)
    own, exported = (Pipeline(each).graph(graph_of(cpu, random_hits(200))) for each in configs)
    assert own.num_edges > 50
    np.testing.assert_allclose(exported.scores.numpy(), own.scores.numpy(), atol=1e-4)


@each_file
def test_for_acts_needs_positions_alone(folder, name, assert_same_scores, tmp_path):
    assert "takes x, y, z, r\n" in export(folder / "config.yaml", tmp_path / name, "--for-acts")
    hits = without(random_hits(200), SHAPE_COLUMNS)
    assert_same_scores(tmp_path / name, hits, random_edges(300), without(hits, ["volume_id", "layer_id"]))


@pytest.mark.parametrize("name", ["acts.onnx", "acts.pt"])
def test_the_manuals_features_fit_the_module_map_and_the_network(folder, name, classify, cpu, tmp_path):
    recipe = re.search(r"gnn.NodeFeature\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]
    hits, edges = without(random_hits(200), SHAPE_COLUMNS), random_edges(300)
    columns = {"Eta": np.arcsinh(hits["z"] / hits["r"])} | {key.title(): hits[key] for key in (*"xyzr", "phi")}
    settings = {"e": SimpleNamespace(**columns)}
    exec(recipe, settings)
    nodes = np.float32(np.column_stack(settings["nodeFeatures"]) / settings["featureScales"])
    cylindrical = np.column_stack([columns[key] for key in ("R", "Phi", "Z", "Eta")])
    np.testing.assert_allclose(nodes[:, :4] * [1000, np.pi, 1000, 1], cylindrical, 1e-6)

    export(folder / "config.yaml", tmp_path / name, "--for-acts")
    # ACTS's ONNX classifier takes the selected columns in ascending order, and its edges start at the lower node.
    selected = settings["selectedFeatures"] if name == "acts.pt" else sorted(settings["selectedFeatures"])
    inputs = torch.tensor(nodes[::-1, selected].copy()), torch.tensor(np.sort(199 - edges, axis=0))
    expected = classify(graph_of(cpu, hits, edges), folder / "own.safetensors")
    np.testing.assert_allclose(load_outside(tmp_path / name, cpu)(cpu, *inputs), expected, 0, 1e-4)


def test_a_shipped_network_on_a_real_graph_whose_edges_point_by_index(tmp_path, classify, cpu):
    export("trackml-fast", "--format", "torchscript", "-o", tmp_path)
    event = next(read_events(load_config("demo").input))
    config = load_config("trackml-fast", ["device=cpu"])
    own = Pipeline(config.model_copy(update={"stages": config.stages[:2]})).graph(event).snapshot(cpu)
    by_index = np.sort(own.edge_index, axis=0)
    assert (by_index != own.edge_index).any(axis=0).sum() > 500
    scores = classify(graph_of(cpu, own.hits, by_index), tmp_path / "gnn.pt")
    np.testing.assert_allclose(scores, own.scores[:, 0], 0, 1e-4)


@pytest.mark.parametrize("direction", ["outward", "shuffled"])
def test_an_interaction_network_gets_its_edges_as_it_learned_them(direction, classify, cpu, tmp_path):
    stage = interaction_stage(tmp_path, cpu, depth=1)
    (tmp_path / "config.yaml").write_text(
        f"stages: [{{type: metric_learning, model: absent.safetensors, direction: {direction}}},"
        " {type: interaction_network, model: net.safetensors}]"
    )
    export(tmp_path / "config.yaml", tmp_path / "net.pt")
    hits, edges = random_hits(200), np.random.default_rng(0).integers(200, size=(2, 500))
    distance = np.hypot(hits["r"], hits["z"])[edges]
    learned = np.where((distance[0] > distance[1]) & (direction == "outward"), edges[::-1], edges)
    expected = stage(graph_of(cpu, hits, learned), cpu).scores.numpy()[:, 0]
    np.testing.assert_allclose(classify(graph_of(cpu, hits, edges), tmp_path / "net.pt"), expected, 0, 1e-4)


def interaction_stage(folder, context, depth):
    from gnnpipe.models.interaction import InteractionNet

    features, scales = (*CYLINDRICAL, "size_u"), (*CYLINDRICAL.values(), 1)
    design = Design(features=features, scales=scales, width=8, depth=depth, outputs=1, extent=(1, 1e3, 1e3))
    InteractionNet.seeded(design, 1).save(folder / "net.safetensors")
    stage = InteractionNetwork(model=folder / "net.safetensors")
    stage.load(context)
    return stage


@pytest.mark.parametrize(("name", "depth"), [("net.onnx", 2), ("net.pt", 2), ("net.onnx", 0)])
def test_an_interaction_network(name, depth, classify, cpu, tmp_path):
    stage = interaction_stage(tmp_path, cpu, depth)
    export(tmp_path / "net.safetensors", tmp_path / name)
    for edges in ([[0], [0]], random_edges(500)):
        graph = graph_of(cpu, random_hits(200), edges)
        np.testing.assert_allclose(classify(graph, tmp_path / name), stage(graph, cpu).scores.numpy()[:, 0], 0, 1e-4)


def test_a_weights_file_alone(folder, assert_same_scores, tmp_path):
    export(folder / "own.safetensors", "--output", tmp_path / "net.pt")
    assert [path.name for path in tmp_path.iterdir()] == ["net.pt"]
    assert_same_scores(tmp_path / "net.pt", random_hits(200), random_edges(300))


def test_nothing_is_overwritten_unasked_and_the_source_never(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "gnn.pt").write_text("mine")
    arguments = (copy / "config.yaml", "--output", copy, "--format", "torchscript")
    assert "gnn.pt exists" in export(*arguments, status=2)
    assert (copy / "gnn.pt").read_text() == "mine"
    assert "config-torchscript.yaml" in export(*arguments, "--overwrite")
    assert (copy / "config.yaml").read_text() == CONFIG


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trackml", "one.onnx"], "pick it with --stage (hard_filter, hard_gnn,"),
        (["config.yaml", "--stage", "sigmoid"], "not a classifier that gnnpipe trained; choose from gnn"),
        (["config.yaml", "one.onnx", "--format", "torchscript"], "a TorchScript file .pt"),
        (["config.yaml", "--format", "tflite"], "neither onnx nor torchscript"),
        (["config.yaml", "--set", "stages.gnn.model=absent.safetensors"], "does not exist"),
        (["own.safetensors", "--for-acts"], "give a config"),
        (["exported/gnn.onnx"], "nothing to export"),
    ],
)
def test_bad_requests(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    assert message in export(*arguments, status=2)


def test_a_file_that_reads_back_otherwise_is_not_kept(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Program, "_torchscript", lambda _: (folder / "exported/gnn.pt").read_bytes())
    classifier_model(rounds=1).save(tmp_path / "other.safetensors")
    assert "other scores" in export(tmp_path / "other.safetensors", tmp_path / "other.pt", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["other.safetensors"]


def test_a_file_from_a_newer_gnnpipe_is_refused(folder, classify, tmp_path):
    model = onnx.load(folder / "exported/gnn.onnx")
    onnx.helper.set_model_props(model, {"gnnpipe.json": '{"version": 99, "features": 1}'})
    onnx.save(model, tmp_path / "newer.onnx")
    with pytest.raises(ConfigError, match="version 99 is newer"):
        classify(None, tmp_path / "newer.onnx")
