"""The events of a training: chosen, read, split into those to learn from and those to judge by, and augmented."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnnpipe.config import Config
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.evaluation.frame import measure_frame
from gnnpipe.event import GEOMETRY_COLUMNS, Event, EventRanges
from gnnpipe.frame import Frame
from gnnpipe.io.readers.labelled import LabelledSource, find_labelled
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.augment import augmented
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Reporter
from gnnpipe.training.standard import groups_of
from gnnpipe.training.storage.cache import CacheState, GraphCache
from gnnpipe.training.team import Team
from gnnpipe.training.trainers import trainer_of
from gnnpipe.truth import Truth

_AUGMENTED_HITS = 2_000_000  # The most hits of copies that are in memory at once.


def chosen_sources(config: Config, path: Path | str, most: int | None, reporter: Reporter) -> list[LabelledSource]:
    sources = find_labelled(path, config.detector, config.table)
    if config.events is not None:
        present, wanted = EventRanges.of(source.number for source in sources), EventRanges.parse(config.events)
        if not (sources := [source for source in sources if source.number in wanted]):
            raise ConfigError(f"{path} has the events {present}, and none of {wanted}; choose others with --events")
    if most is not None and len(sources) > most:
        reporter.say(f"Using the first {most} of {len(sources)} events; train.max_events sets that.")
    return sources[:most]


def read_example(
    source: LabelledSource, config: Config, frame: Frame, with_shapes: bool, context: ExecutionContext
) -> Example:
    columns_read = [name for stage in config.stages for name in stage.columns_read]
    try:
        volumes = (config.train or TrainingRun()).volumes
        example = Example.read(source, volumes, with_shapes, context, columns_read, frame, config.mask_modules)
        _check_needs(example, source, config)
    except EventError as error:
        raise EventError(f"{source.name}: {error}. Repair this event, or leave it out with --events.") from error
    return example


def read_sample(
    sources: list[LabelledSource], config: Config, cache: GraphCache, team: Team, context: ExecutionContext,
    reporter: Reporter,
) -> CacheState:  # fmt: skip
    """Fill the cache with the events, and with copies of those to learn from."""
    settings = config.train or TrainingRun()
    order = np.random.default_rng([settings.seed, 1]).permutation(len(sources))
    with_shapes = (order >= int(settings.drop_shapes * len(sources))).tolist()
    frame = team.from_leader(lambda: training_frame(sources, config))

    def read(number: int) -> int:
        example = read_example(sources[number], config, frame, with_shapes[number], context)
        cache.add(number, example)
        return len(example.particle)

    hits = team.map(read, range(len(sources)), lambda done: reporter.advance("reading events", done, len(sources)))
    training, held_out = _split(len(sources), settings, reporter)
    judged = EventRanges.of(sources[each].number for each in held_out)
    reporter.say(f"Learning from {len(training)} of the {len(sources)} events; held out: {judged}.")

    def add_copies() -> list[int]:
        numbers = []
        if settings.augment != "auto" or any(each and each.wants_copies for each in map(trainer_of, config.stages)):
            [examples] = cache.examples(0, training)
            for number, copy in enumerate(
                _copies(examples, [hits[each] for each in training], settings, context), len(sources)
            ):
                cache.add(number, copy)
                numbers.append(number)
        return numbers

    if copies := team.from_leader(add_copies):
        reporter.say(f"Adding {len(copies)} rotated, mirrored and overlaid copies; train.augment sets that.")
    return CacheState(training=training + copies, held_out=held_out)


def readable(sources: Sequence[LabelledSource]) -> Iterator[tuple[Event, Truth]]:
    """The events one by one, without their cells. Those that cannot be read are left for the training to report."""
    for source in sources:
        with suppress(EventError):
            yield source.read(with_cells=False)


def training_frame(sources: Sequence[LabelledSource], config: Config) -> Frame:
    """The frame as the events show it, but with the config's `beam` if that is set."""
    frame = measure_frame(readable(sources))
    return frame if config.beam is None else replace(frame, beam=config.beam)


def _check_needs(example: Example, source: LabelledSource, config: Config) -> None:
    """Check that the event has the first stage's columns, and those of the geometry that no earlier stage adds."""
    present = set(example.graph.hits)
    for position, stage in enumerate(config.stages):
        for name in reversed(stage.needs.columns):  # volume_id comes before layer_id, and is not needed with it.
            if name not in present and (position == 0 or name in GEOMETRY_COLUMNS):
                remedy = "; start with the stage assign_layers, or use `gnnpipe train auto`" * (name == "layer_id")
                raise EventError(f"{source.path} has no column {name}, which {stage.type} needs{remedy}")
        present.update(stage.gives.columns)


def _copies(
    examples: Sequence[Example], hits: list[int], settings: TrainingRun, context: ExecutionContext
) -> Iterator[Example]:
    """Only a small sample gets copies unasked. A number of copies is made group by group, to bound the memory."""
    is_counted = not isinstance(settings.augment, str | bool)
    groups = groups_of(hits, _AUGMENTED_HITS // max(int(settings.augment), 1)) if is_counted else [slice(None)]
    for number, group in enumerate(groups):
        yield from augmented(examples[group], settings.model_copy(update={"seed": settings.seed + number}), context)


def _split(count: int, settings: TrainingRun, reporter: Reporter) -> tuple[list[int], list[int]]:
    if count == 1:
        reporter.say("Warning: with one event, none can be held out: the cuts and figures will be too optimistic.")
        return [0], [0]
    order = np.random.default_rng(settings.seed).permutation(count).tolist()
    held_out = min(max(round(settings.held_out * count), 1), count - 1)
    return sorted(order[held_out:]), sorted(order[:held_out])
