"""The result of running the stages on one event."""

from dataclasses import dataclass

from gnnpipe.event import POSITION_COLUMNS
from gnnpipe.graph import Graph
from gnnpipe.kernels.runtime.arrays import stable_order
from gnnpipe.kernels.tracks.order import track_order
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tracks import Tracks, parameter_table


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


def download_tracks(graph: Graph, context: ExecutionContext) -> Tracks | None:
    """Copy the tracks to the host. Rows are in order of hit id, whatever the order of the input or of the nodes."""
    if graph.track_id is None:
        return None
    hits = graph.hits
    positions = (hits["x"], hits["y"], hits["z"]) if all(name in hits for name in POSITION_COLUMNS) else None
    order = track_order(context, graph.track_id, positions)
    hit_id, track_id, place = context.download_all([hits["hit_id"], graph.track_id, order])
    rows = stable_order(hit_id)
    parameters = None if graph.track_parameters is None else parameter_table(context.download(graph.track_parameters))
    return Tracks(hit_id[rows], track_id[rows], place[rows], parameters)
