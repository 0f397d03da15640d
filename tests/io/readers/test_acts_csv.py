import numpy as np
import pytest

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.io.acts_ids import input_rows, measurement_ids
from gnnpipe.io.readers.acts_graph import gcc_sort_order
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.tables.csv import read_table
from tests.io.small_files import ACTS, NONE, SURFACES, lists, put

POSITIONS = {"x": [30, 70, 0], "y": [1, 2, 110], "z": [5, 10, 15]}
MODULES = {"volume_id": [16] * 3, "layer_id": [2, 4, 6], "module_id": [1, 1, 1]}
ROWS = list(zip([7, 3, 5], SURFACES, *POSITIONS.values(), strict=True))


def test_measurements_without_global_positions_are_placed_on_their_surfaces(tmp_path):
    event, truth = find_labelled(put(tmp_path, **{**ACTS, "spacepoint": None}))[0].read()
    assert lists(event) == {"hit_id": [7, 3, 5], **POSITIONS, **MODULES}
    # Measurement 3 merges two hits of one particle with one of another, and 5 has none.
    assert truth.particle_id.tolist() == [2**52 + 2**24, 2**52 + 2**25, 0]
    assert truth.particles.pt.tolist() == [5, 1]


@pytest.mark.parametrize("other", [None, "volume_id,layer_id,module_id,cx,cy,cz,module_hv\n"])
def test_measurements_say_that_they_need_the_surfaces(tmp_path, other):
    put(tmp_path, detectors=other)
    with pytest.raises(EventError, match=r"measurement 3 has no global_x.*detectors\.csv is needed"):
        find_inputs(put(tmp_path, measurements=ACTS["measurements"]))[0].read()


def test_the_detector_key_takes_the_surfaces(tmp_path):
    surfaces = put(tmp_path / "far", detectors=ACTS["detectors"]) / "detectors.csv"
    (source,) = find_inputs(put(tmp_path / "events", measurements=ACTS["measurements"]), detector=surfaces)
    assert (lists(source.read())["x"], source.files()[-1]) == (POSITIONS["x"], surfaces)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("measurement_id,x,y,z,var_r,var_z", "{0},{2},{3},{4},0,0"),
        ("measurement_id,geometry_id,x,y,z,var_r,var_z", "{0},{1},{2},{3},{4},0,0"),
        (
            "measurement_id_1,measurement_id_2,geometry_id_1,geometry_id_2,x,y,z,t",
            f"{{0}},{NONE},{{1}},0,{{2}},{{3}},{{4}},nan",
        ),
        ("measurement_id,sp_type,sp_x,sp_y,sp_z", "{0},0,{2},{3},{4}"),
    ],
)
def test_every_layout_of_spacepoints(tmp_path, header, row):
    text = "\n".join([header, *(row.format(*values) for values in ROWS), ""])
    (source,) = find_inputs(put(tmp_path, **{**ACTS, "spacepoint": text}))
    assert lists(source.read()).items() >= {"hit_id": [7, 3, 5], **POSITIONS, **MODULES}.items()


def test_strip_spacepoints_keep_both_measurements_and_need_one_particle_on_both(tmp_path):
    rows = [(7, 3), (7, 9), (3, 9), (3, NONE)]
    text = "measurement_id_1,measurement_id_2,x,y,z\n" + "".join(f"{a},{b},1,2,3\n" for a, b in rows)
    links = ACTS["measurement-simhit-map"] + "9,1\n"
    event, truth = find_labelled(put(tmp_path, **{**ACTS, "spacepoint": text, "measurement-simhit-map": links}))[
        0
    ].read()
    assert measurement_ids(event.hits).tolist() == [[7, 3], [7, 9], [3, 9], [3, -1]]
    assert event.hits["hit_id"].tolist() == input_rows(event.hits).tolist() == [0, 1, 2, 3]
    assert ((truth.particle_id >> 24) & 3).tolist() == [1, 0, 2, 2]


def test_particle_ids_too_wide_to_pack_stay_apart(tmp_path):
    wide = {part: ACTS[part].replace("\n1,0,2,", "\n1,0,65537,") for part in ("hits", "particles_initial")}
    _, truth = find_labelled(put(tmp_path, **ACTS | wide))[0].read()
    assert (truth.particle_id.tolist(), truth.particles.particle_id.tolist()) == ([1, 2, 0], [1, 2])


@pytest.mark.parametrize("name", ["event000000004-hits.csv", "event000000004", "*", "*-particles_initial.csv"])
def test_any_part_stands_for_the_event(tmp_path, name):
    assert [(source.number, source.kind) for source in find_inputs(put(tmp_path, **ACTS) / name)] == [
        (4, "spacepoints")
    ]


def test_the_name_does_not_matter(tmp_path):
    (tmp_path / "mine.txt").write_text(ACTS["spacepoint"])
    assert lists(find_inputs(tmp_path)[0].read())["hit_id"] == [7, 3, 5]


def test_simulated_hits_are_never_taken_for_measured_ones(tmp_path):
    with pytest.raises(EventError, match=r"simulated hits .* truth"):
        find_inputs(put(tmp_path, hits=ACTS["hits"]))[0].read()
    with pytest.raises(ConfigError, match="no truth found"):
        find_labelled(put(tmp_path, spacepoint=ACTS["spacepoint"]))


def test_a_map_that_points_past_the_simulated_hits(tmp_path):
    with pytest.raises(EventError, match=r"map\.csv: hit_id 4 is no row"):
        find_labelled(put(tmp_path, **ACTS | {"measurement-simhit-map": "measurement_id,hit_id\n7,4\n"}))[0].read()


