"""The loss budget gives the best result still within reach after each step, and where each lost target was lost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import HARD_PT, PRIMARY_RADIUS, PT_THRESHOLDS, Matching, Selection
from gnnpipe.evaluation.json_form import Hidden, Inline
from gnnpipe.evaluation.particles import SeenParticles
from gnnpipe.evaluation.rates import Rate
from gnnpipe.evaluation.reach import Reach, ReachJudge
from gnnpipe.evaluation.steps import Step
from gnnpipe.event import Array, Event
from gnnpipe.truth import Truth

KINDS = ("displaced", "short", "soft", "forward", "other")
SHORT_LAYERS, SOFT_PT, FORWARD_ETA = 3, 0.25, 2.5
LOSS_THRESHOLDS = (0, 0.9, HARD_PT)
CAUSES = {
    "windows": "outside the graph's windows",
    "shapes": "dropped for its clusters' shapes",
    "gate": "dropped by the triplet gate",
    "graph": "not in the graph",
    "cut": "scored below a cut",
    "limit": "dropped by an edge limit",
    "junction": "lost a junction to a better edge",
    "taken": "an earlier pass gave its hits to other tracks",
    "merged": "too many of its hits are on other tracks",
    "split": "its hits are in fragments, or on no track",
    "rejected": "its track was removed",
    "not dumped": "lost here, or at a stage before that has no dump",
}

Counts = dict[str, int]
"""A number of targets, under "all" and under each of KINDS."""


@dataclass(frozen=True)
class Place:
    """Names a step. `stage` is None for the run's tracks file, and for all passes together."""

    stage: int | None
    type: str
    part: str | None


@dataclass(frozen=True)
class Ceiling:
    """`alone` has the rates within reach after this step, and `ceiling` those after this step or any later one."""

    place: Inline[Place]
    events: int
    ceiling: dict[str, float | None]
    alone: dict[str, float | None]


@dataclass(frozen=True)
class Loss:
    stage: int | None
    type: str
    cause: str
    lost: Counts


@dataclass(frozen=True)
class Losses:
    targets: Counts
    lost: Counts
    places: list[Loss]


@dataclass(frozen=True)
class Budget:
    """`losses` are keyed by the pT threshold in GeV. `notes` says which losses could not be told apart."""

    events: list[int]
    steps: list[Ceiling]
    losses: Hidden[dict[float, Losses]]
    notes: list[str] | None = None

    def json_keys(self) -> dict[str, object]:
        return {"events": len(self.events)} | {f"losses_{cut}": losses for cut, losses in self.losses.items()}


@dataclass(frozen=True)
class JudgedStep:
    place: Place
    cause: str | None
    has_edges: bool
    reach: Reach


class EventBudget:
    """Takes one event's steps in order, and keeps only a few numbers for each particle from each."""

    def __init__(self, event: Event, truth: Truth, matching: Matching) -> None:
        self.number, self.judge = event.number, ReachJudge(event, truth, matching)
        self.steps: list[JudgedStep] = []

    def add(self, step: Step) -> None:
        place = Place(step.stage, step.type, step.part)
        self.steps.append(JudgedStep(place, step.cause, step.edges is not None, self.judge.reach(step)))

    @property
    def later_passes(self) -> list[int]:
        """The steps at which a pass other than the first begins."""
        return [at for at, step in enumerate(self.steps) if at and step.has_edges and not self.steps[at - 1].has_edges]

    def losses(self) -> Iterator[tuple[Place, str, NDArray[np.bool_]]]:
        """Yield each lost particle once, at the step after the last one that had it within reach."""
        steps = self.steps
        still_reached = _best_from_here_on([step.reach.found for step in steps])
        yield from self._never_reached(~still_reached[0])
        for at in range(1, len(steps)):
            step, lost = steps[at], still_reached[at - 1] & ~still_reached[at]
            if step.cause:
                yield step.place, step.cause, lost
                continue
            rejected = ~step.reach.robbed & ~step.reach.has_track & (not steps[at - 1].has_edges)
            yield step.place, "split", lost & ~step.reach.robbed & ~rejected
            yield step.place, "merged", lost & step.reach.robbed
            yield step.place, "rejected", lost & rejected

    def _never_reached(self, lost: NDArray[np.bool_]) -> Iterator[tuple[Place, str, NDArray[np.bool_]]]:
        first, later = self.steps[0], self.later_passes
        taken = lost & self.steps[later[-1]].reach.robbed if later else np.zeros_like(lost)
        yield Place(None, first.place.type, None) if later else first.place, first.cause or "not dumped", lost & ~taken
        for step in self.steps:
            yield step.place, "taken", taken & step.reach.robbed
            taken = taken & ~step.reach.robbed


