"""ACTS's `gnn-graph.csv` as a ready graph. Its nodes are the rows of the hits beside it."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import GEOMETRY_COLUMNS, Array
from gnnpipe.io.acts_ids import encode_geometry_id
from gnnpipe.io.checks import blaming
from gnnpipe.io.event_checks import checked_snapshot, ready_graph
from gnnpipe.io.readers.acts_csv import Measurements, Spacepoints, header_keys
from gnnpipe.io.readers.parts import part_names
from gnnpipe.io.readers.source import Options, Reader, Source
from gnnpipe.io.readers.table import HitTable
from gnnpipe.io.readers.trackml import TrackML
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.csv import read_table
from gnnpipe.limits import check_hits

# Another order of the nodes is taken if the edges that it changes become so much shorter. Few edges say less.
_MANY_EDGES, _SHORTER_IF_MANY, _SHORTER_IF_FEW = 50, 0.8, 0.25
_SORTED_BY_INSERTION = 16

_log = logging.getLogger(__name__)


class ActsGraph(Reader):
    name, parts, rank, has_graphs = "acts_graph", ("gnn-graph", "exatrkx-graph", "graph"), 5, True
    settings = HitTable.settings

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
        _log.warning("%s: its edges make sense only if the hits are sorted by module, so that order is used", path)
        return ready_graph(nodes.hits, order[edges], table.get("weight"))


def _module_order(graph: Snapshot) -> Array | None:
    """The rows sorted by module, as ACTS's GNN stage numbers its nodes, if that makes the edges clearly shorter."""
    if not all(name in graph.hits for name in GEOMETRY_COLUMNS):
        return None
    keys, best = encode_geometry_id(graph.hits), np.arange(len(graph.hits["x"]))
    position = np.column_stack([graph.hits[axis] for axis in "xyz"]).astype(np.float64)
    direction = position / np.linalg.norm(position, axis=1, keepdims=True).clip(min=1e-9)

    def length(edges: Array) -> float:
        return float(np.linalg.norm(direction[edges[0]] - direction[edges[1]], axis=1).sum())

    chosen = None
    for order in (np.argsort(keys, kind="stable"), gcc_sort_order(keys)):
        changed = graph.edge_index[:, (order != best)[graph.edge_index].any(axis=0)]
        share = _SHORTER_IF_MANY if changed.shape[1] >= _MANY_EDGES else _SHORTER_IF_FEW
        if changed.shape[1] > 1 and length(order[changed]) < share * length(best[changed]):
            chosen = best = order
    return chosen


def gcc_sort_order(keys: Array) -> Array:
    """The order that `std::sort` of GCC's library gives. ACTS uses it, and it does not keep equal keys in order.

    It is a quicksort about the median of three that leaves short ranges to a stable sort. Its change to a heap sort,
    for keys that defeat the quicksort, is not followed: the order is then the stable one.
    """
    order, ranges = np.arange(len(keys)), [(0, len(keys), 2 * (len(keys).bit_length() - 1))]
    while ranges:
        start, stop, depth = ranges.pop()
        if stop - start <= _SORTED_BY_INSERTION or not depth:
            continue
        places = (start + 1, start + (stop - start) // 2, stop - 1)
        a, b, c = keys[order[list(places)]].tolist()
        median = places[(1 if b < c else 2 if a < c else 0) if a < b else (0 if a < c else 2 if b < c else 1)]
        order[start], order[median] = order[median], order[start]
        pivot, rest = keys[order[start]], keys[order[start + 1 : stop]]
        # Two scans come from either end, stop at these places, and swap them until they meet.
        left, right = start + 1 + np.flatnonzero(rest >= pivot), start + 1 + np.flatnonzero(rest <= pivot)[::-1]
        most = min(len(left), len(right))
        swaps = int((left[:most] < right[:most]).sum())
        order[left[:swaps]], order[right[:swaps]] = order[right[:swaps]], order[left[:swaps]]
        cut = min(left[swaps] if swaps < len(left) else stop, right[swaps - 1] if swaps else stop)
        ranges += [(start, int(cut), depth - 1), (int(cut), stop, depth - 1)]
    return order[np.argsort(keys[order], kind="stable")]
