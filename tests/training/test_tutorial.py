"""The tutorial's commands on the real ColliderML sample, with a smaller network and no refiner."""

import json

from gnnpipe import load_config, save_config
from tests.training.test_train import gnnpipe

SMALL = {"width": 16, "rounds": 2, "max_steps": 100, "batch_edges": 3000, "max_triplets": 4}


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
