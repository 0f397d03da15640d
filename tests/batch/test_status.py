import shutil
import subprocess
import sys

from gnnpipe.batch.summary import Tally
from gnnpipe.io.run.records import Record
from tests.support.hazards import gnnpipe, status_of


def counts(out):
    report = status_of(out)
    return report["done"], report["failed"], report["missing"]


def test_it_knows_the_events_of_shards_that_never_started(project):
    (project.events / "event000000002-hits.csv").write_text("x\n")
    project.run("--shard", "0/3")
    project.run("--shard", "1/3", status=1)
    shutil.rmtree(project.events)
    before, report, text = project.stamps(), status_of(project.out), gnnpipe("status", project.out).stdout
    assert (report["missing_events"], report["unfinished_shards"]) == (["event000000003"], [1, 2])
    assert (report["summary"], report["complete"], project.stamps()) == (project.summary(), False, before)
    assert report["throughput"]["events_per_second"] > 0
    assert "1 done, 1 failed, 1 missing, of 3" in text
    assert f"event000000002: {report['failed_events'][0]['cause']}" in text


def test_runs_on_parts_of_an_input_add_up_and_a_removed_event_is_not_waited_for(project):
    (project.events / "event000000002-hits.csv").write_text("x\n")
    project.run("--events", "2-3", "--shard", "0/2", status=1)
    project.run("--events", "1")
    assert counts(project.out) == (1, 1, 1)
    (project.events / "event000000002-hits.csv").unlink()
    project.run()
    assert (counts(project.out), status_of(project.out)["complete"]) == ((2, 0, 0), True)


def test_an_event_whose_tracks_are_gone_is_missing_but_dumps_may_go(project):
    project.run("--dump")
    shutil.rmtree(project.out / "dump")
    (project.out / "event000000001-tracks.csv").unlink()
    assert counts(project.out) == (2, 0, 1)


def test_throughput_counts_overlaps_once_and_pauses_not_at_all():
    spans = {"a": (100, 110), "b": (105, 120), "c": (106, 107), "after a pause": (500, 505)}
    records = [
        Record(event=began, status="done", files=[], run=run, began=began, ended=ended)
        for run, (began, ended) in spans.items()
    ]
    assert Tally(records).busy_seconds() == 25


def test_a_folder_without_a_run_is_refused(tmp_path):
    assert "--output" in gnnpipe("status", tmp_path, status=2).stderr


def test_it_imports_neither_torch_nor_numba(project):
    project.run()
    program = "import sys; from gnnpipe.cli import main; main(['status', 'out'], standalone_mode=False); "
    program += "print({'torch', 'numba'} & set(sys.modules))"
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert ("3 done" in lines, lines.splitlines()[-1]) == (True, "set()")
