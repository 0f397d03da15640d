"""Take events through the stages together: as one graph where a stage can take a group, and otherwise one by one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from time import perf_counter

import numpy as np

from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import Note, collect_notes
from gnnpipe.event import Array, Event
from gnnpipe.graph import Graph
from gnnpipe.graph.groups import can_join, count_edges, graph_of_events, join, split
from gnnpipe.graph.upload import upload_kind
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.limits import check_edges
from gnnpipe.pipeline.masking import without_masked_edges
from gnnpipe.pipeline.notices import Notices
from gnnpipe.pipeline.result import Result, StageReport, download_each
from gnnpipe.pipeline.step import apply_stage, note_no_edges
from gnnpipe.stages.base import Stage, runs_on_groups
from gnnpipe.tensor import ExecutionContext, Timer, int64
from gnnpipe.tracks import Tracks

Input = Event | Snapshot | Graph


@dataclass(frozen=True)
class Arrival:
    """An event that is ready for the device.

    Attributes:
        notes: The counts of the warnings about its hits.
        seconds: The time that the host has spent on it.
        dumps: By position, the function that receives the graph as it leaves a stage.
    """

    name: str
    event: Input
    notes: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    dumps: Mapping[int, Callable[[Snapshot], None]] = field(default_factory=dict)

    @property
    def hits(self) -> int:
        return self.event.num_nodes if isinstance(self.event, Graph) else len(next(iter(self.event.hits.values())))


@dataclass(frozen=True)
class _Visit:
    """One call of a stage, on the graph of these `events`. A group's edges are counted in that row of a table."""

    position: int
    events: range
    timer: Timer
    notes: list[Note]
    nodes: Sequence[int]
    edges: int
    had_tracks: bool
    rows: tuple[int, int] | None = None


