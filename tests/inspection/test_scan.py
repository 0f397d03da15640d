import shutil

import pytest

from gnnpipe.errors import ConfigError
from gnnpipe.inspection.scan_values import parse_values
from gnnpipe.stages.select import Sigmoid
from tests.inspection.small_run import contents, gnnpipe, report


def scan(run, *words):
    return report("scan", run, *words, "--device", "cpu")


def test_each_point_is_what_a_run_would_give_and_no_earlier_stage_runs(runs, monkeypatch):
    monkeypatch.setattr(Sigmoid, "__call__", None)
    before = contents(runs / "dumped")
    points = scan(runs / "dumped", "cut[b]", "0.1,0.5,0.85,1", "--truth", runs / "events")["points"]
    assert [(point["edges"], point["is_run_value"]) for point in points] == [
        (13, False),
        (12, True),
        (9, False),
        (0, False),
    ]
    for point, run in zip(points[1:], ("dumped", "tight"), strict=False):
        expected = report("evaluate", runs / "events", runs / run)
        assert all(point[key] == expected[key] for key in ("eff_0", "fake", "score", "tracks"))
    assert (points[-1]["eff_0"], points[-1]["fake"]) == (0, None)
    assert contents(runs / "dumped") == before


@pytest.mark.parametrize(
    "words",
    [
        ["limit", 3, 12],
        ["stages.2.max_edges=3,12"],
        ["--stage", "edge_limit", "--range", "3:12:2"],
        ["--set", "2=3,1.2e1"],
    ],
)
def test_spellings_and_no_truth(runs, words):
    points = scan(runs / "dumped", *words)["points"]
    assert [(point["value"], point["edges"], point["tracks"]) for point in points] == [(3, 3, 1), (12, 12, 3)]
    assert "eff_0" not in points[0]


def test_by_default_the_last_cut_from_the_nearest_graph(runs):
    found = scan(runs / "plain")
    assert (found["stage"]["position"], found["first_stage"]) == (1, 0)
    assert [point["edges"] for point in found["points"] if point["is_run_value"]] == [12]


def test_earlier_models_are_not_needed_but_dumps_are(folder):
    (folder / "windows.npz").unlink()
    points = scan(folder / "out", "connected_components.min_hits", "3,4")["points"]
    assert [point["eff_0"] for point in points] == pytest.approx([1 / 3, 0], abs=1e-6)
    shutil.rmtree(folder / "out/dump")
    assert "--dump" in gnnpipe("scan", folder / "out", "1.min_hits", 3, status=2).stderr


@pytest.mark.parametrize(
    ("words", "values"),
    [(["0.1:0.3:3"], ["0.1", "0.2", "0.3"]), (["0.1:0.35:0.1"], ["0.1", "0.2", "0.3"]), (["-1, 2", "2"], ["-1", "2"])],
)
def test_values(words, values):
    assert parse_values(words, is_whole=False, logarithmic=False) == values
    assert parse_values(["1e3:1e5:3"], is_whole=True, logarithmic=True) == ["1000", "10000", "100000"]
    assert parse_values(["1000:3000:1000"], is_whole=True, logarithmic=False) == ["1000", "2000", "3000"]


@pytest.mark.parametrize("word", ["a:b", "0:1:0", "0:1:1e9", "0:1:1e-9", "0:1e4:2.5", "0:inf", "0:1:2:3", "1:"])
def test_bad_ranges(word):
    with pytest.raises(ConfigError, match="not a range"):
        parse_values([word], is_whole=False, logarithmic=False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nope"], "no stage 'nope'"),
        (["1", "0.5,2"], "not a probability"),
        (["3"], "3.min_hits"),
        (["--jsn"], "No such option"),
    ],
)
def test_bad_usage(runs, words, cause):
    assert cause in gnnpipe("scan", runs / "dumped", *words, status=2).stderr