@pytest.mark.parametrize("column", ["measurement_id", "hit_id"])
def test_cells_follow_their_measurements(tmp_path, column):
    cells = f"geometry_id,{column},channel0,channel1,value\n0,3,10,11,0.5\n0,99,1,1,1\n"
    event = find_inputs(put(tmp_path, **ACTS, cells=cells))[0].read()
    assert [column.tolist() for column in vars(event.cells).values()] == [[3], [10], [11], [0.5]]


def test_a_graph_joins_the_rows_of_the_spacepoints_if_the_first_stage_takes_edges(tmp_path):
    put(tmp_path, **ACTS, **{"gnn-graph": "edge0,edge1,weight\n0,1,0.25\n2,1,1\n"})
    assert not find_inputs(tmp_path, graphs=False)[0].is_graph
    for source in (*find_inputs(tmp_path, graphs=True), *find_inputs(tmp_path / "*graph.csv")):
        graph = source.read()
        assert graph.hits["hit_id"][graph.edge_index].tolist() == [[7, 5], [3, 3]]
        assert (graph.scores.tolist(), graph.score_kind) == ([[0.25], [1]], "probabilities")
        assert (graph.feature_names, graph.hits["r"][2]) == (("r", "phi", "z"), 110)
        assert tmp_path / "event000000004-spacepoint.csv" in source.files()
    with pytest.raises(EventError, match="node 3 is past the 3 hits"):
        find_inputs(put(tmp_path, **{"gnn-graph": "edge0,edge1\n0,3\n"}), graphs=True)[0].read()


def test_a_graph_alone_numbers_its_own_nodes(tmp_path):
    graph = find_inputs(put(tmp_path, **{"gnn-graph": "edge0,edge1\n0,3\n"}))[0].read()
    assert (graph.hits["hit_id"].tolist(), graph.scores) == ([0, 1, 2, 3], None)


@pytest.mark.parametrize("by_module", [False, True])
def test_a_graph_whose_nodes_were_sorted_by_module_is_recognised(tmp_path, by_module, caplog):
    tracks, row_of = 60, np.random.default_rng(0).permutation(120)
    rows = [(hit, SURFACES[hit // tracks] + (hit << 8), np.exp(0.1j * (hit % tracks))) for hit in np.argsort(row_of)]
    text = "".join(f"{hit},{surface},{point.real},{point.imag},0\n" for hit, surface, point in rows)
    node = np.arange(120) if by_module else row_of
    edges = "edge0,edge1\n" + "".join(f"{node[hit]},{node[hit + tracks]}\n" for hit in range(tracks))
    put(tmp_path, spacepoint="measurement_id,geometry_id,x,y,z\n" + text, **{"gnn-graph": edges})
    graph = find_inputs(tmp_path, graphs=True)[0].read()
    assert graph.hits["hit_id"][graph.edge_index].ravel().tolist() == list(range(120))
    assert ("sorted by module" in caplog.text) == by_module


def test_a_graph_whose_nodes_went_through_an_unstable_sort(tmp_path, caplog):
    # What std::ranges::sort of GCC 12 makes of ten modules with two hits each.
    order = [1, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    assert gcc_sort_order(np.arange(20) // 2).tolist() == order
    rows = "".join(
        f"{hit},{SURFACES[0] + (hit // 2 << 36)},{hit // 2 + 1},{hit % 2 * (hit // 2 + 1)},0\n" for hit in range(20)
    )
    edges = "".join(f"{order.index(hit)},{order.index(hit + 2)}\n" for hit in range(18))
    put(tmp_path, spacepoint="measurement_id,geometry_id,x,y,z\n" + rows, **{"gnn-graph": "edge0,edge1\n" + edges})
    assert find_inputs(tmp_path, graphs=True)[0].read().edge_index.tolist() == [list(range(18)), list(range(2, 20))]
    assert "sorted by module" in caplog.text


@pytest.mark.parametrize(
    ("path", "hits", "particles", "median", "most"),
    [
        ("current", 1232, 102, 0.1, 8),
        ("current/*-measurements.csv", 1232, 102, 0.1, 8),
        ("older", 10907, 1000, 0.03, 0.75),
    ],
)
def test_the_samples(shared, path, hits, particles, median, most):
    (source,) = find_labelled(shared / "data/acts" / path)
    event, truth = source.read()
    assert (len(event), len(truth.particles.pt)) == (hits, particles)
    assert np.isin(truth.particle_id, truth.particles.particle_id).all()
    links = read_table(next(source.path.parent.glob("*-map.csv*")), {"measurement_id": int, "hit_id": int})
    columns = {"geometry_id": np.uint64, "tx": float, "ty": float, "tz": float}
    simulated = read_table(next(source.path.parent.glob("*-hits.csv*")), columns)
    assert event.hits["hit_id"].tolist() == links["measurement_id"].tolist()
    distance = np.linalg.norm([event.hits[axis] - simulated[f"t{axis}"][links["hit_id"]] for axis in "xyz"], axis=0)
    assert np.median(distance) < median
    assert distance.max() < most
    surfaces = simulated["geometry_id"][links["hit_id"]].tolist()
    assert event.hits["module_id"].tolist() == [surface >> 8 & 0xFFFFF for surface in surfaces]


def test_hits_that_the_map_lacks_are_pointed_out(tmp_path, caplog):
    assert find_labelled(put(tmp_path, **ACTS))[0].read()[1].particle_id[2] == 0
    assert "lacks 1 of the hits" in caplog.text
