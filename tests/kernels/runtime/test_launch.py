import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gnnpipe.errors import collect_notes
from gnnpipe.kernels.runtime.cuda import BLOCK_SIZE, read_source, spread_out
from gnnpipe.tensor import ExecutionContext, float64, int32
from tests.support.host_cuda import HostCudaContext
from tests.support.sample_kernels import add_without_twin, count_visits, draw_tickets, transform


@pytest.mark.parametrize("n", [0, 1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1, 5000])
def test_a_kernel_covers_its_items_and_rounds_as_float32_without_fusing(context, n):
    source = np.random.default_rng(n).normal(size=2 * n).astype(np.float32)
    target = context.full(n + 1, 7.0)
    transform(context, n, context.upload(source), 0.1, np.float64(0.3), np.int32(2), True, target)
    expected = -(source[::2] * np.float32(0.1) + np.float32(0.3))
    np.testing.assert_array_equal(context.download(target), [*expected, 7])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("n", [1, 2, 63, 64, 65, 10_001])
def test_the_threads_visit_each_item_once_and_pass_an_error_on(threads, n):
    context = ExecutionContext(threads=threads)
    visits = context.zeros(n + 1, int32)
    count_visits(context, n, -1, visits)
    assert visits.numpy().tolist() == [1] * n + [0]
    with pytest.raises(ValueError, match="this item is refused"):
        count_visits(context, n, n - 1, visits)


@pytest.mark.parametrize(("blocks", "shape"), [(1, (8, 32)), (40, (320, 32)), (300, (600, 128)), (5000, (5000, 256))])
def test_a_narrow_launch_is_spread_over_more_blocks(blocks, shape):
    assert spread_out(blocks) == (shape[:1], shape[1:])


def test_the_host_runs_a_twins_threads_in_changing_order():
    context, n, orders = HostCudaContext(), 3 * BLOCK_SIZE, set()
    for _ in range(3):
        tickets = context.empty(n, int32)
        draw_tickets(context, n, context.zeros(1, int32), tickets)
        assert sorted(tickets.numpy()) == list(range(n))
        orders.add(tickets.numpy().tobytes())
    assert len(orders) == 3


def test_a_kernel_without_a_twin_falls_back_and_says_so(context):
    values, total = context.upload(np.arange(3)), context.upload(np.zeros(3, np.int64))
    with collect_notes() as notes:
        add_without_twin(context, 3, values, values, total)
    assert context.download(values).tolist() == [1, 2, 3]
    assert context.download(total).tolist() == [2, 4, 6]
    assert [note.key for note in notes] == (["fallback:add_without_twin"] if context.uses_twins else [])


def test_bad_arguments_are_named(context):
    values = context.zeros(4)
    with pytest.raises(ValueError, match=r"transform: `source`.*strides=\[2\].*contiguous"):
        transform(context, 2, values[::2], 1.0, 0.0, 1, False, values)
    with pytest.raises(TypeError, match="`source` is a ndarray"):
        transform(context, 2, np.zeros(4), 1.0, 0.0, 1, False, values)
    with pytest.raises(TypeError, match="takes 7 arguments, not 2"):
        transform(context, 2, values)
    with pytest.raises(ValueError, match="-1 items"):
        transform(context, -1, values, 1.0, 0.0, 1, False, values)


def test_a_twin_refuses_types_that_it_would_misread():
    context = HostCudaContext()
    values = context.zeros(4)
    with pytest.raises(TypeError, match=r"const float\* __restrict__ source.*float64"):
        transform(context, 4, context.zeros(4, float64), 1.0, 0.0, 1, False, values)
    with pytest.raises(TypeError, match=r"float scale.*int64"):
        transform(context, 4, values, 1, 0.0, 1, False, values)


def test_headers_are_part_of_the_source_once_each(tmp_path):
    (tmp_path / "a.cu").write_text('#include "b.cuh"\n#include "c.cuh"\nA\n')
    (tmp_path / "b.cuh").write_text('#pragma once\n#include "c.cuh"\nB\n')
    for text in ("OLD", "NEW"):
        (tmp_path / "c.cuh").write_text(text)
        lines = read_source(tmp_path / "a.cu").splitlines()
        assert [line for line in lines if line and not line.startswith("#line")] == [text, "B", "A"]


def test_a_twin_takes_its_constants_from_the_module_beside_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "twin_sizes.py").write_text("import numpy as np\nROWS, GATE, TINY = -3, 32.0, np.float32(0.1)")
    (tmp_path / "twin_sizes.cuh").write_text("#pragma constants ROWS, GATE, TINY\nnext")
    assert read_source(tmp_path / "twin_sizes.cuh").splitlines()[1:] == [
        "constexpr int ROWS{-3}; constexpr double GATE{32.0}; constexpr float TINY{0.10000000149011612f};",
        "next",
    ]


def launch_from_four_threads():
    def work(scale):
        context = ExecutionContext(threads=2)
        source, target = context.full(200_000, 1.0), context.empty(200_000)
        for _ in range(20):
            transform(context, len(source), source, scale, 0.0, 1, False, target)
        return set(target.numpy().tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [1.0, 2.0, 3.0, 4.0])) == [{1}, {2}, {3}, {4}]


def test_host_threads_launch_at_once():
    launch_from_four_threads()


def test_host_threads_launch_at_once_on_numbas_workqueue():
    code = f"import runpy; runpy.run_path({__file__!r})['launch_from_four_threads']()"
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[3], check=True)
