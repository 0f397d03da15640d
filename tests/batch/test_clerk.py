"""Reading ahead and writing behind. Events wait for one another here, so that no test depends on a time."""

import threading

import numba
import pytest

from gnnpipe.batch import clerk, commit
from gnnpipe.tensor import threads

needs_two_cores = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two cores")


@pytest.fixture
def run_on(monkeypatch):
    """Unlike --threads, this leaves the process as it was."""
    return lambda count: monkeypatch.setattr(threads, "_process_limit", count)


def after_each(monkeypatch, owner, name, action):
    function = getattr(owner, name)

    def followed(*arguments):
        result = function(*arguments)
        action(*arguments)
        return result

    monkeypatch.setattr(owner, name, followed)


@needs_two_cores
def test_the_next_event_is_read_and_the_last_written_while_one_computes(project, monkeypatch, run_on):
    read, computing = ([threading.Event() for _ in range(5)] for _ in range(2))
    overlaps = []
    read[4].set(), computing[4].set()

    def compute(graph, context):
        number = graph.num_nodes - 6
        computing[number].set()
        overlaps.append(read[number + 1].wait(20))

    def finish_writing(path, tracks):
        overlaps.append(computing[len(tracks.hit_id) - 6 + 1].wait(20))

    project.with_hook(monkeypatch, compute)
    after_each(monkeypatch, clerk, "_load", lambda job: read[job.source.number].set())
    after_each(monkeypatch, commit, "write_tracks", finish_writing)
    run_on(2)
    project.run()
    assert (overlaps, project.summary()["events"]) == ([True] * 6, 3)


def test_one_thread_does_all(project, monkeypatch, run_on):
    seen = []
    for owner, name in ((clerk, "_load"), (commit, "write_tracks")):
        after_each(monkeypatch, owner, name, lambda *_: seen.append(threading.get_ident()))
    run_on(1)
    project.run()
    assert seen == [threading.get_ident()] * 6


@needs_two_cores
def test_kernels_lend_a_thread():
    def count():
        with threads.numba_turn():
            return numba.get_num_threads()

    with threads.bounded_threads(2):
        with threads.borrowed_thread():
            assert count() == 1
        assert count() == 2


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("number", [1, 3])
def test_a_fault_in_writing_stops_the_run_and_names_its_event(project, monkeypatch, run_on, count, number):
    def fill_the_disk(path, tracks):
        if f"{number}-tracks" in path.name:
            raise OSError(28, "No space left on device")

    after_each(monkeypatch, commit, "write_tracks", fill_the_disk)
    run_on(count)
    assert f"cannot write event00000000{number}" in project.run(status=1).stderr
    assert project.summary()["events"] == number - 1


@pytest.mark.parametrize("count", [1, 2])
def test_a_fault_in_reading_ahead_fails_only_that_event(project, run_on, count):
    (project.events / "event000000002-hits.csv").write_text("x\n")
    run_on(count)
    project.run(status=1)
    assert [failure["event"] for failure in project.summary()["failed"]] == ["event000000002"]
    assert len(project.tracks_bytes()) == 2
