"""An event's dumps as a series of steps, each with what it leaves to the stages after it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnnpipe.errors import GnnpipeError
from gnnpipe.evaluation.stage_kinds import EDGE_CAUSES, KEEP_EVERY_EDGE, TRACK_BUILDERS
from gnnpipe.event import Array
from gnnpipe.io.dump import TOPOLOGY, omitted_arrays, read_dump
from gnnpipe.io.inputs import Source, find_dumps
from gnnpipe.io.output import OutputFolder
from gnnpipe.snapshot import Snapshot
from gnnpipe.tracks import Tracks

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
