"""Events with truth, as they pass through the stages that are being trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.errors import EventError
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.evaluation.frame import FEWEST_PARTICLES, FIELD_PT, SHORTEST_STEP, circles_through
from gnnpipe.event import Array, Event
from gnnpipe.frame import AROUND_Z, Frame
from gnnpipe.graph import Graph
from gnnpipe.graph.hits import wants_cluster_features, with_cluster_features
from gnnpipe.io.checks import rows_of
from gnnpipe.io.event_checks import without_idle_modules
from gnnpipe.io.readers.labelled import LabelledSource
from gnnpipe.pipeline.masking import MASKED, with_mask
from gnnpipe.stages.settings import GateTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.truth import NOISE, UNLABELLED, Truth

_PROMPT_MISS = 1.5  # mm. Scattering takes a soft particle's circle about this far from the beam line.
# Soft tracks are the many, but hard ones are what physicists need: a hit counts up to this much more at high pT.
_PT_KNOTS, _IMPORTANCE = (0.5, 2.0), (1.0, 4.0)
_USUAL_FIELD = 2.0  # T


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
        numbers, a, b, c = _first_hits(x, y, particle, true_edges)
        curvature, d0, _ = circles_through(a, b, c)
        is_short = np.minimum(abs(b - a), abs(c - b)) < SHORTEST_STEP
        columns = np.full((3, particle.max(initial=NOISE) + 1), np.nan)
        columns[:2, numbers] = np.where(is_short, np.nan, [curvature, abs(d0)])
        columns[2, numbers] = np.where(np.isnan(c), np.nan, abs(a))
        return cls(*columns)

    def production_radius(self) -> Array:
        """At the first hit if the circle misses the beam line. A forward track's is too short to say so."""
        return np.asarray(self.first_radius * (self.miss >= _PROMPT_MISS))

    def fields(self, particle: Array, signed_pt: Array, radius: Array) -> Array:
        """Bz in tesla, once for each particle that shows it well. The arguments are by hit."""
        hard = (abs(signed_pt) > FIELD_PT[0]) & (abs(signed_pt) < FIELD_PT[1]) & (radius < _PROMPT_MISS)
        numbers, rows = np.unique(particle[hard], return_index=True)
        fields: Array = -self.curvature[numbers] * signed_pt[hard][rows] / GEV_PER_TESLA_MM
        return fields[np.isfinite(fields)]


def _first_hits(x: Array, y: Array, particle: Array, true_edges: Array) -> tuple[Array, ...]:
    """The particles' numbers, and their first three hits as x + iy. `true_edges` are in order along each particle."""
    following = np.full(len(x) + 1, -1)
    following[true_edges[0]] = true_edges[1]
    numbers, earliest = np.unique(particle[true_edges[0]], return_index=True)
    first = true_edges[0, earliest]
    second = following[first]
    place = np.append(x.astype(np.float64) + 1j * y, np.nan)
    return numbers, place[first], place[second], place[following[second]]


def _line_misses(x: Array, y: Array, particle: Array, true_edges: Array) -> Array:
    """By particle number, how far the line through its first two hits passes from the beam line."""
    numbers, a, b, _ = _first_hits(x, y, particle, true_edges)
    misses = np.zeros(particle.max(initial=NOISE) + 1)
    misses[numbers] = abs((a.conj() * b).imag) / abs(b - a).clip(min=1e-9)
    return misses


def measured_field(fields: Array) -> float | None:
    """The median of the particles' `fields`, or None if they are too few or disagree."""
    if len(fields) < FEWEST_PARTICLES:
        return None
    low, middle, high = np.quantile(fields, [0.25, 0.5, 0.75])
    return float(middle) if high - low < abs(middle) / 2 else None


