import gzip
import os
import shutil
import zipfile
from collections import defaultdict
from math import pi

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from tests.io.small_files import lists

X = torch.tensor([[0.03125, 0, 0.5], [0.0625, 0, 1], [0.125, 0, -1]])
HITS = {"hit_id": [9, 4, 6], "x": [31.25, 62.5, 125], "y": [0, 0, 0], "z": [500, 1000, -1000]}
IDS = torch.tensor(HITS["hit_id"])
EDGES = torch.tensor([[0, 1], [1, 0]])


def saved(path, **fields):
    torch.save(fields, path)
    return path


@pytest.mark.parametrize(
    "fields",
    [
        {"x": X, "hid": IDS.int(), "y": torch.ones(3)},
        {"x": X.T.contiguous().T.bfloat16(), "hit_id": torch.cat([IDS, IDS])[3:]},
        {"pos": X.double() * 1000, "hit_id": IDS.to(torch.uint64)},
        {"hit_r": X[:, 0] * 1000, "hit_phi": X[:, 1], "hit_z": X[:, 2] * 1000, "hit_id": IDS},
        {"x": torch.nn.Parameter(X * 1000), "feature_names": ("r", "phi", "z"), "hits": {"hit_id": IDS}},
    ],
)
def test_each_convention_gives_the_hits_and_no_truth(tmp_path, fields):
    truth = {"pid": torch.tensor([2.0**55, 2.0**55, 0]).double(), "pt": torch.tensor([2.0, 2, 0])}
    event, truth = find_labelled(saved(tmp_path / "a.pt", **fields, **truth, event_id="000012"))[0].read()
    assert (event.number, lists(event)) == (12, HITS)
    assert (truth.particle_id.tolist(), truth.particles.pt.tolist()) == ([2**55, 2**55, 0], [2])


def test_positions_in_other_units_are_not_guessed(tmp_path):
    with pytest.raises(EventError, match="no positions"):
        find_inputs(saved(tmp_path / "a", x=X * 1000))[0].read()


def test_a_file_with_edges_is_a_graph_unless_hits_are_wanted(tmp_path):
    path = saved(
        tmp_path / "7", x=X, hid=IDS, edge_index=EDGES, scores=torch.tensor([-4.0, 2]), edge_attr=torch.ones(2)
    )
    graph = find_inputs(tmp_path)[0].read()
    assert (graph.edge_index.tolist(), graph.scores.tolist(), graph.score_kind) == (
        EDGES.tolist(),
        [[-4], [2]],
        "logits",
    )
    assert np.column_stack([graph.hits[name] for name in graph.feature_names]).tolist() == X.tolist()
    assert (graph.hits["r"].tolist(), graph.edge_features.shape) == (HITS["x"], (2, 1))
    (tmp_path / "event7.pyg.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert lists(find_inputs(tmp_path / "*.gz", graphs=False)[0].read()) == HITS
    with pytest.raises(ConfigError, match="both event 7"):
        find_inputs(tmp_path)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("function", [os.mkdir, shutil.copy])
def test_nothing_in_the_file_is_executed(tmp_path, protocol, function):
    class Trap:
        def __reduce__(self):
            return function, (__file__, str(tmp_path / "sprung"))[function is os.mkdir :]

    torch.save({"x": X, "hid": IDS, "note": Trap()}, tmp_path / "a", pickle_protocol=protocol)
    assert lists(find_inputs(tmp_path / "a")[0].read()) == HITS
    assert not (tmp_path / "sprung").exists()


class AttributeDict(dict):
    """As Lightning keeps a model's settings, which acorn saves in each event."""


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_data_with_other_objects_in_it(tmp_path, protocol):
    others = {"config": [AttributeDict(a=1), defaultdict(list, b=[2])], "notes": np.arange(3), "none": torch.zeros(0)}
    data = Data(x=torch.nn.Parameter(X), hid=IDS.to(torch.uint64), event_id=np.str_("12"), **others)
    torch.save(data, tmp_path / "a", pickle_protocol=protocol)
    event = find_inputs(tmp_path / "a")[0].read()
    assert (event.number, lists(event)) == (12, HITS)


def test_a_tensor_cannot_reach_outside_its_storage(tmp_path):
    with zipfile.ZipFile(saved(tmp_path / "whole", x=X)) as old, zipfile.ZipFile(tmp_path / "cut.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[:-4] if name.endswith("data/0") else old.read(name))
    with pytest.raises(EventError, match="damaged"):
        find_inputs(tmp_path / "cut.pt")[0].read()


def test_the_samples(shared):
    data = shared / "data"
    event, truth = find_labelled(data / "pyg/21002", data / "trackml/detectors.csv.gz")[0].read()
    assert (event.number, len(event), len(truth.particles.pt)) == (21002, 15258, 1401)
    table = find_inputs(data / "trackml/above-1gev")[0].read()
    ours, theirs = np.argsort(event.hits["hit_id"]), np.argsort(table.hits["hit_id"])
    for name in ("hit_id", "x", "y", "z", "volume_id", "layer_id", "cell_count", "geta"):
        assert np.allclose(event.hits[name][ours], table.hits[name][theirs], rtol=0, atol=0.01), name
    graph = find_inputs(data / "pyg/21002-scored")[0].read()
    assert (graph.edge_index.shape, graph.score_kind) == ((2, 75299), "probabilities")
    assert np.allclose(graph.hits["feature_1"] * pi, graph.hits["phi"], atol=1e-5)


@pytest.mark.parametrize("ids", [IDS[:2], IDS[:, None], IDS.numpy(), IDS.tolist()])
def test_ids_that_cannot_be_read_do_not_become_row_numbers(tmp_path, ids):
    with pytest.raises(EventError, match=r"hid must be a tensor of shape \[3\]"):
        find_inputs(saved(tmp_path / "a", x=X, hid=ids))[0].read()


def test_a_batch_is_not_one_event(tmp_path):
    with pytest.raises(EventError, match="Batch of 2 events"):
        find_inputs(saved(tmp_path / "a", x=X, ptr=torch.tensor([0, 1, 3])))[0].read()
    with pytest.raises(EventError, match="holds 2 events"):
        find_inputs(saved(tmp_path / "b", x=X, batch=torch.tensor([0, 1, 1])))[0].read()


def test_a_damaged_file_keeps_its_place_among_the_others(tmp_path):
    paths = [saved(tmp_path / f"{name}.pt", x=X) for name in "abc"]
    os.truncate(paths[1], 500)
    sources = find_inputs(tmp_path)
    assert [source.path for source in sources] == paths
    with pytest.raises(EventError, match="truncated"):
        sources[1].read()
