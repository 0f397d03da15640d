from dataclasses import replace

import numpy as np
import pytest

from gnnpipe.io.readers.labelled import find_labelled
from gnnpipe.io.readers.trackml import write_event, write_truth
from gnnpipe.stages.track_fit import RefineTracks
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.fits.tracks import train_refiner
from gnnpipe.training.job import Job
from tests.stages.fit.toy_tracker import FIELD, exact_model, spoiled, toy_event


class Silent:
    def advance(self, activity, done, total):
        pass

    def say(self, message):
        pass


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracker")
    for number in range(5):
        event, truth = toy_event(number)
        write_event(folder / "events", event)
        write_truth(folder / "events", number, truth)
    exact_model().save(folder / "exact.npz")
    return folder


@pytest.fixture(scope="package")
def refiner(folder):
    """Trained on spoiled tracks, and not loaded."""
    context, random, examples = ExecutionContext("cpu"), np.random.default_rng(0), []
    for source in find_labelled(folder / "events"):
        example = Example.read(source, None, False, context)
        track_id = spoiled(example.particle, example.graph.hits.download(context), random)
        examples.append(replace(example, graph=replace(example.graph, track_id=context.upload(track_id))))
    job = Job("refine", examples[1:], examples[:1], (), 0, folder / "unused", context, Silent())
    with context:
        return train_refiner(RefineTracks(model=folder / "refine.npz", field=FIELD, train={"steps": 500}), job)
