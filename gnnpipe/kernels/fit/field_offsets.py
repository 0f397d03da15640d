"""Find from an event's own tracks how its solenoid is tilted and displaced against the detector.

Forward tracks see a small error in the field as a large one in pT. It also changes their dip along the way, and that
shows in the filter's residuals without any truth.
"""

from collections.abc import Callable

import numpy as np

from gnnpipe.event import Array

# The tilts in x and y in rad, and the shifts in x, y and z in mm, at which the derivatives are taken.
_NUDGES = np.array([0.005, 0.005, 100.0, 100.0, 100.0])
_TILTS = 2
_PRIOR_WIDTH = 3.0  # In units of the nudges.
_SIGNIFICANT = 50.0  # With a smaller gain in χ², the field is taken to be where the model has it.
_ROUNDS = 4
_TAIL = 3.0  # Pulls beyond this count less.


def field_offsets(innovations: Callable[[Array], Array], *, uniform: bool) -> Array:
    """The tilts and shifts, or zeros. `innovations` filters a sample of tracks once for each row of offsets."""
    offsets = np.zeros(len(_NUDGES))
    free = _TILTS if uniform else len(_NUDGES)  # A uniform field is the same wherever it is moved.
    with np.errstate(all="ignore"):
        here, *nudged = innovations(np.vstack([offsets, np.diag(_NUDGES)[:free]]))
        width = np.sqrt(here[:, 2:])
        moves = [(there[:, :2] - here[:, :2]) / width for there in nudged]
        pulls, slopes = (here[:, :2] / width).ravel(), np.reshape(moves, (free, -1))
    usable = np.isfinite(pulls) & (abs(slopes) < _TAIL).all(axis=0)
    pulls, slopes, found = pulls[usable], slopes[:, usable], np.zeros(free)
    # einsum, unlike BLAS, sums in the same order for any number of threads.
    for _ in range(_ROUNDS):
        weighted = slopes / (1 + np.square((pulls + np.einsum("i,in->n", found, slopes)) / _TAIL))
        information = np.einsum("in,jn->ij", weighted, slopes) + np.eye(free) / _PRIOR_WIDTH**2
        found = -np.linalg.solve(information, np.einsum("in,n->i", weighted, pulls))
    if found @ information @ found > _SIGNIFICANT:
        offsets[:free] = found * _NUDGES[:free]
    return offsets
