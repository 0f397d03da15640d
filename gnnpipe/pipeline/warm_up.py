"""Compile a config's kernels by reconstructing a sample event in each way that a run might."""

from pathlib import Path

from gnnpipe.config import Config
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.pipeline.driver import Pipeline, read_events
from gnnpipe.pipeline.head_start import head_start

_REMEDY = "pass --input with events of this config's detector"


def warm_up(config: Config, events: Path | str) -> None:
    """Raises ConfigError if the sample does not reach every stage, since a kernel with no work is not compiled."""
    pipeline, event = Pipeline(config), next(read_events(events, config.detector, config.table))
    first = 0 if config.from_stage is None else config.position(config.from_stage)
    try:
        with head_start(pipeline):
            result = pipeline.process(event, first)
    except EventError as error:
        raise ConfigError(f"cannot compile with the first event of {events}; {_REMEDY}. In {error}") from error
    most_edges = max(stage.edges for stage in result.stages)
    if most_edges == 0 or (result.tracks is not None and len(result.tracks) == 0):
        raise ConfigError(f"the first event of {events} gives no tracks, so some kernels are not compiled; {_REMEDY}")
    pipeline.process_group([pipeline.receive(event, "the sample")] * 2, first)
    pipeline.context.batch_rows = most_edges // 2 + 1  # Dense events are worked through in pieces.
    pipeline.process(event, first)
