"""Collects what the truth says of each particle that left hits."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.edges import layer_keys
from gnnpipe.event import Array, Event
from gnnpipe.frame import AROUND_Z, Frame
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import LHCB_FLAGS, NOISE, UNLABELLED, Truth

# A volume counts as fully labelled despite a few stray hits.
_MOST_UNLABELLED = 0.001
_ELECTRON = 11
_LONG_ETA = (2, 5)


@dataclass(frozen=True)
class SeenParticles:
    """Has a row for each particle with hits. What the truth does not say of it is NaN.

    Attributes:
        of_hit: Each hit's main particle as a row of this table, or -1.
        link_hit, link_particle: Every pair of a hit's row and a particle's row, sorted by hit and then by particle.
        listed: Whether the truth lists the particle. If it lists none at all, every particle counts as listed.
        missing: How many more hits the truth says that it left than are labelled.
        radius: The vertex's distance from the beam line.
        categories: LHCb's categories of particles by name, if the truth has them.
    """

    ids: NDArray[np.int64]
    of_hit: NDArray[np.int64]
    link_hit: NDArray[np.int64]
    link_particle: NDArray[np.int64]
    hits: NDArray[np.int64]
    layers: NDArray[np.int64]
    listed: NDArray[np.bool_]
    missing: NDArray[np.int64]
    p: NDArray[np.float64]
    pt: NDArray[np.float64]
    eta: NDArray[np.float64]
    radius: NDArray[np.float64]
    vertex_z: NDArray[np.float64]
    categories: dict[str, NDArray[np.bool_]]

    def cuts(self, selection: Selection) -> dict[str, NDArray[np.bool_]]:
        """Return the particles that pass each cut that is in force, by the cut's name."""
        cuts = {"listed": self.listed}
        if selection.min_pt > 0:
            cuts["min_pt"] = self.pt > selection.min_pt
        if math.isfinite(selection.max_eta):
            cuts["max_eta"] = np.abs(self.eta) < selection.max_eta
        cuts |= {"min_layers": self.layers >= selection.min_layers, "min_hits": self.hits >= selection.min_hits}
        if math.isfinite(selection.max_radius):
            cuts["max_radius"] = self.radius <= selection.max_radius
        if selection.category and self.categories:
            cuts["category"] = self.categories[selection.category]
        return cuts

    def are_targets(self, selection: Selection) -> NDArray[np.bool_]:
        return np.asarray(np.logical_and.reduce(list(self.cuts(selection).values())))

    def hits_of(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return self.link_hit, self.link_particle

    def links_at(self, rows: Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return every link of these hits: its hit's place in `rows`, and its own number."""
        counts = self._links_of_hit[rows]
        place = np.repeat(np.arange(len(rows)), counts)
        return place, np.arange(len(place)) + (np.searchsorted(self.link_hit, rows) - np.cumsum(counts) + counts)[place]

    def linked_edges(self, edges: Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each particle that has both hits of an edge, return the edge's number and the two links, as [2,T].

        `edges` are [2,E] rows of the event, with -1 for a hit that it lacks.
        """
        source, target = np.append(self.of_hit, -1)[edges]
        possible = source == target
        if self._links_of_hit.max() > 1:
            possible |= (self._links_of_hit > 1)[edges].any(axis=0)
        chosen = np.flatnonzero(possible & (source >= 0) & (target >= 0) & (edges[0] != edges[1]))
        place, first = self.links_at(edges[0, chosen])
        edge, stride = chosen[place], len(self.ids)
        second = rows_of(
            edges[1, edge] * stride + self.link_particle[first], self.link_hit * stride + self.link_particle
        )
        return edge[second >= 0], np.stack([first, second])[:, second >= 0]

    def are_true(self, edges: Array) -> NDArray[np.bool_]:
        """Say whether each edge joins two hits of one particle."""
        true = np.zeros(edges.shape[1], bool)
        true[self.linked_edges(edges)[0]] = True
        return true

    @cached_property
    def _links_of_hit(self) -> NDArray[np.int64]:
        """The last entry is for the row -1."""
        return np.bincount(self.link_hit, minlength=len(self.of_hit) + 1)


def above(pt: Array, cut: float) -> NDArray[np.bool_]:
    """A cut of 0 also keeps the particles whose pT is zero or unknown."""
    return np.logical_or(pt > cut, cut == 0)


def seen_particles(event: Event, truth: Truth, frame: Frame = AROUND_Z) -> SeenParticles:
    hit_id, particle_id = truth.links
    ids, particle, hits = np.unique(particle_id, return_inverse=True, return_counts=True)
    row = rows_of(hit_id, truth.hit_id)
    order = np.lexsort((particle, row))

    layer_ids, layer = np.unique(layer_keys(event)[row], return_inverse=True)
    stride = max(len(layer_ids), 1)
    layers = np.bincount(np.unique(particle * stride + layer) // stride, minlength=len(ids))

    table, listed = truth.particles, rows_of(ids, truth.particles.particle_id)

    def column(values: Array) -> Array:
        return np.asarray(np.append(values, np.nan)[listed])

    u, v, _ = frame.local(dict(zip("xyz", table.vertex.T, strict=True))).T
    categories = {}
    if all(flag in table.columns for flag in LHCB_FLAGS):
        is_long, has_velo, strange = (column(table.columns[flag]) > 0 for flag in LHCB_FLAGS)
        electron, eta = np.abs(column(table.pdg_id)) == _ELECTRON, column(table.eta)
        long = is_long & (eta > _LONG_ETA[0]) & (eta < _LONG_ETA[1])
        categories = {"long": long & ~electron, "all": has_velo & ~electron, "electrons": long & electron}
        categories["strange"] = categories["long"] & strange
    return SeenParticles(
        ids=ids,
        of_hit=rows_of(np.maximum(truth.particle_id, NOISE), ids),
        link_hit=row[order],
        link_particle=particle[order],
        hits=hits,
        layers=layers,
        listed=(listed >= 0) | (len(table.particle_id) == 0),
        missing=0 * hits if table.nhits is None else np.fmax(column(table.nhits) - hits, 0).astype(np.int64),
        p=column(table.p),
        pt=column(table.pt),
        eta=column(table.eta),
        radius=column(np.hypot(u, v)),
        vertex_z=column(table.vertex[:, 2]),
        categories=categories,
    )


def only_hits(event: Event, truth: Truth, keep: NDArray[np.bool_]) -> tuple[Event, Truth]:
    """Return the event as if the other hits had never been recorded."""
    hits = {name: column[keep] for name, column in event.hits.items()}
    return Event(event.number, hits), replace(truth.of_hits(keep), particles=replace(truth.particles, nhits=None))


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
