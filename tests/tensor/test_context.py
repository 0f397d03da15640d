import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
import torch

from gnnpipe.batch.placement import device_for
from gnnpipe.errors import ConfigError
from gnnpipe.tensor import Device, ExecutionContext, resolve_device
from gnnpipe.tensor.device import _find_kernel_cache

CORES = numba.config.NUMBA_NUM_THREADS


def counts():
    return numba.get_num_threads(), torch.get_num_threads()


def test_contexts_nest_and_restore_the_thread_counts():
    one, many = ExecutionContext(threads=1), ExecutionContext(threads=10_000)
    with many:
        assert counts() == (CORES, CORES)
        with one, one:
            assert counts() == (1, 1)
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(lambda: many.__enter__() and counts()).result() == (CORES, CORES)
            assert counts() == (1, 1)
        assert counts() == (CORES, CORES)
    with pytest.raises(ConfigError, match="threads: 0"):
        ExecutionContext(threads=0)


def test_thread_pools_do_not_fight():
    code = """
import numba, pyarrow, threadpoolctl, torch
from gnnpipe.tensor import ExecutionContext, limit_threads
from tests.support.sample_kernels import transform
limit_threads(1)
context = ExecutionContext()
values = context.zeros(9)
transform(context, 9, values, 1.0, 0.0, 1, False, values)
values.map(context, torch.sigmoid)
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print({context.threads, numba.get_num_threads(), torch.get_num_threads(), pyarrow.cpu_count(), *pools})
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2])
    assert printed.strip() == b"{1}"


def test_tf32_is_off(context):
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True
    with context:
        assert not torch.backends.cuda.matmul.allow_tf32
        assert not torch.backends.cudnn.allow_tf32


def test_a_timer_is_read_after_its_block(context):
    with context.timed("fill") as timer:
        context.zeros(1000)
        with pytest.raises(RuntimeError, match="'fill' is still running"):
            _ = timer.seconds
    assert timer.seconds == timer.seconds > 0


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cpu:0", ""])
def test_a_bad_device_name(name):
    with pytest.raises(ConfigError, match="auto, cpu, cuda or cuda:N"):
        resolve_device(name)


def test_auto_takes_a_usable_gpu(recorder):
    assert resolve_device("auto") == resolve_device("cuda") == Device("cuda:0")
    with pytest.raises(ConfigError, match=r"no GPU with index 2.*cuda:0, cuda:1"):
        resolve_device("cuda:2")


@pytest.mark.parametrize(
    ("take_away", "words"),
    [
        (lambda patch: patch.setattr(torch.version, "cuda", None), "no GPU.*built without CUDA"),
        (lambda patch: patch.setattr(torch.cuda, "is_available", lambda: False), "no GPU was found.*nvidia-smi"),
        (lambda patch: patch.setitem(sys.modules, "cupy", None), "CuPy.*not installed.*pip install cupy-cuda13x"),
    ],
)
def test_what_cuda_lacks_is_named(recorder, take_away, words):
    with pytest.MonkeyPatch.context() as patch:
        take_away(patch)
        assert resolve_device("auto") == Device("cpu")
        with pytest.raises(ConfigError, match=f"device cuda: {words}.*--device cpu"):
            ExecutionContext("cuda")


def test_cupy_gets_a_cache_when_its_own_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "home" / "cache"))
    with _find_kernel_cache.__wrapped__() as folder:
        assert os.environ["CUPY_CACHE_DIR"] == folder
        assert _find_kernel_cache.__wrapped__() is None


def test_auto_passes_over_a_gpu_whose_kernels_do_not_compile(recorder, monkeypatch):
    def lack_headers(**_):
        raise RuntimeError('catastrophic error: cannot open source file\n "cuda_fp16.h"')

    monkeypatch.setattr(sys.modules["cupy"], "RawModule", lack_headers)
    assert (str(resolve_device("auto")), device_for("auto", 1), device_for("cuda", 1)) == ("cpu", "cpu", "cuda:1")
    with pytest.raises(ConfigError, match=r'cannot compile kernels for cuda:1 .*file "cuda_fp16.h".*CUDA_PATH'):
        resolve_device("cuda:1")
