"""Which particle made each hit. Only training, evaluation and simulation may import this."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NOISE = 0
UNLABELLED = -1


@dataclass(frozen=True)
class Particles:
    """One row for each particle, with its production vertex [P,3] in mm and its momentum there [P,3] in GeV."""

    particle_id: NDArray[np.int64]
    vertex: NDArray[np.float64]
    momentum: NDArray[np.float64]
    charge: NDArray[np.float64]
    pdg_id: NDArray[np.int64]

    @property
    def pt(self) -> NDArray[np.float64]:
        return np.hypot(self.momentum[:, 0], self.momentum[:, 1])

    @property
    def eta(self) -> NDArray[np.float64]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.arcsinh(self.momentum[:, 2] / self.pt)

    @property
    def production_radius(self) -> NDArray[np.float64]:
        return np.hypot(self.vertex[:, 0], self.vertex[:, 1])


@dataclass(frozen=True)
class Truth:
    """One row for each hit, in the order of the event's rows.

    `particle_id` is NOISE, UNLABELLED or a particle's id, which `particles` need not list. `id_shift` was added to
    the input's particle ids, where 0 is a real particle there.
    """

    hit_id: NDArray[np.int64]
    particle_id: NDArray[np.int64]
    particles: Particles
    weight: NDArray[np.float64] | None = None
    true_z: NDArray[np.float64] | None = None
    id_shift: int = 0
