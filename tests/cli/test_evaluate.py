import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.io.run.dump import dump_folder, write_dump
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tracks.tables import write_tracks
from tests.evaluation.toy import toy_event, tracks_of


def add_event(folder, number, labels, *tracks, **settings):
    event, truth = toy_event(labels, number=number, **settings)
    write_event(folder / "events", event)
    write_truth(folder / "events", number, truth)
    if tracks:
        write_tracks(folder / f"out/event{number:09d}-tracks.csv", tracks_of(*tracks))


def add_dump(folder, number, stage, stage_type, edges, track_id=None):
    graph = Snapshot({"hit_id": np.arange(6)}, (), np.array(edges).T, track_id=track_id and np.array(track_id))
    path = dump_folder(folder / "out", number, stage, stage_type)
    write_dump(path, graph, event=number, stage=stage, stage_type=stage_type)


def evaluate(folder, *options, tracks="out"):
    return CliRunner().invoke(main, ["evaluate", str(folder / "events"), str(folder / tracks), *options])


def report(folder, *options, tracks="out"):
    result = evaluate(folder, "--json", *options, tracks=tracks)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def folder(tmp_path):
    """Four targets, of which one is displaced and lost, and one is found with a wrong hit."""
    add_event(tmp_path, 1, [1, 1, 1, 2, 2, 2], [0, 1, 2, 3], radius=[0, 20], pt=[2, 1.5])
    add_event(tmp_path, 2, [1, 1, 1, 2, 2, 2], [0, 1, 2], [3, 4, 5])
    return tmp_path


@pytest.mark.parametrize(
    ("options", "efficiency"),
    [
        ("", 0.75),
        ("--primaries", 1),
        ("--max-radius 30", 0.75),
        ("--min-pt 1.7", 1),
        ("--max-eta 0.1", None),
        ("--min-layers 4", None),
        ("--min-hits 4", None),
        ("--match perfect", 0.5),
        ("--match-fraction 0.8", 0.5),
        ("--min-track-hits 4", 0.25),
        ("--min-track-hits 1", 0.75),
    ],
)
def test_options(folder, options, efficiency):
    assert report(folder, *options.split())["eff_1"] == efficiency
    assert evaluate(folder, *options.split()).exit_code == 0


def test_one_tracks_file_is_scored_against_its_own_event(folder):
    result = report(folder, tracks="out/event000000001-tracks.csv")
    assert (result["events"], result["eff_1"]) == (1, 0.5)


def test_the_tables_keep_names_as_text(folder):
    add_dump(folder, 1, 0, "[/bold]mine", [(0, 1)])
    lines = evaluate(folder, "--field", "3").stdout.splitlines()
    assert any(line.split()[:1] == ["eff_1"] and line.split()[-3:] == ["0.7500", "0.2165", "4"] for line in lines)
    assert any("00 [/bold]mine" in line for line in lines)
    assert any("3.00 T (as given)" in line for line in lines)


def test_stages_are_pooled_over_events_and_need_no_tracks(tmp_path):
    for number in (1, 2):
        add_event(tmp_path, number, [1, 1, 1, 2, 2, 2])
        add_dump(tmp_path, number, 0, "layer_graph", [(0, 1), (1, 2), (3, 4), (2, 3)])
        add_dump(tmp_path, number, 3, "score_cut", [(0, 1), (1, 2)][:number])
    stages = [(s["stage"], s["type"], s["edges"], s["efficiency"], s["purity"]) for s in report(tmp_path)["stages"]]
    assert stages == [(0, "layer_graph", 8, 0.75, 0.75), (3, "score_cut", 3, 0.375, 1)]
    assert "03 score_cut" in evaluate(tmp_path).stdout
    assert evaluate(tmp_path, "--no-dumps").exit_code == 2


def test_moving_hits_between_tracks_changes_no_edge_figure(tmp_path):
    add_event(tmp_path, 1, [1, 1, 1, 2, 2, 2])
    add_dump(tmp_path, 1, 0, "best_first", [(3, 4), (4, 5)], track_id=[1, 1, 1, 2, 2, 2])
    add_dump(tmp_path, 1, 1, "refine_tracks", [(3, 4), (4, 5)], track_id=[0, 0, 0, 1, 1, 1])
    assert [(stage["hits"], stage["efficiency"]) for stage in report(tmp_path)["stages"]] == [(3, 1), (3, 1)]


