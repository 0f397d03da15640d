"""The detector: where its modules are, how fine their cells are, and how its layers are numbered."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ids = NDArray[np.int32]
Rows = NDArray[np.int64]

GEV_PER_TESLA_MM = 0.299792458e-3  # pT = this * B * radius of curvature


def layer_keys(volume_id: Ids | Rows, layer_id: Ids | Rows) -> Rows:
    """Pack two ids into one int64, which sorts by the first and then by the second."""
    return (volume_id.astype(np.int64) << 32) + layer_id


@dataclass(frozen=True, eq=False)
class Geometry:
    """The sensors as flat trapezoids, one row each, in any order. Lengths are in mm.

    Attributes:
        centre: [M,3].
        axes: [M,3,3], with the local u, v and normal directions as its rows.
        half_u: [M,2], the half width at v = -half_v and at v = +half_v.
        thickness: The full thickness.
        pitch: [M,2], a cell's size along u (`ch0`) and v (`ch1`).
    """

    volume_id: Ids
    layer_id: Ids
    module_id: Ids
    centre: Floats
    axes: Floats
    half_u: Floats
    half_v: Floats
    thickness: Floats
    pitch: Floats

    def __len__(self) -> int:
        return len(self.centre)

    def rows_of(self, volume_id: Ids, layer_id: Ids, module_id: Ids) -> Rows:
        """Each module's row, or -1."""
        if not len(self):
            return np.full(len(module_id), -1, np.int64)
        layers, keys, order = self._index
        layer = np.searchsorted(layers, layer_keys(volume_id, layer_id))
        rows = order[np.searchsorted(keys, layer_keys(layer, module_id)).clip(max=len(self) - 1)]
        same = self.module_id[rows] == module_id
        return np.where(same & (self.volume_id[rows] == volume_id) & (self.layer_id[rows] == layer_id), rows, -1)

    def local_direction(self, rows: Rows, vectors: Floats) -> Floats:
        return np.asarray(np.einsum("...ij,...j->...i", self.axes[rows], vectors))

    def to_local(self, rows: Rows, positions: Floats) -> Floats:
        return self.local_direction(rows, positions - self.centre[rows])

    def to_global(self, rows: Rows, uv: Floats) -> Floats:
        return np.asarray(self.centre[rows] + np.einsum("nij,ni->nj", self.axes[rows, :2], uv))

    def half_width(self, rows: Rows, v: Floats) -> Floats:
        low, high = self.half_u[rows, 0], self.half_u[rows, 1]
        return np.asarray(low + (high - low) * (v / self.half_v[rows] + 1) / 2)

    def distance(self, rows: Rows, positions: Floats) -> Floats:
        """About how far each position is from the nearest point of its module's middle plane."""
        u, v, w = np.moveaxis(self.to_local(rows, positions), -1, 0)
        beyond_u = np.maximum(np.abs(u) - self.half_width(rows, v), 0)
        beyond_v = np.maximum(np.abs(v) - self.half_v[rows], 0)
        return np.asarray(np.sqrt(beyond_u**2 + beyond_v**2 + w**2))

    @cached_property
    def _index(self) -> tuple[Rows, Rows, Rows]:
        layers, layer = np.unique(layer_keys(self.volume_id, self.layer_id), return_inverse=True)
        keys = layer_keys(layer, self.module_id)
        order = np.argsort(keys, kind="stable")
        return layers, keys[order], order
