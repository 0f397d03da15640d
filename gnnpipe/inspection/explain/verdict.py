"""Whether a particle was found and, by the loss budget's rules, which stage lost it and why."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gnnpipe.evaluation.budget import EventBudget
from gnnpipe.evaluation.criteria import Matching
from gnnpipe.evaluation.figures import HARD_PT
from gnnpipe.evaluation.particles import only_hits
from gnnpipe.evaluation.rates import Figures
from gnnpipe.evaluation.steps import Step
from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import History
from gnnpipe.inspection.explain.hits import HitFacts
from gnnpipe.inspection.explain.track_reasons import best_of, rival_edge
from gnnpipe.inspection.labels import EventTruth
from gnnpipe.inspection.text import counted
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import UNLABELLED

_MATCHING = Matching()


def track_by_row(tracks: Tracks, hits: HitFacts) -> Array:
    return np.append(tracks.track_id, 0)[rows_of(hits.ids, tracks.hit_id)]


def tracks_holding(track_id: Array, rows: Array, hits: HitFacts) -> list[Figures]:
    """The tracks that have any of these hits, the one with the most first."""
    holders = []
    for track, shared in Counter(track_id[rows].tolist()).most_common():
        if track:
            members = np.flatnonzero(track_id == track)
            others = [
                {"hit_id": int(hits.ids[row]), "particle": hits.owner(row)} for row in np.setdiff1d(members, rows)
            ]
            holders.append({"track": track, "hits": len(members), "shared": shared, "other_hits": others})
    return holders


def holding_text(holders: list[Figures], hits: int) -> str:
    parts = [
        f"track {each['track']} has {each['shared']} of its {counted(hits, 'hit')}" + _others(each["other_hits"])
        for each in holders
    ]
    return "; ".join(parts) or "none of its hits is on a track"


def _others(hits: list[Figures]) -> str:
    unlabelled = sum(hit["particle"] is None for hit in hits)
    remark = f" ({unlabelled} unlabelled)" if unlabelled else ""
    return f" and {counted(len(hits), 'other')}{remark}" if hits else ""


class Verdict:
    """`edges` are the particle's true edges, with their fates."""

    def __init__(
        self, history: History, truth: EventTruth, hits: HitFacts, particle: int, edges: list[Figures]
    ) -> None:
        self._history, self._hits, self._edges = history, hits, edges
        self._rows = np.flatnonzero(hits.particle == particle)
        event, labels = truth.event, truth.truth
        unlabelled = labels.particle_id == UNLABELLED
        is_hard = (labels.particles.pt[labels.particles.particle_id == particle] > HARD_PT).any()
        if unlabelled.any() and not is_hard:
            history.notes.append(
                "Some hits are unlabelled and may be this particle's, so they are not held against it."
            )
            event, labels = only_hits(event, labels, ~unlabelled)
        self._budget = EventBudget(event, labels, _MATCHING)
        for step in history.steps:
            self._budget.add(step)
        self.particles = self._budget.judge.particles
        self.row = int(self.particles.of_hit[np.argmax(labels.particle_id == particle)])

    def figures(self) -> Figures:
        """`setbacks` are the stages that put it out of reach. A later pass may make up for one."""
        steps, last = self._history.steps, self._budget.steps[-1]
        reached = [bool(step.reach.found[self.row]) for step in self._budget.steps]
        setbacks = [self._loss(at) for at in range(len(steps)) if not reached[at] and self._had_a_chance(at, reached)]
        if reached[-1]:
            outcome = "within reach" if last.has_edges else "found"
            return {
                "outcome": outcome,
                "perfect": bool(last.reach.perfect[self.row]),
                "lost_at": None,
                "setbacks": setbacks,
            }
        place, cause = next((place, cause) for place, cause, lost in self._budget.losses() if lost[self.row])
        at = next((at for at, step in enumerate(steps) if (step.stage, step.type) == place[:2]), None)
        if at is None:  # No pass had it within reach, so the last was its last chance.
            starts = [at for at in range(1, len(steps)) if steps[at].edges is not None and steps[at - 1].edges is None]
            loss = self._loss(starts[-1])
            loss["reason"] += "; no earlier pass's graph had enough of it either"
        else:
            loss = self._loss(at, cause)
        if self._history.states and self.particles.layers[self.row] == 1:
            reason = "all its hits are on one layer, so it has no true edge"
            loss, setbacks = {"stage": None, "cause": "too few hits", "reason": reason, "rival": None}, []
        if (hits := int(self.particles.hits[self.row])) < _MATCHING.min_track_hits:
            reason = f"too few hits: it left {hits}, and a track counts from {_MATCHING.min_track_hits}"
            loss, setbacks = {"stage": None, "cause": "too few hits", "reason": reason, "rival": None}, []
        return {"outcome": "lost", "perfect": False, "lost_at": loss, "setbacks": setbacks}

    def _had_a_chance(self, at: int, reached: list[bool]) -> bool:
        steps = self._history.steps
        return at == 0 or reached[at - 1] or (steps[at].edges is not None and steps[at - 1].edges is None)

    def _loss(self, at: int, cause: str | None = None) -> Figures:
        step = self._history.steps[at]
        stage = None if step.stage is None else self._history.states[at].stage
        cause = "input" if step.type == "input" else cause
        loss: Figures = {"stage": stage and stage.heading, "cause": cause or step.cause or "split", "rival": None}
        fates = [
            (edge, fate)
            for edge in self._edges
            for fate in edge["fates"]
            if fate["lost"] and fate["stage"]["position"] == step.stage
        ]
        reasons = [] if step.edges is not None and cause != "taken" else list(self._track_reasons(at, step, loss))
        if fates:
            causes = Counter(fate["cause"] for _, fate in fates).most_common()
            commonest = causes[0][0]
            edge, fate = next(each for each in fates if each[1]["cause"] == commonest)
            count = f"{len(fates)} of its {counted(len(self._edges), 'true edge')} ended here"
            if len(causes) > 1:
                count += f" ({', '.join(f'{cause}: {times}' for cause, times in causes)})"
            reasons.append("{}, such as {} -> {}: {}".format(count, *edge["hits"], fate["reason"]))
            loss["rival"] = loss["rival"] or fate["rival"]
            if loss["cause"] in ("graph", "split"):
                loss["cause"] = commonest
        return loss | {"reason": "; ".join(reasons) or "the edges that are left join no more than half of its hits"}

    def _track_reasons(self, at: int, step: Step, loss: Figures) -> Iterator[str]:
        hits, rows = self._hits, self._rows
        track_id = track_by_row(step.tracks, hits)
        holders = tracks_holding(track_id, rows, hits)
        if loss["cause"] == "rejected":
            settings = self._history.run.stage_at(step.stage).settings if step.stage is not None else {}
            limits = " or ".join(f"{key} = {settings[key]}" for key in ("min_hits", "min_quality") if key in settings)
            yield "its track was rejected, or lost its hits" + (
                f" (one goes if it is below {limits})" if limits else ""
            )
        yield holding_text(holders, len(rows))
        foreign = next((each for each in holders if 2 * each["shared"] <= each["hits"]), None)
        if foreign is None or step.stage is None:
            return
        state, is_own = self._history.states[at], np.isin(np.arange(len(track_id)), rows)
        ends = state.graph.edge_index
        bridges = (is_own[ends[0]] != is_own[ends[1]]) & (track_id[ends] == foreign["track"]).all(axis=0)
        if (bridge := best_of(state, np.flatnonzero(bridges))) is not None:
            loss["rival"] = rival_edge(state, hits, bridge, rows[0])
            yield f"the false edge that joins them is {loss['rival']['text']}"
        elif owners := Counter(hit["particle"] for hit in foreign["other_hits"] if isinstance(hit["particle"], int)):
            yield f"track {foreign['track']} is mostly particle {owners.most_common(1)[0][0]}'s"
