"""The tables of tracks and particles, and their agreement with the figures, the loss budget and `explain`."""

from collections import Counter

import pandas as pd
import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.errors import EventError
from gnnpipe.inspection.scoring import evaluate
from tests.cli.test_evaluate import add_event
from tests.inspection.conftest import folder, runs  # noqa: F401 (fixtures)
from tests.inspection.small_run import gnnpipe, report


def test_each_track_and_particle_has_its_row(tmp_path):
    labels = [1] * 4 + [2] * 6 + [3] * 3 + [0] * 2
    add_event(tmp_path, 4, labels, [0, 1, 2, 3, 13], [4, 5, 6], [10, 7, 14], [11, 12], [0, 1, 2])
    gnnpipe("evaluate", tmp_path / "events", tmp_path / "out", "--tables", tmp_path / "tables")
    tracks, particles = (pd.read_parquet(tmp_path / f"tables/{name}.parquet") for name in ("tracks", "particles"))
    assert tracks.verdict.tolist() == ["matched", "fragment", "fake", "short", "matched"]
    assert tracks.particle_id.fillna(-1).tolist() == [1, 2, -1, 3, 1]
    assert tracks.purity.tolist() == pytest.approx([0.8, 1, 1 / 3, 1, 1])
    assert (tracks.track_id[tracks.duplicate].tolist(), set(tracks.event_id)) == ([5], {4})
    assert (particles.found.tolist(), particles.track_id.fillna(0).tolist()) == ([True, False, False], [1, 0, 0])
    scored = evaluate(tmp_path / "events", tmp_path / "out")
    pd.testing.assert_frame_equal(scored.particles.to_pandas(), particles)
    assert (scored.figures["fake"], scored.particles.schema.field("pt").metadata) == (0.25, {b"unit": b"GeV"})


def test_python_does_not_pass_over_an_event_that_failed(tmp_path):
    add_event(tmp_path, 1, [1, 1, 1], [0, 1, 2])
    add_event(tmp_path, 2, [1, 1, 1])
    with pytest.raises(EventError, match="event000000002"):
        evaluate(tmp_path / "events", tmp_path / "out")
    assert evaluate(tmp_path / "events", tmp_path / "out", events=1).figures["eff_0"] == 1


def test_the_tables_are_written_even_if_nobody_reads_the_figures(tmp_path, monkeypatch):
    def closed_pipe(evaluation):
        raise BrokenPipeError

    add_event(tmp_path, 1, [1, 1, 1], [0, 1, 2])
    monkeypatch.setattr("gnnpipe.evaluation.text.render", closed_pipe)
    CliRunner().invoke(main, list(map(str, ["evaluate", tmp_path / "events", tmp_path / "out", "--tables", tmp_path])))
    assert pd.read_parquet(tmp_path / "tracks.parquet").verdict.tolist() == ["matched"]


def test_a_samples_own_particles_are_not_overwritten(tmp_path):
    add_event(tmp_path, 1, [1, 1, 1], [0, 1, 2])
    words = ["evaluate", tmp_path / "events", tmp_path / "out", "--tables"]
    for _ in range(2):
        gnnpipe(*words, tmp_path / "tables")
    pd.DataFrame({"particle_id": [1]}).to_parquet(tmp_path / "particles.parquet")
    assert "not a table of an evaluation" in gnnpipe(*words, tmp_path, status=2).stderr
    assert list(pd.read_parquet(tmp_path / "particles.parquet")) == ["particle_id"]


def agreed_losses(events, out):
    """Check that the table, the budget and `explain` lose each target at the same stage, for the same cause."""
    scored = evaluate(events, out)
    table = {row["particle_id"]: row for row in scored.particles.to_pylist() if row["is_target"]}
    for particle, row in table.items():
        loss = report("explain", out, "--particle", particle, "--truth", events)["lost_at"]
        assert ((loss["stage"]["position"], loss["cause"]) if loss else (None, None)) == (
            row["lost_stage"],
            row["lost_cause"],
        )
    counts = Counter((row["lost_stage"], row["lost_cause"]) for row in table.values() if not row["found"])
    budget = scored.figures["budget"]["losses_0"]
    assert {(place["stage"], place["cause"]): place["lost"]["all"] for place in budget["places"]} == counts
    totals = Counter(stage for stage, _ in counts.elements())
    assert [(stage["stage"], stage["lost"]["all"]) for stage in budget["stages"]] == sorted(totals.items())
    return counts


def test_agreement_on_cuts_and_on_a_graph_that_was_given(runs, tmp_path):  # noqa: F811
    assert agreed_losses(runs / "events", runs / "dumped") == {(1, "cut"): 1, (2, "limit"): 1}
    (tmp_path / "cc.yaml").write_text("stages: [{type: connected_components, min_hits: 5}]")
    graph = runs / "dumped/dump/event000000007/01-score_cut"
    (tmp_path / "graph").mkdir()
    for name in ("edge_index", "node_features", "hit_id"):
        (tmp_path / f"graph/{name}.npy").write_bytes((graph / f"{name}.npy").read_bytes())
    (tmp_path / "graph/meta.json").write_text('{"event": 7}')
    gnnpipe("run", tmp_path / "cc.yaml", "--input", tmp_path / "graph", "--output", tmp_path / "out", "--dump")
    assert agreed_losses(runs / "events", tmp_path / "out") == {(-1, "input"): 1, (0, "split"): 2}


def test_agreement_over_two_passes(folder):  # noqa: F811
    first = "{type: layer_graph, windows: windows.npz}, {type: connected_components}"
    (folder / "two.yaml").write_text(f"stages: [{first}, {first.replace('.npz', '.npz, hits: unused')}]")
    gnnpipe("run", folder / "two.yaml", "--input", folder / "events", "--output", folder / "two", "--dump")
    assert agreed_losses(folder / "events", folder / "two") == {(2, "windows"): 1, (2, "gate"): 1}
