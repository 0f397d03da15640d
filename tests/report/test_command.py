"""`gnnpipe report`, on whole, partial and damaged runs."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from gnnpipe import note
from gnnpipe.cli import main
from gnnpipe.io.readers.trackml import write_truth
from gnnpipe.report.findings import Request, gather
from gnnpipe.report.pictures import draw_chart, draw_event, draw_rates
from gnnpipe.report.run_page import run_page
from gnnpipe.truth import UNLABELLED
from tests.report.paper_run import paper_event
from tests.toy import BIG, toy_stages, write_bare_graph

WITHOUT_TRUTH = {"funnel", "timing", "tracks-hits"}
RATES = {"efficiency-pt", "efficiency-eta", "efficiency-radius", "fake-eta"}


def figures(page):
    return set(re.findall(r'<figure data-name="([\w-]+)"', page))


def has_display(page):
    return 'id="event-data"' in page


def test_the_page_is_one_file_that_refers_to_no_other(dumped):
    result = dumped.report()
    assert (result.stdout, result.stderr) == (f"Wrote {dumped.out / 'report.html'}\n", "")
    assert figures(dumped.page()) >= WITHOUT_TRUTH | RATES | {"scores-02", "losses-0gev"}
    assert not re.search(r'https?:|url\(|@import|(src|href)="(?!#|data:)', dumped.page())


def test_the_pages_commands_work_as_written_from_another_folder(paper, monkeypatch):
    def obey(start):
        command = html.unescape(
            re.search(f'(?:<code>|"explain": ")(gnnpipe {start} .*?)(?:</code>|")', page.read_text())[1]
        )
        result = CliRunner().invoke(main, shlex.split(command)[1:] + ["--particle", "2"] * (start == "explain"))
        assert result.exit_code == 0, result.output
        return result.output

    paper.run()
    page = paper.folder / "my page.html"
    assert "no dumps" in paper.report("--no-truth", "--event", 2, "-o", page.name, run=paper.out.name).stderr
    assert figures(page.read_text()) == WITHOUT_TRUTH
    monkeypatch.chdir(paper.events)
    obey("run")
    obey("report")
    assert figures(page.read_text()) >= RATES | {"scores-02", "losses-0gev"}
    assert "event000000002" in obey("explain")


@pytest.mark.parametrize("flags", [[], ["--dump"]])
def test_without_truth_it_shows_the_rest_and_truth_can_be_given(paper, flags):
    shutil.copytree(paper.events, "labelled")
    for path in paper.events.glob("*-truth.csv"):
        path.unlink()
    paper.run(*flags)
    assert "--truth" in paper.report().stderr
    assert (figures(paper.page()) - {"scores-02"}, has_display(paper.page())) == (WITHOUT_TRUTH, True)
    paper.report("--truth", "labelled")
    assert figures(paper.page()) >= RATES
    assert f"--event 1 --truth {Path('labelled').resolve()}" in paper.page()


def test_a_moved_run_whose_input_is_gone_is_shown_from_its_dumps(paper):
    paper.run("--dump")
    shutil.rmtree(paper.events)
    paper.out = paper.out.rename("<b>moved")
    paper.report()
    assert has_display(paper.page())
    assert "<b>moved" not in paper.page()
    shutil.rmtree(paper.out / "dump")
    assert "no event display" in paper.report().stderr
    assert figures(paper.page()) == WITHOUT_TRUTH


def test_only_the_runs_events_are_scored(paper):
    paper.run("--shard", "1/2")
    assert gather(paper.out, Request(max_edges=1)).evaluation.events == [2]
    assert "Warning" not in paper.report().stderr


def test_events_can_be_chosen(dumped, tmp_path):
    dumped.report("--events", "2-", "--event", "event000000003", "--no-truth", "--output", tmp_path / "chosen.html")
    page = (tmp_path / "chosen.html").read_text(encoding="utf-8")
    assert ("2 of the run's 3 events (2-3)" in page, '"name": "event000000003"' in page) == (True, True)
    assert not figures(page) & RATES


def test_failed_events_and_damaged_files_are_told_and_the_rest_is_shown(paper):
    (paper.events / "event000000002-hits.csv").write_text("<i>x</i>\n")
    paper.run("--dump", status=1)
    (paper.out / "dump/event000000003/02-sigmoid/scores.npy").write_bytes(b"")
    (paper.out / "summary.json").unlink()
    assert "scores.npy" in paper.report().stderr
    assert figures(paper.page()) >= WITHOUT_TRUTH | RATES
    assert ("Failed events: 1." in paper.page(), "<i>" in paper.page()) == (True, False)


def test_a_damaged_dump_costs_neither_the_efficiency_nor_the_other_stages(paper):
    paper.run("--dump", "--events", "1")
    (paper.out / "dump/event000000001/02-sigmoid/edge_index.npy").write_bytes(b"")
    findings = gather(paper.out, Request(max_edges=1))
    assert [scene.title[:2] for scene in findings.display.scenes] == ["hi", "0 ", "1 ", "re"]
    assert findings.evaluation.whole.rates["eff_0"].value == pytest.approx(2 / 3)
    assert findings.notes
    assert all("edge_index.npy" in note for note in findings.notes)


@pytest.mark.parametrize("choice", [["--dump-arrays", "scores"], ["--dump-stages", "sigmoid", "--dump-events", "2"]])
def test_dumps_of_chosen_arrays_or_stages_give_the_scores(paper, choice):
    paper.run(*choice)
    assert "Warning" not in paper.report().stderr
    assert figures(paper.page()) >= RATES | {"scores-02"}


def test_hits_that_do_not_fit_the_models_are_told_first(paper, monkeypatch):
    paper.with_hook(monkeypatch, lambda *_: note("unknown_layer_hits", 4, "on other layers"))
    paper.run()
    paper.report()
    assert "12 hits are on layers that the models were not trained on" in paper.page().partition("<nav>")[0]


def test_a_run_that_cut_every_edge(paper):
    (paper.folder / "bias.txt").write_text("-10")
    paper.run("--dump")
    paper.report()
    assert "9 of 9 targets lost" in paper.page()
    assert "There are no tracks." in paper.page()
    assert "Events without any track: 3." in paper.page()


def test_a_run_that_ends_in_a_graph(paper):
    paper.write_config(toy_stages()[:-1])
    paper.run()
    paper.report()
    assert (has_display(paper.page()), "The run made no tracks." in paper.page()) == (True, True)


def test_a_bare_graph_has_no_positions_to_display(paper):
    paper.write_config([{"type": "score_cut"}, {"type": "connected_components"}])
    paper.run("--input", write_bare_graph(paper.folder / "bare", [0.9, 0.9, 0.1, 0.9]), "--dump")
    assert "no x, y and z" in paper.report().stderr
    assert figures(paper.page()) == WITHOUT_TRUTH | {"scores-00"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--event", "7"], "has no event 7"),
        (["--events", "7-9"], "has only 1-3"),
        (["--truth", "nowhere"], "nowhere"),
        (["--output", "page.pdf"], "--figures"),
        (["--output", "{folder}/bias.txt"], "cannot write"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(dumped, arguments, message):
    assert message in dumped.report(*(each.format(folder=dumped.folder) for each in arguments), status=2).stderr


def test_a_folder_that_is_no_run_is_refused(dumped):
    assert "holds no run" in dumped.report(run=dumped.events, status=2).stderr


def test_figures_are_saved_as_png_and_pdf(dumped, tmp_path):
    dumped.report("--no-truth", "--figures", tmp_path, "--format", "png", "--format", "PDF", "-o", tmp_path / "page")
    names = WITHOUT_TRUTH | {"scores-02", "event"}
    assert {path.name for path in tmp_path.glob("*.*")} == {
        f"{name}.{kind}" for name in names for kind in ("png", "pdf")
    }
    assert all((tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF") for name in names)
    assert all(len(Image.open(tmp_path / f"{name}.png").getcolors()) > 10 for name in names)


def test_saved_figures_have_the_pages_points_and_tracks(dumped):
    findings = gather(dumped.out, Request(max_edges=100))
    (chart,) = (chart for chart in run_page(findings).charts if chart.name == "efficiency-pt")
    assert [line.get_ydata()[0] for line in draw_chart(chart).axes[0].lines if line.get_marker() == "o"] == [1, 0, 1]
    assert [panel.get_suptitle() for panel in draw_rates(findings.evaluation).subfigs][:1] == [chart.title]
    event = draw_event(findings.display)
    assert event.get_suptitle() == "event000000001, stage: 4 connected_components"
    assert "lost particles: 1" in [text.get_text() for text in event.legends[0].get_texts()]
    for axes in event.axes:
        assert [len(lines.get_segments()) for lines in axes.collections] == [2, 0, 1, 1]


def test_the_budget_says_which_events_it_covers_and_agrees_with_explain(paper):
    paper.run("--dump", "--dump-events", "2")
    paper.report()
    assert "covers only the 1 of the 3 scored events that have dumps: 2." in paper.page()
    particles = gather(paper.out, Request(max_edges=1)).display.particles
    told = CliRunner().invoke(main, ["explain", str(paper.out), "--event", "2", "--particle", "2", "--json"])
    loss = json.loads(told.stdout)["lost_at"]
    verdict = particles.verdicts[particles.verdict[particles.id.tolist().index(2)]]
    assert verdict.brief == f"{loss['cause']} at stage {loss['stage']['position']} (the_cut)"


def test_a_particle_with_incomplete_labels_is_not_shown_as_lost(paper):
    """The particle that the cut loses is the hard one here, and it is said to have left seven hits."""
    write_truth(paper.events, 1, paper_event(1, labels=(2, BIG, 3, UNLABELLED))[1])
    table = pd.read_csv(path := paper.events / "event000000001-particles.csv")
    table.assign(nhits=np.where(table.particle_id == BIG, 7, 3)).to_csv(path, index=False)
    paper.run("--dump", "--events", "1")
    display = gather(paper.out, Request(max_edges=1)).display
    assert display.particles.verdicts[display.particles.verdict[-1]].text.startswith("Not judged")
    assert {layer.role: layer.total for layer in display.scenes[-1].layers}["lost"] == 0
