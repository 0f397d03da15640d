"""`gnnpipe dataset`, and the data set that gives the same graphs."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

from gnnpipe import ConfigError, EventError, GraphDataset, load_config
from gnnpipe.truth import UNLABELLED
from tests.training.barrel import barrel_event, write_barrel
from tests.training.test_train import gnnpipe


def dataset(small, events, output, *more, status=0):
    arguments = [small / "graph/config.yaml", "--input", events, "--stage=graph", "--output", output, *more]
    return gnnpipe("dataset", *arguments, status=status)


def test_the_files_hold_the_runs_graph_with_its_labels(small, tmp_path):
    def partly_labelled(event, truth):
        return event, replace(truth, particle_id=np.where(truth.particle_id > 100, UNLABELLED, truth.particle_id))

    events = write_barrel(tmp_path / "events", [7], partly_labelled)
    dataset(small, events, tmp_path / "graphs")
    data = torch.load(tmp_path / "graphs/event000000007.pyg", weights_only=False)
    gnnpipe("run", small / "graph/config.yaml", "--input", events, "--output", tmp_path / "run", "--dump")
    np.testing.assert_array_equal(data.edge_index, np.load(next(tmp_path.glob("run/dump/*/00-*/edge_index.npy"))))

    truth = partly_labelled(*barrel_event(7))[1]
    np.testing.assert_array_equal(data.particle_id, truth.particle_id[data.hit_id - 1])
    source, target = data.particle_id[data.edge_index]
    assert data.y.equal(torch.where((source < 0) | (target < 0), -1, (source == target) & (source > 0)))
    assert data.y.unique().tolist() == [-1, 0, 1]
    assert (data.edge_weight == 0).equal(data.y == -1)
    assert data.true_edge_index.shape == (2, 100 * 5)
    assert data.particle_id[data.true_edge_index].diff(dim=0).count_nonzero() == 0
    known = data.particle_id > 0
    np.testing.assert_allclose(data.pt[known], truth.particles.pt[data.particle_id[known] - 1], rtol=1e-4)


def test_the_class_gives_the_same_graphs_and_they_can_be_batched(small, tmp_path):
    built, kept = (
        GraphDataset(small / "graph/config.yaml", small / "events", "graph", root) for root in (None, tmp_path)
    )
    for key in ("x", "edge_index", "y", "edge_weight", "true_edge_index", "particle_id", "pt"):
        assert built[1][key].equal(kept[1][key])
    batch = next(iter(DataLoader(kept, batch_size=2)))
    assert (len(kept), batch.event_id.tolist()) == (4, [0, 1])
    assert batch.batch[batch.true_edge_index[0]].bincount().tolist() == [750, 750]


def test_masked_modules_are_left_out_and_a_module_id_that_says_nothing_is_ignored(small, tmp_path):
    def with_modules(event, truth):
        return replace(event, hits={**event.hits, "module_id": event.hits["hit_id"] % (1 + event.number)}), truth

    events = write_barrel(tmp_path / "events", [0, 1], with_modules)
    idle, masked = GraphDataset(load_config(small / "graph/config.yaml", ["mask_modules=[[41,2,1]]"]), events)
    hits = barrel_event(1)[0].hits
    assert "module_id" not in idle.hits
    assert (
        sorted(masked.hit_id.tolist()) == hits["hit_id"][(hits["layer_id"] != 2) | (hits["hit_id"] % 2 == 0)].tolist()
    )


def test_a_folder_is_completed_but_never_mixed(small, tmp_path):
    events, graphs = shutil.copytree(small / "events", tmp_path / "events"), tmp_path / "graphs"
    dataset(small, events, graphs, "--events=0")
    first = (graphs / "event000000000.pyg").stat().st_mtime_ns
    (events / "event000000002-truth.csv").write_text("hit_id\n1\n")
    assert "event000000002" in dataset(small, events, graphs, status=1).stderr
    assert (len(list(graphs.glob("*.pyg"))), (graphs / "event000000000.pyg").stat().st_mtime_ns) == (3, first)
    other = ("--events=1", "--set=stages.graph.gate=false")
    assert "made from other stages" in dataset(small, events, graphs, *other, status=2).stderr
    dataset(small, events, graphs, *other, "--overwrite")
    assert [path.name for path in graphs.glob("*.pyg")] == ["event000000001.pyg"]


def test_nothing_is_stored_under_the_record_of_other_events_or_stages(small, tmp_path):
    events, config = shutil.copytree(small / "events", tmp_path / "events"), small / "graph/config.yaml"
    graphs = GraphDataset(config, events, root=tmp_path / "graphs")
    write_barrel(events, [0], lambda *_: barrel_event(0, noise=5))
    with pytest.raises(EventError, match="has changed"):
        graphs[0]
    GraphDataset(load_config(config, ["stages.graph.gate=false"]), events, root=tmp_path / "graphs")
    with pytest.raises(ConfigError, match="taken over"):
        graphs[1]
    assert not list(tmp_path.glob("graphs/*.pyg"))
