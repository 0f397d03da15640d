import os
import shutil
from pathlib import Path

import pytest

from gnnpipe.batch import commit
from gnnpipe.io.readers.source import Source
from gnnpipe.io.readers.trackml import write_event
from tests.support.hazards import CHECKOUT, status_of
from tests.toy import TRACKS, Level, toy_event, toy_stages

LOOSE = ("--set", "stages.the_cut.cut=0.001")
ONE_TRACK = {frozenset().union(*TRACKS)}


def test_a_rerun_touches_no_result_whatever_the_paths_names_and_device(project):
    project.run()
    everything, before = project.stamps(), project.stamps("*-tracks.csv")
    assert ("3 skipped" in project.run().stdout, project.stamps()) == (True, everything)
    shutil.copytree(project.events, "copy")
    shutil.copy("bias.txt", "copy.txt")
    changes = ["stages.1.model=copy.txt", "stages.2.name=squash", "stages.3.train.efficiency=0.9", "streams=2"]
    result = project.run("--input", "copy", "--device", "cpu", *(f"--set={change}" for change in changes))
    assert ("3 skipped" in result.stdout, project.stamps("*-tracks.csv")) == (True, before)


def test_other_settings_or_weights_are_refused_and_nothing_changes(project):
    project.run()
    before = project.stamps()
    assert "stages.3.cut was 0.5, not 0.001" in project.run(*LOOSE, status=2).stderr
    assert "mask_modules were [], not" in project.run("--set", "mask_modules=[[8,1,2]]", status=2).stderr
    (project.folder / "bias.txt").write_text("5")
    assert "stages.1.model was a file with other contents" in project.run(status=2).stderr
    assert project.stamps() == before


def test_a_changed_input_is_refused_until_its_tracks_are_deleted(project):
    project.run()
    write_event(project.events, toy_event(2, lone_hits=5))
    assert "event000000002-hits.csv, which has changed" in project.run(status=2).stderr
    write_event(project.folder / "other", toy_event(1, lone_hits=5))
    assert "which differs from" in project.run("--input", "other", status=2).stderr
    (project.out / "event000000002-tracks.csv").unlink()
    assert "1 done, 2 skipped" in project.run().stdout
    assert project.summary()["per_event"][1]["hits"] == 11


def test_only_what_is_missing_and_wanted_is_written(project):
    project.run("--set", "stages.the_cut.dump=true")
    assert project.dumps(1) == ["03-score_cut"]
    before = project.stamps("*-tracks.csv") | project.stamps("dump/**/*")
    project.run("--dump")
    assert len(project.dumps(1)) == 5
    assert before.items() <= project.stamps().items()
    shutil.rmtree(project.out / "dump")
    (project.out / "event000000003-tracks.csv").unlink()
    assert "1 done, 2 skipped" in project.run().stdout
    assert project.tracks(3) == TRACKS


def test_failing_to_add_dumps_keeps_the_finished_tracks(project, monkeypatch):
    failures = []
    project.with_hook(monkeypatch, lambda *_: [1 / 0 for _ in failures])
    project.run()
    before = project.stamps("*-tracks.csv")
    failures.append(True)
    project.run("--dump", status=1)
    assert ("3 skipped" in project.run().stdout, project.stamps("*-tracks.csv")) == (True, before)


def test_a_run_stopped_between_an_events_files_and_its_record_resumes(project, monkeypatch):
    write_tracks = commit.write_tracks

    def write_then_stop(path, tracks):
        write_tracks(path, tracks)
        if "2-tracks" in path.name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(commit, "write_tracks", write_then_stop)
        project.run("--dump", status=130)
    assert (len(project.tracks_bytes()), project.summary()["events"]) == (2, 1)
    assert "2 done, 1 skipped" in project.run("--dump").stdout


@pytest.mark.parametrize(
    "name", ["event000000002-tracks.csv", "dump/event000000001/02-sigmoid/scores.npy", "config.yaml", "summary.json"]
)
def test_files_without_a_record_are_replaced_only_by_overwrite(project, name):
    (project.out / name).parent.mkdir(parents=True)
    (project.out / name).write_text("mine")
    before = set(project.out.rglob("*"))
    assert "--overwrite" in project.run("--dump", status=2).stderr
    assert ((project.out / name).read_text(), set(project.out.rglob("*"))) == ("mine", before)
    project.run("--dump", "--overwrite")
    assert (project.out / name).read_bytes() != b"mine"


def test_a_users_config_in_the_output_folder_survives_overwrite(project):
    project.run()
    (project.out / "config.yaml").write_text("mine")
    project.run(status=2)
    project.run("--overwrite")
    assert (project.out / "config-1.yaml").read_text() == "mine"


def test_a_damaged_identity_vouches_for_nothing_and_overwrite_clears_damaged_records(project):
    project.run()
    for name in ("run.json", "event000000001.json"):
        (project.out / "records" / name).write_text("{")
    project.run(status=2)
    project.run("--overwrite", "--events", "2-3")
    assert (len(project.tracks_bytes()), status_of(project.out)["complete"]) == (2, True)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 30)], ids=["deleted", "cut short"])
@pytest.mark.parametrize("name", ["event000000002-tracks.csv", "records/event000000002.json"])
def test_only_the_event_with_a_lost_result_or_record_is_missing_and_made_again(project, name, harm):
    project.run("--dump")
    tracks, others = project.tracks_bytes(), project.stamps("*[13]-tracks.csv")
    harm(project.out / name)
    project.run("--dump", "--shard", "0/2")
    assert (status_of(project.out)["missing_ranges"], project.summary()["events"]) == ("2", 2)
    assert "1 done, 2 skipped" in project.run("--dump").stdout
    assert (project.tracks_bytes(), project.stamps("*[13]-tracks.csv")) == (tracks, others)


