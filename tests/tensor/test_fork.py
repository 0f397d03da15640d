"""A process that is forked after gnnpipe has run inherits its thread pools, but not their threads."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, gnnpipe, torch
from gnnpipe.kernels.runtime import internals

config = gnnpipe.load_config("trackml-fast", ["device=cpu", "threads=2"])
pipeline, event = gnnpipe.Pipeline(config), next(gnnpipe.read_events(gnnpipe.load_config("demo").input))

def job(is_new):
    torch.ones(1_000_000).exp()
    return (gnnpipe.Pipeline(config) if is_new else pipeline).run(event).track_id.tolist()

def in_children():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(job, [False, True]).get(timeout=200)

assert [job(False)] * 2 == in_children()
internals.resolve_name = lambda name: internals.no_such_name
try:
    in_children()
except gnnpipe.GnnpipeError as error:
    print(error)
"""


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_a_forked_pool_gives_the_same_tracks_or_names_the_remedy(layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ('get_context("spawn")' in result.stdout) == (layer == "omp")
