"""Events from hits to tracks, on every back end and on pretended GPUs."""

from collections import Counter

import numpy as np
import pytest
import torch

from gnnpipe import Config, Event, EventError, Pipeline
from gnnpipe.pipeline.memory import economize, is_out_of_memory
from gnnpipe.stages import BestFirst, ConnectedComponents, EdgeClassifier, EdgeLimit, LayerGraph, ScoreCut, Sigmoid
from gnnpipe.tensor import ExecutionContext
from tests.support.barrel import RADII, columns_of, random_hits
from tests.toy import members

EVENT = Event(0, random_hits(400))


def pipeline_of(models, device, model="random"):
    windows = models / "windows.npz"
    stages = (
        LayerGraph(windows=windows),
        EdgeClassifier(model=models / f"{model}.safetensors"),
        Sigmoid(),
        ScoreCut(cut=0.02),
        EdgeLimit(max_edges=100, keep="best"),
        BestFirst(),
        LayerGraph(windows=windows, hits="unused", shapes=False),
        EdgeLimit(max_edges=100),
        ConnectedComponents(),
    )
    return Pipeline(Config(stages=stages, device=str(device)))


def fallbacks(result):
    keys = [key for notes in (result.notes, *(stage.notes for stage in result.stages)) for key in notes]
    return [key for key in keys if key.startswith("fallback:")]


def test_every_back_end_finds_the_cpus_tracks_without_falling_back(context, models):
    expected = pipeline_of(models, "cpu").process(EVENT)
    result = pipeline_of(models, context.device).process(EVENT, context=context)
    assert len(expected.tracks) > 10
    np.testing.assert_equal(vars(result.tracks), vars(expected.tracks))
    assert [stage.edges for stage in result.stages] == [stage.edges for stage in expected.stages]
    assert fallbacks(result) == []


def test_a_model_that_rejects_everything_is_named_and_the_next_event_is_unaffected(context, models, caplog):
    stages = pipeline_of(models, "cpu", "no").config.stages[:6]
    event = Event(7, columns_of(RADII[:3], [0, 0, 0], RADII[:3], range(3)))
    pipeline = Pipeline(Config(stages=stages, device=str(context.device)))
    assert len(pipeline.process(event, context=context).tracks) == 0
    assert caplog.messages == ["event000000007, stage 3 (score_cut): removed every edge (there were 2)"]
    tracks = pipeline_of(models, context.device, "yes").process(event, context=context).tracks
    assert members(tracks) == {frozenset({0, 1, 2})}


@pytest.mark.parametrize("count", [0, 1, 2])
def test_few_hits(context, models, count):
    result = pipeline_of(models, context.device).process(Event(0, random_hits(count)), context=context)
    assert result.tracks.track_id.tolist() == [0] * count


def test_row_order_and_large_ids_change_no_track(context, models):
    pipeline, ids = pipeline_of(models, context.device), 2**53 + 1 + 3 * EVENT.hits["hit_id"]
    reversed_rows = Event(0, {name: column[::-1] for name, column in (EVENT.hits | {"hit_id": ids}).items()})
    before, after = (pipeline.process(event, context=context).tracks for event in (EVENT, reversed_rows))
    np.testing.assert_equal(vars(after), vars(before) | {"hit_id": ids})


def test_on_a_gpu_an_event_stays_on_its_stream_and_waits_only_for_counts(recorder, models):
    pipeline, expected = pipeline_of(models, "cuda:1"), pipeline_of(models, "cpu").process(EVENT).tracks
    for context in (ExecutionContext("cuda:1"), ExecutionContext("cuda:1")):
        for record in (recorder.launches, recorder.host_waits, recorder.ranges, recorder.stream_waits):
            record.clear()
        np.testing.assert_equal(vars(pipeline.process(EVENT, context=context).tracks), vars(expected))
        assert {launch.stream for launch in recorder.launches} == {context.stream}
        assert set(recorder.stream_waits) == {(context.stream, pipeline.context.stream)}
        # nonzero: the edges left by two gates, a cut and two limits.
        # synchronize: the doublets of two graphs, and the tracks. The timers are read after that.
        assert Counter(recorder.host_waits) == {"nonzero": 5, "synchronize": 3, "event": 9}
        assert set(recorder.host_waits[-10:]) == {"synchronize", "event"}
        stages = [f"stage {position} ({stage.type})" for position, stage in enumerate(pipeline.stages)]
        assert (recorder.ranges[::2], set(recorder.ranges[1::2])) == (["upload", *stages, "download"], {None})


def test_after_economizing_an_event_gives_the_same_tracks(context, models, monkeypatch):
    monkeypatch.setattr("gnnpipe.pipeline.memory.SMALL_BATCH_ROWS", 64)
    pipeline = pipeline_of(models, context.device)
    whole = pipeline.process(EVENT, context=context).tracks
    economize(context)
    assert (context.arena.capacity, context.batch_rows) == (0, 64)
    assert members(pipeline.process(EVENT, context=context).tracks) == members(whole)


@pytest.mark.parametrize(
    ("error", "is_memory"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), True),
        (MemoryError(), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
    ],
)
def test_only_a_lack_of_memory_is_left_for_a_retry(models, monkeypatch, error, is_memory):
    def fail(*_):
        raise error

    monkeypatch.setattr(Sigmoid, "__call__", fail)
    with pytest.raises(type(error) if is_memory else EventError, match=r"stage 2 \(sigmoid\)") as caught:
        pipeline_of(models, "cpu").process(EVENT)
    assert is_out_of_memory(caught.value) == is_memory