def test_the_fully_labelled_volumes_are_found(tmp_path):
    add_event(tmp_path, 1, [1, 1, 1, -1, -1, 0], [0, 1, 2, 3], [3, 4, 5], volumes=[4, 4, 5, 6, 6, 6])
    result = report(tmp_path)
    assert (result["eff_1"], result["perfect_1"], "fake" in result) == (1, 0, False)
    assert [result["pixels"][key] for key in ("volumes", "perfect_1", "fake", "tracks")] == [[4, 5], 1, 0, 1]
    assert report(tmp_path, "--volumes", "4")["pixels"]["tracks"] == 0
    assert "volumes 4, 5" in evaluate(tmp_path).stdout


def test_no_volume_is_fully_labelled(tmp_path):
    add_event(tmp_path, 1, [1, 1, 1, -1], [0, 1, 2])
    assert report(tmp_path)["pixels"] is None
    assert "No volume is fully labelled" in evaluate(tmp_path).stdout


@pytest.mark.parametrize(("tracks", "cause"), [((), "missing"), (([70, 71, 72],), "another event's")])
def test_an_event_that_cannot_be_scored_is_named_and_the_others_are_scored(folder, tracks, cause):
    add_event(folder, 3, [1, 1, 1], *tracks)
    result = evaluate(folder, "--json")
    assert (result.exit_code, json.loads(result.stdout)["eff_1"]) == (1, 0.75)
    assert "event000000003-tracks.csv" in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("tracks", "options", "cause"),
    [
        ("absent", "", "no such file"),
        ("events", "", "no tracks"),
        ("out", "--min-pt nan", "not a number"),
        ("out", "--volumes pixels", "such as 7,8,9"),
        ("out", "--volumes 99", "no hits in [99]"),
        ("out", "--primaries --max-radius 2", "pass one"),
    ],
)
def test_bad_usage(folder, tracks, options, cause):
    result = evaluate(folder, *options.split(), tracks=tracks)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_events_and_tracks_in_the_wrong_order(folder):
    for stage, stage_type in enumerate(("layer_graph", "score_cut")):
        add_dump(folder, 1, stage, stage_type, [(0, 1)])
    result = CliRunner().invoke(main, ["evaluate", str(folder / "out"), str(folder / "events")])
    assert (result.exit_code, "not a run's tracks or dumps" in result.stderr) == (2, True)


def test_evaluating_imports_no_torch(folder):
    code = "import sys; from gnnpipe.cli import main; main(standalone_mode=False); print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "evaluate", folder / "events", folder / "out"]
    assert subprocess.check_output(command).endswith(b"False\n")


def test_the_budget_is_pooled_over_events_and_printed(folder):
    add_dump(folder, 1, 0, "layer_graph", [(0, 1), (1, 2)])
    add_dump(folder, 2, 0, "layer_graph", [(0, 1), (1, 2), (3, 4), (4, 5)])
    rows = [line.split() for line in evaluate(folder, "--no-replay").stdout.splitlines()]
    assert ["00", "layer_graph", *["0.7500"] * 4, "-", "0.7500"] in rows
    assert ["00", "graph", "1", "1", "0", "0", "0", "0"] in rows
    assert ["of", "targets", "4", "1", "3", "0", "0", "0"] in rows


def test_plots_are_written(folder):
    report(folder, "--plots", str(folder / "new/plots"))
    assert (folder / "new/plots/efficiency.png").read_bytes().startswith(b"\x89PNG")


def test_plots_without_matplotlib_or_a_folder(folder, monkeypatch):
    result = evaluate(folder, "--plots", str(folder / "out/event000000001-tracks.csv/plots"))
    assert (result.exit_code, "cannot write" in result.stderr) == (2, True)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = evaluate(folder, "--plots", str(folder / "plots"))
    assert (result.exit_code, result.stdout, ".[plots]" in result.stderr) == (2, "", True)
