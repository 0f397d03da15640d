"""Gets one event's graph after every stage, from the run's dumps or, where some are missing, from a replay."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from gnnpipe.errors import ConfigError, EventError, GnnpipeError
from gnnpipe.evaluation.losses.steps import Replay, Step, StepReader, tracks_in
from gnnpipe.event import SHARED_TRACK_COLUMN, Array
from gnnpipe.inspection.diff.edges import compare_tracks
from gnnpipe.inspection.diff.results import Tolerances
from gnnpipe.inspection.scoring import replay_graph
from gnnpipe.io.run.dump_reading import Dump, read_dump
from gnnpipe.io.run.finished import RunFolder, StageInfo
from gnnpipe.io.run.inputs import find_source, first_stage
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.tracks import Tracks


@dataclass(frozen=True)
class State:
    """The graph as it left a stage. All states of an event share their hits, and so their rows."""

    stage: StageInfo
    graph: Snapshot

    @cached_property
    def track_id(self) -> Array:
        return np.zeros_like(self.graph.hits["hit_id"]) if self.graph.track_id is None else self.graph.track_id

    @cached_property
    def tracks(self) -> Tracks:
        return tracks_in(self.graph.hits["hit_id"], self.graph.track_id, self.graph.hits)

    def score(self, edge: int) -> np.float32 | None:
        return None if self.graph.scores is None else self.graph.scores[edge, 0]


@dataclass(frozen=True)
class Pass:
    """A pass leads from new edges to the tracks built of them. `taken` holds the tracks of earlier passes."""

    states: list[State]
    taken: Array
    builder: State | None


@dataclass
class History:
    run: RunFolder
    number: int
    final: Tracks | None
    may_replay: bool
    states: list[State] = field(default_factory=list)
    replayed: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def steps(self) -> list[Step]:
        """The loss budget has a step for each state, and one more if only the tracks file shows the end."""
        return self._steps(None)

    def steps_in_parts(self) -> list[Step]:
        """Split the graph builders into their parts, as `evaluate` does. This runs them again."""
        return self._steps(partial(replay_graph, self.run.path)) if self.may_replay else self.steps

    def _steps(self, replay: Replay | None) -> list[Step]:
        graphs = ((state.stage, state.graph) for state in self.states)
        steps = list(StepReader(self.run, replay).steps_of(graphs, self.final))
        if not steps and self.final is not None:
            return [Step(None, "tracks", None, "not dumped", self.final, self.final.hit_id, None)]
        return steps

    @cached_property
    def passes(self) -> list[Pass]:
        passes, states = [], list[State]()
        for at, (state, step) in enumerate(zip(self.states, self.steps, strict=False)):
            if step.edges is not None:
                states.append(state)
            elif states or at == 0:
                passes.append(Pass([*states, state], states[0].track_id if states else 0 * state.track_id, state))
                states = []
        return [*passes, Pass(states, states[0].track_id, None)] if states else passes

    def unseen_before(self, state: State) -> list[StageInfo]:
        """Return the stages since the previous state that may have dropped edges."""
        position = state.stage.position
        previous = max((each.stage.position for each in self.states if each.stage.position < position), default=-1)
        return StepReader(self.run, None).droppers_between(previous, position)


def read_history(
    run: RunFolder, number: int, replay: bool = True, threads: int | None = None, events: Path | None = None
) -> History:
    """`events` is another place to look for the input. The `notes` say what could not be found out."""
    history = History(run, number, run.tracks(number), replay)
    first, dumps = first_stage(run, number), run.dumps(number)
    whole = {position for position, dump in dumps.items() if not dump.meta.omitted}
    if not whole >= {stage.position for stage in run.stages[first:]}:
        try:
            if not replay:
                raise GnnpipeError("--no-replay was given")
            _replay(history, first, threads, events)
        except GnnpipeError as error:
            history.notes.append(f"Some stages have no dump, and the event was not replayed: {error}.")
    if not history.replayed:
        history.states = _dumped_states(run, dumps)
    try:
        history.states[:0] = _input_states(history)
    except EventError as error:
        history.notes.append(f"The graph that the run was given is left out: {error}.")
    return history


def _input_states(history: History) -> list[State]:
    states = [State(*each) for each in StepReader(history.run, None).given_graphs(history.number)]
    if not all(_share_hits(state.graph, first.graph) for state in states for first in history.states[:1]):
        raise EventError("it has other hits than the run had")
    return states


def _share_hits(a: Snapshot, b: Snapshot) -> bool:
    return np.array_equal(a.hits["hit_id"], b.hits["hit_id"])


def _with_own_tracks(hits: Mapping[str, Array], own: Mapping[str, Array]) -> dict[str, Array]:
    """The states share their hit columns, except for the one that gives a shared hit's second track."""
    common = {name: column for name, column in hits.items() if name != SHARED_TRACK_COLUMN}
    return common | ({SHARED_TRACK_COLUMN: own[SHARED_TRACK_COLUMN]} if SHARED_TRACK_COLUMN in own else {})


def _dumped_states(run: RunFolder, dumps: Mapping[int, Dump]) -> list[State]:
    usable = {position: dump for position, dump in sorted(dumps.items()) if dump.has_topology}
    if not usable:
        return []
    first = read_dump(next(iter(usable.values())).path, topology_suffices=True)
    states = []
    for position, dump in usable.items():
        graph, scores = dump.topology(), dump.scores
        if not _share_hits(graph, first):
            raise EventError(f"{dump.path} has other hits than the dumps before it; run again with --overwrite")
        scores = None if scores is None else scores.reshape(-1, 1)
        stage = run.stage_at(position, dump.meta.stage_type)
        graph = replace(graph, hits=_with_own_tracks(first.hits, dump), feature_names=first.feature_names)
        states.append(State(stage, replace(graph, scores=scores, score_kind=dump.meta.score_kind)))
    return states


def _replay(history: History, first: int, threads: int | None, events: Path | None) -> None:
    from gnnpipe.inspection.rerun import as_in_the_run, pipeline_from, recorded_config

    config = recorded_config(history.run, first)
    source = find_source(history.run, history.number, config.stages[first].needs.edges, events)
    if source is None:
        raise ConfigError(f"event {history.number} is no longer in the run's input, {config.input}")

    def keep(position: int, graph: Snapshot) -> None:
        if history.states:
            last = history.states[-1].graph
            edges = last.edge_index if np.array_equal(last.edge_index, graph.edge_index) else graph.edge_index
            graph = replace(graph, hits=_with_own_tracks(last.hits, graph.hits), edge_index=edges)
        history.states.append(State(history.run.stage_at(position), replace(graph, edge_features=None)))

    with as_in_the_run(config):
        dumps = {position: partial(keep, position) for position in range(first, len(config.stages))}
        tracks = pipeline_from(config, first, "cpu", threads).process(source.read(), first, dumps=dumps).tracks
    history.replayed = True
    history.notes.append("Some stages have no dump, so the event was replayed on the CPU by the run's config.")
    if tracks is not None and history.final is not None:
        counts = compare_tracks(history.final, tracks, Tolerances(shown=0))[0]
        if not counts.same:
            history.notes.append(
                f"The replay has only {counts.identical:,} of the run's {counts.a:,} tracks, so this "
                "explanation may not apply to the run. Was it made on another device, or has the input changed?"
            )
