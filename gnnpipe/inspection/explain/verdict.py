"""Says whether a particle was found and, by the loss budget's rules, which stage lost it and why."""

from collections import Counter
from dataclasses import replace

import numpy as np

from gnnpipe.evaluation.budget import EventBudget
from gnnpipe.evaluation.criteria import HARD_PT, Matching, Selection
from gnnpipe.evaluation.particles import only_hits
from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import History
from gnnpipe.inspection.explain.hits import HitFacts
from gnnpipe.inspection.explain.reasons import best_rival
from gnnpipe.inspection.explain.results import EdgeStory, Hit, Holder, ParticleVerdict, Reason, Rival, Setback
from gnnpipe.inspection.labels import EventTruth
from gnnpipe.inspection.text import counted
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import UNLABELLED

_MATCHING = Matching()


def track_by_row(tracks: Tracks, hits: HitFacts) -> Array:
    return np.append(tracks.track_id, 0)[rows_of(hits.ids, tracks.hit_id)]


def tracks_holding(track_id: Array, rows: Array, hits: HitFacts) -> list[Holder]:
    """Return the tracks that have any of these hits, starting with the one that has the most."""
    holders = []
    for track, shared in Counter(filter(None, track_id[rows].tolist())).most_common():
        members = np.flatnonzero(track_id == track)
        others = [Hit(int(hits.ids[row]), hits.owner(row)) for row in np.setdiff1d(members, rows)]
        holders.append(Holder(track, len(members), shared, others))
    return holders


def holding_text(holders: list[Holder], hits: int) -> str:
    parts = (f"track {each.track} has {each.shared} of its {counted(hits, 'hit')}{_others(each)}" for each in holders)
    return "; ".join(parts) or "none of its hits is on a track"


def _others(holder: Holder) -> str:
    unlabelled = sum(hit.particle is None for hit in holder.other_hits)
    remark = f" ({unlabelled} unlabelled)" if unlabelled else ""
    return f" and {counted(len(holder.other_hits), 'other')}{remark}" if holder.other_hits else ""


class ParticleJudge:
    """`edges` are the particle's true edges, with their fates."""

    def __init__(
        self, history: History, truth: EventTruth, hits: HitFacts, particle: int, edges: list[EdgeStory]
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
        self._row = int(np.searchsorted(self._budget.judge.particles.ids, particle))

    def verdict(self) -> ParticleVerdict:
        budget, seen, row = self._budget, self._budget.judge.particles, self._row
        facts = {key: getattr(seen, key)[row] for key in ("pt", "eta", "radius", "vertex_z", "layers")}
        facts["is_target"] = bool(seen.are_targets(Selection())[row])
        reached, starts = [step.reach.found[row] for step in budget.steps], [0, *budget.later_passes]
        setbacks = [self._loss(at) for at, has in enumerate(reached) if not has and (at in starts or reached[at - 1])]
        if reached[-1]:
            last = budget.steps[-1]
            perfect = bool(last.reach.perfect[row])
            return ParticleVerdict("within reach" if last.has_edges else "found", perfect, None, setbacks, facts)
        if seen.hits[row] < _MATCHING.min_track_hits:
            return hopeless(
                f"too few hits: it left {seen.hits[row]}, and a track needs {_MATCHING.min_track_hits}", facts
            )
        if self._history.states and seen.layers[row] == 1:
            return hopeless("all its hits are on one layer, so it has no true edge", facts)
        place, cause = next((place, cause) for place, cause, lost in budget.losses() if lost[row])
        places = [step.place for step in budget.steps]
        if place in places:
            return ParticleVerdict("lost", False, self._loss(places.index(place), cause), setbacks, facts)
        loss = self._loss(starts[-1])  # No pass had it within reach, so the last one was its last chance.
        why = replace(loss.why, reason=f"{loss.why.reason}; no earlier pass's graph had enough of it either")
        return ParticleVerdict("lost", False, Setback(loss.stage, why), setbacks, facts)

    def _loss(self, at: int, given: str | None = None) -> Setback:
        step = self._history.steps[at]
        stage = None if step.stage is None else self._history.states[at].stage
        cause = "input" if stage and stage.position < 0 else given or step.cause or "split"
        reasons, rival = self._track_reasons(at, cause) if step.edges is None or cause == "taken" else ([], None)
        fates = [(edge, fate.why) for edge in self._edges for fate in edge.fates if fate.lost and fate.stage == stage]
        if fates:
            causes = Counter(why.cause for _, why in fates).most_common()
            edge, why = next(each for each in fates if each[1].cause == causes[0][0])
            count = f"{len(fates)} of its {counted(len(self._edges), 'true edge')} ended here"
            if len(causes) > 1:
                count += f" ({', '.join(f'{cause}: {times}' for cause, times in causes)})"
            reasons.append("{}, such as {} -> {}: {}".format(count, *edge.hits, why.reason))
            cause, rival = why.cause if cause in ("graph", "split") else cause, rival or why.rival
        reason = "; ".join(reasons) or "the edges that are left join no more than half of its hits"
        return Setback(stage, Reason(cause, reason, rival))

    def _track_reasons(self, at: int, cause: str) -> tuple[list[str], Rival | None]:
        """Say which tracks have the particle's hits, and which false edge joined it to another particle's track."""
        hits, rows, step = self._hits, self._rows, self._history.steps[at]
        holders = tracks_holding(track_id := track_by_row(step.tracks, hits), rows, hits)
        reasons = [holding_text(holders, len(rows))]
        if cause == "rejected":
            settings = self._history.run.stage_at(step.stage).settings if step.stage is not None else {}
            limits = " or ".join(f"{key} = {settings[key]}" for key in ("min_hits", "min_quality") if key in settings)
            remark = f" (a track is rejected below {limits})" if limits else ""
            reasons.insert(0, f"its track was rejected, or lost its hits{remark}")
        foreign = next((each for each in holders if not _MATCHING.is_majority(each.shared, each.hits)), None)
        if foreign is None or step.stage is None:
            return reasons, None
        state, is_own = self._history.states[at], np.isin(np.arange(len(track_id)), rows)
        ends = state.graph.edge_index
        bridges = (is_own[ends[0]] != is_own[ends[1]]) & (track_id[ends] == foreign.track).all(axis=0)
        if bridge := best_rival(state, hits, np.flatnonzero(bridges), rows[0]):
            reasons.append(f"the false edge that joins them is {bridge.text}")
        elif owners := Counter(hit.particle for hit in foreign.other_hits if isinstance(hit.particle, int)):
            reasons.append(f"track {foreign.track} is mostly particle {owners.most_common(1)[0][0]}'s")
        return reasons, bridge


def hopeless(reason: str, facts: dict[str, float] | None = None) -> ParticleVerdict:
    """Return the verdict on a particle that no pipeline could have found."""
    return ParticleVerdict("lost", False, Setback(None, Reason("too few hits", reason)), [], facts)