class Passage:
    """One attempt at some events. Any error ends it for all of them, and a group then shows no warning."""

    def __init__(
        self, arrivals: Sequence[Arrival], stages: Sequence[Stage], context: ExecutionContext, notices: Notices
    ) -> None:
        self._arrivals, self._stages, self._context, self._notices = arrivals, stages, context, notices
        self._graphs: list[Graph] = []
        self._visits: list[_Visit] = []
        self._reports: list[list[StageReport]] = [[] for _ in arrivals]
        self._counts: dict[tuple[int, int], dict[str, int]] = {}
        # A row for each state of a group's edges says where each event's begin. It is downloaded with the tracks.
        self._edge_starts = context.empty((2 * len(stages) if len(arrivals) > 1 else 0, len(arrivals) + 1), int64)
        self._row, self._counted = -1, context.empty((0,))

    def run(self, first: int, analyse: bool) -> list[Result]:
        context, began, dump_seconds = self._context, perf_counter(), 0.0
        with context.timed("upload"):
            self._graphs = [without_masked_edges(graph, context) for graph in self._uploaded()]
        for position in range(first, len(self._stages)):
            self._visit(position)
            dump_seconds += self._dump(position)
        edge_starts = context.download_later([self._edge_starts[: self._row + 1]]) if self._row >= 0 else None
        tracks: list[Tracks | None] = []
        last_notes = []
        with context.timed("download"):
            for graph, events in self._placed():
                with collect_notes() as notes:
                    tracks += download_each(graph, context, self._stages, analyse=analyse)
                last_notes += _by_event(notes, len(events))
        if tracks[0] is None:
            context.synchronize()
        seconds = perf_counter() - began - dump_seconds
        # Reading a timer waits for the device, so none is read before the events are over.
        edges = np.diff(edge_starts()[0]) if edge_starts else np.empty((0, 0))
        for visit in self._visits:
            self._report(visit, edges)

        sizes = [size for graph in self._graphs for size in np.diff(graph.hits.event_starts).tolist()]
        graphs = cache(partial(_singly, self._graphs, context))
        return [
            Result(
                partial(lambda at: graphs()[at], at), sizes[at], tracks[at], self._reports[at],
                arrival.notes | self._notices.report(arrival.name, "ordering the tracks", last_notes[at]),
                arrival.seconds + seconds * share,
            )
            for at, (arrival, share) in enumerate(zip(self._arrivals, _shares(sizes), strict=True))
        ]  # fmt: skip

    def _uploaded(self) -> list[Graph]:
        given, context = [arrival.event for arrival in self._arrivals], self._context
        events = [event for event in given if isinstance(event, Event)]
        if len(events) == len(given) and len(set(map(upload_kind, events))) == 1:
            return [graph_of_events(events, context)]
        return [_upload(event, context) for event in given]

    def _placed(self) -> list[tuple[Graph, range]]:
        """Each graph with the places of its events. There is one graph for all, or one for each."""
        return [(graph, range(at, at + graph.num_events)) for at, graph in enumerate(self._graphs)]

    def _visit(self, position: int) -> None:
        stage, context = self._stages[position], self._context
        if not runs_on_groups(stage):
            self._graphs = _singly(self._graphs, context)
        elif len(self._graphs) > 1 and can_join(self._graphs):
            self._graphs = [join(self._graphs, context)]
        label = stage_label(position, stage)
        for at, (graph, events) in enumerate(self._placed()):
            had_tracks, before = graph.track_id is not None, self._count_edges(graph)
            with collect_notes() as notes, context.timed(label) as timer:
                graph = self._graphs[at] = apply_stage(stage, label, graph, context)
            nodes = np.diff(graph.hits.event_starts).tolist()
            visit = _Visit(position, events, timer, notes, nodes, graph.num_edges, had_tracks)
            if len(events) > 1:
                visit = replace(visit, rows=(before, self._count_edges(graph)))
            else:
                check_edges(graph.num_edges, f"the graph of {label}")  # A user's stage may not have checked.
            if len(self._arrivals) == 1:  # Its warnings may explain a failure that follows.
                self._counts[position, 0] = self._notices.report(self._arrivals[0].name, label, notes)
            self._visits.append(visit)

    def _count_edges(self, graph: Graph) -> int:
        if graph.num_events > 1 and graph.edge_index is not self._counted:
            self._row, self._counted = self._row + 1, graph.edge_index
            count_edges(graph, self._edge_starts[self._row], self._context)
        return self._row

    def _dump(self, position: int) -> float:
        """Returns the seconds taken."""
        if not any(position in arrival.dumps for arrival in self._arrivals):
            return 0.0
        self._context.synchronize()  # Work still queued must not count as the dump's time.
        began = perf_counter()
        for arrival, graph in zip(self._arrivals, _singly(self._graphs, self._context), strict=True):
            if position in arrival.dumps:
                arrival.dumps[position](graph.snapshot(self._context))
        return perf_counter() - began

    def _report(self, visit: _Visit, edge_counts: Array) -> None:
        stage, seconds = self._stages[visit.position], visit.timer.seconds
        label, notes = stage_label(visit.position, stage), _by_event(visit.notes, len(visit.events))
        before, after = edge_counts[list(visit.rows)].tolist() if visit.rows else ([], [visit.edges])
        for at, (event, share) in enumerate(zip(visit.events, _shares(visit.nodes), strict=True)):
            if visit.rows and not after[at]:
                with collect_notes() as more:
                    note_no_edges(stage, visit.nodes[at], before[at], visit.had_tracks)
                notes[at] += more
            if (counts := self._counts.get((visit.position, event))) is None:
                counts = self._notices.report(self._arrivals[event].name, label, notes[at]) if notes[at] else {}
            self._reports[event].append(
                StageReport(visit.position, seconds * share, visit.nodes[at], after[at], counts)
            )


def _upload(event: Input, context: ExecutionContext) -> Graph:
    if isinstance(event, Event):
        return Graph.from_event(event, context)
    return Graph.from_snapshot(event, context) if isinstance(event, Snapshot) else event


def _singly(graphs: list[Graph], context: ExecutionContext) -> list[Graph]:
    return [part for graph in graphs for part in split(graph, context)]


def _by_event(notes: list[Note], events: int) -> list[list[Note]]:
    lists: list[list[Note]] = [[] for _ in range(events)]
    for note in notes:
        for own in lists if note.event is None else [lists[note.event]]:
            own.append(note)
    return lists


def _shares(sizes: Sequence[int]) -> list[float]:
    total = sum(sizes) + len(sizes)
    return [(size + 1) / total for size in sizes]
