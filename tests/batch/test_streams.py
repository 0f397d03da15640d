import threading

import pytest
import torch

from gnnpipe import note
from gnnpipe.batch import streams
from gnnpipe.io.readers.trackml import write_event
from gnnpipe.pipeline.memory import SMALL_BATCH_ROWS
from tests.toy import toy_event


def test_events_are_in_flight_together_each_with_its_own_thread_and_context(project, monkeypatch):
    all_three, seen = threading.Barrier(3, timeout=60), []

    def meet(graph, context):
        seen.append((threading.get_ident(), id(context)))
        note("fallback:sort", 1, "sort ran on the CPU")
        all_three.wait()

    project.with_hook(monkeypatch, meet)
    result = project.run("--set", "streams=3")
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [3, 3]
    assert (result.stderr.count("ran on the CPU"), project.summary()["fallbacks"]) == (1, ["sort"])


def test_streams_do_not_change_tracks_or_dumps(project):
    for number in range(4, 12):
        write_event(project.events, toy_event(number, number))

    def results(*arguments):
        project.run("--dump", "--overwrite", *arguments)
        return {path: path.read_bytes() for path in [*project.out.glob("*.csv"), *project.out.rglob("*.npy")]}

    assert results() == results("--set", "streams=4")


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("refusals", "status"), [(1, 0), (2, 0), (3, 1)])
def test_out_of_memory_an_event_is_tried_alone_and_then_in_batches(project, monkeypatch, count, refusals, status):
    history, tries = [], []

    def exhaust_event_1(graph, context):
        history.append(graph.num_nodes - 6)
        if graph.num_nodes == 7:
            tries.append((context.batch_rows, context.arena.capacity))
            with context.arena.borrow((10**6, torch.uint8)):
                if len(tries) <= refusals:
                    raise torch.OutOfMemoryError("CUDA out of memory")

    project.with_hook(monkeypatch, exhaust_event_1)
    monkeypatch.setattr(streams, "free_caches", lambda: history.append("freed"))
    result = project.run("--set", f"streams={count}", status=status)
    assert history[history.index("freed") + 1] == 1
    assert history.index("freed") == count
    assert tries == [(None, 0), (None, 0), (SMALL_BATCH_ROWS, 0)][: refusals + 1]
    assert len(project.tracks_bytes()) == 3 - status
    assert ("in stage 4 (hook), even with no other event" in result.stderr) == bool(status)
