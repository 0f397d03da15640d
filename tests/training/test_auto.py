"""`gnnpipe train auto` on small samples of several detectors."""

import json
from dataclasses import replace

import numpy as np
import pandas
import pytest

from gnnpipe import ConfigError, load_config
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.auto import auto_config, given_settings
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Silent
from tests.training.barrel import barrel_event, write_barrel
from tests.training.test_train import gnnpipe

QUICK = ("--set", "stages.gnn.train.max_steps=120", "--set", "stages.fit.train.steps=60")


def telescope(folder, *options):
    gnnpipe("simulate", folder, "--detector", "telescope", "--particles", 60, *options)
    return folder


def chosen(events, *overrides):
    """The config that `auto` writes, and what it says."""
    lines, reporter = [], Silent()
    reporter.say = lines.append
    return auto_config(events, given_settings("auto", overrides), reporter), "\n".join(lines)


def types_of(config):
    return [stage["type"] for stage in config["stages"]]


def test_a_dipole_along_x_without_layer_numbers_is_learned(tmp_path):
    shape = ("--axis", "x", "--dipole", 0.5, "--planes", 6, "--spacing", 150)
    for name, seed in (("train", 1), ("test", 2)):
        hits = telescope(tmp_path / name, *shape, "--events", 10, "--seed", seed) / "hits.parquet"
        pandas.read_parquet(hits).drop(columns="layer_id").to_parquet(hits)
    said = gnnpipe("train", "auto", "--input", tmp_path / "train", "--output", tmp_path / "model", *QUICK).stderr
    for finding in ("6 planes, which the particles cross along +x", "Field: (0, 0.", "without layer", "found 6 layers"):
        assert finding in said

    config = (tmp_path / "model").rename(tmp_path / "moved") / "config.yaml"
    gnnpipe("run", config, "--input", tmp_path / "test", "--output", tmp_path / "out")
    figures = json.loads(gnnpipe("evaluate", tmp_path / "test", tmp_path / "out", "--json").stdout)
    assert (figures["eff_0"], figures["fake"]) == pytest.approx((1, 0), abs=0.02)
    fits = pandas.read_csv(tmp_path / "out/event000000000-parameters.csv")
    assert fits.p.between(1.8, 22).mean() > 0.95


def test_collisions_between_planes_get_two_passes_and_use_what_the_hits_have(shared):
    plain, said = chosen(shared / "data/velo/train", "events=0-9")
    timed, _ = chosen(shared / "data/velo/timed-train", "events=0-1")
    assert "52 planes along z, with collisions between them" in said
    assert types_of(plain).count("layer_graph") == 2
    assert "share_cut" in plain["stages"][4]
    assert [config["stages"][0]["train"].get("time", False) for config in (plain, timed)] == [False, True]


def test_a_barrel_gets_its_own_field_and_beam(tmp_path):
    def shifted(event, truth):
        return replace(event, hits=event.hits | {"x": event.hits["x"] - 2}), truth

    config, said = chosen(write_barrel(tmp_path, range(8), shifted))
    assert "a barrel around the z axis" in said
    assert types_of(config)[-2:] == ["refine_tracks", "fit_tracks"]
    assert (*config["beam"], config["stages"][-1]["field"]) == pytest.approx((-2, 0, 2), abs=0.1)


def test_a_field_is_not_measured_with_momenta_that_assume_one(tmp_path):
    tables = [
        pandas.DataFrame(event.hits).assign(
            event_id=event.number,
            particle_id=truth.particle_id,
            charge=np.append(0, truth.particles.charge)[truth.particle_id],
        )
        for event, truth in map(barrel_event, range(3))
    ]
    pandas.concat(tables).to_parquet(tmp_path / "hits.parquet")
    assert "Field: unknown" in chosen(tmp_path)[1]
    assert "Field: as given" in chosen(tmp_path, "field=4")[1]
    source = find_labelled(tmp_path)[0]
    assert not np.isfinite(Example.read(source, None, False, ExecutionContext("cpu")).fields).any()


def test_more_events_are_asked_for_only_when_they_would_help(tmp_path):
    with pytest.raises(ConfigError, match=r"only \d+ particles .* train on more events"):
        chosen(telescope(tmp_path / "few", "--events", 1))

    def unlabelled(event, truth):
        return event, replace(truth, particle_id=np.zeros_like(truth.particle_id))

    with pytest.raises(ConfigError, match=r"nothing to learn; check its particle ids$"):
        chosen(write_barrel(tmp_path / "noise", range(2), unlabelled))


def test_auto_can_be_submitted_for_training_but_not_run(tmp_path):
    events = telescope(tmp_path / "events", "--events", 1)
    script = gnnpipe("submit", "auto", "--train", "--input", events, "--output", tmp_path / "model", "--dry-run").stdout
    assert "train auto --input" in script
    with pytest.raises(ConfigError, match="auto is for `gnnpipe train`"):
        load_config("auto")
