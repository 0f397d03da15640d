"""ACTS's `gnn-graph.csv` as a ready graph. Its nodes are the rows of the spacepoints beside it."""

import logging
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, Array, Event
from gnnpipe.io.arrays import blaming
from gnnpipe.io.csv_table import read_table
from gnnpipe.io.ready_graph import ready_graph
from gnnpipe.io.validate import checked_snapshot
from gnnpipe.limits import check_hits
from gnnpipe.snapshot import Snapshot

# With fewer edges, their lengths say too little of the nodes' order.
_FEWEST_EDGES = 50
_CLEARLY_SHORTER = 0.25

_log = logging.getLogger(__name__)


def read_acts_graph(path: Path, nodes: Event | None) -> Snapshot:
    """Without `nodes`, the graph has as many as its edges name, with no columns but their numbers."""
    table = read_table(path, {"edge0": np.int64, "edge1": np.int64, "weight": np.float32}, optional=["weight"])
    edges = np.stack([table["edge0"], table["edge1"]])
    with blaming(path):
        if nodes is None:
            check_hits(count := max(int(edges.max(initial=-1)) + 1, 0), "the graph")
            return checked_snapshot(ready_graph({"hit_id": np.arange(count)}, edges, table.get("weight")))
        if edges.max(initial=-1) >= len(nodes):
            raise EventError(f"node {edges.max()} is past the {len(nodes)} hits beside it; nodes are their rows from 0")
        graph = checked_snapshot(ready_graph(nodes.hits, edges, table.get("weight")))
    if (order := _module_order(graph)) is None:
        return graph
    _log.warning("%s: its nodes fit the hits only when those are sorted by module, and are taken so", path)
    return ready_graph(nodes.hits, order[edges], table.get("weight"))


def _module_order(graph: Snapshot) -> Array | None:
    """ACTS's own GNN stage numbers the nodes by module. That shows: edges join hits in nearly one direction."""
    if graph.edge_index.shape[1] < _FEWEST_EDGES or not all(name in graph.hits for name in GEOMETRY_COLUMNS):
        return None
    order = np.lexsort([graph.hits[name] for name in reversed(GEOMETRY_COLUMNS)])

    def usual_turn(edges: Array) -> float:
        source, target = graph.hits["phi"][edges]
        return float(np.median(np.abs(np.sin((target - source) / 2))))

    return order if usual_turn(order[graph.edge_index]) < _CLEARLY_SHORTER * usual_turn(graph.edge_index) else None
