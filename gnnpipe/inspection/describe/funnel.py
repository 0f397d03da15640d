"""The edges and tracks that leave each stage of a run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array
from gnnpipe.inspection.describe.arrays import add_histograms, score_histogram
from gnnpipe.io.run.dump_view import Dump
from gnnpipe.io.run.finished import RunFolder, StageInfo

if TYPE_CHECKING:
    from gnnpipe.inspection.labels import EventTruth, Labels


@dataclass
class _Sums:
    """Sizes are by event, so that a dump's replace the record's."""

    nodes: dict[int, int] = field(default_factory=dict)
    edges: dict[int, int] = field(default_factory=dict)
    tracks: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    dumps: int = 0
    scores: Figures | None = None
    judged: Counter[str] = field(default_factory=Counter)


def funnel(
    run: RunFolder,
    truth: "Labels | None" = None,
    events: Sequence[int] | None = None,
    *,
    most_dumped: int | None = None,
    problems: list[str] | None = None,
) -> list[Figures]:
    """A row for each stage. `nodes`, `edges`, `tracks` and `seconds` are medians over events.

    Sizes need no dumps. Tracks, scores and the rates by truth come from the first `most_dumped` events that have
    dumps. What cannot be read is left out, and told in `problems`.
    """
    sums: dict[int, _Sums] = defaultdict(_Sums)
    problems, dumped = [] if problems is None else problems, 0
    for number in run.events if events is None else events:
        for stage in run.records[number].stages if number in run.records else ():
            each = sums[stage.position]
            each.nodes[number], each.edges[number] = stage.nodes, stage.edges
            each.seconds.append(stage.seconds)
        if (most_dumped is None or dumped < most_dumped) and run.dump_folders(number):
            dumped += 1
            _add_dumps(sums, run, number, _read_truth(truth, number, problems), problems)
    positions = sorted({*sums, *(stage.position for stage in run.stages)})
    return [_row(run.stage_at(position), sums[position]) for position in positions]


def _read_truth(truth: "Labels | None", number: int, problems: list[str]) -> "EventTruth | None":
    if not truth or number not in truth:
        return None
    from gnnpipe.inspection.labels import EventTruth

    try:
        return EventTruth(truth[number])
    except EventError as error:
        problems.append(str(error))
        return None


def _add_dumps(
    sums: dict[int, _Sums], run: RunFolder, number: int, truth: "EventTruth | None", problems: list[str]
) -> None:
    for position, folder in run.dump_folders(number).items():
        try:
            _add_dump(sums[position], Dump.open(folder), number, truth)
        except EventError as error:
            problems.append(str(error))


def _add_dump(sums: _Sums, dump: Dump, number: int, truth: "EventTruth | None") -> None:
    sums.dumps += 1
    for sizes, size in ((sums.nodes, dump.nodes), (sums.edges, dump.edges)):
        if size is not None:
            sizes[number] = size
    if (track_id := dump.track_id) is not None:
        sums.tracks.append(int(np.count_nonzero(np.diff(np.sort(track_id[track_id > 0]), prepend=0))))
    labels: tuple[Array, ...] = ()
    if truth is not None and dump.has_topology:
        graph = dump.topology()
        truth.require_hits(graph.hits["hit_id"])
        sums.judged.update(truth.judge.count_next(graph))
        labels = truth.judge.last_labels
    if (scores := dump.scores) is not None:
        sums.scores = add_histograms(sums.scores, score_histogram(scores, dump.meta.score_kind, *labels))


def _row(stage: StageInfo, sums: _Sums) -> Figures:
    sizes = {"nodes": sums.nodes.values(), "edges": sums.edges.values(), "tracks": sums.tracks, "seconds": sums.seconds}
    row: Figures = stage.heading | {"events": len(sums.edges), "dumps": sums.dumps, "cut": stage.cut}
    row |= {key: median_low(values) if len(values) else None for key, values in sizes.items()}
    row |= {"total_edges": sum(sums.edges.values()), "scores": sums.scores}
    if sums.judged:
        from gnnpipe.evaluation.graphs import edge_figures

        row |= {key: edge_figures(sums.judged)[key] for key in ("efficiency", "efficiency_1", "purity")}
    return row
