"""Decides where each particle of one event was lost. The loss budget, the tables and `explain` all ask here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnnpipe.evaluation.criteria import HARD_PT, Matching
from gnnpipe.evaluation.losses.reach import Reach, ReachJudge
from gnnpipe.evaluation.losses.steps import Step
from gnnpipe.evaluation.matching import Match
from gnnpipe.evaluation.particles import only_hits
from gnnpipe.event import Array, Event
from gnnpipe.frame import Frame
from gnnpipe.tracks import Tracks
from gnnpipe.truth import UNLABELLED, Truth

INCOMPLETE = "incomplete labels"
CAUSES = {
    "windows": "outside the graph's windows",
    "shapes": "dropped for its clusters' shapes",
    "gate": "dropped by the triplet gate",
    "graph": "not in the graph",
    "cut": "scored below a cut",
    "limit": "dropped by an edge limit",
    "junction": "a better-scored edge won at a shared hit",
    "taken": "an earlier pass gave its hits to other tracks",
    "merged": "too many of its hits are on other tracks",
    "split": "its hits are in fragments, or on no track",
    "rejected": "its track was removed",
    "not dumped": "lost here, or at a stage before that has no dump",
    "input": "not in the graph that the run was given",
    INCOMPLETE: "some of its hits are not labelled, so it may well have been found",
}


@dataclass(frozen=True)
class Place:
    """Names a step. `stage` is -1 for a graph that was the input, and None for the tracks file and for the truth."""

    stage: int | None
    type: str
    part: str | None


UNJUDGED = Place(None, "truth", None), INCOMPLETE


@dataclass(frozen=True)
class JudgedStep:
    place: Place
    cause: str | None
    has_edges: bool
    reach: Reach


class Fates:
    """Takes one event's steps in order, and keeps only a few numbers for each particle from each."""

    def __init__(self, event: Event, truth: Truth, matching: Matching, frame: Frame) -> None:
        self.number, self.judge = event.number, ReachJudge(event, truth, matching, frame)
        self.particles, self._event, self._truth, self._matching = self.judge.particles, event, truth, matching
        self.steps: list[JudgedStep] = []

    def add(self, step: Step) -> None:
        place = Place(step.stage, step.type, step.part)
        self.steps.append(JudgedStep(place, step.cause, step.edges is not None, self.judge.reach(step)))
        self._last_tracks = step.tracks

    def match(self, tracks: Tracks) -> Match:
        return Match(self._event, self._truth, tracks, self._matching)

    @property
    def pass_starts(self) -> list[int]:
        """The steps at which a pass begins."""
        steps = self.steps
        return [at for at in range(len(steps)) if not at or (steps[at].has_edges and not steps[at - 1].has_edges)]

    @cached_property
    def losses(self) -> list[tuple[Place, str, Array]]:
        """Each place and cause with the particles that were lost there. Ask only after the last step.

        A particle is lost at the step after the last one that had it within reach. If none had, it is lost at the
        start of the last pass, unless earlier tracks had taken its hits by then.
        """
        steps, last_start = self.steps, self.steps[self.pass_starts[-1]]
        reached = best_from_here_on([step.reach.found for step in steps])
        unjudged = ~reached[-1] & (self.particles.missing > 0)
        if unjudged.any():
            unjudged &= self.match(self._last_tracks).incomplete
        taken = ~reached[0] & last_start.reach.robbed & (last_start is not steps[0])
        losses = [(last_start.place, last_start.cause or "not dumped", ~reached[0] & ~taken)]
        for step in steps:
            losses.append((step.place, "taken", taken & step.reach.robbed))
            taken = taken & ~step.reach.robbed
        for at in range(1, len(steps)):
            step, lost = steps[at], reached[at - 1] & ~reached[at]
            rejected = ~step.reach.robbed & ~step.reach.has_track & (not steps[at - 1].has_edges)
            causes = {"split": ~step.reach.robbed & ~rejected, "merged": step.reach.robbed, "rejected": rejected}
            for cause, chosen in ({step.cause: lost} if step.cause else causes).items():
                losses.append((step.place, cause, lost & chosen))
        losses = [(place, cause, lost & ~unjudged) for place, cause, lost in losses]
        return [loss for loss in (*losses, (*UNJUDGED, unjudged)) if loss[2].any()]

    def loss(self, particle: int) -> tuple[Place, str] | None:
        """Return where and why the particle in this row was lost, or None if it was not."""
        return next(((place, cause) for place, cause, lost in self.losses if lost[particle]), None)


def fair_views(event: Event, truth: Truth, matching: Matching, frame: Frame) -> list[tuple[Fates, Array]]:
    """Return the views of an event in which its particles are judged, each with the particles that it is for.

    Unlabelled hits may be a soft particle's own, so soft particles are judged as if those hits were not there.
    """
    whole, unlabelled = Fates(event, truth, matching, frame), truth.particle_id == UNLABELLED
    is_whole = (whole.particles.pt > HARD_PT) | ~unlabelled.any()
    if is_whole.all():
        return [(whole, is_whole)]
    return [(whole, is_whole), (Fates(*only_hits(event, truth, ~unlabelled), matching, frame), ~is_whole)]


def best_from_here_on(values: list[Array]) -> list[Array]:
    return list(np.maximum.accumulate(values[::-1])[::-1])
