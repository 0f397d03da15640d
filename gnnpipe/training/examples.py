"""Events with truth, as they pass through the stages that are being trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.errors import EventError
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.event import Array, Event
from gnnpipe.graph import Graph
from gnnpipe.graph.hits import wants_cluster_features, with_cluster_features
from gnnpipe.io.checks import rows_of
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.stages.settings import GateTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.truth import NOISE, UNLABELLED, Truth

_PROMPT_MISS = 1.5  # mm. Scattering takes a soft particle's circle about this far from the beam line.
_SHORTEST_SIDE = 10.0  # mm. Closer hits do not measure a curvature.
_FIELD_PT = (0.3, 5.0)  # GeV. Softer particles scatter too much, and harder ones bend too little.
_FEWEST_FOR_FIELD = 20


@dataclass(frozen=True)
class Circles:
    """The circle through each particle's first three hits, seen along the beam; NaN without three hits.

    The arrays go by particle number. `curvature` is positive for a left turn, and `miss` is |d0|.
    """

    curvature: Array
    miss: Array
    first_radius: Array

    @classmethod
    def of(cls, x: Array, y: Array, particle: Array, true_edges: Array) -> Self:
        """`true_edges` are in order along each particle."""
        following = np.full(len(x) + 1, -1)
        following[true_edges[0]] = true_edges[1]
        numbers, earliest = np.unique(particle[true_edges[0]], return_index=True)
        first = true_edges[0, earliest]
        second = following[first]
        place = np.append(x.astype(np.float64) + 1j * y, np.nan)
        a, b, c = place[first], place[second], place[following[second]]
        columns = np.full((3, particle.max(initial=NOISE) + 1), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            turn = np.angle((c - b) / (b - a))
            curvature = 2 * np.sin(turn) / abs(c - a)
            curvature[np.minimum(abs(b - a), abs(c - b)) < _SHORTEST_SIDE] = np.nan
            heading = (b - a) / abs(b - a) * np.exp(-1j * np.arcsin((curvature * abs(b - a) / 2).clip(-1, 1)))
            # The distance of the origin from the circle, in a form that stays exact for a straight line.
            power = curvature * abs(a) ** 2 + 2 * (a / heading).imag
            miss = abs(power) / (1 + np.sqrt(abs(1 + curvature * power)))
        columns[:, numbers] = curvature, miss, np.where(np.isnan(c), np.nan, abs(a))
        return cls(*columns)

    def production_radius(self) -> Array:
        """At the first hit if the circle misses the beam line. A forward track's is too short to say so."""
        return np.asarray(self.first_radius * (self.miss >= _PROMPT_MISS))

    def fields(self, particle: Array, signed_pt: Array, radius: Array) -> Array:
        """Bz in tesla, once for each particle that shows it well. The arguments are by hit."""
        hard = (abs(signed_pt) > _FIELD_PT[0]) & (abs(signed_pt) < _FIELD_PT[1]) & (radius < _PROMPT_MISS)
        numbers, rows = np.unique(particle[hard], return_index=True)
        fields: Array = -self.curvature[numbers] * signed_pt[hard][rows] / GEV_PER_TESLA_MM
        return fields[np.isfinite(fields)]


def measured_field(fields: Array) -> float | None:
    """The median of the particles' `fields`, or None if they are too few or disagree."""
    if len(fields) < _FEWEST_FOR_FIELD:
        return None
    low, middle, high = np.quantile(fields, [0.25, 0.5, 0.75])
    return float(middle) if high - low < abs(middle) / 2 else None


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
