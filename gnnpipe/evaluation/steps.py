"""An event's dumps as a series of steps, each with what it leaves to the stages after it.

Which particles are within reach at one step: on a track already, or connected by the graph's true edges.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnnpipe.errors import GnnpipeError
from gnnpipe.evaluation.criteria import Matching
from gnnpipe.evaluation.matching import Members, find_overlaps, hit_weights, track_members
from gnnpipe.evaluation.particles import seen_particles
from gnnpipe.evaluation.stage_kinds import EDGE_CAUSES, KEEP_EVERY_EDGE, TRACK_BUILDERS
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import rows_of
from gnnpipe.io.readers.find import Source, find_dumps
from gnnpipe.io.run.dump import TOPOLOGY, omitted_arrays, read_dump
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import Tracks
from gnnpipe.truth import Truth

Replay = Callable[[int, Snapshot], Mapping[str, Array]]
"""From a `layer_graph`'s position and dump: its edges after each of its parts, in order. Raises GnnpipeError."""

_HAS_PARTS = "layer_graph"


@dataclass(frozen=True)
class Step:
    """`stage` is None for the run's tracks file, and `part` names a part of a stage.

    `edges` are [2,E] rows of `hit_id`, or None once tracks have been built from them. `cause` is what a loss here is
    called; it is None where that depends on what became of the particle's hits.
    """

    stage: int | None
    type: str
    part: str | None
    cause: str | None
    tracks: Tracks
    hit_id: Array
    edges: Array | None


def judged_dumps(run: Path, number: int) -> list[Source]:
    """An event's dumps, less those of chosen arrays that leave out its edges, ids or tracks."""
    return [dump for dump in find_dumps(run, number) if not set(omitted_arrays(dump.path)) & set(TOPOLOGY)]


class StepReader:
    """`notes` gathers what the steps could not tell apart."""

    def __init__(self, run: Path, replay: Replay | None) -> None:
        identity = OutputFolder(run).identity()
        self._types = [stage.get("type") for stage in identity.stages] if identity else []
        self._run, self._replay = run, replay
        self.notes: dict[str, None] = {}

    def steps(self, number: int, final: Tracks | None) -> Iterator[Step]:
        graphs = (
            (dump.stage or 0, dump.stage_type or "", read_dump(dump.path, topology_suffices=True))
            for dump in judged_dumps(self._run, number)
        )
        return self.steps_of(graphs, final)

    def steps_of(self, graphs: Iterable[tuple[int, str, Snapshot]], final: Tracks | None) -> Iterator[Step]:
        """From each dumped stage's position, type and graph."""
        before, position, built = None, -1, False
        for stage, kind, graph in graphs:
            unseen = self._hides_losses(range(position + 1, stage))
            built = _has_built_tracks(kind, graph, before, built)
            before, position = graph, stage
            hit_id = graph.hits["hit_id"]
            track_id = np.zeros_like(hit_id) if graph.track_id is None else graph.track_id
            tracks = Tracks(hit_id, track_id, np.zeros_like(hit_id))
            parts = self._parts(position, graph) if kind == _HAS_PARTS else {}
            for part, edges in parts.items():
                yield Step(position, kind, part, "not dumped" if unseen else part, tracks, hit_id, edges)
                unseen = False
            if not parts:
                cause = "not dumped" if unseen else None if built else EDGE_CAUSES.get(kind, "cut")
                yield Step(position, kind, None, cause, tracks, hit_id, None if built else graph.edge_index)
        ends_in_a_dump = position == len(self._types) - 1 if self._types else built
        if before is not None and final is not None and not ends_in_a_dump:
            unseen = self._hides_losses(range(position + 1, len(self._types) - 1))
            yield Step(None, "tracks", None, "not dumped" if unseen else None, final, final.hit_id, None)

    def _hides_losses(self, skipped: Sequence[int]) -> bool:
        hides = any(at >= len(self._types) or self._types[at] not in KEEP_EVERY_EDGE for at in skipped)
        if hides:
            self.notes["Some stages have no dump, so their losses are counted at the next; run with --dump."] = None
        return hides

    def _parts(self, position: int, graph: Snapshot) -> Mapping[str, Array]:
        reason = "it was not replayed"
        if self._replay is not None:
            try:
                return self._replay(position, graph)
            except GnnpipeError as error:
                reason = str(error)
        self.notes[f"Stage {position}'s windows, shapes and gate are counted together, as 'graph': {reason}."] = None
        return {}


