"""What the benchmark reports and refuses. No test here judges a time."""

import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from gnnpipe.batch.benchmark import link_events
from gnnpipe.batch.usage import TorchCalls
from gnnpipe.cli import main
from gnnpipe.io.readers.find import find_inputs
from tests.toy import Project, write_bare_graph

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))  # For the toy stages.
    return Project(tmp_path)


def benchmark(project, *arguments, status=0):
    result = CliRunner().invoke(main, ["benchmark", str(project.config), "--device=cpu", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result


def test_events_are_repeated_and_the_figures_fit_together(project):
    report = json.loads(benchmark(project, "--events=7", "--threads=1", "--set=dump=true", "--json").stdout)
    assert (report["events"], report["hits_per_event"], report["threads"]) == (7, (3 * 7 + 2 * 8 + 2 * 9) / 7, 1)
    assert report["startup_seconds"] + 7 / report["events_per_second"] == pytest.approx(report["command_seconds"])
    assert report["peak_host_bytes_by_event"][-1] == report["peak_memory_bytes"]["host"]
    before, cut = report["stages"][2:4]
    assert (cut["name"], cut["edges_per_second"] * cut["seconds"]) == ("the_cut", pytest.approx(before["edges"]))
    assert not project.out.exists()


def test_a_groups_launches_and_waits_are_those_of_one_graph(project):
    report = json.loads(benchmark(project, "--group=4", "--no-warm-up", "--json").stdout)
    assert (report["events"], report["group"], report["events_per_graph"]) == (12, 4, 4)
    assert report["launches"] > report["torch_calls"] > report["waits"] > 0
    assert report["host_seconds_per_event"] > 0


def test_only_torch_calls_that_write_are_counted():
    with TorchCalls() as calls:
        values = torch.empty(4)[1:].view(3, 1)
        assert calls.count == 0
        torch.add(values.fill_(1), 1, out=values).flatten().sort()
    assert calls.count == 3


def test_one_event_of_a_table_is_taken_where_it_is_and_has_no_rate(project):
    rows = [f"{event},{hit},{30 * hit},0,0,{hit}" for event in (4, 7) for hit in range(1, event)]
    (table := project.folder / "table.csv").write_text("\n".join(["event_id,hit_id,x,y,z,layer_id", *rows]) + "\n")
    text = benchmark(project, "--input", table, "--events=1", "--no-warm-up").stdout
    assert ("the_cut (score_cut)" in text, "1, of 3 hits" in text) == (True, True)
    rates = [line.split()[-1] for line in text.splitlines() if line.startswith(("Start-up", "Events a second"))]
    assert rates == ["-", "-"]


def test_repeats_keep_their_cells_and_geometry(tmp_path):
    sources = find_inputs(CHECKOUT / "data/demo")
    link_events(sources, len(sources) + 1, tmp_path / "events")
    first, repeat = sources[0].read(), find_inputs(tmp_path / "events")[-1].read()
    assert (len(repeat.cells.hit_id), len(repeat.geometry)) == (len(first.cells.hit_id), len(first.geometry))


def test_faults_are_told_as_run_tells_them(project):
    assert "starts from hits" in benchmark(project, "--input", write_bare_graph(project.folder / "g"), status=2).stderr
    (project.events / "event000000001-hits.csv").write_text("x\n")
    assert f"{project.events}/event000000001-hits.csv: missing column" in benchmark(project, status=1).stderr
