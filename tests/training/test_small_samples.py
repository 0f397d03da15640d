"""What makes a few events enough: copies, windows for unseen vertices, and earlier weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from gnnpipe import load_config
from gnnpipe.frame import Frame
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.edges.shapes import packed_shapes, shape_residuals
from gnnpipe.models.line_graph.file import ClassifierModel
from gnnpipe.models.windows import WindowsModel
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.augment import augmented, copies_each
from gnnpipe.training.examples import Circles, Example, measured_field
from gnnpipe.training.fits.perceptron import Cases, fit_perceptron
from gnnpipe.training.gate import known_extents, known_layers
from gnnpipe.training.warm_start import adapted_network, earlier_stages
from tests.training.barrel import barrel_event, write_barrel
from tests.training.test_train import STAGES, gnnpipe

DEMO = Path(__file__).resolve().parents[2] / "data/demo"


@pytest.fixture(scope="module")
def cpu():
    return ExecutionContext("cpu")


@pytest.fixture(scope="module")
def demo(cpu):
    return Example.read(find_labelled(DEMO)[0], None, True, cpu)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return write_barrel(tmp_path_factory.mktemp("events"), range(4))


def train(folder, events, *more, stages=STAGES[:1], status=0):
    folder.mkdir(exist_ok=True)
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"device": "cpu", "stages": stages}))
    return gnnpipe("train", folder / "recipe.yaml", "--input", events, "--output", folder / "out", *more, status=status)


def held_out(folder, position):
    return json.loads((folder / "out/training.json").read_text())["finished"][str(position)]["held_out"]


def edge_lengths(example, context):
    place = np.stack([context.download(example.graph.hits[axis]) for axis in "xyz"])
    return np.linalg.norm(np.diff(place[:, example.true_edges], axis=1)[:, 0], axis=0)


def test_copies_keep_their_tracks_layers_and_cluster_shapes(demo, cpu):
    layers = known_layers([demo], cpu)

    def residuals(example):
        hits = locate_hits(cpu, example.graph.hits, cpu.upload(layers))
        drifting = cpu.upload(np.full((len(layers) + 1, 2), (1, 0.7), np.float32))
        shapes = packed_shapes(cpu, example.graph.hits, hits.layer, drifting)
        return cpu.download(shape_residuals(cpu, hits, shapes, cpu.upload(example.true_edges)))

    copies = augmented([demo], TrainingRun(augment=5, overlay=1), cpu)
    assert [copy.is_repeat for copy in copies] == [False, True, True, True, True]
    assert cpu.download(copies[0].graph.hits["z"]).sum() == pytest.approx(
        -cpu.download(demo.graph.hits["z"]).sum(), 1e-3
    )
    for copy in copies:
        assert edge_lengths(copy, cpu) == pytest.approx(edge_lengths(demo, cpu), abs=0.01)
        assert np.quantile(abs(residuals(copy) - residuals(demo)), 0.99) < 0.01
        assert np.array_equal(copy.pt[copy.true_edges], demo.pt[demo.true_edges], equal_nan=True)
        assert known_extents([copy], layers, cpu).mean(axis=1) == pytest.approx(
            known_extents([demo], layers, cpu).mean(axis=1), abs=25
        )


def test_a_detector_with_one_endcap_is_not_mirrored_in_z(cpu):
    example = Example.read(find_labelled(DEMO)[0], [8, 9], False, cpu)
    for copy in augmented([example], TrainingRun(augment=3, overlay=1), cpu):
        assert np.array_equal(*(np.sort(cpu.download(each.graph.hits["z"])) for each in (copy, example)))


@pytest.mark.parametrize("frame", [Frame(beam=(-2, 1.2)), Frame("planes", flight="forward")])
def test_only_a_barrel_around_the_axis_is_turned(demo, cpu, frame):
    def places(example):
        return {*zip(*(cpu.download(example.graph.hits[axis]).tolist() for axis in "xy"), strict=True)}

    settings = TrainingRun(augment=3, overlay=1)
    assert any(places(copy) - places(demo) for copy in augmented([demo], settings, cpu))
    assert not any(places(copy) - places(demo) for copy in augmented([replace(demo, frame=frame)], settings, cpu))


def test_overlaid_events_share_no_particle(events, cpu):
    examples = [Example.read(source, None, False, cpu) for source in find_labelled(events)]
    copies = augmented(examples, TrainingRun(augment=4, overlay=3), cpu)
    assert {len(copy.particle) for copy in copies} == {1000, 2000, 3000}
    for copy in copies:
        assert set(np.unique(copy.particle[copy.particle > 0], return_counts=True)[1]) == {6}
        assert copy.targets(copy.true_edges)[0].all()


@pytest.mark.parametrize(
    ("edges", "count", "augment", "copies"),
    [(2000, 4, "auto", 7), (2000, 16, "auto", 3), (110_000, 1, "auto", 0), (2000, 4, False, 0), (110_000, 1, 1, 1)],
)
def test_only_small_samples_are_augmented_unasked(demo, edges, count, augment, copies):
    examples = [replace(demo, true_edges=np.empty((2, edges), np.int8))] * count
    assert copies_each(examples, TrainingRun(augment=augment)) == copies


def test_windows_allow_for_a_collision_beyond_those_seen(tmp_path):
    def at_one_vertex(event, truth):
        shift = 30.0 * (event.number - 1.5) - np.append(0, truth.particles.vertex[:, 2])[truth.particle_id]
        return replace(event, hits=event.hits | {"z": (event.hits["z"] + shift).astype(np.float32)}), truth

    train(tmp_path, write_barrel(tmp_path / "events", range(4), at_one_vertex))
    z0 = WindowsModel.load(tmp_path / "out/windows.npz").bounds[:, 2:4]
    assert ((z0 * [-1, 1] > 100) & (z0 * [-1, 1] < 250)).all()


def test_broken_paths_do_not_open_the_windows(tmp_path, events):
    def with_broken_paths(event, truth):
        ids = truth.particle_id.copy()
        ids[2:48:6] = np.roll(ids[2:48:6], 1)
        return event, replace(truth, particle_id=ids)

    train(tmp_path / "clean", events)
    train(tmp_path / "broken", write_barrel(tmp_path / "events", range(4), with_broken_paths))
    assert held_out(tmp_path / "broken", 0)["edges"] < 3 * held_out(tmp_path / "clean", 0)["edges"]


def test_the_field_is_measured_with_its_sign(events, cpu, demo):
    example = Example.read(find_labelled(events)[0], None, False, cpu)
    assert measured_field(example.fields) == pytest.approx(2, abs=0.03)
    assert measured_field(-demo.fields) == pytest.approx(-2, abs=0.1)
    assert measured_field(example.fields[:5]) is measured_field(np.tile([2, -2], 50)) is None


def test_a_wrong_field_is_replaced(events, tmp_path):
    fit = {"type": "fit_tracks", "model": "fit.npz", "field": -3, "train": {"steps": 3}}
    train(tmp_path, events, "--events", "0-1", stages=[STAGES[0], {"type": "connected_components"}, fit])
    assert load_config(tmp_path / "out/config.yaml").stages[2].field == pytest.approx(2, abs=0.03)


def test_a_circle_on_paper():
    angle = np.array([0.2, 0.4, 0.6])
    x, y = np.append(500 * np.sin(angle), [30, 60, 90]), np.append(510 - 500 * np.cos(angle), [1, 1, 1])
    circles = Circles.of(x, y, np.repeat([1, 2], 3), np.array([[0, 1, 3, 4], [1, 2, 4, 5]]))
    assert [*circles.curvature[1:], *circles.miss[1:]] == pytest.approx([1 / 500, 0, 10, 1])
    assert circles.production_radius()[1:] == pytest.approx([np.hypot(x[0], y[0]), 0])


def test_forward_tracks_without_vertices_count_as_prompt_and_stubs_as_unknown():
    x, particle = np.array([40.0, 45, 50, 30, 70]), np.array([1, 1, 1, 2, 2])
    circles = Circles.of(x, 0 * x, particle, np.array([[0, 1, 3], [1, 2, 4]]))
    assert np.array_equal(circles.production_radius()[1:], [0, np.nan], equal_nan=True)


def test_a_flat_table_with_particle_ids_alone_is_enough(tmp_path):
    tables = []
    for number in range(3):
        event, truth = barrel_event(number)
        tables.append(pd.DataFrame(event.hits).assign(event_id=number, particle_id=truth.particle_id))
    pd.concat(tables).to_csv(tmp_path / "hits.csv", index=False)
    train(tmp_path, tmp_path / "hits.csv", "--set", "stages.0.train.min_pt=0.4")
    assert held_out(tmp_path, 0)["efficiency"] > 0.98


def test_events_are_chosen_by_number(events, tmp_path):
    assert (
        "1 of the 2 events; held out: 3" in train(tmp_path, events, "--events", "1,3-9", "--set", "train.seed=3").stderr
    )
    assert load_config(tmp_path / "out/config.yaml").events is None
    assert "other events" in train(tmp_path, events, "--events", "0-1", "--set", "train.seed=3", status=2).stderr
    assert "has the events 0-3, and none of 7-9" in train(tmp_path, events, "--events", "7-9", status=2).stderr


def test_a_training_goes_on_from_an_earlier_folder(events, tmp_path):
    train(tmp_path / "first", events, "--set", "train.augment=false", stages=STAGES[:4])
    brief = ("--events", "0-1", "--set", "stages.1.train.max_steps=2", "--set", "train.augment=false")
    train(tmp_path / "cold", events, *brief, stages=STAGES[:4])
    said = train(tmp_path / "warm", events, *brief, "--start-from", tmp_path / "first/out", stages=STAGES[:4]).stderr
    assert "keeping the earlier" in said
    first, warm, cold = (
        ClassifierModel.load(tmp_path / name / "out/gnn.safetensors").network.embed
        for name in ("first", "warm", "cold")
    )
    assert 0 < (warm - first).norm() < (cold - first).norm() / 5
    assert load_config(tmp_path / "warm/out/config.yaml").train.start_from is None
    assert "other starting weights" in train(tmp_path / "warm", events, *brief, stages=STAGES[:4], status=2).stderr


def test_shipped_weights_start_a_training_for_another_detector(events, tmp_path):
    said = train(
        tmp_path, events, "--start-from", "trackml-fast", "--set", "stages.1.train.max_steps=2", stages=STAGES[:2]
    )
    assert "keeping the new" in said.stderr
    assert len(ClassifierModel.load(tmp_path / "out/gnn.safetensors").network.rounds) == 3


@pytest.mark.parametrize(("start", "message"), [(["trackmll"], "trackml-fast"), ([], "windows.npz does not exist")])
def test_weights_that_are_not_there_are_named(events, tmp_path, start, message):
    assert message in train(tmp_path, events, "--start-from", *start, status=2).stderr


def test_stages_start_from_their_namesakes_or_else_in_order():
    starts = earlier_stages(load_config("trackml-pixels").stages, Path("trackml"))
    names = ["hard_graph", "hard_filter", "hard_gnn", "rest_graph", "rest_filter", "rest_gnn", "refine", "fit"]
    assert [start.name for start in starts if start] == names
    assert earlier_stages(load_config("colliderml").stages, Path("trackml"))[1].name == "hard_gnn"


def test_a_pair_of_layers_keeps_its_bias():
    earlier = ClassifierModel.load(load_config("trackml-fast").stages[1].model)
    gate = replace(earlier.gate, layers=np.append(1, earlier.gate.layers), pairs=earlier.gate.pairs[5:8] + 1)
    assert torch.equal(adapted_network(earlier, gate).pair_bias[:3], earlier.network.pair_bias[5:8])


def test_a_perceptron_starts_where_the_earlier_one_ended():
    inputs = np.random.default_rng(0).normal([5, -3], [2, 0.5], (500, 2))
    first = fit_perceptron([Cases(inputs, inputs[:, 0] > 5, np.ones(500))], 50, 0, "test")
    other = [Cases(3 * inputs + 1, inputs[:, 0] > 5, np.ones(500))]
    assert fit_perceptron(other, 0, 1, "test", first) == pytest.approx(first, abs=1e-4)
