"""Turns an event's dumps into a series of steps, each with the edges and tracks that it leaves to the next."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.event import SHARED_TRACK_COLUMN, Array
from gnnpipe.io.run.dump import TOPOLOGY, is_graph_folder, omitted_arrays
from gnnpipe.io.run.dump_reading import Dump, read_dump
from gnnpipe.io.run.finished import EVENT_FOLDER, RunFolder, StageInfo, stage_folders
from gnnpipe.io.run.inputs import first_stage, given_graph
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.roles import Role
from gnnpipe.tracks import Tracks

Replay = Callable[[int, Snapshot], Mapping[str, Array]]
"""Takes a graph builder's position and dump, and returns its edges after each of its parts. Raises GnnpipeError."""

INPUT = StageInfo(-1, "input", recorded_role=Role(loss="input"))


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


class StepReader:
    """Reads a run's steps. `notes` says which losses they cannot tell apart."""

    def __init__(self, run: RunFolder | Path, replay: Replay | None) -> None:
        self._run, self._replay = run if isinstance(run, RunFolder) else RunFolder(run), replay
        self.notes: dict[str, None] = {}

    def dumps(self, number: int) -> dict[int, Path]:
        return _whole(self._run.dump_folders(number))

    def graphs(self, number: int) -> Iterator[tuple[StageInfo, Snapshot]]:
        return self._read(self.dumps(number))

    def given_graphs(self, number: int) -> Iterator[tuple[StageInfo, Snapshot]]:
        """Yield the graph that the run started from, if any, after the dumps that led up to it. Raises EventError."""
        first = first_stage(self._run, number)
        if (source := given_graph(self._run, number)) is None:
            return
        if source.kind == "dump":
            before = stage_folders(source.path.parent) if EVENT_FOLDER.fullmatch(source.path.parent.name) else {}
            yield from self._read(
                _whole({at: each for at, each in before.items() if at < first} | {first - 1: source.path})
            )
        else:
            graph = source.read()
            assert isinstance(graph, Snapshot)
            yield self._run.stage_at(first - 1) if first else INPUT, graph

    def steps(self, number: int, final: Tracks | None, *, from_input: bool = False) -> Iterator[Step]:
        """With `from_input`, begin with the graph that the run was given, so that no stage is blamed for its gaps."""
        given = []
        try:
            given = list(self.given_graphs(number)) if from_input else []
        except EventError as error:
            self.notes[f"The graph that the run was given is left out: {error}."] = None
        return self.steps_of(chain(given, self.graphs(number)), final)

    def _read(self, folders: dict[int, Path]) -> Iterator[tuple[StageInfo, Snapshot]]:
        for at, folder in folders.items():
            stage = replace(self._run.stage_at(at), type=str(Dump.open(folder).meta.stage_type))
            yield stage if at >= 0 else INPUT, read_dump(folder, topology_suffices=True)

    def steps_of(self, graphs: Iterable[tuple[StageInfo, Snapshot]], final: Tracks | None) -> Iterator[Step]:
        """The last step has the `final` tracks. It is a step of its own unless the run's last stage was dumped."""
        before, position, built = None, -1, False
        last = max((stage.position for stage in self._run.stages), default=-1)
        for stage, graph in graphs:
            unseen = self._hides_losses(position, stage.position)
            built = _has_built_tracks(stage.role, graph, before, built)
            before, position, hit_id = graph, stage.position, graph.hits["hit_id"]
            is_result = built and position == last
            tracks = final if is_result and final is not None else tracks_in(hit_id, graph.track_id, graph.hits)
            parts = self._parts(stage, graph) if stage.role.parts else {}
            for part, edges in parts.items():
                yield Step(position, stage.type, part, "not dumped" if unseen else part, tracks, hit_id, edges)
                unseen = False
            if not parts:
                cause = "not dumped" if unseen else None if built else stage.role.loss
                yield Step(position, stage.type, None, cause, tracks, hit_id, None if built else graph.edge_index)
        if before is not None and final is not None and not (built and position == last):
            cause = "not dumped" if self._hides_losses(position, last) else None
            yield Step(None, "tracks", None, cause, final, final.hit_id, None)

    def droppers_between(self, first: int, last: int) -> list[StageInfo]:
        """Return the stages between two positions, both excluded, that may have dropped edges."""
        return [stage for stage in map(self._run.stage_at, range(first + 1, last)) if stage.role.drops_edges]

    def _hides_losses(self, first: int, last: int) -> bool:
        if hides := bool(self.droppers_between(first, last)):
            self.notes["Some stages have no dump, so their losses are counted at the next; run with --dump."] = None
        return hides

    def _parts(self, stage: StageInfo, graph: Snapshot) -> Mapping[str, Array]:
        reason = "it was not replayed"
        if self._replay is not None:
            try:
                return self._replay(stage.position, graph)
            except GnnpipeError as error:
                reason = str(error)
        parts = " and ".join(", ".join(stage.role.parts).rsplit(", ", 1))
        self.notes[f"Stage {stage.position}'s {parts} are counted together, as 'graph': {reason}."] = None
        return {}


def tracks_in(hit_id: Array, track_id: Array | None, columns: Mapping[str, Array]) -> Tracks:
    """Return a graph's tracks, in no order. A hit that two tracks share gets a second row."""
    track_id = 0 * hit_id if track_id is None else track_id
    if SHARED_TRACK_COLUMN in columns:
        second = columns[SHARED_TRACK_COLUMN].reshape(-1)
        hit_id, track_id = np.append(hit_id, hit_id[second > 0]), np.append(track_id, second[second > 0])
    return Tracks(hit_id, track_id, 0 * hit_id)


def _whole(folders: dict[int, Path]) -> dict[int, Path]:
    """Leave out the dumps of chosen arrays that lack the edges, the hit ids or the tracks."""
    graphs = ((at, folder) for at, folder in folders.items() if is_graph_folder(folder))
    return {at: folder for at, folder in graphs if not set(omitted_arrays(folder)) & set(TOPOLOGY)}


def _has_built_tracks(role: Role, graph: Snapshot, before: Snapshot | None, built_before: bool) -> bool:
    """Say whether the edges are used up. Where the role does not settle it, look at what the stage changed."""
    if role.kind in ("graph", "score", "sigmoid") or graph.track_id is None:
        return False
    if role.kind in ("tracks", "refine", "fit"):
        return True
    if role.kind == "other" and (
        before is None or before.track_id is None or not np.array_equal(graph.track_id, before.track_id)
    ):
        return True
    return built_before and before is not None and np.array_equal(graph.edge_index, before.edge_index)
