"""Searching an ascending array inside a kernel."""

from typing import Any

from gnnpipe.event import Array
from gnnpipe.kernels._launch import signed, unsigned
from gnnpipe.kernels._uncounted import inline


@inline
def lower_bound(keys: Array, start: int, stop: int, key: Any) -> int:
    """The first place from `start` to `stop` whose key is not below `key`.

    With np.searchsorted, Numba would import SciPy whenever the kernel is loaded.
    """
    slot, length = signed(start), signed(stop - start)
    while length > 0:
        half = length >> 1
        is_below = signed(keys[unsigned(slot + half)] < key)
        slot, length = slot + is_below * (length - half), half
    return slot
