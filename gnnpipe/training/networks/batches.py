"""Cut the examples into batches once, store those on disk, and stream them to the gradient descent."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np
import torch

from gnnpipe.stages.settings import DescentTraining
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job
from gnnpipe.training.storage import store

# Events share the disk equally, so that dense ones do not dominate. A million edges in sectors take about 300 MB.
_STORED_EDGES, _STORED_EDGES_AN_EVENT = 9_000_000, 280_000


class Labelled(Protocol):
    @property
    def weight(self) -> torch.Tensor: ...


Batch = TypeVar("Batch")
Edges = TypeVar("Edges", bound=Labelled)
Source = TypeVar("Source")


@dataclass(frozen=True)
class Batches(Generic[Batch]):
    training: Sequence[Batch]
    held_out: Sequence[Batch]


def evaluations(steps: int) -> int:
    """How often the held-out batches are judged."""
    return min(steps, 20 if steps >= 1000 else 10)


def held_out_batches(steps: int) -> int:
    """How many to judge each time. All these forward passes then add less than a tenth to a long training."""
    return max(steps // (4 * evaluations(steps)), 8)


def edge_batches(
    count: Callable[[Example], int],
    cut: Callable[[Example, int, np.random.Generator], Iterable[Edges]],
    settings: DescentTraining,
    job: Job,
) -> Batches[Edges]:
    """`count` says into how many batches an example divides, and `cut` gives those in random order.

    No more are made than the steps will use, and they are spread evenly over the events.
    """

    def some(examples: Sequence[Example], wanted: int, name: str) -> Sequence[Edges]:
        if len(examples) > wanted:
            chosen = np.random.default_rng(job.seed).choice(len(examples), wanted, replace=False)
            examples = store.Lazy(examples.__getitem__, sorted(chosen.tolist()))
        counts = job.team.map(count, examples, lambda done: None)
        share = min(1, wanted / max(sum(counts), 1))

        def of_example(index: int, random: np.random.Generator) -> Iterable[Edges]:
            room = max(_STORED_EDGES // len(counts), _STORED_EDGES_AN_EVENT)
            for batch in islice(cut(examples[index], counts[index], random), max(round(share * counts[index]), 1)):
                yield batch
                room -= len(batch.weight)
                if room < len(batch.weight):
                    break

        return stored(of_example, np.flatnonzero(counts).tolist(), name, job)

    training = some(job.training, settings.max_steps * job.batches_per_step, "training")
    steps = settings.steps(len(training), job.batches_per_step)
    return Batches(training, some(job.held_out, held_out_batches(steps), "held-out") if training else [])


def stored(
    cut: Callable[[Source, np.random.Generator], Iterable[Batch]], sources: Sequence[Source], name: str, job: Job
) -> Sequence[Batch]:
    """Each source has a generator of its own, so the batches are the same however many processes share the work."""
    folder = job.scratch
    assert folder is not None
    folder.mkdir(exist_ok=True)

    def write(index: int) -> list[Path]:
        names = []
        for number, batch in enumerate(cut(sources[index], np.random.default_rng([job.seed, index]))):
            names.append(Path(f"{name}-{index}-{number}"))
            store.write(folder / names[-1], batch, job.context)
        return names

    activity = f"{job.label}: preparing {name} batches"
    written = job.team.map(write, range(len(sources)), lambda done: job.reporter.advance(activity, done, len(sources)))
    load = store.remembering(lambda file: store.read(file, job.context), lambda file: file.stat().st_size)
    return store.Lazy(load, [folder / file for files in written for file in files])
