"""Events with truth, as they make their way through the stages being trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.event import Array, Event
from gnnpipe.graph import Graph
from gnnpipe.io.arrays import rows_of
from gnnpipe.io.labelled import LabelledSource
from gnnpipe.shapes import wants_cluster_features, with_cluster_features
from gnnpipe.stages.training_settings import GateTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.circles import Circles
from gnnpipe.truth import NOISE, UNLABELLED, Truth

# Soft tracks are the many, but hard ones are what physicists need: a hit counts up to this much more at high pT.
_PT_KNOTS, _IMPORTANCE = (0.5, 2.0), (1.0, 4.0)


@dataclass(frozen=True)
class Example:
    """Truth by node. `particle` is NOISE, UNLABELLED or counts from 1; `pt` and `radius` are NaN where unknown.

    `fields` holds the Bz that each hard particle's path and true momentum imply. A copy is made of rotated and mirrored
    events, and its module numbers mean nothing; it is a repeat if its tracks are also in another example.
    """

    name: str
    graph: Graph
    particle: Array
    pt: Array
    radius: Array
    true_edges: Array
    r: Array
    fields: Array
    is_copy: bool = False
    is_repeat: bool = False

    @classmethod
    def read(
        cls,
        source: LabelledSource,
        volumes: list[int] | None,
        with_shapes: bool,
        context: ExecutionContext,
        columns_read: Sequence[str] = (),
    ) -> Self:
        event, truth = source.read(with_cells=with_shapes or wants_cluster_features(columns_read))
        event = replace(with_cluster_features(event, columns_read), cells=event.cells if with_shapes else None)
        if volumes is not None:
            event, truth = _within(volumes, event, truth)
        graph = Graph.from_event(event, context)
        rows = rows_of(context.download(graph.hits["hit_id"]), truth.hit_id)
        ids = truth.particle_id[rows]
        listed = np.where(ids > NOISE, rows_of(ids, truth.particles.particle_id), -1)
        particle = numbered(ids)
        known = truth.particles.pt, truth.particles.production_radius, truth.particles.charge
        pt, radius, charge = (np.append(values, np.nan)[listed] for values in known)
        edges = np.argsort(rows)[true_edges(event, truth)]
        x, y, r = context.download_all([graph.hits[name] for name in ("x", "y", "r")])
        circles = Circles.of(x, y, particle, edges)
        if not truth.particles.vertex.any():  # The truth has no vertices.
            radius += circles.production_radius()[particle.clip(NOISE)]
        fields = circles.fields(particle, charge * pt, radius)
        return cls(source.name, graph, particle, pt, radius, edges, r, fields)

    @property
    def importance(self) -> Array:
        return np.asarray(np.interp(np.nan_to_num(self.pt), _PT_KNOTS, _IMPORTANCE), np.float32)

    def unused(self, context: ExecutionContext) -> Array:
        """Which hits have no track yet."""
        taken = self.graph.track_id
        return np.ones(len(self.particle), bool) if taken is None else context.download(taken) == 0

    def chosen(self, settings: GateTraining) -> Array:
        """Which hits belong to the particles that a stage is to be fitted to."""
        return (self.pt >= settings.min_pt) & (self.radius <= settings.max_production_radius)

    def are_true(self, edge_index: Array) -> Array:
        """An edge that points inwards may also be a true one reversed."""
        key = np.array([len(self.particle), 1])
        wanted, inwards = key @ self.true_edges, self.r[edge_index[1]] <= self.r[edge_index[0]]
        found: Array = rows_of(key @ edge_index, wanted) >= 0
        found[inwards] |= rows_of(key[::-1] @ edge_index[:, inwards], wanted) >= 0
        return found

    def targets(self, edge_index: Array) -> tuple[Array, Array]:
        """Whether each edge joins two hits of one particle, and its weight in the loss: 0 at an unlabelled hit."""
        source, target = self.particle[edge_index]
        pure = (source == target) & (source > NOISE)
        weight = np.where(pure, self.importance[edge_index[0]], np.float32(1))
        return pure, weight * ((source != UNLABELLED) & (target != UNLABELLED))


def numbered(ids: Array) -> Array:
    """Particles' ids as numbers from 1 to at most the count of hits."""
    return np.where(ids > NOISE, np.unique(ids, return_inverse=True)[1] + 1, ids.clip(UNLABELLED))


def _within(volumes: list[int], event: Event, truth: Truth) -> tuple[Event, Truth]:
    if "volume_id" not in event.hits:
        raise EventError("train.volumes needs the column volume_id")
    keep = np.isin(event.hits["volume_id"], volumes)
    hits = {name: column[keep] for name, column in event.hits.items()}
    return replace(event, hits=hits), Truth(truth.hit_id[keep], truth.particle_id[keep], truth.particles)
