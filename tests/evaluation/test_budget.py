from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.evaluation.losses.reach import lowest_connected
from gnnpipe.evaluation.targets import Choices
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.run.dump import dump_folder, write_dump
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Identity
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tracks.tables import write_tracks
from gnnpipe.tracks import Tracks
from tests.evaluation.toy import toy_event

# The hits of up to six particles, four each.
A, B, C, D, E, F = ([*range(start, start + 4)] for start in range(0, 24, 4))


def four_each(particles):
    return np.repeat(np.arange(1, particles + 1), 4)


def chains(*hit_lists):
    return np.array([pair for hits in hit_lists for pair in pairwise(hits)], np.int64).reshape(-1, 2).T


@pytest.fixture
def scored(tmp_path):
    """Each stage is (type, chains of edges, tracks or None); a type alone has no dump. Nodes are hits in reverse."""

    def score(labels, stages, options=None, final=None, **event_settings):
        event, truth = toy_event(labels, **event_settings)
        write_event(tmp_path / "events", event)
        write_truth(tmp_path / "events", 0, truth)
        run, hit_id = tmp_path / "out", truth.hit_id[::-1]

        def labelled(tracks):
            return sum((number * np.isin(hit_id, hits) for number, hits in enumerate(tracks, 1)), 0 * hit_id)

        for position, (kind, *state) in enumerate(stages):
            if state:
                edges, tracks = len(labels) - 1 - chains(*state[0]), state[1]
                graph = Snapshot({"hit_id": hit_id}, (), edges, track_id=None if tracks is None else labelled(tracks))
                write_dump(dump_folder(run, 0, position, kind), graph, event=0, stage=position, stage_type=kind)
        if (final := tracks if final is None else final) is not None:
            write_tracks(run / "event000000000-tracks.csv", Tracks(hit_id, labelled(final), 0 * hit_id))
        OutputFolder(run).identity_path.parent.mkdir(exist_ok=True)
        OutputFolder(run).write_identity(Identity(stages=[{"type": stage[0]} for stage in stages], formats=["csv"]))
        return evaluate(tmp_path / "events", run, options)

    return score


def losses(report, above=0):
    places = report["budget"][f"losses_{above}"]["places"]
    return {(place["stage"], place["cause"]): place["lost"]["all"] for place in places}


def series(report, key="eff_0", view="ceiling"):
    return pytest.approx([step[view][key] for step in report["budget"]["steps"]], abs=1e-6)


def test_one_particle_is_lost_at_each_place(scored):
    report = scored(
        four_each(6),
        [
            ("layer_graph", [A[:2], A[2:], B, C, D, E, F], None),
            ("score_cut", [B[:2], C, D, E, F], None),
            ("edge_limit", [D, E, F], None),
            ("best_first", [D, E, F], [E[:2] + F, A[:1] + B[:1] + C[:1]]),
        ],
    )
    assert losses(report) == {(0, "graph"): 1, (1, "cut"): 1, (2, "limit"): 1, (3, "split"): 1, (3, "merged"): 1}
    assert series(report) == [5 / 6, 4 / 6, 3 / 6, 1 / 6]
    assert series(report, "perfect_1") == [5 / 6, 4 / 6, 3 / 6, 0]
    assert series(report, "score") == [5 / 6, 4 / 6, 3 / 6, 1 / 6]
    assert all(report[key] == value for key, value in report["budget"]["steps"][-1]["ceiling"].items())


def test_another_particles_hit_connects_nothing(scored):
    report = scored(four_each(2), [("layer_graph", [[*A[:2], B[0], *A[2:]], B[:3]], None)])
    assert (series(report), series(report, "perfect_1")) == ([0.5], [0])
    assert losses(report) == {(0, "graph"): 1}


def test_a_particle_is_lost_at_its_last_chance(scored):
    # B is found by the second pass, and C cut by it. D had only the first pass's graph, and E neither.
    report = scored(
        four_each(5),
        [
            ("layer_graph", [A, C, D], None),
            ("score_cut", [A], None),
            ("best_first", [A], [A]),
            ("layer_graph", [B, C], [A]),
            ("score_cut", [B], [A]),
            ("best_first", [B], [A, B]),
        ],
    )
    assert losses(report) == {(3, "graph"): 1, (1, "cut"): 1, (4, "cut"): 1}
    assert series(report) == [0.8, 0.6, 0.6, 0.6, 0.4, 0.4]
    assert series(report, view="alone") == [0.6, 0.2, 0.2, 0.6, 0.4, 0.4]


def test_hits_that_an_earlier_pass_took_are_gone(scored):
    first = [A + B[:2]]
    stages = [("layer_graph", first, None), ("best_first", first, first), ("layer_graph", [B], first)]
    report = scored(four_each(2), [*stages, ("best_first", [B], first)])
    assert losses(report) == {(1, "taken"): 1}
    assert series(report) == [0.5] * 4