def _has_built_tracks(kind: str, graph: Snapshot, before: Snapshot | None, built_before: bool) -> bool:
    """Whether the edges are used up. Other stages, users' own among them, are known by what they changed."""
    if kind in EDGE_CAUSES or kind in KEEP_EVERY_EDGE or graph.track_id is None:
        return False
    if kind in TRACK_BUILDERS or before is None or before.track_id is None:
        return True
    if not np.array_equal(graph.track_id, before.track_id):
        return True
    return built_before and np.array_equal(graph.edge_index, before.edge_index)


@dataclass(frozen=True)
class Reach:
    """One row a particle with hits.

    Attributes:
        weight: What it adds to the TrackML score, as a share of the event's whole weight.
        has_track: It has a track of its own, if only a fragment.
        robbed: So many of its hits are on tracks not its own that the rest could not match it.
    """

    found: NDArray[np.bool_]
    perfect: NDArray[np.bool_]
    weight: NDArray[np.float64]
    has_track: NDArray[np.bool_]
    robbed: NDArray[np.bool_]


class ReachJudge:
    """For one event, or for some of its hits: a step's other hits are then ignored."""

    def __init__(self, event: Event, truth: Truth, matching: Matching) -> None:
        self.particles = seen_particles(event, truth)
        weight = hit_weights(event, truth, self.particles) if truth.weight is None else truth.weight
        self.has_weights = bool(weight.sum() > 0)
        self._weight = weight / weight.sum() if self.has_weights else weight
        self._event, self._matching = event, matching

    def reach(self, step: Step) -> Reach:
        matching, particles = self._matching, self.particles
        tracks = track_members(self._event, step.tracks, 1)
        candidates = tracks if step.edges is None else self._with_pieces(tracks, step.hit_id, step.edges)
        pairs = find_overlaps(candidates, particles, self._weight)
        counts = pairs.track_hits >= matching.min_track_hits
        scores = pairs.matched(Matching()) & (pairs.track_hits >= Matching().min_track_hits)

        def total(chosen: Array, values: Array | None = None) -> Array:
            return np.bincount(pairs.particle[chosen], None if values is None else values[chosen], len(particles.hits))

        is_track = pairs.track < len(tracks.sizes)
        is_own = matching.is_majority(pairs.shared, pairs.track_hits)
        if matching.rule == "perfect":
            is_own = pairs.shared == pairs.track_hits
        stolen = total(is_track & ~is_own, pairs.shared)
        left = particles.hits - stolen
        enough_left = (left >= matching.min_track_hits) & matching.matches(left, left.clip(1), particles.hits)
        return Reach(
            found=total(counts & pairs.matched(matching)) > 0,
            perfect=total(counts & pairs.matched(Matching("perfect"))) > 0,
            weight=total(scores, pairs.weight),
            has_track=total(is_track & is_own & counts) > 0,
            robbed=(stolen > 0) & ~enough_left,
        )

    def _with_pieces(self, tracks: Members, hit_id: Array, edges: Array) -> Members:
        """The tracks, and after them each set of one particle's free hits that its own edges connect."""
        free_particle = np.append(self.particles.of_hit, -1)
        free_particle[tracks.row] = -1
        rows = rows_of(hit_id, self._event.hits["hit_id"])
        source, target = free_particle[rows][edges]
        root = lowest_connected(len(self._event), rows[edges[:, (source == target) & (source >= 0)]])
        free = np.flatnonzero(free_particle >= 0)
        return Members(np.append(tracks.row, free), np.append(tracks.track, len(tracks.sizes) + root[free]))


def lowest_connected(nodes: int, edges: Array) -> Array:
    root = np.arange(nodes)
    while (edges := edges[:, edges[0] != edges[1]]).size:
        np.minimum.at(root, edges.max(axis=0), edges.min(axis=0))
        while not np.array_equal(above := root[root], root):
            root = above
        edges = root[edges]
    return root
