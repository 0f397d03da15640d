"""ACTS's 64-bit identifier of a surface."""

import numpy as np
from numpy.typing import NDArray

from gnnpipe.event import Array

EXTRA_BITS = np.uint64(0xFF)

_SHIFTS_AND_MASKS = {"volume_id": (56, 0xFF), "layer_id": (36, 0xFFF), "module_id": (8, 0xFFFFF)}


def decode_geometry_id(geometry_id: NDArray[np.uint64]) -> dict[str, Array]:
    return {
        name: ((geometry_id >> np.uint64(shift)) & np.uint64(mask)).astype(np.int32)
        for name, (shift, mask) in _SHIFTS_AND_MASKS.items()
    }
