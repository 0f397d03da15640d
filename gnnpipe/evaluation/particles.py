"""What truth says of each particle that left hits."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.edges import layer_keys
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import NOISE, Truth


@dataclass(frozen=True)
class SeenParticles:
    """One row a particle with hits; an unlisted one has NaN kinematics. `of_hit` is each hit's row here, or -1."""

    of_hit: NDArray[np.int64]
    hits: NDArray[np.int64]
    layers: NDArray[np.int64]
    pt: NDArray[np.float64]
    eta: NDArray[np.float64]
    radius: NDArray[np.float64]
    vertex_z: NDArray[np.float64]

    def are_targets(self, selection: Selection) -> NDArray[np.bool_]:
        return (
            (self.pt > selection.min_pt)
            & (np.abs(self.eta) < selection.max_eta)
            & (self.layers >= selection.min_layers)
            & (self.hits >= selection.min_hits)
            & (self.radius <= selection.max_radius)
        )


def seen_particles(event: Event, truth: Truth) -> SeenParticles:
    has_particle = truth.particle_id > NOISE
    ids, particle, hits = np.unique(truth.particle_id[has_particle], return_inverse=True, return_counts=True)
    of_hit = np.full(len(event), -1, np.int64)
    of_hit[has_particle] = particle

    layer_ids, layer = np.unique(layer_keys(event)[has_particle], return_inverse=True)
    stride = max(len(layer_ids), 1)
    layers = np.bincount(np.unique(particle * stride + layer) // stride, minlength=len(ids))

    listed = truth.particles
    rows = rows_of(ids, listed.particle_id)
    pt, eta, radius, vertex_z = (
        np.append(values, np.nan)[rows]
        for values in (listed.pt, listed.eta, listed.production_radius, listed.vertex[:, 2])
    )
    return SeenParticles(of_hit, hits, layers, pt, eta, radius, vertex_z)


def only_hits(event: Event, truth: Truth, keep: NDArray[np.bool_]) -> tuple[Event, Truth]:
    """The event as if the other hits had never been recorded."""

    def kept(column: Array | None) -> Array | None:
        return None if column is None else column[keep]

    return Event(event.number, {name: column[keep] for name, column in event.hits.items()}), replace(
        truth,
        hit_id=truth.hit_id[keep],
        particle_id=truth.particle_id[keep],
        weight=kept(truth.weight),
        true_z=kept(truth.true_z),
    )
