"""Shorten the first run: a second process compiles the fit's kernels while this one compiles those before them.

The two meet only in the kernel cache. If the helper fails or is late, the run compiles what it lacks.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.kernels.fit import candidates
from gnnpipe.kernels.fit.propagation import R_HIGH, R_LOW, Z_HIGH, Z_LOW
from gnnpipe.kernels.runtime.cache import is_cached, writable_folder
from gnnpipe.limits import Limits, applying_limits
from gnnpipe.models.track_model import TrackModel
from gnnpipe.pipeline.driver import Pipeline, load_models
from gnnpipe.stages.track_fit import FitTracks, RefineTracks, TrackStage
from gnnpipe.tensor import ExecutionContext

_TRACKS, _HITS = 40, 6
_HELPER = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as own; own.help_out()"


@contextmanager
def head_start(pipeline: Pipeline) -> Iterator[None]:
    """Run the helper meanwhile, if the fit is not compiled yet and the run may use a second core."""
    stages = [stage for stage in pipeline.config.stages if type(stage) in (RefineTracks, FitTracks)]
    has_core = pipeline.context.threads > 1 and not pipeline.context.uses_twins
    if not stages or not has_core or is_cached(candidates.__name__, "describe_tracks") or not writable_folder():
        yield
        return
    quiet, helper = subprocess.DEVNULL, None
    try:
        with suppress(OSError):
            helper = subprocess.Popen(
                [sys.executable, "-c", _HELPER], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
            )
            assert helper.stdin is not None
            with helper.stdin as pipe:
                pipe.write(pickle.dumps(sys.path) + pickle.dumps(stages))
        yield
    finally:
        if helper is not None:
            helper.kill()
            helper.wait()


def help_out() -> None:
    compile_fit(pickle.load(sys.stdin.buffer))


def compile_fit(stages: Sequence[TrackStage]) -> None:
    """Run each stage on made-up tracks."""
    with ExecutionContext("cpu", threads=1) as context, applying_limits(Limits(max_misfit=1)):
        for stage, loaded in zip(stages, load_models(stages, context), strict=True):
            loaded(Graph.from_snapshot(_made_up(stage), context), context)


def _made_up(stage: TrackStage) -> Snapshot:
    """Tracks through the middle of the model's first layers. How well they fit does not matter."""
    detector = TrackModel.load(stage.model, for_refining=False).detector
    layer, track = np.divmod(np.arange(_HITS * _TRACKS), _TRACKS)
    layer %= len(detector.keys)
    r, z = (detector.layers[0][layer][:, ends].mean(axis=1) for ends in ([R_LOW, R_HIGH], [Z_LOW, Z_HIGH]))
    phi = 2 * np.pi * track / _TRACKS + 1e-4 * r
    places = {"r": r, "phi": phi, "z": z, "x": r * np.cos(phi), "y": r * np.sin(phi)}
    ids = zip(("volume_id", "layer_id"), np.divmod(detector.keys[layer], 2**32), strict=True)
    hits = {name: column.astype(np.float32) for name, column in places.items()}
    hits |= {name: column.astype(np.int32) for name, column in ids}
    return Snapshot(hits, ("r", "phi", "z"), np.empty((2, 0), np.int64), track_id=track + 1)