@dataclass(frozen=True)
class Example:
    """A graph, and the truth by node.

    Attributes:
        particle: NOISE, UNLABELLED, or a number from 1.
        second_particle: If any hit is shared, each hit's other particle, or NOISE.
        pt: In GeV. Like `radius` (of production, from the beam line), `p` and `charge`, it is NaN where unknown.
        true_edges: [2,T], in the direction of the frame's edges.
        fields: The Bz that each hard particle's path and true momentum imply.
        is_copy: It is made of moved and overlaid events, and its module numbers mean nothing.
        is_repeat: Its tracks are also in another example.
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
    frame: Frame = AROUND_Z
    p: Array = field(default_factory=lambda: np.empty(0))
    charge: Array = field(default_factory=lambda: np.empty(0))
    second_particle: Array | None = None

    @classmethod
    def read(
        cls, source: LabelledSource, volumes: list[int] | None, with_shapes: bool, context: ExecutionContext,
        columns_read: Sequence[str] = (), frame: Frame = AROUND_Z, masked: Sequence[tuple[int, int, int]] = (),
    ) -> Self:  # fmt: skip
        """The hits outside the `volumes`, and those on `masked` modules, are left out."""
        event, truth = source.read(with_cells=with_shapes or wants_cluster_features(columns_read))
        event = replace(with_cluster_features(event, columns_read), cells=event.cells if with_shapes else None)
        if volumes is not None or masked:
            event, truth = _without_left_out(event, truth, volumes, masked)
        event = event if "module_id" in columns_read else without_idle_modules(event)
        graph = Graph.from_event(event, context)
        rows = rows_of(context.download(graph.hits["hit_id"]), truth.hit_id)
        ids, second_ids, particles = truth.particle_id[rows], _second_ids(truth)[rows], truth.particles
        particle, second = np.split(numbered(np.concatenate([ids, second_ids])), 2)
        edges = np.argsort(rows)[true_edges(event, truth, frame)]

        listed = np.where(ids > NOISE, rows_of(ids, particles.particle_id), -1)
        starts = frame.local(dict(zip("xyz", particles.vertex.T, strict=True)))
        known = particles.pt, np.hypot(*starts.T[:2]), particles.p, particles.charge_for_field
        pt, radius, p, charge = (np.append(values, np.nan)[listed] for values in known)
        x, y, _ = frame.local(event.hits)[rows].T
        has_vertices, fields = np.nan_to_num(particles.vertex).any(), np.empty(0)
        if frame.flight == "forward":  # A beam is wide, and all its particles count as prompt.
            radius = np.where(particle > NOISE, 0.0, np.nan)
        elif frame.is_planar and not has_vertices:
            radius = np.where(particle > NOISE, _line_misses(x, y, particle, edges)[particle.clip(NOISE)], np.nan)
        elif not frame.is_planar:
            circles = Circles.of(x, y, particle, edges)
            if not has_vertices:
                is_known = (listed >= 0) | (len(particles.particle_id) == 0)
                radius = np.where(is_known, circles.production_radius()[particle.clip(NOISE)], np.nan)
            fields = circles.fields(particle, charge * pt, radius)
            if np.isnan(pt).all():  # The passes of a barrel take particles by pT, for which curvature stands in.
                pt = GEV_PER_TESLA_MM * _USUAL_FIELD / abs(circles.curvature[particle.clip(NOISE)]).clip(min=1e-9)
        r, second_particle = context.download(graph.hits["r"]), second if second.any() else None
        return cls(
            source.name, graph, particle, pt, radius, edges, r, fields,
            frame=frame, p=p, charge=charge, second_particle=second_particle,
        )  # fmt: skip

    @property
    def importance(self) -> Array:
        return np.asarray(np.interp(np.nan_to_num(self.pt), _PT_KNOTS, _IMPORTANCE), np.float32)

    def unused(self, context: ExecutionContext) -> Array:
        """Which hits have no track yet."""
        taken = self.graph.track_id
        return np.ones(len(self.particle), bool) if taken is None else context.download(taken) == 0

    def chosen(self, settings: GateTraining) -> Array:
        """Which hits belong to the particles that a stage is to be fitted to. Without momenta, pT does not matter."""
        is_hard = (self.pt >= settings.min_pt) | np.isnan(self.pt).all()
        return is_hard & (self.radius <= settings.max_production_radius)

    def are_true(self, edge_index: Array) -> Array:
        """An edge that points inwards, or that joins two planes, may also be a true one reversed."""
        key = np.array([len(self.particle), 1])
        wanted = key @ self.true_edges
        reversible = self.frame.is_planar | (self.r[edge_index[1]] <= self.r[edge_index[0]])
        found: Array = rows_of(key @ edge_index, wanted) >= 0
        found[reversible] |= rows_of(key[::-1] @ edge_index[:, reversible], wanted) >= 0
        return found

    def targets(self, edge_index: Array) -> tuple[Array, Array]:
        """Whether each edge joins two hits of one particle, and its weight in the loss: 0 at an unlabelled hit."""
        source, target = self.particle[edge_index]
        pure = (source == target) & (source > NOISE)
        if self.second_particle is not None:
            at_source, at_target = self.second_particle[edge_index]
            pure |= (at_source > NOISE) & ((at_source == target) | (at_source == at_target))
            pure |= (at_target > NOISE) & (at_target == source)
        weight = np.where(pure, self.importance[edge_index[0]], np.float32(1))
        return pure, weight * ((source != UNLABELLED) & (target != UNLABELLED))


def numbered(ids: Array) -> Array:
    """Particles' ids as numbers from 1 to at most the count of ids."""
    return np.where(ids > NOISE, np.unique(ids, return_inverse=True)[1] + 1, ids.clip(UNLABELLED))


def _second_ids(truth: Truth) -> Array:
    """For each hit, a particle that it has besides its main one, or NOISE."""
    hit_id, particle_id = truth.links
    rows = rows_of(hit_id, truth.hit_id)
    is_other = particle_id != truth.particle_id[rows]
    ids = np.full(len(truth.hit_id), NOISE)
    ids[rows[is_other]] = particle_id[is_other]
    return ids


def _without_left_out(
    event: Event, truth: Truth, volumes: list[int] | None, masked: Sequence[tuple[int, int, int]]
) -> tuple[Event, Truth]:
    keep = with_mask(event, masked).hits[MASKED] == 0 if masked else np.ones(len(event), bool)
    if volumes is not None:
        if "volume_id" not in event.hits:
            raise EventError("train.volumes needs the column volume_id")
        keep &= np.isin(event.hits["volume_id"], volumes)
    hits = {name: column[keep] for name, column in event.hits.items()}
    return replace(event, hits=hits), truth.of_hits(keep)
