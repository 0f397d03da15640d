"""The result of running the stages on one event."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnnpipe.event import POSITION_COLUMNS, SHAPE_COLUMNS, SHARED_TRACK_COLUMN
from gnnpipe.graph import Graph
from gnnpipe.graph.shared_hits import hits_on_tracks
from gnnpipe.kernels.runtime.arrays import stable_order
from gnnpipe.kernels.tracks.order import track_order
from gnnpipe.stages.base import Stage
from gnnpipe.stages.fitter import last_fitter, note_displaced_beam
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tracks import TRACK_DTYPES, Analysis, Tracks, parameter_table

# Hit columns that the pipeline made for itself, and those whose names the table of hits already has.
_NOT_KEPT = {"r", "phi", "flight", SHARED_TRACK_COLUMN, *SHAPE_COLUMNS, "event_id", *TRACK_DTYPES}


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
    """`seconds` runs from hits in memory to tracks in memory, less dumps. `notes` were made outside any stage."""

    graph: Graph
    tracks: Tracks | None
    stages: list[StageReport]
    notes: dict[str, int]
    seconds: float


def download_tracks(
    graph: Graph, context: ExecutionContext, stages: Sequence[Stage] = (), *, analyse: bool = False
) -> Tracks | None:
    """Copy the tracks to the host. Rows are in order of hit id, whatever the order of the input or of the nodes.

    With `analyse`, the last fit among the `stages` runs again. Its results then need no place in the graph or a dump.
    """
    if graph.track_id is None:
        return None
    hits, track_id = hits_on_tracks(graph, context)
    positions = (hits["x"], hits["y"], hits["z"]) if all(name in hits for name in POSITION_COLUMNS) else None
    order = track_order(context, track_id, positions, hits["flight"] if "flight" in hits else None)  # noqa: SIM401
    columns = context.download_all([hits["hit_id"], track_id, order])
    rows = stable_order(columns[0])
    hit_id, numbers, place = (column[rows] for column in columns)
    if graph.track_parameters is None:
        return Tracks(hit_id, numbers, place)

    parameters, fitter = parameter_table(context.download(graph.track_parameters)), last_fitter(stages)
    if fitter:
        note_displaced_beam(parameters, fitter.beam_line)
        if not fitter.always_finds_charge:  # So that the column has one type in every event.
            parameters["charge"] = parameters["charge"].astype(np.float32)
    if not analyse:
        return Tracks(hit_id, numbers, place, parameters)
    found = fitter.analyse(graph, context) if fitter else Analysis({}, {}, {})
    kept = {name: column for name, column in hits.download(context).items() if name not in _NOT_KEPT}
    kept = {name: kept[name] for name in (*POSITION_COLUMNS, *sorted(kept)) if name in kept}
    by_track = {name: column[parameters["track_id"] - 1] for name, column in found.tracks.items()}
    by_hit = {name: column[rows] for name, column in {**kept, **found.hits}.items()}
    return Tracks(hit_id, numbers, place, parameters, Analysis(by_track, by_hit, found.conventions))