class BudgetSums:
    """Adds events up. With `hard_only`, it keeps only the figures that hold if softer particles are unlabelled."""

    def __init__(self, selection: Selection, hard_only: bool) -> None:
        self._selection, self._hard_only = selection, hard_only
        self._events: list[int] = []
        self._targets = np.zeros((len(LOSS_THRESHOLDS), len(KINDS)), np.int64)
        self._lost: dict[tuple[Place, str], Array] = defaultdict(lambda: np.zeros_like(self._targets))
        self._rates: dict[tuple[Place, str], dict[str, Rate]] = defaultdict(lambda: defaultdict(Rate))
        self._step_events: Counter[Place] = Counter()

    def add(self, event: EventBudget) -> None:
        particles = event.judge.particles
        targets, kind = particles.are_targets(self._selection), _kinds(particles)

        def by_kind(chosen: Array) -> Array:
            groups = (chosen & targets & (particles.pt > cut) for cut in LOSS_THRESHOLDS)
            return np.array([np.bincount(kind[group], minlength=len(KINDS)) for group in groups])

        self._events.append(event.number)
        self._targets += by_kind(targets)
        for place, cause, lost in event.losses():
            self._lost[place, cause] += by_kind(lost)

        alone = [[getattr(step.reach, name) for step in event.steps] for name in ("found", "perfect", "weight")]
        self._step_events.update(step.place for step in event.steps)
        for view, columns in (("ceiling", [_best_from_here_on(column) for column in alone]), ("alone", alone)):
            for step, found, perfect, weight in zip(event.steps, *columns, strict=True):
                rates = self._rates[step.place, view]
                for cut in [HARD_PT] if self._hard_only else PT_THRESHOLDS:
                    rates[f"eff_{cut}"] += Rate.of(found[targets & (particles.pt > cut)])
                rates["perfect_1"] += Rate.of(perfect[targets & (particles.pt > HARD_PT)])
                if not self._hard_only:
                    rates["score"] += Rate(weight.sum(), event.judge.has_weights)

    def result(self, notes: list[str] | None = None) -> Budget:
        steps = [
            Ceiling(place, self._step_events[place], self._values(place, "ceiling"), self._values(place, "alone"))
            for place in sorted(self._step_events, key=lambda place: (place.stage is None, place.stage))
        ]
        cuts = [cut for cut in LOSS_THRESHOLDS if cut >= HARD_PT or not self._hard_only]
        return Budget(self._events, steps, {cut: self._losses(LOSS_THRESHOLDS.index(cut)) for cut in cuts}, notes)

    def _values(self, place: Place, view: str) -> dict[str, float | None]:
        return {key: rate.value for key, rate in self._rates[place, view].items()}

    def _losses(self, row: int) -> Losses:
        def counted(counts: Array) -> Counts:
            return {"all": int(counts[row].sum()), **dict(zip(KINDS, counts[row].tolist(), strict=True))}

        places = [Loss(at.stage, at.type, cause, counted(lost)) for (at, cause), lost in self._lost.items()]
        places = sorted((place for place in places if place.lost["all"]), key=lambda place: -place.lost["all"])
        return Losses(counted(self._targets), counted(sum(self._lost.values(), 0 * self._targets)), places)


def _best_from_here_on(values: list[Array]) -> list[Array]:
    return list(np.maximum.accumulate(values[::-1])[::-1])


def _kinds(particles: SeenParticles) -> NDArray[np.int64]:
    """Give each particle the first of KINDS that applies."""
    tests = [
        particles.radius > PRIMARY_RADIUS,
        particles.layers <= SHORT_LAYERS,
        particles.pt < SOFT_PT,
        np.abs(particles.eta) > FORWARD_ETA,
    ]
    return np.select(tests, list(range(len(tests))), len(tests))
