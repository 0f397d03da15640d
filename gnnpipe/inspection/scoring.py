"""Scores a run as `gnnpipe evaluate` does, from Python."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from gnnpipe.errors import EventError
from gnnpipe.evaluation.criteria import MatchRule
from gnnpipe.evaluation.evaluate import Options, score_run
from gnnpipe.evaluation.json_form import json_form
from gnnpipe.evaluation.targets import Choices
from gnnpipe.event import Array, EventRanges
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.run.inputs import reading_options
from gnnpipe.io.snapshot import Snapshot


@dataclass(frozen=True)
class Scored:
    """`figures` is what `gnnpipe evaluate --json` prints. The Arrow tables are those that `--tables` writes."""

    figures: dict[str, Any]
    tracks: pa.Table
    particles: pa.Table


def evaluate(
    truth: Path | str,
    tracks: Path | str,
    *,
    events: str | int | Iterable[int] | None = None,
    matching: MatchRule = "double",
    min_pt: float | None = None,
    max_eta: float | None = None,
    min_layers: int | None = None,
    max_radius: float | None = None,
) -> Scored:
    """Score tracks against truth, and say which particle each track is and what became of each particle.

    Args:
        truth: A folder, file or glob of events with truth. They are read by the run's own `table` settings.
        tracks: A run's output folder, or a folder, file or glob of tracks.
        events: Only these events, such as "0-7,12". The other arguments are the command's options of the same names.

    Raises:
        ConfigError: If there are no such events or tracks.
        EventError: If any event cannot be scored.
    """
    path = Path(os.path.expanduser(tracks))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    run = RunFolder(path if path.is_dir() else path.parent)
    chosen, expected = (
        None if each is None else EventRanges.parse(each) for each in (events, run.config.get("events"))
    )
    choices = Choices(min_pt, max_eta, min_layers, max_radius=max_radius, matching=matching)
    options = Options(
        choices,
        replay=partial(replay_graph, path),
        events=chosen,
        expected=expected,
        tables=True,
        **reading_options(run),
    )
    evaluation = score_run(truth, path, options)
    for name, cause in evaluation.failed.items():
        raise EventError(f"{name} cannot be scored: {cause}")
    assert evaluation.tables is not None
    return Scored(json_form(evaluation), evaluation.tables.tracks, evaluation.tables.particles)


def replay_graph(run: Path, position: int, dump: Snapshot) -> dict[str, Array]:
    """Import torch only once there is a stage to replay."""
    from gnnpipe.inspection.rerun import graph_parts

    return graph_parts(run, position, dump)
