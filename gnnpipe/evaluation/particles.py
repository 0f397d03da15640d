"""Collects what the truth says of each particle that left hits."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.edges import layer_keys
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import NOISE, UNLABELLED, Truth

# A volume counts as fully labelled despite a few stray hits.
_MOST_UNLABELLED = 0.001


@dataclass(frozen=True)
class SeenParticles:
    """Has a row for each particle with hits. One that the truth does not list has NaN kinematics.

    `of_hit` gives each hit's particle as a row of this table, or -1.
    """

    ids: NDArray[np.int64]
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

    def are_true(self, edges: Array) -> NDArray[np.bool_]:
        """Say whether each edge joins two hits of one particle. Edges are [2,E] rows, with -1 for an unknown hit."""
        source, target = np.append(self.of_hit, -1)[edges]
        true: NDArray[np.bool_] = (source == target) & (source >= 0) & (edges[0] != edges[1])
        return true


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
    return SeenParticles(ids, of_hit, hits, layers, pt, eta, radius, vertex_z)


def only_hits(event: Event, truth: Truth, keep: NDArray[np.bool_]) -> tuple[Event, Truth]:
    """Return the event as if the other hits had never been recorded."""

    def kept(column: Array | None) -> Array | None:
        return None if column is None else column[keep]

    return Event(event.number, {name: column[keep] for name, column in event.hits.items()}), replace(
        truth,
        hit_id=truth.hit_id[keep],
        particle_id=truth.particle_id[keep],
        weight=kept(truth.weight),
        true_z=kept(truth.true_z),
    )


def only_volumes(event: Event, truth: Truth, volumes: list[int]) -> tuple[Event, Truth]:
    keep = np.isin(event.hits["volume_id"], volumes) if "volume_id" in event.hits else np.zeros(len(event), bool)
    return only_hits(event, truth, keep)


class LabelCensus:
    """Counts the unlabelled hits of events, to find the volumes that are fully labelled."""

    def __init__(self) -> None:
        self.unlabelled = 0
        self.hits_by_volume: Counter[int] = Counter()
        self._unlabelled_by_volume: Counter[int] = Counter()

    def add(self, event: Event, truth: Truth) -> None:
        unlabelled = truth.particle_id == UNLABELLED
        self.unlabelled += int(unlabelled.sum())
        if (volume := event.hits.get("volume_id")) is not None:
            self.hits_by_volume.update(volume.tolist())
            self._unlabelled_by_volume.update(volume[unlabelled].tolist())

    @property
    def labelled_volumes(self) -> list[int]:
        counts = sorted(self.hits_by_volume.items())
        return [volume for volume, hits in counts if self._unlabelled_by_volume[volume] <= _MOST_UNLABELLED * hits]
