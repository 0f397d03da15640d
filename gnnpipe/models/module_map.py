"""The model of `module_map`, a .npz file: the pairs and triples of modules that particles crossed, with their cuts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.edges.module_links import DOUBLET_CUTS, TRIPLET_CUTS, Links
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.tensor import ExecutionContext

VERSION = 1


@dataclass(frozen=True)
class ModuleMapModel:
    """A module map. Every array of keys or of pairs is in ascending order.

    Attributes:
        layers: [L] `layer_keys`.
        extents: [L,4]: where each layer lies.
        modules: [M] keys: a place among the layers, above the 32 bits of `module_id`.
        doublets: [D,2] places among the modules.
        triplets: [T,2] places among the doublets.
    """

    layers: Array
    extents: Array
    modules: Array
    doublets: Array
    doublet_bounds: Array
    triplets: Array
    triplet_bounds: Array

    def save(self, path: Path) -> None:
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez(file, version=VERSION, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a module map"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["version"]), VERSION)
            modules, layers = (checked_array(arrays, name, np.int64, (None,)) for name in ("modules", "layers"))
            doublets, triplets = (checked_array(arrays, name, np.int32, (None, 2)) for name in ("doublets", "triplets"))
            for name, links, count in (("doublets", doublets, len(modules)), ("triplets", triplets, len(doublets))):
                if ((links < 0) | (links >= count)).any() or (np.diff(links @ np.array([count, 1])) <= 0).any():
                    raise ValueError(f"its {name} are out of range or out of order")
            if (np.diff(layers) <= 0).any() or (np.diff(modules) <= 0).any():
                raise ValueError("its layers or modules are out of order")
            return cls(
                layers,
                checked_array(arrays, "extents", np.float64, (len(layers), 4)),
                modules,
                doublets,
                checked_array(arrays, "doublet_bounds", np.float32, (len(doublets), len(DOUBLET_CUTS), 2)),
                triplets,
                checked_array(arrays, "triplet_bounds", np.float32, (len(triplets), len(TRIPLET_CUTS), 2)),
            )

    def upload(self, context: ExecutionContext) -> tuple[Links, Links]:
        """The doublets, and the triplets. An extra module with no doublets stands for the hits that are left out."""

        def links(pairs: Array, bounds: Array, count: int) -> Links:
            starts = np.searchsorted(pairs[:, 0], np.arange(count + 1))
            return Links(context.upload(starts), context.upload(pairs[:, 1]), context.upload(bounds))

        return (
            links(self.doublets, self.doublet_bounds, len(self.modules) + 1),
            links(self.triplets, self.triplet_bounds, len(self.doublets)),
        )
