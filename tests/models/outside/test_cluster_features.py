"""Exa.TrkX's features of a cluster, made from cells for the stages that name them."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gnnpipe import Pipeline, read_events
from gnnpipe.config import Config
from gnnpipe.detector import Geometry
from gnnpipe.event import Cells, Event
from gnnpipe.graph.hits import with_cluster_features
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables.columns import CLUSTER_FEATURES
from gnnpipe.stages import InteractionNetwork, MetricLearning
from gnnpipe.training.examples import Example
from tests.support.outside_models import save_model

DEMO = Path(__file__).parents[3] / "data" / "demo"


@pytest.fixture
def event():
    """Hit 7 spans 3 x 1 cells on a module whose u, v and normal are y, z and x. Hit 5 has no cells; 9 is no hit."""
    ids, axes = np.int32([1]), np.float64([[[0, 1, 0], [0, 0, 1], [1, 0, 0]]])
    sizes = np.ones((1, 2)), np.ones(1), np.float64([1.2]), np.float64([[0.1, 0.4]])
    hits = {"hit_id": np.int64([5, 7]), **dict.fromkeys(("volume_id", "layer_id", "module_id"), np.int32([1, 1]))}
    cells = Cells(np.int64([7, 9, 7]), np.int32([4, 0, 6]), np.int32([2, 0, 2]), np.float32([0.25, 1, 0.5]))
    return Event(0, hits, cells, Geometry(ids, ids, ids, np.zeros((1, 3)), axes, *sizes))


def test_the_nine_features_of_one_cluster(event):
    hits = with_cluster_features(event, ["r", "gphi"]).hits
    local = [math.asinh(1.2 / 0.5), math.atan2(0.4, 0.3), 0.3, 0.4, 1.2]
    expected = [2, 0.75, *local, math.asinh(0.4 / math.hypot(1.2, 0.3)), math.atan2(0.3, 1.2)]
    np.testing.assert_allclose([hits[name] for name in CLUSTER_FEATURES], np.c_[np.zeros(9), expected], rtol=1e-6)


def test_only_what_is_wanted_and_can_be_made(event):
    assert with_cluster_features(event, ["r", "eta"]) is event
    without_geometry = with_cluster_features(replace(event, geometry=None), ["lx"])
    assert without_geometry.hits.keys() - event.hits.keys() == {"cell_count", "cell_val"}


def test_a_model_that_names_them_gets_them(tmp_path):
    file, event = save_model(torch.nn.Identity(), "torchscript", tmp_path / "model"), next(read_events(DEMO))
    stage = MetricLearning(model=file, features=("x", "y", "z", "cell_count", "geta"), radius=0.1)
    graph = Pipeline(Config(stages=(stage,), device="cpu")).graph(event)
    assert graph.hits["cell_count"].numpy().sum() == len(event.cells.hit_id)


def test_training_has_them_also_where_it_drops_the_shapes(cpu):
    stage = InteractionNetwork(model="new.safetensors", train={"extra_features": ["lx"]})
    hits = Example.read(find_labelled(DEMO)[0], [8], False, cpu, stage.columns_read).graph.hits
    assert (hits["lx"].numpy().min() > 0, "size_u" in hits) == (True, False)
