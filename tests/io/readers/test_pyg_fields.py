"""The files of acorn and gnn_tracking."""

import numpy as np
import pytest
import torch

from gnnpipe.errors import EventError
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables.columns import TableLayout
from tests.io.small_files import lists

R = torch.tensor([30.0, 70, 110, 30, 70, 110, 50]).double()
HITS = {"x": R, "y": 0 * R, "z": R * 2, "r": R, "phi": 0 * R, "cell_count": R / 10, "weight": R, "region": R.long()}
# Hit 1 is on particles 5 and 8.
EDGES = torch.tensor([[0, 1, 3, 4, 1], [1, 2, 4, 5, 6]])
PARTICLES = {"id": [5, 5, 7, 7, 8], "pt": [0.5, 0.5, 2, 2, 1], "radius": [0.0, 0, 0, 0, 25], "nhits": [3, 3, 4, 4, 2]}


def acorn(folder, is_prefixed=True, per_gev=1, **others):
    hits = {f"hit_{name}" if is_prefixed else name: column for name, column in HITS.items()}
    truth = {name: torch.tensor(column) * (per_gev if name == "pt" else 1) for name, column in PARTICLES.items()}
    names = {name: f"track_particle_{name}" if is_prefixed else name.replace("id", "particle_id") for name in truth}
    config = [{"feature_sets": {"hit_features": list(hits)}}]
    fields = {**hits, **{names[name]: truth[name] for name in truth}, "track_edges": EDGES, "config": config}
    torch.save(fields | {"hit_id": torch.arange(7) + 10} | others, folder / "event000000003-graph.pyg")
    return folder


@pytest.mark.parametrize("is_prefixed", [False, True])
@pytest.mark.parametrize("per_gev", [1, 1000])
def test_truth_on_acorn_s_edges(tmp_path, is_prefixed, per_gev, caplog):
    event, truth = find_labelled(acorn(tmp_path, is_prefixed, per_gev))[0].read()
    assert truth.particle_id.tolist() == [5, 5, 5, 7, 7, 7, 8]
    assert np.transpose(truth.links).tolist()[:3] == [[10, 5], [11, 5], [11, 8]]
    particles = truth.particles
    assert (particles.pt.tolist(), particles.production_radius.tolist()) == ([0.5, 2, 1], [0, 0, 25])
    assert (particles.nhits.tolist(), "taken as MeV" in caplog.text) == ([3, 4, 2], per_gev > 1)
    names = ["x", "y", "z", "r", "phi", "cell_count", "region"]
    own = {*"xyz", "hit_id", "cell_count", "region", *(f"hit_{name}" for name in names if is_prefixed)}
    assert set(event.hits) == own


def test_the_unit_of_acorn_s_momenta_can_be_set(tmp_path):
    layout = TableLayout(units={"momentum": "GeV"})
    assert find_labelled(acorn(tmp_path, per_gev=1000), table=layout)[0].read()[1].particles.pt[0] == 500


def test_acorn_s_features_go_by_both_names_and_its_truth_by_neither(tmp_path):
    others = {"hit_particle_primary": R, "hit_particle_pt": R, "hit_module_id": torch.arange(7) << 50}
    graph = find_inputs(acorn(tmp_path, edge_index=EDGES, **others))[0].read()
    assert graph.hits["hit_r"].tolist() == graph.hits["r"].tolist() == R.tolist()
    assert graph.hits["hit_cell_count"].tolist() == graph.hits["cell_count"].tolist()
    assert (len(set(graph.hits["module_id"])), [name for name in graph.hits if "particle" in name]) == (7, [])


def test_labels_of_as_many_edges_as_hits_are_not_y(tmp_path):
    event = find_inputs(acorn(tmp_path, is_prefixed=False, y=torch.ones(7, dtype=torch.bool)))[0].read()
    assert lists(event)["y"] == [0] * 7


def test_a_kept_field_must_be_there(tmp_path):
    with pytest.raises(EventError, match=r"adc is no field .* table\.keep"):
        find_inputs(acorn(tmp_path), table=TableLayout(keep=["adc"]))[0].read()


def test_a_point_cloud_of_gnn_tracking(tmp_path):
    x = torch.stack([R, 0 * R, 2 * R, 0 * R + np.arcsinh(2), *[R] * 10], dim=1).float()
    ids, layer = torch.tensor([5, 5, 5, 7, 7, 7, 0]), torch.tensor([0, 6, 7, 10, 11, 17, 18])
    fields = {"x": x, "edge_index": EDGES, "y": torch.zeros(0), "particle_id": ids, "pt": ids / 10, "eta": ids * 0.25}
    torch.save(fields | {"layer": layer, "reconstructable": ids, "sector": 0 * ids}, tmp_path / "data21001_s0.pt")
    event, truth = find_labelled(tmp_path)[0].read()
    hits = lists(event)
    assert (event.number, hits["x"], hits["z"], hits["geta"]) == (21001, R.tolist(), (2 * R).tolist(), R.tolist())
    assert (hits["volume_id"], hits["layer_id"]) == ([7, 7, 8, 8, 9, 9, 12], [2, 14, 2, 8, 2, 14, 2])
    assert truth.particles.eta.tolist() == pytest.approx([1.25, 1.75])
    assert not find_inputs(tmp_path)[0].is_graph
    with pytest.raises(EventError, match="true edges"):
        find_inputs(tmp_path, graphs=True)[0].read()


def test_the_keys_that_the_message_gives_read_an_unknown_layout(tmp_path):
    torch.save({"x": torch.stack([R, 0 * R, R], dim=1)}, tmp_path / "a.pt")
    with pytest.raises(EventError, match=r"table: \{columns: \{r: feature_0, phi: feature_1, z: feature_2"):
        find_inputs(tmp_path)[0].read()
    layout = TableLayout(columns={"r": "feature_0", "phi": "feature_1", "z": "feature_2"})
    assert lists(find_inputs(tmp_path, table=layout)[0].read())["x"] == R.tolist()


def test_the_width_of_an_empty_tensor_sizes_nothing(tmp_path):
    fields = {"x": torch.zeros(2, 3), "edge_index": torch.zeros(2, 0).long(), "edge_attr": torch.zeros(0, 10**10)}
    torch.save(fields, tmp_path / "a.pt")
    with pytest.raises(EventError, match="10,000,000,000 columns"):
        find_inputs(tmp_path)[0].read()
