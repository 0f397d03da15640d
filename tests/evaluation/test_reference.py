"""Agreement with the reference scorer, which shares no code with ours."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.evaluation.evaluate import evaluate
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.tables.csv import write_table
from tests.evaluation.toy import toy_event


def write_flawed_tracks(folder, source, random):
    """The true tracks, with some merged, some split, and hits lost, swapped and shared; in any order."""
    _, truth = source.read(with_cells=False)
    particle = np.unique(truth.particle_id, return_inverse=True)[1]
    fate = random.random(particle.max() + 1)[particle]
    chance = random.random((3, len(particle)))
    track = 2 * np.where(fate < 0.1, particle + 1, particle) + ((fate > 0.8) & (chance[0] < 0.5)) + 2
    track = np.where(chance[1] < 0.05, random.permutation(track), track)
    track[(chance[1] > 0.95) | ((truth.particle_id <= 0) & (chance[1] > 0.05))] = -1
    shared_hits = np.column_stack([truth.hit_id, random.permutation(track)])[chance[2] < 0.05]
    rows = random.permutation(np.unique(np.vstack([np.column_stack([truth.hit_id, track]), shared_hits]), axis=0))
    write_table(folder / f"{source.name}-tracks.csv", {"hit_id": rows[:, 0], "track_id": rows[:, 1]})


def assert_agree(ours, reference):
    for key, value in reference.items():
        if isinstance(value, dict):
            assert_agree(ours[key], value)
        else:
            assert ours[key] == pytest.approx(value, abs=1e-4), key


def compare(shared, events, tracks):
    random = np.random.default_rng(5)
    for source in find_labelled(events):
        write_flawed_tracks(tracks, source, random)
    ours = evaluate(events, tracks)
    assert_agree(ours, runpy.run_path(str(shared / "tools/score.py"))["score"](events, tracks))
    assert 0.5 < ours["eff_1"] < 0.99
    return ours


def test_a_partly_labelled_event(shared, tmp_path):
    report = compare(shared, shared / "data/trackml/full", tmp_path)
    assert report["pixels"]["volumes"] == [7, 8, 9]
    assert not {"eff_0", "fake", "score"} & set(report)


def test_a_fully_labelled_event(shared, tmp_path):
    assert "pixels" not in compare(shared, shared / "data/trackml/pixels", tmp_path)


def test_pooled_events_with_and_without_weights(shared, tmp_path):
    random = np.random.default_rng(6)
    for number, count in enumerate((30, 100, 60)):
        labels = np.repeat(np.arange(count + 1), random.integers(1, 25, count + 1))
        layers = random.integers(8, size=len(labels))
        kinematics = {"pt": random.exponential(1, count), "eta": random.uniform(-5, 5, count)}
        event, truth = toy_event(labels, layers=layers, number=number, **kinematics)
        extras = [{}, {"weight": random.random(len(labels))}, {"true_z": random.integers(9, size=len(labels)) * 1.0}]
        write_event(tmp_path, event)
        write_truth(tmp_path, number, replace(truth, **extras[number]))
    assert compare(shared, tmp_path, tmp_path)["events"] == 3
