"""LHCb's matching rule, planar detectors, and hits that several particles or tracks share."""

import runpy

import numpy as np
import pandas as pd
import pytest

from gnnpipe.evaluation.criteria import Matching
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.evaluation.evaluate import Options, evaluate
from gnnpipe.evaluation.targets import Choices
from gnnpipe.frame import Frame
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.run.dump import dump_folder, write_dump
from gnnpipe.io.snapshot import Snapshot
from tests.inspection.small_run import gnnpipe, report

LHCB = Options(Choices(matching="lhcb"))


def write_sample(folder, hits, links, particles):
    (folder / "truth").mkdir(parents=True)
    for name, table in {"hits": hits, "truth/links": links, "truth/particles": particles}.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    return folder


def telescope(folder, muons=30, momenta=True):
    """Muons along z through six planes. Muon m has the hits 6(m - 1) to 6m - 1, and muon 2 also made hit 0."""
    random, muon, plane = np.random.default_rng(1), np.repeat(np.arange(muons), 6), np.tile(np.arange(6), muons)
    x, y = random.normal(0, 10, (2, muons))
    # The planes' numbers, and the hits' distances from the axis, are in no order along the beam.
    wobble = 0.01 * np.array([3, 1, 0, 2, 5, 4])[plane]
    hits = pd.DataFrame({"x": x[muon] + wobble, "y": y[muon], "z": 100.0 * plane + 100, "layer_id": plane * 5 % 6})
    hits = hits.rename_axis("hit_id").reset_index().assign(event_id=0)
    links = pd.DataFrame({"event_id": 0, "hit_id": [*hits.hit_id, 0], "particle_id": [*(muon + 1), 2]})
    particles = pd.DataFrame({"event_id": 0, "particle_id": np.arange(muons) + 1})
    if momenta:
        particles = particles.assign(px=0.0, py=0.0, pz=5.0, vx=x, vy=y, vz=0.0, q=1)
    return write_sample(folder, hits[hits.hit_id != 6], links[links.hit_id != 6], particles)


def write_flawed_tracks(folder, links, hits):
    """The true tracks, with some split, merged or cloned, and with hits lost, swapped and added."""
    random = np.random.default_rng(2)
    folder.mkdir()
    for event, own in links.groupby("event_id"):
        particle = np.unique(own.particle_id, return_inverse=True)[1]
        fate, chance = random.random(particle.max() + 1)[particle], random.random((2, len(own)))
        track = 2 * np.where(fate < 0.05, particle + 1, particle) + ((fate > 0.8) & (chance[0] < 0.5)) + 1
        any_hit = random.choice(hits.hit_id[hits.event_id == event], len(own))
        rows = pd.DataFrame({"hit_id": np.where(chance[1] < 0.1, any_hit, own.hit_id), "track_id": track})
        clones = rows[(fate > 0.4) & (fate < 0.45)].assign(track_id=lambda each: each.track_id + 10**6)
        pd.concat([rows, clones]).to_csv(folder / f"event{event:09d}-tracks.csv", index=False)


@pytest.mark.parametrize("name", ["test", "timed-test", "telescope"])
def test_the_figures_are_those_of_the_reference_scorer(shared, tmp_path, name):
    source = telescope(tmp_path / "whole", 200) if name == "telescope" else shared / "data/velo" / name
    tables = [pd.read_parquet(source / f"{part}.parquet") for part in ("hits", "truth/links", "truth/particles")]
    hits, links, particles = (table[table.event_id.isin(tables[0].event_id.unique()[:3])] for table in tables)
    sample = write_sample(tmp_path / "sample", hits, links, particles)
    write_flawed_tracks(tmp_path / "out", links, hits)
    ours = report("evaluate", sample, tmp_path / "out", "--matching", "lhcb")
    reference = runpy.run_path(str(shared / "tools/lhcb_score.py"))["score"](sample, tmp_path / "out")
    assert {key: ours[key] for key in reference} == pytest.approx(reference, abs=6e-5)
    assert all(0 < reference[key] < 1 for key in ("all", "ghosts", "clones"))


