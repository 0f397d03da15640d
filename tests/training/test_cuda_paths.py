"""Training on the CUDA code paths."""

from types import SimpleNamespace

from gnnpipe import Config, Pipeline, load_config
from gnnpipe.stages import BestFirst, EdgeClassifier, LayerGraph, ScoreCut, Sigmoid
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.driver import train
from tests.toy import members
from tests.training.barrel import RADII, barrel_event, write_barrel

QUIET = SimpleNamespace(say=lambda message: None, advance=lambda activity, done, total: None)


def trained(folder, context, steps):
    stages = (
        LayerGraph(windows=folder / "windows.npz", train={"gate_efficiency": 0.999}),
        EdgeClassifier(model=folder / "gnn.safetensors", train={"width": 16, "rounds": 1, "max_steps": steps}),
        Sigmoid(),
        ScoreCut(train={}),
        BestFirst(),
    )
    events = write_barrel(folder / "events", range(3))
    return load_config(train(Config(stages=stages), events, folder / "out", context, QUIET, False), ["device=cpu"])


def test_a_model_trained_through_the_twins_finds_tracks_on_the_cpu(twins, tmp_path):
    found = members(Pipeline(trained(tmp_path, twins, 40)).run(barrel_event(9, count=150)[0]))
    particles = {frozenset(range(first, first + len(RADII))) for first in range(1, 150 * len(RADII), len(RADII))}
    assert len(found & particles) > 0.8 * len(particles)


def test_training_keeps_to_its_device_and_stream(recorder, tmp_path):
    context = ExecutionContext("cuda:1")
    assert trained(tmp_path, context, 2).stages[1].model.exists()
    assert {launch.stream for launch in recorder.launches} == {context.stream}
