"""Which particle made each hit. Only training, evaluation and simulation may import this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

NOISE = 0
UNLABELLED = -1
ASSUMED_PT = "pt_is_assumed"  # A flag: pT was estimated from the hits, in a field that nobody has given.
LHCB_FLAGS = ("is_long", "has_velo", "from_strange")


@dataclass(frozen=True)
class Particles:
    """One row for each particle. A number that the input does not give is NaN, and an unknown `pdg_id` is 0.

    Attributes:
        vertex: [P,3], where it was produced, in mm.
        momentum: [P,3], at the vertex, in GeV. `p`, `pt` and `eta` may be known where this is not.
        nhits: How many hits the input says that it left, if the input says so. Its labelled hits may be fewer.
        columns: The input's other columns by name, such as `is_long`. A flag is 0 or 1.
    """

    particle_id: NDArray[np.int64]
    vertex: NDArray[np.float64]
    momentum: NDArray[np.float64]
    charge: NDArray[np.float64]
    pdg_id: NDArray[np.int64]
    nhits: NDArray[np.float64] | None = None
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def p(self) -> NDArray[np.float64]:
        return self._or_listed("p", np.linalg.norm(self.momentum, axis=1))

    @property
    def pt(self) -> NDArray[np.float64]:
        return self._or_listed("pt", np.hypot(self.momentum[:, 0], self.momentum[:, 1]))

    @property
    def eta(self) -> NDArray[np.float64]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._or_listed("eta", np.arcsinh(self.momentum[:, 2] / self.pt))

    @property
    def charge_for_field(self) -> NDArray[np.float64]:
        """The charge, or NaN where the momentum rests on an assumed field, and so cannot measure the real one."""
        return np.where(self.columns.get(ASSUMED_PT, False), np.nan, self.charge)

    def _or_listed(self, name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(np.isnan(values), self.columns[name], values) if name in self.columns else values

    @property
    def production_radius(self) -> NDArray[np.float64]:
        return np.hypot(self.vertex[:, 0], self.vertex[:, 1])


@dataclass(frozen=True)
class Truth:
    """One row for each hit, in the order of the event's rows.

    `particle_id` is NOISE, UNLABELLED or a particle's id, which `particles` need not list. `id_shift` was added to
    the input's particle ids, where 0 is a real particle there.

    If a hit can have several particles, `link_hit_id` and `link_particle_id` list all pairs of a hit and a particle,
    and `particle_id` is the one of them with the most hits. Use `links`, which also works without them.
    """

    hit_id: NDArray[np.int64]
    particle_id: NDArray[np.int64]
    particles: Particles
    weight: NDArray[np.float64] | None = None
    true_z: NDArray[np.float64] | None = None
    id_shift: int = 0
    link_hit_id: NDArray[np.int64] | None = None
    link_particle_id: NDArray[np.int64] | None = None

    @property
    def links(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The hit id and the particle id of every pair of a hit and a particle that made it, each pair once."""
        if self.link_hit_id is not None and self.link_particle_id is not None:
            return self.link_hit_id, self.link_particle_id
        made = self.particle_id > NOISE
        return self.hit_id[made], self.particle_id[made]

    def of_hits(self, rows: NDArray[Any]) -> Self:
        """The truth of some of the hits, chosen by a mask or by row numbers. All particles stay listed."""

        def chosen(column: NDArray[Any] | None, places: NDArray[Any]) -> Any:
            return None if column is None else column[places]

        linked = rows if self.link_hit_id is None else np.isin(self.link_hit_id, self.hit_id[rows])
        hits = {name: chosen(getattr(self, name), rows) for name in ("hit_id", "particle_id", "weight", "true_z")}
        links = {name: chosen(getattr(self, name), linked) for name in ("link_hit_id", "link_particle_id")}
        return replace(self, **hits, **links)
