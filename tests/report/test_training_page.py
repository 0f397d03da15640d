"""`gnnpipe report` on a training's folder."""

import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.report.training_page import training_page

HISTORY = """stage,step,loss,held_out_loss,auc,purity
<b>gnn,1,0.9,,,
<b>gnn,2,0.7,0.6,0.91,0.4
<b>gnn,3,0.1,,,
<b>gnn,3,0.5,0.3,0.97,0.8
<b>gnn,4,0.4,0.35,0.96,0.7
embedding,1,200,,,
embedding,2,0.5,,,
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY)
    (tmp_path / "config.yaml").write_text("stages: []")
    return tmp_path


def report(*arguments, status=0):
    result = CliRunner().invoke(main, ["report", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result.output


def curves(page):
    return {
        (chart.name, series.label): [(point.middle, point.value) for point in series.points]
        for chart in page.charts
        for series in chart.series
    }


def test_each_network_has_its_curves_and_a_repeated_step_counts_once(folder):
    page = training_page(folder)
    assert curves(page) == {
        ("loss-00", "training"): [(1, 0.9), (2, 0.7), (3, 0.5), (4, 0.4)],
        ("loss-00", "held out"): [(2, 0.6), (3, 0.3), (4, 0.35)],
        ("auc-00", "held out"): [(2, 0.91), (3, 0.97), (4, 0.96)],
        ("purity-00", "held out"): [(2, 0.4), (3, 0.8), (4, 0.7)],
        ("loss-01", "training"): [(1, 200), (2, 0.5)],
    }
    assert [cell.text for cell in page.sections[0].iter("td")][:6] == ["<b>gnn", "4", "0.3", "3", "0.9700", "0.8000"]
    assert (page.charts[0].y.log, page.charts[-1].y.log, page.warnings) == (False, True, [])


def test_the_command_writes_the_page_and_its_figures(folder):
    assert "Wrote 4 figures" in report(folder, "--format", "svg")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert ("Loss of &lt;b&gt;gnn" in page, "<b>gnn" in page) == (True, False)


def test_a_running_training_is_shown_without_its_half_written_line(folder):
    (folder / "config.yaml").unlink()
    (folder / "history.csv").write_text(HISTORY + "embedding,3,nan,,,\nembedding,4,0.")
    page = training_page(folder)
    assert [each[:7] for each in page.warnings] == ["Line 9 ", "Line 10", "The tra"]
    assert curves(page)["loss-01", "training"] == [(1, 200), (2, 0.5)]


def test_a_long_curve_is_averaged_and_says_so(folder):
    (folder / "history.csv").write_text("stage,step,loss\n" + "".join(f"a,{step},{step % 2}\n" for step in range(3000)))
    assert curves(training_page(folder))["loss-00", "training, mean of 10 values"][:2] == [(4.5, 0.5), (14.5, 0.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "older gnnpipe"), (b"a,b\n1,2\n", "no column stage"), (b"\xff\xfe\0", "cannot be read")],
)
def test_a_history_that_cannot_be_drawn_is_refused(tmp_path, content, message):
    (tmp_path / "training.json").write_text("{}")
    if content:
        (tmp_path / "history.csv").write_bytes(content)
    assert message in report(tmp_path, status=2)
