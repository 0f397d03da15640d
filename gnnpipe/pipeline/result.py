"""The result of running the stages on one event."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gnnpipe.event import POSITION_COLUMNS, SHAPE_COLUMNS, SHARED_TRACK_COLUMN, Array
from gnnpipe.graph import Graph
from gnnpipe.graph.shared_hits import hits_on_tracks
from gnnpipe.kernels.events.group import EVENT_COLUMN
from gnnpipe.kernels.runtime.arrays import stable_order
from gnnpipe.kernels.tracks.order import track_order
from gnnpipe.stages.base import Stage
from gnnpipe.stages.fitter import last_fitter, note_displaced_beam
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tracks import TRACK_DTYPES, Analysis, Tracks, parameter_table

# Hit columns that the pipeline made for itself, and those whose names the table of hits already has.
_NOT_KEPT = {"r", "phi", "flight", SHARED_TRACK_COLUMN, EVENT_COLUMN, *SHAPE_COLUMNS, "event_id", *TRACK_DTYPES}


@dataclass(frozen=True)
class StageReport:
    """A stage's time on one event, the size of the graph that it gave, and the counts of its notes."""

    position: int
    seconds: float
    nodes: int
    edges: int
    notes: dict[str, int]


@dataclass(frozen=True)
class Result:
    """`seconds` runs from hits in memory to tracks in memory, less dumps. `notes` were made outside any stage.

    The events of a group share its times in proportion to their hits.
    """

    make_graph: Callable[[], Graph]
    hits: int
    tracks: Tracks | None
    stages: list[StageReport]
    notes: dict[str, int]
    seconds: float

    @property
    def graph(self) -> Graph:
        """The event's graph as it left the last stage. A group is taken apart only if this is asked for."""
        return self.make_graph()


def download_tracks(
    graph: Graph, context: ExecutionContext, stages: Sequence[Stage] = (), *, analyse: bool = False
) -> Tracks | None:
    """Copy one event's tracks to the host. Rows are in order of hit id, whatever the order of the input or the nodes.

    With `analyse`, the last fit among the `stages` runs again. Its results then need no place in the graph or a dump.
    """
    [tracks] = download_each(graph, context, stages, analyse=analyse)
    return tracks


def download_each(
    graph: Graph, context: ExecutionContext, stages: Sequence[Stage], *, analyse: bool
) -> Sequence[Tracks | None]:
    """`download_tracks` for each event of a group, with one wait for all."""
    if graph.track_id is None:
        return [None] * graph.num_events
    hits, track_id = hits_on_tracks(graph, context)
    positions = (hits["x"], hits["y"], hits["z"]) if all(name in hits for name in POSITION_COLUMNS) else None
    order = track_order(context, track_id, positions, hits["flight"] if "flight" in hits else None)  # noqa: SIM401
    wanted = {"hit_id": hits["hit_id"], "track_id": track_id, "order": order}
    if graph.track_parameters is not None:
        wanted["parameters"] = graph.track_parameters
    if graph.num_events > 1 and hits.rows > graph.num_nodes:
        wanted["shared_event"] = hits[EVENT_COLUMN][graph.num_nodes :]
    host = dict(zip(wanted, context.download_all(list(wanted.values())), strict=True))
    fitter, found, by_hit = last_fitter(stages), None, {}
    if analyse and "parameters" in host:
        found = fitter.analyse(graph, context) if fitter else Analysis({}, {}, {})
        kept = {name: column for name, column in hits.download(context).items() if name not in _NOT_KEPT}
        by_hit = {name: kept[name] for name in (*POSITION_COLUMNS, *sorted(kept)) if name in kept} | dict(found.hits)

    results = []
    for event, (rows, numbers, own) in enumerate(_events_in(host, graph.hits.event_starts)):
        columns = (host["hit_id"].take(rows), numbers, host["order"].take(rows))
        if "parameters" not in host:
            results.append(Tracks(*columns))
            continue
        parameters, analysis = parameter_table(host["parameters"][own]), None
        if fitter:
            note_displaced_beam(parameters, fitter.beam_line, event)
            if not fitter.always_finds_charge:  # So that the column has one type in every event.
                parameters["charge"] = parameters["charge"].astype(np.float32)
        if found:
            by_track = {name: column[own][parameters["track_id"] - 1] for name, column in found.tracks.items()}
            analysis = Analysis(by_track, {name: column[rows] for name, column in by_hit.items()}, found.conventions)
        results.append(Tracks(*columns, parameters, analysis))
    return results


def _events_in(host: dict[str, Array], starts: Sequence[int]) -> Iterator[tuple[Array, Array, Array | slice]]:
    """For each event: its rows in order of hit id, their tracks numbered from 1, and those tracks' places."""
    hit_id, track_id = host["hit_id"], host["track_id"]
    if len(starts) == 2:
        rows = stable_order(hit_id)
        yield rows, track_id.take(rows), slice(None)
        return
    shared_starts = starts[-1] + np.searchsorted(host.get("shared_event", []), np.arange(len(starts)))
    event_of = np.zeros(track_id.max(initial=0) + 1, np.int64)
    for event, (start, stop) in enumerate(pairwise(starts)):
        event_of[track_id[start:stop]] = event
    tracks = stable_order(event_of[1:])
    track_starts = np.searchsorted(event_of[1:][tracks], np.arange(len(starts)))
    number = np.zeros_like(event_of)
    number[tracks + 1] = 1 + np.arange(len(tracks)) - np.repeat(track_starts[:-1], np.diff(track_starts))
    for (start, stop), shared, own in zip(*map(pairwise, (starts, shared_starts, track_starts)), strict=True):
        if shared[0] == shared[1]:
            rows = stable_order(hit_id[start:stop]) + start
        else:
            rows = np.concatenate([np.arange(start, stop), np.arange(*shared)])
            rows = rows[stable_order(hit_id[rows])]
        yield rows, number.take(track_id.take(rows)), tracks[slice(*own)]
