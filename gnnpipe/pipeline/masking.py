"""Hot modules: finding them in an event, and keeping the hits of masked ones off every edge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gnnpipe.errors import EventError, note
from gnnpipe.event import GEOMETRY_COLUMNS, Event
from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tensor import ExecutionContext, Tensor

Hits = TypeVar("Hits", Event, Snapshot)

MASKED = "masked_module"
"""The hit column that is 1 on masked modules. It goes into dumps, so that a restart keeps the mask."""

_FEWEST_HOT_HITS = 200  # The core of a jet stays below this.
_TIMES_USUAL = 10
_FEWEST_PEERS = 8
_MOST_NAMED = 20


def with_mask(event: Hits, modules: Sequence[tuple[int, int, int]]) -> Hits:
    """The event or ready graph with the column `MASKED`, for modules given as volume, layer and module id."""
    if not modules:
        return event
    if missing := [name for name in GEOMETRY_COLUMNS if name not in event.hits]:
        raise EventError(f"mask_modules needs the hits' {' and '.join(missing)}, which this input lacks")
    volume, layer, module = (event.hits[name] for name in GEOMETRY_COLUMNS)
    listed, masked = np.array(modules), np.zeros(len(volume), np.int32)
    for volume_id, layer_id in np.unique(listed[:, :2], axis=0):
        rows = np.flatnonzero((volume == volume_id) & (layer == layer_id))
        masked[rows] = np.isin(module[rows], listed[(listed[:, :2] == (volume_id, layer_id)).all(axis=1), 2])
    return replace(event, hits={**event.hits, MASKED: masked})


def without_masked_edges(graph: Graph, context: ExecutionContext) -> Graph:
    """Builders that read layers never make such edges. This serves the others."""
    if MASKED not in graph.hits:
        return graph
    with context:
        is_free = graph.hits[MASKED].torch(read_only=True) == 0
        return graph.select_edges(Tensor(is_free[graph.edge_index.torch(read_only=True)].all(dim=0)), context)


def note_hot_modules(event: Event) -> None:
    """Warn of unmasked modules with many times the hits of the busier ones in their layer."""
    if len(event) < _FEWEST_HOT_HITS or not all(name in event.hits for name in GEOMETRY_COLUMNS):
        return
    volume, layer, module = (event.hits[name].astype(np.int64) for name in GEOMETRY_COLUMNS)
    keys = (volume << 48) + (layer << 32) + (module & 0xFFFFFFFF)
    free = np.sort(keys[event.hits[MASKED] == 0] if MASKED in event.hits else keys)
    if not (free[_FEWEST_HOT_HITS - 1 :] == free[: 1 - _FEWEST_HOT_HITS]).any():  # This is the usual case.
        return
    modules, counts = np.unique(free, return_counts=True)
    is_hot = counts >= _FEWEST_HOT_HITS
    for layer_key in np.unique(modules[is_hot] >> 32):
        own = modules >> 32 == layer_key
        peers = counts[own] if own.sum() >= _FEWEST_PEERS else counts
        is_hot[own] &= counts[own] > _TIMES_USUAL * np.quantile(peers, 0.75, method="lower")
    if not is_hot.any():
        return
    hot, counts = modules[is_hot], counts[is_hot]
    rows = [np.argmax(keys == key) for key in hot[np.sort(np.argsort(-counts, kind="stable")[:_MOST_NAMED])]]
    names = ",".join(f"[{volume[row]},{layer[row]},{module[row]}]" for row in rows)
    subject = "1 module is hot" if len(hot) == 1 else f"{len(hot):,} modules are hot"
    which = "them" if len(hot) <= _MOST_NAMED else f"the hottest {_MOST_NAMED}"
    note(
        "hot_module_hits",
        int(counts.sum()),
        f"{subject}, with {counts.sum():,} of the {len(event):,} hits, which costs time and makes fake tracks. "
        f"To mask {which} by volume, layer and module, use --set 'mask_modules=[{names}]'",
    )
