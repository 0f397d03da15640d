"""Each hit's cluster shape, from its cells and its module. Within an event, the hits must be in order of id."""

from gnnpipe.event import Array
from gnnpipe.kernels.runtime.arrays import lower_bound
from gnnpipe.kernels.runtime.atomics import atomic_max
from gnnpipe.kernels.runtime.launch import inline, kernel, prange, signed

AXIS_COLUMNS = 6
NO_CELL = -(2**31)


@inline
def place_of(keys: Array, start: int, stop: int, key: int) -> int:
    """Where `key` is among ascending keys, or -1. Ids mostly count up by one, so that place is tried first."""
    if start == stop:
        return -1
    at = start + key - keys[start]
    if not (start <= at < stop and keys[at] == key):
        at = lower_bound(keys, start, stop, key)
    return at if at < stop and keys[at] == key else -1


@kernel
def span_cells(
    n: int, owner: Array, ch0: Array, ch1: Array, cell_starts: Array, starts: Array, events: int, hit_id: Array,
    spans: Array,
) -> None:  # fmt: skip
    """Each hit has four `spans`, which start at NO_CELL: the highest ch0 and ch1, and the lowest, inverted.

    A hit's cells usually follow one another, and the first of such a run takes them all.
    """
    for item in prange(n):
        first = signed(item)
        event = lower_bound(cell_starts, 0, events, first + 1) - 1 if events > 1 else 0
        if first > cell_starts[event] and owner[first - 1] == owner[first]:
            continue
        hit = place_of(hit_id, starts[event], starts[event + 1], owner[first])
        if hit < 0:
            continue
        cell, high0, high1, low0, low1 = first + 1, ch0[first], ch1[first], ch0[first], ch1[first]
        while cell < cell_starts[event + 1] and owner[cell] == owner[first]:
            high0, high1 = max(high0, ch0[cell]), max(high1, ch1[cell])
            low0, low1 = min(low0, ch0[cell]), min(low1, ch1[cell])
            cell += 1
        atomic_max(spans, 4 * hit, high0)
        atomic_max(spans, 4 * hit + 1, high1)
        atomic_max(spans, 4 * hit + 2, ~low0)
        atomic_max(spans, 4 * hit + 3, ~low1)


@kernel
def write_shapes(
    n: int, spans: Array, volume_id: Array, layer_id: Array, module_id: Array, layers: Array, layer_count: int,
    first_module: Array, modules: Array, axes: Array, pitch: int, shapes: Array,
) -> None:  # fmt: skip
    """`shapes` has a row for each of SHAPE_COLUMNS. The modules of `layers[l]` begin at `first_module[l]`."""
    for hit in prange(n):
        layer = place_of(layers, 0, layer_count, (signed(volume_id[hit]) << 32) + layer_id[hit])
        size_u = signed(spans[4 * hit]) + spans[4 * hit + 2] + 2
        size_v = signed(spans[4 * hit + 1]) + spans[4 * hit + 3] + 2
        module = -1
        if layer >= 0 and size_u > 0:
            module = place_of(modules, first_module[layer], first_module[layer + 1], signed(module_id[hit]))
        for column in range(AXIS_COLUMNS):
            shapes[column, hit] = axes[module, column] if module >= 0 else 0.0
        shapes[AXIS_COLUMNS, hit] = size_u if module >= 0 else 0
        shapes[AXIS_COLUMNS + 1, hit] = size_v if module >= 0 else 0