def test_a_builder_that_adds_no_track_is_blamed(scored):
    stages = [("best_first", [A], [A]), ("layer_graph", [B], [A]), ("best_first", [B], [A])]
    assert losses(scored(four_each(2), stages)) == {(2, "split"): 1}


def test_refinement_recovers_rejects_and_merges(scored):
    edges = [A, B, C, D]
    report = scored(
        four_each(4),
        [
            ("layer_graph", edges, None),
            ("best_first", edges, [B, C, D]),
            ("idle", edges, [B, C, D]),
            ("refine", edges, [A, C + D]),
        ],
    )
    assert losses(report) == {(3, "rejected"): 1, (3, "merged"): 2}
    assert (series(report), series(report, view="alone")) == ([1, 1, 1, 0.25], [1, 0.75, 0.75, 0.25])


def test_perfect_matching_accounts_for_missing_and_wrong_hits(scored):
    stages = [("layer_graph", [A, B, C[:3]], None), ("best_first", [A, B], [A[:3], [*B, C[3]]])]
    report = scored(four_each(3), stages, Options(Choices(matching="perfect")))
    assert losses(report) == {(0, "graph"): 1, (1, "split"): 1, (1, "merged"): 1}


def test_kinds_thresholds_and_selection(scored):
    labels, nothing = np.delete(four_each(5), 4), [("layer_graph", [], None)]
    particles = {"radius": [5, 0, 0, 0, 0], "pt": [0.2, 0.2, 0.2, 0.95, 2], "eta": [3, 3, 3, -3, 0]}
    budget = scored(labels, nothing, **particles)["budget"]
    assert budget["losses_0"]["lost"] == {"all": 5, "displaced": 1, "short": 1, "soft": 1, "forward": 1, "other": 1}
    assert [budget[f"losses_{cut}"]["lost"]["all"] for cut in (0.9, 1)] == [2, 1]
    chosen = scored(labels, nothing, Options(Choices(max_radius=1, min_layers=4)), **particles)["budget"]
    assert list(chosen["losses_0"]["targets"].values()) == [3, 0, 0, 1, 1, 1]


def test_unlabelled_hits_leave_the_hard_figures_and_the_labelled_volumes(scored):
    stages = [("layer_graph", [A, B[1:]], None), ("best_first", [A], [A])]
    report = scored([*four_each(2), -1], stages, pt=[2, 0.5], volumes=[1, 1, 1, 2, 1, 1, 1, 2, 2])
    assert report["budget"]["steps"][0]["ceiling"] == {"eff_1": 1, "perfect_1": 1}
    assert "losses_0" not in report["budget"]
    assert losses(report["pixels"]) == {(0, "graph"): 1}


def test_losses_are_not_pinned_on_a_stage_after_one_without_a_dump(scored):
    stages = [("layer_graph", [A, B, C], None), ("sigmoid",), ("score_cut", [A, B], None), ("edge_limit",)]
    report = scored(four_each(3), [*stages, ("best_first",)], final=[A])
    assert losses(report) == {(2, "cut"): 1, (None, "not dumped"): 1}
    assert "--dump" in report["budget"]["notes"][-1]


def test_a_replay_tells_the_parts_apart_or_says_why_not(scored):
    def replay(position, graph):
        return {"windows": 11 - chains(A, B), "gate": graph.edge_index}

    def refuse(position, graph):
        raise ConfigError("the file is gone")

    stages = [("layer_graph", [A], None)]
    report = scored(four_each(3), stages, Options(replay=replay))
    assert (losses(report), report["budget"]["notes"]) == ({(0, "windows"): 1, (0, "gate"): 1}, [])
    report = scored(four_each(3), stages, Options(replay=refuse))
    assert losses(report) == {(0, "graph"): 2}
    assert "the file is gone" in report["budget"]["notes"][0]


def test_an_event_without_particles_has_no_ceiling(scored):
    report = scored([0, 0, 0], [("layer_graph", [[0, 1, 2]], None)])
    assert set(report["budget"]["steps"][0]["ceiling"].values()) == {None}
    assert losses(report) == {}


@pytest.mark.parametrize("edge_count", [0, 100, 300, 900])
def test_pieces_are_scipys_components(edge_count):
    edges = np.random.default_rng(edge_count).integers(400, size=(2, edge_count))
    labels = connected_components(coo_array((np.ones(edge_count), tuple(edges)), (400, 400)), directed=False)[1]
    assert np.array_equal(lowest_connected(400, edges), np.unique(labels, return_index=True)[1][labels])