def test_foreign_tracks_are_refused_by_the_first_shard_whichever_has_the_event(project):
    project.out.mkdir()
    (project.out / "event000000002-tracks.csv").write_text("mine")
    for shard in ("0/2", "1/2"):
        assert "not from a run recorded here" in project.run("--shard", shard, status=2).stderr


def test_overwrite_removes_the_old_run_and_nothing_else(project):
    project.run("--dump")
    others = [project.out / name for name in ("notes.txt", "dump/event000000001/plot.png", "event000000009-tracks.csv")]
    for path in others:
        path.write_text("mine")
    result = project.run(*LOOSE, "--overwrite", "--input", "events/event000000002-hits.csv")
    assert (project.tracks(2), project.summary()["events"]) == (ONE_TRACK, 1)
    assert sorted(project.tracks_bytes()) == ["event000000002-tracks.csv", "event000000009-tracks.csv"]
    assert list(project.stamps("dump/**/*")) == [others[1]]
    assert [path.read_text() for path in others] == ["mine"] * 3
    assert "event000000009-tracks.csv" in result.stderr


def test_shards_that_overwrite_spare_each_others_new_results(project):
    project.run()
    project.run(*LOOSE, "--overwrite", "--shard", "1/2")
    assert list(project.tracks_bytes()) == ["event000000002-tracks.csv"]
    project.run(*LOOSE, "--overwrite", "--shard", "0/2")
    assert [project.tracks(number) for number in (1, 2, 3)] == [ONE_TRACK] * 3


def test_half_written_files_are_swept_once_no_run_can_be_writing_them(project):
    project.run("--dump")
    old = [project.out / ".partial-1.csv", project.out / "dump/event000000001/.partial-2"]
    recent = project.out / ".partial-3.csv"
    old[0].touch(), old[1].mkdir(), recent.touch()
    for path in old:
        os.utime(path, (0, 0))
    project.run()
    assert list(project.out.rglob(".partial-*")) == [recent]


def test_an_input_that_changes_while_it_is_read_fails_and_is_done_by_the_rerun(project, monkeypatch):
    read = Source.read

    def read_then_grow(source):
        event = read(source)
        write_event(project.events, toy_event(2, lone_hits=5))
        return event

    with monkeypatch.context() as patch:
        patch.setattr(Source, "read", read_then_grow)
        assert "changed while it was read" in project.run("--events", "2", status=1).stderr
    assert "3 done" in project.run().stdout


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 30)], ids=["deleted", "cut short"])
@pytest.mark.parametrize(
    "name",
    [
        "submission.csv",
        "config.yaml",
        "summary.json",
        "dump/event000000002/03-score_cut/scores.npy",
        "dump/event000000002/03-score_cut/meta.json",
    ],
)
def test_a_damaged_file_of_any_kind_is_made_again(project, name, harm):
    options = "--dump-stages", "the_cut", "--format", "submission"
    project.run(*options)
    whole, tracks = (project.out / name).read_bytes(), project.stamps("*-tracks.csv")
    harm(project.out / name)
    project.run(*options)
    assert ((project.out / name).read_bytes(), project.stamps("*-tracks.csv")) == (whole, tracks)
    everything = project.stamps()
    assert ("3 skipped" in project.run(*options).stdout, project.stamps()) == (True, everything)


def test_a_graph_that_is_the_only_result_is_missing_if_an_array_lacks_its_end(project):
    project.write_config(toy_stages()[:4])
    project.run()
    path = project.out / "dump/event000000002/03-score_cut/edge_index.npy"
    os.truncate(path, path.stat().st_size - 1)
    assert status_of(project.out)["missing_ranges"] == "2"
    assert "cut short" in project.run().stderr
    assert status_of(project.out)["complete"]


def test_a_model_that_changes_between_loading_and_hashing_is_refused(project, monkeypatch):
    load = Level.load
    monkeypatch.setattr(Level, "load", lambda self, context: (load(self, context), self.model.write_text("40")))
    assert "bias.txt changed while it was loaded" in project.run(status=2).stderr
    assert not project.out.exists()


def test_overwrite_clears_the_other_formats_of_an_event_whose_record_is_damaged(project):
    project.run("--format", "parquet")
    (project.out / "records/event000000001.json").write_text("{")
    project.run("--overwrite", "--events", "2")
    assert [path.name for path in project.out.glob("event*")] == ["event000000002-tracks.csv"]


def test_the_analysis_tables_are_checked_resumed_and_overwritten_like_any_result(project):
    def run(*arguments, status=0):
        options = "--input", CHECKOUT / "data/demo", "--events", "0-1", "--format", "analysis"
        return project.run(*options, *arguments, config="trackml-fast", status=status)

    def tables():
        return {path: path.read_bytes() for path in project.out.glob("analysis/*/*")}

    run()
    whole = tables()
    os.truncate(project.out / "analysis/hits/event000000001.parquet", 100)
    (project.out / "analysis/tracks/event000000000.parquet").unlink()
    assert status_of(project.out)["missing_ranges"] == "0-1"
    assert ("cut short" in run().stderr, tables(), len(whole)) == (True, whole, 4)
    project.run("--overwrite")
    assert tables() == {}
