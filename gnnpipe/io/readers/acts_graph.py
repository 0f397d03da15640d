"""ACTS's `gnn-graph.csv` as a ready graph. Its nodes are the rows of the hits beside it."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, Array
from gnnpipe.io.checks import blaming, checked_snapshot, ready_graph
from gnnpipe.io.readers.acts_csv import Measurements, Spacepoints, header_keys
from gnnpipe.io.readers.parts import part_names
from gnnpipe.io.readers.source import Options, Reader, Source
from gnnpipe.io.readers.trackml import TrackML
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.csv import read_table
from gnnpipe.limits import check_hits

# With fewer edges, their lengths say too little of the nodes' order.
_FEWEST_EDGES = 50
_CLEARLY_SHORTER = 0.25

_log = logging.getLogger(__name__)


class ActsGraph(Reader):
    name, parts, rank, has_graphs = "acts_graph", ("gnn-graph", "exatrkx-graph", "graph"), 5, True

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        return {"edge0", "edge1"} <= header_keys(path, layout)

    def source(self, folder: str, name: str, number: int, options: Options, exists: Callable[[str], bool]) -> Source:
        nodes = (
            reader.source(folder, hits, max(number, 0), options, exists)
            for reader in (Spacepoints(), Measurements(), TrackML())
            for hits in part_names(name, reader.parts, exists)
        )
        return Source(number, folder + name, self, options, is_graph=True, nodes=next(nodes, None))

    def file_names(self, source: Source) -> list[str]:
        return [str(source.file), *(source.nodes.file_names() if source.nodes else ())]

    def graph(self, source: Source) -> Snapshot:
        """With no hits beside it, the graph has as many nodes as its edges name, and they have only numbers."""
        path, nodes = source.path, source.nodes.read_hits(with_cells=False) if source.nodes else None
        table = read_table(path, {"edge0": np.int64, "edge1": np.int64, "weight": np.float32}, optional=["weight"])
        edges = np.stack([table["edge0"], table["edge1"]])
        with blaming(path):
            if nodes is None:
                check_hits(count := max(int(edges.max(initial=-1)) + 1, 0), "the graph")
                return checked_snapshot(ready_graph({"hit_id": np.arange(count)}, edges, table.get("weight")))
            if edges.max(initial=-1) >= len(nodes):
                raise EventError(f"node {edges.max()} is past the {len(nodes)} hits beside it, which count from 0")
            graph = checked_snapshot(ready_graph(nodes.hits, edges, table.get("weight")))
        if (order := _module_order(graph)) is None:
            return graph
        _log.warning("%s: its nodes fit the hits only when those are sorted by module, and are taken so", path)
        return ready_graph(nodes.hits, order[edges], table.get("weight"))


def _module_order(graph: Snapshot) -> Array | None:
    """The rows sorted by module, as ACTS's GNN stage numbers its nodes, if that makes the edges much shorter in φ."""
    if graph.edge_index.shape[1] < _FEWEST_EDGES or not all(name in graph.hits for name in GEOMETRY_COLUMNS):
        return None
    order = np.lexsort([graph.hits[name] for name in reversed(GEOMETRY_COLUMNS)])

    def usual_turn(edges: Array) -> float:
        source, target = graph.hits["phi"][edges]
        return float(np.median(np.abs(np.sin((target - source) / 2))))

    return order if usual_turn(order[graph.edge_index]) < _CLEARLY_SHORTER * usual_turn(graph.edge_index) else None
