"""Bring events' hits to the device, and there give them r, φ and their cluster shapes, and sort them.

The order is by event, volume, layer and φ. Ties go by the other columns, `hit_id` last, so neither the order of the
input's rows nor the values of its ids matter.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from weakref import WeakKeyDictionary

import numpy as np

from gnnpipe.detector import Geometry, layer_keys
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, SHAPE_COLUMNS, Array, Event
from gnnpipe.graph.hits import FEATURE_NAMES, shape_axes, shape_geometry
from gnnpipe.kernels.events.canonical import break_ties, describe_hits, gather_columns, number_events
from gnnpipe.kernels.events.clusters import NO_CELL, span_cells, write_shapes
from gnnpipe.kernels.events.group import EVENT_COLUMN
from gnnpipe.kernels.runtime.arrays import argsort, stable_order
from gnnpipe.tensor import Columns, DType, ExecutionContext, Tensor, float32, float64, int32, int64, uint8
from gnnpipe.tensor.arena import Request, byte_offsets, carve
from gnnpipe.tensor.dtypes import from_numpy_dtype

_FIRST_COLUMNS = (*FEATURE_NAMES, "x", "y")
_KINDS = (int32, float32, int64, float64)  # In the order of the kernels' kinds.
_ALIGNED_ROWS = 16
_MOST_PLACES = 2**31  # A sort key has this many values for the event, the volume and the layer together.

_modules: WeakKeyDictionary[ExecutionContext, tuple[Geometry, list[Tensor]]] = WeakKeyDictionary()


def upload_kind(event: Event) -> Hashable:
    """Events can be uploaded together if this is equal."""
    return frozenset((name, column.dtype) for name, column in event.hits.items()), shape_geometry(event)


def upload_hits(events: Sequence[Event], context: ExecutionContext) -> Columns:
    """The columns `r`, `phi`, `z`, `x`, `y`, the shapes and all others, in one transfer. The events are of one kind."""
    geometry, starts = shape_geometry(events[0]), (0, *accumulate(map(len, events)))
    made = dict.fromkeys((*(SHAPE_COLUMNS if geometry is not None else ()), "r", "phi"), float32)
    given = {name: from_numpy_dtype(column.dtype) for name, column in events[0].hits.items() if name not in made}
    given |= dict.fromkeys(POSITION_COLUMNS, float32)
    if "layer_id" in given:  # Many detectors number their layers without volumes.
        given.setdefault("volume_id", int32)
    dtypes = given | made
    names = [*_FIRST_COLUMNS, *sorted(dtypes.keys() - {*_FIRST_COLUMNS, "hit_id"}), "hit_id"]
    stored = {name: _stored_as(dtype) for name, dtype in dtypes.items()} | {"hit_id": int64}
    stored |= {name: int32 for name in GEOMETRY_COLUMNS if name in stored}
    source, n = _Tables(stored, starts[-1]), starts[-1]

    cells = [event.cells for event in events if event.cells is not None and geometry is not None]
    cell_starts = (0, *accumulate(len(each.hit_id) for each in cells))
    layout = [number for name in names for number in (source.row_of[name], _KINDS.index(stored[name]))]
    lists = (starts, cell_starts, layout)
    requests: list[Request] = [(len(values), int64) for values in lists]
    requests += [*((cell_starts[-1], dtype) for dtype in (int64, int32, int32)), *source.requests]
    size = byte_offsets(requests)[-1]
    staged = context.staging(size, uint8)
    parts = carve(Tensor(staged), requests)
    for part, values in zip(parts, lists, strict=False):
        part.numpy()[:] = values
    for part, name in zip(parts[3:], ("hit_id", "ch0", "ch1") if cells else (), strict=False):
        np.concatenate([getattr(each, name) for each in cells], out=part.numpy())
    on_host = {name: column.numpy() for name, column in source.columns(*parts[-2:]).items() if name in given}
    _stage(events, starts, on_host, by_id=bool(cells))
    places, scales = _layer_places(on_host, len(events))

    # The columns that the device makes are the last rows of the last table, and need not travel.
    parts = carve(context.send(staged, size - 4 * len(made) * source.pitch), requests)
    (first_rows, first_cells, order_of_columns, *cell_columns), (wide, narrow) = parts[:-2], parts[-2:]
    columns, event = source.columns(wide, narrow), context.empty((n,), int32)
    number_events(context, n, first_rows, len(events), event)
    if geometry is not None:
        spans = context.full((4 * n,), NO_CELL, int32)
        span_cells(
            context, cell_starts[-1], *cell_columns, first_cells, first_rows, len(events), columns["hit_id"], spans
        )
        layers, *modules = _module_tables(geometry, context)
        shapes = narrow[source.row_of[SHAPE_COLUMNS[0]] :].reinterpret(float32)
        ids = (columns[name] for name in GEOMETRY_COLUMNS)
        write_shapes(context, n, spans, *ids, layers, len(layers), *modules, source.pitch, shapes)

    volume, layer = (columns.get(name, event) for name in GEOMETRY_COLUMNS[:2])
    volume, keys = volume if places is None else context.upload(places), context.empty((n,), int64)
    describe_hits(
        context, n, columns["x"], columns["y"], event, volume, layer, *scales, columns["r"], columns["phi"], keys
    )
    keys, order = argsort(context, keys)
    tables, result = (
        (narrow, wide, source.pitch, order_of_columns, len(names)),
        _Tables({k: stored[k] for k in names}, n),
    )
    break_ties(context, n, keys, *tables, order)
    wide, narrow = (context.empty(*request) for request in result.requests)
    gather_columns(context, n, order, *tables, narrow, wide)
    hits = {name: column.to(context, dtypes[name]) for name, column in result.columns(wide, narrow).items()}
    return Columns(hits | ({EVENT_COLUMN: event} if len(events) > 1 else {}), starts)


class _Tables:
    """Columns as the rows of two tables: one for those of eight bytes, and one for those of four."""

    def __init__(self, dtypes: Mapping[str, DType], rows: int) -> None:
        self._dtypes, self._rows, self.pitch = dtypes, rows, (rows // _ALIGNED_ROWS + 1) * _ALIGNED_ROWS
        wide, narrow = ([name for name in dtypes if dtypes[name].itemsize == size] for size in (8, 4))
        self.row_of = {name: row for names in (wide, narrow) for row, name in enumerate(names)}
        self.requests: list[Request] = [((len(wide), self.pitch), int64), ((len(narrow), self.pitch), int32)]

    def columns(self, wide: Tensor, narrow: Tensor) -> dict[str, Tensor]:
        views = {kind: (wide if kind.itemsize == 8 else narrow).reinterpret(kind)[:, : self._rows] for kind in _KINDS}
        return {name: views[dtype][self.row_of[name]] for name, dtype in self._dtypes.items()}


def _stored_as(dtype: DType) -> DType:
    """The kind that holds every value of this type."""
    if dtype.is_floating_point:
        return float64 if dtype == float64 else float32
    return int32 if dtype == int32 or dtype.itemsize < 4 else int64


def _stage(events: Sequence[Event], starts: Sequence[int], columns: Mapping[str, Array], by_id: bool) -> None:
    """Copy the events' columns end to end. With `by_id`, each event's rows are put in order of hit id."""
    for name, column in columns.items():
        if name in events[0].hits:
            np.concatenate([event.hits[name] for event in events], out=column, casting="unsafe")
        else:
            column.fill(0)
    for start, stop in zip(starts, starts[1:] if by_id else (), strict=False):
        ids = columns["hit_id"][start:stop]
        if (ids[1:] < ids[:-1]).any():
            order = stable_order(ids)
            for column in columns.values():
                column[start:stop] = column[start:stop][order]


def _layer_places(columns: Mapping[str, Array], events: int) -> tuple[Array | None, tuple[int, int, int, int]]:
    """How event, volume and layer make one rising number: the factor of each, and the lowest sum.

    Where the ids lie too far apart for that, the layers' ranks come first, and take the volumes' place.
    """
    ids = [columns[name] if name in columns and len(columns[name]) else None for name in GEOMETRY_COLUMNS[:2]]
    (low_volume, volumes), (low_layer, layers) = (
        (0, 1) if each is None else (low := int(each.min()), int(each.max()) - low + 1) for each in ids
    )
    if events * volumes * layers < _MOST_PLACES:
        per_volume, per_layer = layers * (volumes > 1), int(layers > 1)
        return None, (volumes * layers, per_volume, per_layer, low_volume * per_volume + low_layer * per_layer)
    volume = np.unique(columns["volume_id"], return_inverse=True)[1]
    keys, ranks = np.unique(layer_keys(volume, columns.get("layer_id", volume)), return_inverse=True)
    if events * len(keys) >= _MOST_PLACES:
        raise MemoryError(f"{events} events of {len(keys)} layers are too many for one sort")
    return ranks.astype(np.int32), (len(keys), 1, 0, 0)


def _module_tables(geometry: Geometry, context: ExecutionContext) -> list[Tensor]:
    """The layers' keys, where each layer's modules begin, and the modules' ids and axes. A context keeps the last."""
    if context not in _modules or _modules[context][0] is not geometry:
        keys = layer_keys(geometry.volume_id, geometry.layer_id)
        order = np.lexsort((geometry.module_id, keys))
        layers, first = np.unique(keys[order], return_index=True)
        tables = (layers, np.append(first, len(keys)), geometry.module_id[order].astype(np.int64))
        _modules[context] = geometry, list(map(context.upload, (*tables, shape_axes(geometry)[order])))
    return _modules[context][1]
