"""`gnnpipe report A B`."""

import re

import pytest

from gnnpipe.io.tracks.tables import write_tracks
from gnnpipe.report.comparison_page import compared, comparison_page
from gnnpipe.report.pictures import draw_rates
from tests.evaluation.toy import tracks_of
from tests.toy import BIG


@pytest.fixture(scope="module")
def rival(dumped, tmp_path_factory):
    """Another program's tracks of two of the events. It finds all three particles, and no fake."""
    folder = tmp_path_factory.mktemp("rivals") / "<i>rival"
    lines = ([BIG + 10 * hit for hit in range(first, first + 3)] for first in (0, 3, 6))
    tracks = tracks_of(*lines)
    for number in (1, 2):
        write_tracks(folder / f"event{number:09d}-tracks.csv", tracks)
    return folder


def cells(section):
    return [[cell.text for cell in row] for row in section.iter("tr")]


def test_the_runs_share_one_table_and_one_set_of_plots(dumped, rival):
    page = comparison_page(compared([dumped.out, rival], None, None))
    rows = {row[0]: row[2:] for row in cells(page.sections[0])}
    assert (rows["figure"], rows["eff_0"]) == (["A", "B", "B − A"], ["0.6667", "1.0000", "+0.3333 ± 0.1925"])
    [chart] = (chart for chart in page.charts if chart.name == "efficiency-pt")
    values = {series.label: [point.value for point in series.points] for series in chart.series}
    assert values == {"A: out": [1, 0, 1], "B: <i>rival": [1, 1, 1]}
    assert chart.series[0].points[0].middle < chart.series[1].points[0].middle
    assert [row[:2] for row in cells(page.sections[2])[1:]] == [["1", "2"], ["2", "2"]]


def test_the_command_takes_the_truth_from_the_run_and_leaves_its_own_report(dumped, rival):
    result = dumped.report(dumped.out, "--format", "svg", run=rival)
    assert f"Wrote {dumped.out / 'comparison.html'}" in result.stdout
    assert "events 3 are left out" in result.stderr
    page = (dumped.out / "comparison.html").read_text(encoding="utf-8")
    assert (bool(re.search("A: &lt;i&gt;rival.*B: out", page)), "<i>" in page) == (True, False)
    assert (dumped.out / "comparison-figures/efficiency-pt.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "pass --truth"), (["--no-truth"], "does not apply"), (["nowhere", "--truth", "{events}"], "nowhere")],
)
def test_a_comparison_that_cannot_be_made_is_refused(dumped, rival, arguments, message):
    assert (
        message
        in dumped.report(rival, *(each.format(events=dumped.events) for each in arguments), run=rival, status=2).stderr
    )


def test_the_sheet_of_evaluate_has_every_run(dumped, rival):
    [axes] = draw_rates(compared([dumped.out, rival], None, None)).subfigs[0].axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["A: out", "B: <i>rival"]
