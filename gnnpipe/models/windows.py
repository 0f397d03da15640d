"""The model of `layer_graph`, a .npz file: a window for each pair of layers, and a triplet gate."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.edges.doublets import MAX_DPHI, WINDOW_COLUMNS, Windows
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.models.line_graph.file import GateModel
from gnnpipe.tensor import ExecutionContext

VERSION = 1
WIDEST_DPHI = 3.0  # Below pi, so that the two sides of a window cannot meet and find a hit twice.


def upload_windows(layer_count: int, pairs: Array, bounds: Array, context: ExecutionContext) -> Windows:
    first_pair = np.searchsorted(pairs[:, 0], np.arange(layer_count + 2)).astype(np.int32)
    bounds = bounds.copy()
    bounds[:, MAX_DPHI] = bounds[:, MAX_DPHI].clip(max=WIDEST_DPHI)
    return Windows(context.upload(first_pair), context.upload(pairs[:, 1].copy()), context.upload(bounds))


@dataclass(frozen=True)
class WindowsModel:
    """`bounds` has a row of WINDOW_COLUMNS for each of the gate's pairs. `shape_limits` is [L+1,axis,2].

    `extents` is [L,4]: each layer's lowest and highest r, then z. Without it, events are not checked against them.
    """

    bounds: Array
    shape_limits: Array
    gate: GateModel
    extents: Array | None = None

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "version": VERSION,
            "bounds": self.bounds,
            "shape_limits": self.shape_limits,
            **self.gate.arrays(),
        }
        if self.extents is not None:
            arrays["extents"] = self.extents
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a windows file"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["version"]), VERSION)
            gate = GateModel.from_arrays(arrays)
            bounds = checked_array(arrays, "bounds", np.float32, (len(gate.pairs), len(WINDOW_COLUMNS)))
            limits = checked_array(arrays, "shape_limits", np.float32, (len(gate.layers) + 1, 2, 2))
            extents = (
                checked_array(arrays, "extents", np.float64, (len(gate.layers), 4)) if "extents" in arrays else None
            )
            return cls(bounds, limits, gate, extents)

    def upload(self, context: ExecutionContext) -> Windows:
        return upload_windows(len(self.gate.layers), self.gate.pairs, self.bounds, context)
