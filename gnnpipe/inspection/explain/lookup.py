"""Finds a stage's reasons through its class, so that a subclass or a plugin is explained like a built-in stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.inspection.explain import graph_reasons, reasons, track_reasons
from gnnpipe.inspection.explain.history import History, Pass, State
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.results import Reason
from gnnpipe.inspection.explain.window_reasons import WindowReasons
from gnnpipe.inspection.rerun import recorded_class, recorded_stage
from gnnpipe.stages import select, track_builders
from gnnpipe.stages.base import Stage
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap

_REASONS: dict[type, type[reasons.Reasons]] = {
    LayerGraph: WindowReasons,
    ModuleMap: graph_reasons.MapReasons,
    MetricLearning: graph_reasons.EmbeddingReasons,
    select.ScoreCut: reasons.CutReasons,
    select.EdgeLimit: reasons.LimitReasons,
    select.JunctionRemoval: reasons.JunctionReasons,
    track_builders.ConnectedComponents: track_reasons.ClusterReasons,
    track_builders.BestFirst: track_reasons.BestFirstReasons,
    track_builders.Walkthrough: track_reasons.WalkReasons,
    Stage: reasons.Reasons,
}


class StageReasons:
    """Asks the stage's own `explain_edge` method first, if it has one, and then the nearest class in its MRO."""

    def __init__(self, history: History, within: Pass, state: State, hits: HitFacts, true: Sequence[Edge]) -> None:
        self._history, self._state, self._hits, self._true = history, state, hits, true
        try:
            self._class = recorded_class(history.run, state.stage, plugins=history.may_replay)
        except GnnpipeError as error:
            self._note(error)
            self._class = recorded_class(history.run, state.stage, plugins=False)
        self._built_in = next(_REASONS[cls] for cls in self._class.__mro__ if cls in _REASONS)(state, hits, within)

    def never_built(self, edge: Edge) -> Reason:
        unexplained = Reason("graph", "it is not in this stage's graph")
        return self._own(unexplained, edge, None) or self._absences.get(edge, unexplained)

    def dropped(self, before: State, at: int) -> Reason:
        reason = self._built_in.dropped(before, at)
        return self._own(reason, before.graph.edge_index[:, at].tolist(), before.score(at)) or reason

    def unused(self, at: int) -> Reason:
        reason = self._built_in.unused(at)
        return self._own(reason, self._state.graph.edge_index[:, at].tolist(), self._state.score(at)) or reason

    def _own(self, default: Reason, edge: Sequence[int], score: object) -> Reason | None:
        if not hasattr(self._class, "explain_edge") or self._stage is None:
            return None
        try:
            text = self._stage.explain_edge(self._hits.columns, *edge, score)  # type: ignore[attr-defined]
        except Exception as error:
            self._note(f"its explain_edge raised {type(error).__name__}: {error}")
            return None
        return None if text is None else replace(default, reason=str(text))

    @cached_property
    def _stage(self) -> Stage | None:
        try:
            if not self._history.may_replay:
                raise GnnpipeError("--no-replay was given")
            return recorded_stage(self._history.run, self._state.stage.position, self._class)
        except GnnpipeError as error:
            self._note(error)
            return None

    @cached_property
    def _absences(self) -> Mapping[Edge, Reason]:
        if self._class is Stage or (stage := self._stage) is None:
            return {}
        try:
            if missing := [name for name in stage.needs.columns if name not in self._hits.columns]:
                raise EventError(f"the hits' {', '.join(missing)} were not dumped")
            return self._built_in.never_built(stage, self._true)
        except GnnpipeError as error:
            self._note(error)
            return {}

    def _note(self, fault: object) -> None:
        note = f"Why {self._state.stage.label} left edges out is not fully known: {fault}."
        if note not in self._history.notes:
            self._history.notes.append(note)
