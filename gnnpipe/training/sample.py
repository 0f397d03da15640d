"""The events of a training: chosen, read, split into those to learn from and those to judge by, and augmented."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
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
from gnnpipe.training.trainers import trainer_of
from gnnpipe.truth import Truth


@dataclass(frozen=True)
class Sample:
    """`training` and `held_out` are positions among `examples`. No copy is made of a held-out event."""

    examples: list[Example]
    training: list[int]
    held_out: list[int]


def chosen_sources(config: Config, path: Path | str, settings: TrainingRun, reporter: Reporter) -> list[LabelledSource]:
    sources = find_labelled(path, config.detector, config.table)
    if config.events is not None:
        present, wanted = EventRanges.of(source.number for source in sources), EventRanges.parse(config.events)
        if not (sources := [source for source in sources if source.number in wanted]):
            raise ConfigError(f"{path} has the events {present}, and none of {wanted}; choose others with --events")
    if len(sources) > settings.max_events:
        reporter.say(f"Using the first {settings.max_events} of {len(sources)} events; train.max_events sets that.")
    return sources[: settings.max_events]


def read_sample(
    sources: list[LabelledSource], config: Config, settings: TrainingRun, context: ExecutionContext, reporter: Reporter
) -> Sample:
    examples = _read(sources, config, settings, context, reporter)
    training, held_out = _split(len(examples), settings, reporter)
    learned, judged = (EventRanges.of(sources[each].number for each in part) for part in (training, held_out))
    reporter.say(f"Learning from the events {learned}; held out: {judged}.")
    if settings.augment != "auto" or any(each and each.wants_copies for each in map(trainer_of, config.stages)):
        if copies := augmented([examples[each] for each in training], settings, context):
            reporter.say(f"Adding {len(copies)} rotated, mirrored and overlaid copies; train.augment sets that.")
        training = [*training, *range(len(examples), len(examples) + len(copies))]
        examples += copies
    return Sample(examples, training, held_out)


def _read(
    sources: list[LabelledSource], config: Config, settings: TrainingRun, context: ExecutionContext, reporter: Reporter
) -> list[Example]:
    order = np.random.default_rng([settings.seed, 1]).permutation(len(sources))
    columns_read = [name for stage in config.stages for name in stage.columns_read]
    examples, frame = [], training_frame(sources, config)
    for source, with_shapes in zip(sources, order >= int(settings.drop_shapes * len(sources)), strict=True):
        try:
            examples.append(Example.read(source, settings.volumes, bool(with_shapes), context, columns_read, frame))
            _check_needs(examples[-1], source, config)
        except EventError as error:
            raise EventError(f"{source.name}: {error}. Repair this event, or leave it out with --events.") from error
        reporter.advance("reading events", len(examples), len(sources))
    return examples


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


def _split(count: int, settings: TrainingRun, reporter: Reporter) -> tuple[list[int], list[int]]:
    if count == 1:
        reporter.say("Warning: with one event, none can be held out: the cuts and figures will be too optimistic.")
        return [0], [0]
    order = np.random.default_rng(settings.seed).permutation(count).tolist()
    held_out = min(max(round(settings.held_out * count), 1), count - 1)
    return sorted(order[held_out:]), sorted(order[:held_out])
