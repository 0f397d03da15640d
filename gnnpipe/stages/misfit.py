"""Where a model's layers lie, and the warning or failure for events whose hits lie elsewhere.

Extents are [L,4]: each layer's lowest and highest r, then z, in mm.
"""

from pathlib import Path

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.limits import check_fit
from gnnpipe.tensor import ExecutionContext

_REMEDY = "choose a config for it, or make one with `gnnpipe train`"
_SAMPLE = 2048  # The most hits that are checked. They are sorted by layer, so evenly spaced ones cover every layer.
_MISALIGNMENT, _DISTANCE_SHARE, _SPAN_SHARE = 1.0, 0.01, 0.1
_MOST_ASTRAY = 0.2
_FEWEST_ON_A_LAYER = 5
_FEWEST_UNKNOWN = 20  # One particle's hits may all miss a model of a part of the detector.
_UNITS = {"cm": 10.0, "m": 1000.0, "µm": 0.001}


def note_unknown_layers(hits: LocatedHits, model: Path) -> None:
    """A model may have been trained on a part of the detector, so the event fails only if no hit is on that part."""
    total = len(hits.layer)
    if not (unknown := int(hits.unknown.item())):
        return
    if unknown < total:
        finding = f"{unknown:,} hits ({unknown / total:.1%}) are on layers that {model.name} was not trained on"
        check_fit("unknown_layer_hits", unknown, 0, f"{finding}, and are left off its tracks")
    else:
        finding = f"none of its {total:,} hits is on a layer that {model.name} was trained on"
        remedy = f"check that the input has its volume_id and layer_id. If this is another detector, {_REMEDY}"
        check_fit("unknown_layer_hits", unknown, total >= _FEWEST_UNKNOWN, f"{finding}; {remedy}")


def measure_extents(r: Array, z: Array, layer: Array, count: int) -> Array:
    """Each of the `count` layers must have a hit."""
    within = ((r[layer == each], z[layer == each]) for each in range(count))
    return np.array([(r.min(), r.max(), z.min(), z.max()) for r, z in within], np.float64).reshape(count, 4)


def lie_within(r: Array, z: Array, layer: Array, extents: Array) -> Array:
    """Which hits are on their layer, or as near as misalignment and a finite sample explain."""
    low, high = extents[:, ::2], extents[:, 1::2]
    slack = _MISALIGNMENT + _DISTANCE_SHARE * np.maximum(abs(low), abs(high)) + _SPAN_SHARE * (high - low)
    place = np.column_stack([r, z])
    return np.asarray(((place >= (low - slack)[layer]) & (place <= (high + slack)[layer])).all(axis=1))


def note_misplaced_hits(hits: LocatedHits, keys: Array, extents: Array, model: Path, context: ExecutionContext) -> None:
    """Warn if a fifth of the hits, or most of one layer's, are off the model's layers. If most hits are, fail."""
    step = 1 + len(hits.layer) // _SAMPLE
    points, layer = context.download_all([hits.points[::step], hits.layer[::step]])
    known = layer < len(extents)
    r, z, layer = points[known, 3], points[known, 2], layer[known]
    astray = ~lie_within(r, z, layer, extents)
    counts, strays = (np.bincount(each, minlength=len(extents)) for each in (layer, layer[astray]))
    moved = (strays >= _FEWEST_ON_A_LAYER) & (2 * strays > counts)
    if astray.sum() <= _MOST_ASTRAY * len(layer) and not moved.any():
        return

    worst = int(np.argmax(np.where(moved, strays, 0) if moved.any() else strays))
    own = astray & (layer == worst)
    found = measure_extents(r[own], z[own], np.zeros(own.sum(), int), 1)[0]
    volume_id, layer_id = divmod(int(keys[worst]), 2**32)
    remedy = f"if this is another detector, {_REMEDY}"
    for unit, scale in _UNITS.items():
        if lie_within(scale * r, scale * z, layer, extents).mean() > 1 - _MOST_ASTRAY:
            remedy = (
                f"they would fit if they were in {unit}: give them in mm (a flat table's unit is set under `table:`), "
                "or else make a model with `gnnpipe train`"
            )
    # Where the known layers do not fit, the unknown ones are no longer taken for a part that training left out.
    unknown = int(hits.unknown.item()) / step if astray.mean() > _MOST_ASTRAY else 0
    share = (astray.sum() + unknown) / (len(astray) + unknown) if astray.sum() >= _FEWEST_ON_A_LAYER else 0
    finding = (
        f"{astray.mean():.0%} of the hits on known layers are not where {model.name} has them: volume {volume_id}, "
        f"layer {layer_id} is at {_place(found)}, not at {_place(extents[worst])} mm. {remedy[0].upper()}{remedy[1:]}"
    )
    check_fit("misplaced_hits", step * int(astray.sum()), share, finding)


def _place(extent: Array) -> str:
    return "r {:.4g} to {:.4g}, z {:.4g} to {:.4g}".format(*extent)
