"""The arithmetic and the set-up of the cluster benchmarks. No test here judges a time."""

from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Record
from scripts import batch_speed
from tests.toy import Project


def test_the_rate_leaves_out_every_workers_first_event(tmp_path):
    """Two workers that take 2 s an event, after first events that end at 10 s and 13 s."""
    spans = [("a", 1, 10), ("a", 10, 12), ("a", 12, 14), ("a", 14, 16), ("b", 1, 13), ("b", 13, 15), ("b", 15, 17)]
    for event, (run, began, ended) in enumerate(spans):
        record = Record(event=event, status="done", files=[], run=run, began=began, ended=ended)
        OutputFolder(tmp_path).write_record(record)
    assert batch_speed.warm_rate(tmp_path) == 3.5 / 4


def test_copied_records_pass_for_finished_events(tmp_path):
    project, events = Project(tmp_path), tmp_path / "tiny"
    batch_speed.write_tiny_events(events, 5)
    project.run("--input", events, "--events", 0)
    batch_speed.finish_by_copying(project.config, events, OutputFolder(project.out), spared=range(3, 4))
    assert "1 done, 4 skipped" in project.run("--input", events).stdout
