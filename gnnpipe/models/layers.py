"""The model of `assign_layers`, a .npz file: where each layer lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnnpipe.event import Array
from gnnpipe.frame import Frame
from gnnpipe.io.atomic import atomic_file
from gnnpipe.models.files import check_version, checked_array, reading

VERSION = 1


@dataclass(frozen=True)
class LayersModel:
    """`extents` is [L,4] float32, as `nearest_layers` takes it. A hit belongs to a layer within `reach` mm of it."""

    frame: Frame
    extents: Array
    reach: float

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"version": VERSION, "extents": self.extents, "reach": np.float32(self.reach)}
        arrays |= self.frame.arrays()
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a file of layers"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["version"]), VERSION)
            extents = checked_array(arrays, "extents", np.float32, (None, 4))
            return cls(Frame.from_arrays(arrays), extents, float(checked_array(arrays, "reach", np.float32, ())))
