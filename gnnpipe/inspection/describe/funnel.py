"""Counts the edges and tracks that leave each stage of a run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.evaluation.graphs import EdgeCounts, EdgeRates
from gnnpipe.evaluation.json_form import Inline
from gnnpipe.event import Array
from gnnpipe.inspection.describe.histogram import Histogram, add_histograms, score_histogram
from gnnpipe.io.run.dump_reading import Dump
from gnnpipe.io.run.finished import RunFolder, StageInfo

if TYPE_CHECKING:
    from gnnpipe.inspection.labels import EventTruth, Labels


@dataclass(frozen=True)
class FunnelRow:
    """Describes one stage. `nodes`, `edges`, `tracks` and `seconds` are medians over events."""

    stage: Inline[StageInfo]
    events: int
    dumps: int
    cut: float | None
    nodes: int | None
    edges: int | None
    tracks: int | None
    seconds: float | None
    total_edges: int
    scores: Histogram | None
    rates: Inline[EdgeRates | None]


@dataclass
class _Sums:
    """Sizes are kept by event, so that those of a dump replace those of the record."""

    nodes: dict[int, int] = field(default_factory=dict)
    edges: dict[int, int] = field(default_factory=dict)
    tracks: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    dumps: int = 0
    scores: Histogram | None = None
    judged: EdgeCounts = field(default_factory=EdgeCounts)

    def add_dump(self, dump: Dump, number: int, truth: "EventTruth | None") -> None:
        self.dumps += 1
        for sizes, size in ((self.nodes, dump.nodes), (self.edges, dump.edges)):
            if size is not None:
                sizes[number] = size
        if (track_id := dump.track_id) is not None:
            self.tracks.append(int(np.count_nonzero(np.diff(np.sort(track_id[track_id > 0]), prepend=0))))
        labels: tuple[Array, ...] = ()
        if truth is not None and dump.has_topology:
            graph = dump.topology()
            truth.require_hits(graph.hits["hit_id"])
            self.judged += truth.judge.count_next(graph)
            labels = truth.judge.last_labels
        if (scores := dump.scores) is not None:
            self.scores = add_histograms(self.scores, score_histogram(scores, dump.meta.score_kind, *labels))

    def row(self, stage: StageInfo) -> FunnelRow:
        sizes = ([*self.nodes.values()], [*self.edges.values()], self.tracks)
        nodes, edges, tracks = (median_low(each) if each else None for each in sizes)
        seconds, rates = median_low(self.seconds) if self.seconds else None, self.judged.rates
        figures = (nodes, edges, tracks, seconds, sum(self.edges.values()), self.scores)
        return FunnelRow(stage, len(self.edges), self.dumps, stage.cut, *figures, rates if self.judged.events else None)


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add an EventError to the `problems`, and go on."""
    try:
        yield
    except EventError as error:
        if str(error) not in problems:
            problems.append(str(error))


def stage_rows(
    run: RunFolder, truth: "Labels | None", events: Sequence[int], problems: list[str], most_dumped: int | None = None
) -> list[FunnelRow]:
    """Sizes need no dumps. Tracks, scores and rates come from the first `most_dumped` events that have dumps."""
    sums: dict[int, _Sums] = defaultdict(_Sums)
    for number in filter(run.records.__contains__, events):
        for stage in run.records[number].stages:
            each = sums[stage.position]
            each.nodes[number], each.edges[number] = stage.nodes, stage.edges
            each.seconds.append(stage.seconds)
    for number in list(filter(run.dump_folders, events))[:most_dumped]:
        labelled = None
        if truth and number in truth:
            with noting(problems):
                labelled = truth.read(number)
        for position, folder in run.dump_folders(number).items():
            with noting(problems):
                sums[position].add_dump(Dump.open(folder), number, labelled)
    positions = sorted({*sums, *(stage.position for stage in run.stages)})
    return [sums[position].row(run.stage_at(position)) for position in positions]