def test_exactly_seventy_percent_is_enough():
    assert Matching("lhcb", 0.7).matches(np.array([7, 14, 13]), np.array([10, 20, 19]), 99).tolist() == [1, 1, 0]


@pytest.mark.parametrize("momenta", [True, False])
def test_a_test_beam_has_targets(tmp_path, momenta):
    sample = telescope(tmp_path / "sample", momenta=momenta)
    pd.DataFrame({"hit_id": range(12, 18), "track_id": 1}).to_csv(tmp_path / "event000000000-tracks.csv", index=False)
    figures = evaluate(sample, tmp_path)
    assert (figures["targets_0"], figures["eff_0"], figures["warnings"]) == (30, round(1 / 30, 6), [])
    assert [entry["total"] for entry in figures["fake_vs_eta"]][-1] == 1
    (warning,) = evaluate(sample, tmp_path, Options(Choices(max_eta=4)))["warnings"]
    assert "last 30 particles fail the cut of |η| < 4" in warning
    assert ("does not give" in warning) != momenta


def test_true_edges_follow_the_beam_and_leave_a_shared_hit_for_both_particles(tmp_path):
    event, truth = find_labelled(telescope(tmp_path))[0].read()
    edges = event.hits["hit_id"][true_edges(event, truth, Frame("planes", flight="forward"))].T.tolist()
    assert edges[:10] == [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [0, 7], [7, 8], [8, 9], [9, 10], [10, 11]]


@pytest.fixture
def sharing(tmp_path):
    """A run that finds muons 1 and 2 exactly, with hit 0 on both tracks."""
    sample, hit_id = telescope(tmp_path / "sample"), np.array([0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11])
    edges = np.array([[0, 1, 2, 3, 4, 0, 6, 7, 8, 9], [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]])
    track_id, second = np.repeat([1, 2], [6, 5]), np.int32([2, *[0] * 10])
    graphs = {
        "layer_graph": Snapshot({"hit_id": hit_id}, (), edges),
        "best_first": Snapshot({"hit_id": hit_id, "shared_track_id": second}, (), edges, track_id=track_id),
    }
    for at, (kind, graph) in enumerate(graphs.items()):
        write_dump(dump_folder(tmp_path / "out", 0, at, kind), graph, event=0, stage=at, stage_type=kind)
    rows = pd.DataFrame({"hit_id": [*hit_id, 0], "track_id": [*track_id, 2]})
    rows.to_csv(tmp_path / "out/event000000000-tracks.csv", index=False)
    return sample, tmp_path / "out"


def test_a_shared_hit_counts_for_both_particles_and_both_tracks(sharing):
    figures = evaluate(*sharing, Options(Choices(matching="perfect")))
    two = round(2 / 30, 6)
    assert [figures[key] for key in ("eff_0", "fake", "hit_purity", "hit_efficiency")] == [two, 0, 1, 1]
    assert [step["alone"]["eff_0"] for step in figures["budget"]["steps"]] == [two, two]
    assert (figures["stages"][0]["purity"], figures["stages"][0]["efficiency"]) == (1, 1)
    assert figures["budget"]["losses_0"]["lost"]["other"] == 28


def test_explain_and_inspect_know_shared_hits(sharing):
    sample, out = sharing
    words = ["explain", out, "--truth", sample, "--no-replay"]
    for particle in (1, 2):
        story = report(*words, "--particle", particle)
        assert (story["outcome"], story["perfect"], story["hits"][0]["other_tracks"]) == ("found", True, [2])
        assert [edge["fates"][0]["reason"] for edge in story["edges"]] == [f"on track {particle}"] * 5
    assert report(*words, "--track", 2)["particles"][0] == {"particle": 2, "shared": 6, "hits": 6}
    assert "track 1, of 6 hits and track 2, of 6 hits" in gnnpipe(*words, "--hit", 0).stdout
    tracks = report("inspect", out / "event000000000-tracks.csv", "--truth", sample)
    assert (tracks["tracks"]["hits"], tracks["truth"]["eff_0"]) == (11, round(2 / 30, 6))
