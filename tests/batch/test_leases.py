"""Two runs in one folder. The second starts, on another thread, while the first is held at a chosen moment."""

import errno
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gnnpipe.batch import lease, run
from gnnpipe.config import load_config
from gnnpipe.errors import ConfigError
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.io.run import folder
from gnnpipe.io.run.folder import FolderTakenError
from gnnpipe.tensor import threads
from tests.support.hazards import status_of
from tests.toy import toy_event

LOOSE = "stages.the_cut.cut=0.001"


@pytest.fixture(autouse=True)
def _without_locks(monkeypatch):
    """Many cluster file systems have none, or only for each node."""

    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(lease, "SECONDS_TO_GIVE_WAY", 0)
    monkeypatch.setattr(threads, "_process_limit", 1)  # With one thread, holding a write holds the whole run.


@pytest.fixture
def other_events(project):
    for number in (1, 2, 3):
        write_event(project.folder / "other", toy_event(number, 10 + number))
    return f"input={project.folder / 'other'}"


def start(project, *overrides, **options):
    """The outcome of a run, or its error."""
    try:
        return run.run_batch(load_config(project.config, ["device=cpu", *overrides]), **options)
    except (ConfigError, FolderTakenError) as error:
        return error


def interrupt(monkeypatch, owner, name, action, when=lambda *_: True):
    """Do `action` once, just before a call of `owner.name`. The list that is returned gets its result."""
    function, results = getattr(owner, name), []

    def interrupted(*arguments, **options):
        if not results and when(*arguments):
            results.append(None)
            with ThreadPoolExecutor(1) as pool:
                results[0] = pool.submit(action).result()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)
    return results


def at_first_tracks(monkeypatch, action):
    """The last moment before a result appears, when it is too late for any check."""
    return interrupt(monkeypatch, Path, "replace", action, lambda _, target: target.name.endswith("-tracks.csv"))


@pytest.mark.parametrize("shards", [((0, 1), (0, 1)), ((0, 2), (1, 2)), ((1, 2), (0, 3))])
def test_a_run_on_other_events_is_refused_before_any_is_finished(project, other_events, monkeypatch, shards):
    second = at_first_tracks(monkeypatch, lambda: start(project, other_events, shard=shards[1]))
    assert start(project, shard=shards[0]).failed == 0
    assert "is in use by another run" in str(second[0])
    assert max(event["hits"] for event in project.summary()["per_event"]) <= 9


def test_a_copy_that_differs_in_a_later_event_is_refused(project, monkeypatch):
    write_event(shutil.copytree(project.events, project.folder / "copy"), toy_event(3, 20))
    second = at_first_tracks(monkeypatch, lambda: start(project, f"input={project.folder / 'copy'}"))
    start(project)
    assert "reads another event000000003" in str(second[0])


@pytest.mark.parametrize(("source", "shard"), [("events", (0, 1)), ("events", (1, 2)), ("copy", (0, 1))])
def test_identical_runs_and_shards_share_a_folder(project, monkeypatch, source, shard):
    shutil.copytree(project.events, project.folder / "copy")
    second = at_first_tracks(monkeypatch, lambda: start(project, f"input={project.folder / source}", shard=shard))
    assert (start(project, shard=(0, 2)).failed, second[0].failed) == (0, 0)
    assert (status_of(project.out)["done"], list(project.out.rglob(".partial-*"))) == (3, [])


def test_a_restart_of_the_same_dumps_at_another_stage_is_refused(project, monkeypatch):
    project.run("--dump-stages", "the_cut", "--output", "first")
    dumps = f"input={project.folder / 'first/dump'}"
    second = at_first_tracks(monkeypatch, lambda: start(project, dumps, "from=0"))
    assert (start(project, dumps).done, "is in use by another run" in str(second[0])) == (3, True)


def test_a_later_shard_with_another_input_is_refused(project, other_events):
    start(project, shard=(0, 2))
    assert "which differs from" in str(start(project, other_events, shard=(1, 2)))


def test_a_run_that_comes_and_goes_while_another_is_set_up_is_noticed(project, other_events, monkeypatch):
    interrupt(monkeypatch, run, "prepared", lambda: start(project, other_events))
    assert "which differs from" in str(start(project))
    assert project.summary()["per_event"][0]["hits"] == 17


def test_a_suspended_run_changes_nothing_after_an_overwrite_wherever_it_was(project, other_events, monkeypatch):
    def overwrite():
        start(project, change, overwrite=True)
        return project.stamps()

    for moment in range(100):
        shutil.rmtree(project.out, ignore_errors=True)
        change, renames = (LOOSE, other_events)[moment % 2], iter(range(1000))
        with monkeypatch.context() as patch:
            after = interrupt(patch, Path, "replace", overwrite, lambda *_: next(renames) == moment)  # noqa: B023
            outcome = start(project, "events=1", "formats=[submission]", "dump={stages: [the_cut]}")
        if not after:
            break
        assert isinstance(outcome, FolderTakenError), moment
        assert (project.stamps(), status_of(project.out)["done"]) == (after[0], 3), moment
    assert moment >= 8


def test_a_run_stops_when_its_folder_is_moved_away(project, monkeypatch):
    at_first_tracks(monkeypatch, lambda: project.out.rename(project.folder / "moved"))
    assert (type(start(project)), project.out.exists()) == (FolderTakenError, False)


@pytest.mark.parametrize(("idle", "stopped"), [(0, ConfigError), (200, FolderTakenError)])
def test_a_run_on_another_machine_holds_the_folder_while_it_writes(project, other_events, monkeypatch, idle, stopped):
    def from_elsewhere():
        [held] = (project.out / "records/leases").iterdir()
        os.utime(held, (then := held.stat().st_mtime - idle, then))
        return start(project, other_events)

    monkeypatch.setattr(lease, "is_writer_alive", lambda path: None)
    second = at_first_tracks(monkeypatch, from_elsewhere)
    assert {type(start(project)), type(second[0])} == {stopped, run.Outcome}


def test_a_suspended_holder_of_the_lock_does_not_hang_the_next_run(project, monkeypatch):
    def held(*_):
        raise BlockingIOError

    monkeypatch.setattr(fcntl, "flock", held)
    monkeypatch.setattr(folder, "SECONDS_TO_WAIT_FOR_A_LOCK", 0.1)
    assert start(project).done == 3
