"""Stream ordering on pretended GPUs. The `recorder` fixture fails any test that leaves a race."""

import numpy as np
import pytest
import torch

from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.kernels.runtime.arrays import argsort, group_by, offsets
from gnnpipe.tensor import Columns, ExecutionContext, int32
from tests.support.recording_cuda import recording_cuda
from tests.support.sample_kernels import add_without_twin, transform

VALUES = np.arange(300, dtype=np.float32)


@pytest.fixture
def first(recorder):
    return ExecutionContext("cuda")


@pytest.fixture
def second(recorder):
    return ExecutionContext("cuda")


def doubled(context, source):
    target = context.empty(len(source))
    transform(context, len(source), source, 2.0, 0.0, 1, False, target)
    return target


def test_the_recorder_sees_each_kind_of_fault():
    with recording_cuda() as recording:
        first, second = ExecutionContext("cuda"), ExecutionContext("cuda")
        with first:
            unguarded = first.zeros(3).torch()
            first.staging(3, unguarded.dtype).copy_(unguarded, non_blocking=True).numpy()
        with second:
            unguarded.clone()
    assert recording.faults == [
        f"the host races {first.stream}",
        f"{second.stream} races {first.stream}",
        f"memory of {first.stream} is not recorded on {second.stream}",
    ]


def test_only_a_download_waits_and_only_once(recorder, first):
    columns = Columns.upload(first, {"a": VALUES})
    results = [doubled(first, columns["a"]), first.upload(VALUES), ExecutionContext().upload(VALUES).to(first)]
    keys = first.zeros(5, int32)
    offsets(first, keys), argsort(first, columns["a"]), group_by(first, keys, 2)
    assert recorder.host_waits == recorder.stream_waits == []
    np.testing.assert_array_equal(first.download_all(results), [2 * VALUES, VALUES, VALUES])
    assert recorder.host_waits == ["synchronize"]


def test_a_cut_waits_only_for_its_size(recorder, first):
    edges, scores = np.array([[0, 1], [1, 2]]), np.array([[0.1], [0.9]], np.float32)
    graph = Graph.from_snapshot(Snapshot({"z": VALUES}, ("z",), edges, scores=scores), first)
    graph = graph.select_edges(first.upload(np.array([False, True])), first)
    assert recorder.host_waits == ["nonzero"]
    assert graph.snapshot(first).edge_index.tolist() == [[1], [2]]
    assert recorder.host_waits == ["nonzero", "synchronize"]


def test_a_launch_is_on_the_contexts_stream_and_device(recorder, first):
    other = ExecutionContext("cuda:1")
    with first:
        doubled(other, other.upload(VALUES))
        doubled(other, other.empty(0))
        assert torch.cuda.current_stream() is first.stream
    doubled(first, first.upload(VALUES))
    assert [launch.stream for launch in recorder.launches] == [other.stream, first.stream]
    assert (recorder.launches[0].grid, other.stream.index, recorder.device) == ((16,), 1, 0)
    assert "--fmad=false" in recorder.launches[0].options
    assert recorder.current == recorder.streams[:2]


def test_another_stream_waits_for_a_write_and_a_write_waits_for_it(recorder, first, second):
    tensor = first.upload(VALUES)
    result = doubled(second, tensor[:10])
    tensor.fill(first, 0)
    doubled(second, tensor)
    forward, back = (second.stream, first.stream), (first.stream, second.stream)
    assert (recorder.stream_waits, recorder.host_waits) == ([forward, back, forward], [])
    assert result[3].item() == 6


def test_streams_share_weights_without_waiting_again(recorder, first, second):
    weights = first.upload(VALUES)
    for context in (first, second) * 3:
        doubled(context, weights)
    assert recorder.stream_waits == [(second.stream, first.stream)]


def test_wait_for_orders_plain_torch_work(recorder, first, second):
    with first:
        data = torch.ones(3, device=first.device.torch)
    second.wait_for(first)
    with second:
        data.add_(1).record_stream(second.stream)
    assert (recorder.faults, recorder.host_waits) == ([], [])
    ExecutionContext().wait_for(second)
    assert recorder.host_waits == ["synchronize"]


def test_cupy_reads_finished_values_on_its_own_stream(recorder, first):
    import cupy

    tensor = first.upload(VALUES)
    tensor.cupy().read()
    with cupy.cuda.Stream():
        tensor.cupy().read()
    tensor.fill(first, 0)
    assert (recorder.faults, len(recorder.stream_waits)) == ([], 3)


def test_moves_between_devices(first):
    other, host = ExecutionContext("cuda:1"), ExecutionContext()
    moved = doubled(first, first.upload(VALUES)).to(other)
    assert str(moved.device) == "cuda:1"
    np.testing.assert_array_equal(moved.to(host).numpy(), 2 * VALUES)


def test_the_fallback_is_ordered(first):
    values, total = first.upload(np.arange(3)), first.upload(np.zeros(3, np.int64))
    add_without_twin(first, 3, values, values, total)
    assert first.download(total).tolist() == [2, 4, 6]


def test_a_timer_waits_only_when_read(recorder, first):
    with first.timed("stage") as timer:
        first.zeros(3), first.zeros(3)
    assert (recorder.ranges, recorder.host_waits) == (["stage", None], [])
    assert timer.seconds == 0.002
    assert recorder.host_waits == ["event"]


def test_mixed_devices_are_named(first):
    on_host, on_gpu = ExecutionContext().zeros(3), first.zeros(3)
    with pytest.raises(ValueError, match="transform: `source` is on cpu, but the context is on cuda:0"):
        doubled(first, on_host)
    with pytest.raises(ValueError, match="on cuda:0, but the context is on cuda:1"):
        ExecutionContext("cuda:1").download(on_gpu)
    with pytest.raises(ValueError, match="'b' is on cuda:0, but 'a' is on cpu"):
        Columns({"a": on_host, "b": on_gpu})
    with pytest.raises(ValueError, match=r"cuda:0.*download"):
        on_gpu.numpy()
    with pytest.raises(ValueError, match=r"CuPy cannot view.*cpu"):
        on_host.cupy()
