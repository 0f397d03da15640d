"""The second process that compiles the fit during a first run."""

import subprocess

import pytest

from gnnpipe import Pipeline, load_config, read_events
from gnnpipe.kernels.fit.candidates import describe_tracks
from gnnpipe.kernels.runtime.cache import is_cached
from gnnpipe.pipeline import head_start


def pipeline_with(threads):
    pipeline = Pipeline(load_config("trackml-fast", ["device=cpu"]))
    pipeline.context.threads = threads
    return pipeline


def test_made_up_tracks_compile_the_same_form_of_the_fit_as_real_ones():
    pipeline, event = pipeline_with(1), next(read_events(load_config("demo").input))
    pipeline.process(event)
    head_start.compile_fit(pipeline.config.stages[5:])
    assert len(describe_tracks.compiled.signatures) == 1
    assert is_cached(describe_tracks.compiled.__module__, describe_tracks.name)


@pytest.mark.parametrize(("threads", "cached", "statuses"), [(2, False, [0]), (2, True, []), (1, False, [])])
def test_a_helper_runs_only_with_a_cold_cache_and_a_second_core(monkeypatch, threads, cached, statuses):
    helpers, start = [], subprocess.Popen
    pipeline = pipeline_with(threads)
    monkeypatch.setattr(head_start, "is_cached", lambda *_: cached)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **keys: helpers.append(start(*given, **keys)) or helpers[-1]
    )
    with head_start.head_start(pipeline):
        assert [helper.wait() for helper in helpers] == statuses
