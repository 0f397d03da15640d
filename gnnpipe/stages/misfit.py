"""Where a model's layers lie, and the warning or failure for events whose hits lie elsewhere.

Extents are [L,4]: each layer's lowest and highest r, then z, in mm.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.events.counts import count_misfits
from gnnpipe.kernels.events.group import Group
from gnnpipe.limits import check_fit
from gnnpipe.tensor import Columns, ExecutionContext, int32

_REMEDY = "choose a config for it, or make one with `gnnpipe train`"
_SAMPLE = 2048  # The most hits that are checked. They are sorted by layer, so evenly spaced ones cover every layer.
_MISALIGNMENT, _DISTANCE_SHARE, _SPAN_SHARE = 1.0, 0.01, 0.1
_MOST_ASTRAY = 0.2
_FEWEST_ON_A_LAYER = 5
_FEWEST_UNKNOWN = 20  # One particle's hits may all miss a model of a part of the detector.
_UNITS = {"cm": 10.0, "m": 1000.0, "µm": 0.001}


class LayerCheck:
    """Compares events with a model's layers. With `extents` of None, it looks only for layers that the model lacks."""

    def __init__(self, keys: Array, extents: Array | None, model: Path, context: ExecutionContext) -> None:
        self._keys, self._extents, self._model = keys, extents, model
        self._bounds = context.upload(
            np.tile([-np.inf, np.inf], (len(keys), 2)) if extents is None else _bounds(extents)
        )

    @contextmanager
    def during(
        self, columns: Columns, hits: LocatedHits, group: Group, context: ExecutionContext, note_unknown: bool = True
    ) -> Iterator[None]:
        """Warn or fail at the end of the block, so that a wait inside it serves the check too."""
        counts, has_mask = context.zeros((2 * len(group),), int32), "masked_module" in columns
        masked = columns["masked_module"].to(context, int32) if has_mask else hits.layer
        count_misfits(
            context, group.rows[-1].stop, hits.points, hits.layer, masked, has_mask, group.event, self._bounds,
            len(self._keys), counts,
        )  # fmt: skip
        arrival = context.download_later([counts])
        try:
            yield
        except EventError:  # Hits that do not fit are the likelier cause.
            self._judge(arrival()[0], hits, group, context, note_unknown)
            raise
        self._judge(arrival()[0], hits, group, context, note_unknown)

    def _judge(
        self, counts: Array, hits: LocatedHits, group: Group, context: ExecutionContext, note_unknown: bool
    ) -> None:
        suspects = []
        for event, (rows, (unknown, astray)) in enumerate(zip(group.rows, counts.reshape(-1, 2).tolist(), strict=True)):
            if unknown and note_unknown:
                _note_unknown_layers(unknown, len(rows), self._model, event)
            sample = slice(rows.start, rows.stop, 1 + len(rows) // _SAMPLE)
            if astray >= _FEWEST_ON_A_LAYER or astray > _MOST_ASTRAY * (len(rows) - unknown) / sample.step:
                arrival = context.download_later([hits.points[sample], hits.layer[sample]])
                suspects.append((event, sample.step, unknown, arrival))
        for event, step, unknown, arrival in suspects:
            assert self._extents is not None
            points, layer = arrival()
            _note_misplaced_hits(points, layer, step, unknown, self._keys, self._extents, self._model, event)


def _note_unknown_layers(unknown: int, total: int, model: Path, event: int) -> None:
    """A model may have been trained on a part of the detector, so the event fails only if no hit is on that part."""
    if unknown < total:
        finding = f"{unknown:,} hits ({unknown / total:.1%}) are on layers that {model.name} was not trained on"
        check_fit("unknown_layer_hits", unknown, 0, f"{finding}, and are left off its tracks", event)
    else:
        finding = f"none of its {total:,} hits is on a layer that {model.name} was trained on"
        remedy = f"check that the input has its volume_id and layer_id. If this is another detector, {_REMEDY}"
        check_fit("unknown_layer_hits", unknown, total >= _FEWEST_UNKNOWN, f"{finding}; {remedy}", event)


def measure_extents(r: Array, z: Array, layer: Array, count: int) -> Array:
    """Each of the `count` layers must have a hit."""
    within = ((r[layer == each], z[layer == each]) for each in range(count))
    return np.array([(r.min(), r.max(), z.min(), z.max()) for r, z in within], np.float64).reshape(count, 4)


def lie_within(r: Array, z: Array, layer: Array, extents: Array) -> Array:
    """Which hits are on their layer, or as near as misalignment and a finite sample explain."""
    return _inside(r, z, _bounds(extents)[layer])


def _inside(r: Array, z: Array, bounds: Array) -> Array:
    place = np.column_stack([r, z])
    return np.asarray(((place >= bounds[:, ::2]) & (place <= bounds[:, 1::2])).all(axis=1))


def _bounds(extents: Array) -> Array:
    low, high = extents[:, ::2], extents[:, 1::2]
    slack = _MISALIGNMENT + _DISTANCE_SHARE * np.maximum(abs(low), abs(high)) + _SPAN_SHARE * (high - low)
    return np.stack([low - slack, high + slack], axis=2).reshape(-1, 4).astype(np.float64)


def _note_misplaced_hits(
    points: Array, layer: Array, step: int, unknown: float, keys: Array, extents: Array, model: Path, event: int
) -> None:
    """Warn if a fifth of the sample, or most of one layer's part, is off the model's layers. If most is, fail."""
    known = layer < len(extents)
    r, z, layer = points[known, 3], points[known, 2], layer[known]
    # A hit that is on its cylinder or disc, however far along it, shows at most that the training sample was narrower.
    is_longer = np.diff(extents)[:, [0, 0, 2, 2]] > np.diff(extents)[:, [2, 2, 0, 0]]
    astray = ~_inside(r, z, np.where(is_longer, [-np.inf, np.inf] * 2, _bounds(extents))[layer])
    counts, strays = (np.bincount(each, minlength=len(extents)) for each in (layer, layer[astray]))
    moved = (strays >= _FEWEST_ON_A_LAYER) & (2 * strays > counts)
    if astray.sum() <= _MOST_ASTRAY * len(layer) and not moved.any():
        if (beyond := ~astray & ~lie_within(r, z, layer, extents)).sum() > _MOST_ASTRAY * len(layer):
            finding = (
                f"{beyond.mean():.0%} of the hits lie further along their layers than any that {model.name} was "
                "trained on, so their tracks may be lost; train on a sample that covers them"
            )
            check_fit("untrained_region_hits", step * int(beyond.sum()), 0, finding, event)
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
    unknown = unknown / step if astray.mean() > _MOST_ASTRAY else 0
    share = (astray.sum() + unknown) / (len(astray) + unknown) if astray.sum() >= _FEWEST_ON_A_LAYER else 0
    finding = (
        f"{astray.mean():.0%} of the hits on known layers are not where {model.name} has them: volume {volume_id}, "
        f"layer {layer_id} is at {_place(found)}, not at {_place(extents[worst])} mm. {remedy[0].upper()}{remedy[1:]}"
    )
    check_fit("misplaced_hits", step * int(astray.sum()), share, finding, event)


def _place(extent: Array) -> str:
    return "r {:.4g} to {:.4g}, z {:.4g} to {:.4g}".format(*extent)
