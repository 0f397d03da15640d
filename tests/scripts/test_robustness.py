import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.graph.hits import shape_columns
from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.simulation import detector

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with a small pipeline for the pixel barrel."""
    work = tmp_path_factory.mktemp("robustness")
    stages = [
        {"type": "layer_graph", "windows": "windows.npz", "train": {"min_pt": 0.5}},
        {"type": "connected_components"},
    ]
    (work / "recipe.yaml").write_text(yaml.safe_dump({"device": "cpu", "train": {"volumes": [8]}, "stages": stages}))
    arguments = ["train", work / "recipe.yaml", "--input", CHECKOUT / "data/demo", "--output", work / "model"]
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    return work


@pytest.fixture(scope="module")
def robustness(work):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detector, "Detector", functools.cache(detector.Detector))
        command = runpy.run_path(str(CHECKOUT / "scripts/robustness.py"))["main"]
    return lambda *more, config=work / "model/config.yaml": CliRunner().invoke(
        command, [str(config), str(work), "--events=1", "--particles=300", *more]
    )


@pytest.fixture(scope="module")
def table(robustness):
    result = robustness()
    assert result.exit_code == 0, result.output
    return result.stdout


def test_each_variant_is_what_it_says(work, table):
    made = {folder.parent.name: find_labelled(folder)[0].read() for folder in work.glob("seed*/*/events")}
    (event, truth), hits = made["nominal"], {name: len(event) for name, (event, _) in made.items()}
    assert set(event.hits["volume_id"]) == {8}
    assert [hits["half-pile-up"], hits["double-pile-up"]] == pytest.approx([len(event) / 2, 2 * len(event)], rel=0.2)
    assert hits["dead-modules"] / len(event) == pytest.approx(0.95, abs=0.025)
    noisy = made["double-noise"][1].particle_id
    assert (noisy > 0).sum() == (truth.particle_id > 0).sum()
    assert (noisy == 0).sum() == pytest.approx(2 * (truth.particle_id == 0).sum(), rel=0.35)
    assert np.median(np.abs(made["narrow-beam"][1].particles.vertex[:300, 2])) < 12
    assert not shape_columns(made["no-cells"][0])

    turned = made["rotated"][0]
    before, after = (each.hits["x"] + 1j * each.hits["y"] for each in (event, turned))
    np.testing.assert_allclose(after, before * np.exp(1j), atol=1e-3)
    np.testing.assert_array_equal(shape_columns(turned)["size_v"], shape_columns(event)["size_v"])


def test_the_table_has_a_row_for_each_variant(table):
    header, _, *lines = (line.strip("| ").split(" | ") for line in table.splitlines())
    rows = {line[0]: dict(zip(header, line, strict=True)) for line in lines}
    efficiency = float(rows["nominal"]["eff_0"])
    assert (len(rows), efficiency > 0.2) == (8, True)
    assert float(rows["rotated in φ by 1 rad"]["eff_0"]) == pytest.approx(efficiency, abs=0.02)


def test_a_second_run_makes_only_what_is_missing(work, robustness, table):
    next(work.glob("seed*/rotated/tracks/*-tracks.csv")).unlink()
    before = {file: file.stat().st_mtime_ns for file in work.glob("seed*/*/*/*.csv")}
    assert robustness().stdout == table
    assert {file: file.stat().st_mtime_ns for file in before} == before


def test_another_pipeline_needs_overwrite(work, robustness, table):
    other = work / "model/other.yaml"
    other.write_text((work / "model/config.yaml").read_text().replace("min_hits: 3", "min_hits: 4"))
    refused = robustness("--variant=nominal", config=other)
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (2, True)
    assert robustness("--variant=nominal", "--overwrite", config=other).stdout.splitlines()[2] not in table
    robustness("--variant=nominal", "--overwrite")
