"""The tutorial's commands, with shorter trainings."""

import json
from itertools import takewhile

from gnnpipe import load_config, save_config
from tests.shipped.test_manual import commands_in
from tests.training.test_auto import QUICK
from tests.training.test_train import gnnpipe

SMALL = {"width": 16, "rounds": 2, "max_steps": 100, "batch_edges": 3000, "max_triplets": 4}


def test_the_telescope_needs_no_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _, *arguments in takewhile(lambda words: "colliderml" not in words, commands_in("docs/tutorial.md")):
        gnnpipe(*arguments, *(QUICK if arguments[0] == "train" else ()))
    figures = json.loads(gnnpipe("evaluate", "test", "out", "--matching", "lhcb", "--json").stdout)
    assert figures["all"] > 0.985
    assert figures["ghosts"] < 0.01
    assert (tmp_path / "out/report.html").is_file()


def test_a_second_detector_is_learned_from_eight_events(shared, tmp_path):
    events, recipe, trained, out = (
        shared / "data/colliderml",
        *(tmp_path / name for name in ("small.yaml", "odd", "out")),
    )
    config = load_config("colliderml", ["train.augment=1", *(f"stages.gnn.train.{k}={v}" for k, v in SMALL.items())])
    save_config(config.model_copy(update={"stages": config.stages[:5]}), recipe)
    gnnpipe("train", recipe, "--input", events, "--events", "0-7", "--output", trained)

    ran = gnnpipe("run", trained / "config.yaml", "--input", events, "--events", "8-9", "--output", out)
    assert "DOES NOT FIT" not in ran.stderr
    ours, acts = (
        json.loads(gnnpipe("evaluate", events, tracks, "--events", "8-9", "--json").stdout) for tracks in (out, events)
    )
    assert ours["targets_1"] == acts["targets_1"] == 138
    assert ours["eff_1"] > acts["eff_1"] > 0.69
    assert ours["fake"] < 0.15
