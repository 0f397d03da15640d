"""Says whether a particle was found and, by the loss budget's rules, which stage lost it and why."""

from collections import Counter
from dataclasses import replace

import numpy as np

from gnnpipe.evaluation.losses.fates import INCOMPLETE, Fates, fair_views
from gnnpipe.evaluation.losses.steps import Step
from gnnpipe.event import Array
from gnnpipe.inspection.explain.history import History, State
from gnnpipe.inspection.explain.hits import HitFacts
from gnnpipe.inspection.explain.reasons import best_rival
from gnnpipe.inspection.explain.results import EdgeStory, Hit, Holder, ParticleVerdict, Reason, Rival, Setback
from gnnpipe.inspection.labels import EventTruth
from gnnpipe.inspection.text import counted
from gnnpipe.tracks import Tracks

_UNLABELLED_NOTE = "Some hits are unlabelled and may be this particle's, so they are not held against it."


def tracks_holding(tracks: Tracks, rows: Array, hits: HitFacts) -> list[Holder]:
    """Return the tracks that have any of these hits, starting with the one that has the most."""
    holders = []
    for track, shared in Counter(track for row in rows for track in hits.tracks_at(tracks, row)).most_common():
        members = hits.rows_of_track(tracks, track)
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
        self._history, self._truth, self._hits, self._edges = history, truth, hits, edges
        self._matching, self._rows, self._is_soft = truth.matching, hits.rows_of_particle(particle), False
        self._row = int(np.searchsorted(np.unique(truth.truth.links[1]), particle))

    def verdict(self) -> ParticleVerdict:
        steps, row = self._history.steps, self._row
        fates = self._follow(steps)
        seen, last = fates.particles, fates.steps[-1]
        facts = {key: getattr(seen, key)[row] for key in ("pt", "eta", "radius", "vertex_z", "layers")}
        facts["is_target"] = bool(seen.are_targets(self._truth.selection)[row])
        reached = [step.reach.found[row] for step in fates.steps]
        chances = (at for at, has in enumerate(reached) if not has and (at in fates.pass_starts or reached[at - 1]))
        setbacks = [self._setback(steps[at], steps[at].cause or "split") for at in chances]
        if (loss := fates.loss(row)) is None:
            perfect = bool(last.reach.perfect[row])
            return ParticleVerdict("within reach" if last.has_edges else "found", perfect, None, setbacks, facts)
        if loss[1] == INCOMPLETE:
            holders = holding_text(tracks_holding(steps[-1].tracks, self._rows, self._hits), len(self._rows))
            reason = (
                f"only {seen.hits[row]} of its {seen.hits[row] + seen.missing[row]} hits are labelled, and {holders}"
            )
            return ParticleVerdict("unlabelled", False, Setback(None, Reason(INCOMPLETE, reason)), [], facts)
        if seen.hits[row] < (fewest := self._matching.min_track_hits):
            return hopeless(f"too few hits: it left {seen.hits[row]}, and a track needs {fewest}", facts)
        if self._history.states and seen.layers[row] == 1:
            return hopeless("all its hits are on one layer, so it has no true edge", facts)
        # A part of a later graph may have had it within reach, which moves its last chance.
        fates = self._follow(steps := self._history.steps_in_parts())
        place, cause = fates.loss(row) or loss
        setback = self._setback(steps[[step.place for step in fates.steps].index(place)], cause)
        if len(fates.pass_starts) > 1 and cause != "taken" and not any(step.reach.found[row] for step in fates.steps):
            reason = f"{setback.why.reason}; no earlier pass's graph had enough of it either"
            setback = replace(setback, why=replace(setback.why, reason=reason))
        return ParticleVerdict("lost", False, setback, setbacks, facts)

    def _follow(self, steps: list[Step]) -> Fates:
        views = fair_views(self._truth.event, self._truth.truth, self._matching, self._truth.selection.frame)
        fates = next(fates for fates, chosen in views if chosen[self._row])
        self._is_soft = fates is not views[0][0]
        if self._is_soft and _UNLABELLED_NOTE not in self._history.notes:
            self._history.notes.append(_UNLABELLED_NOTE)
        for step in steps:
            fates.add(step)
        return fates

    def _setback(self, step: Step, cause: str) -> Setback:
        state = next((state for state in self._history.states if state.stage.position == step.stage), None)
        stage, edge_cause = state.stage if state else None, None
        reasons, rival = (
            self._track_reasons(step, state, cause) if step.edges is None or cause == "taken" else ([], None)
        )
        fates = [(edge, fate.why) for edge in self._edges for fate in edge.fates if fate.lost and fate.stage == stage]
        if fates:
            causes = Counter(why.cause for _, why in fates).most_common()
            edge_cause = causes[0][0]
            edge, why = max(fates, key=lambda each: (each[1].cause == cause, each[1].cause == edge_cause))
            count = f"{len(fates)} of its {counted(len(self._edges), 'true edge')} ended here"
            if len(causes) > 1:
                count += f" ({', '.join(f'{cause}: {times}' for cause, times in causes)})"
            reasons.append("{}, such as {} -> {}: {}".format(count, *edge.hits, why.reason))
            rival = rival or why.rival
        reason = "; ".join(reasons) or "the edges that are left join too few of its hits for a match"
        return Setback(stage, Reason(cause, reason, rival), edge_cause)

    def _track_reasons(self, step: Step, state: State | None, cause: str) -> tuple[list[str], Rival | None]:
        """Say which tracks have the particle's hits, and which false edge joined it to another particle's track."""
        hits, rows = self._hits, self._rows
        holders = tracks_holding(step.tracks, rows, hits)
        reasons = [holding_text(holders, len(rows))]
        if cause == "rejected":
            settings = state.stage.settings if state else {}
            limits = " or ".join(f"{key} = {settings[key]}" for key in ("min_hits", "min_quality") if key in settings)
            remark = f" (a track is rejected below {limits})" if limits else ""
            reasons.insert(0, f"its track was rejected, or lost its hits{remark}")
        excused = [sum(hit.particle is None for hit in each.other_hits) * self._is_soft for each in holders]
        own = (
            self._matching.is_majority(each.shared, each.hits - spare)
            for each, spare in zip(holders, excused, strict=True)
        )
        foreign = next((each for each, is_own in zip(holders, own, strict=True) if not is_own), None)
        if foreign is None or state is None:
            return reasons, None
        ends = state.graph.edge_index
        is_own, is_foreign = np.isin(ends, rows), np.isin(ends, hits.rows_of_track(step.tracks, foreign.track))
        bridges = np.flatnonzero((is_own[0] != is_own[1]) & is_foreign.all(axis=0))
        # An edge from a shared hit is true for its other particle, and one to an unlabelled hit may be true.
        truths = (hits.is_true(*edge) for edge in ends[:, bridges].T)
        is_false = [truth is False or (truth is None and not self._is_soft) for truth in truths]
        if bridge := best_rival(state, hits, bridges[np.array(is_false, bool)], rows[0]):
            reasons.append(f"the false edge that joins them is {bridge.text}")
        elif owners := Counter(hit.particle for hit in foreign.other_hits if isinstance(hit.particle, int)):
            reasons.append(f"track {foreign.track} is mostly particle {owners.most_common(1)[0][0]}'s")
        return reasons, bridge


def hopeless(reason: str, facts: dict[str, float] | None = None) -> ParticleVerdict:
    """Return the verdict on a particle that no pipeline could have found."""
    return ParticleVerdict("lost", False, Setback(None, Reason("too few hits", reason)), [], facts)
