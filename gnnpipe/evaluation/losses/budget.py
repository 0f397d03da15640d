"""The loss budget gives the best result still within reach after each step, and where each lost target was lost."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import HARD_PT, PRIMARY_RADIUS, PT_THRESHOLDS, Selection
from gnnpipe.evaluation.json_form import Hidden, Inline
from gnnpipe.evaluation.losses.fates import Fates, Place, best_from_here_on
from gnnpipe.evaluation.particles import SeenParticles, above
from gnnpipe.evaluation.rates import Rate
from gnnpipe.event import Array, EventRanges
from gnnpipe.frame import Frame

KINDS = ("displaced", "short", "soft", "forward", "other")
SHORT_LAYERS, SOFT_PT, SOFT_P, FORWARD_ETA = 3, 0.25, 1, 2.5
LOSS_THRESHOLDS = (0, 0.9, HARD_PT)

Counts = dict[str, int]
"""A number of targets, under "all" and under each of KINDS."""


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
    """`places` have the largest loss first. `stages` have each stage's total, in order, under the cause "all"."""

    targets: Counts
    lost: Counts
    places: list[Loss]
    stages: list[Loss]


@dataclass(frozen=True)
class Budget:
    """`losses` are keyed by the pT threshold in GeV. `notes` says which losses could not be told apart."""

    events: list[int]
    steps: list[Ceiling]
    losses: Hidden[dict[float, Losses]]
    notes: list[str] | None = None

    def json_keys(self) -> dict[str, object]:
        losses: dict[str, object] = {f"losses_{cut}": each for cut, each in self.losses.items()}
        return {"events": len(self.events), "event_numbers": str(EventRanges.of(self.events))} | losses


class BudgetSums:
    """Adds events up. With `hard_only`, it keeps only the figures that hold if softer particles are unlabelled."""

    def __init__(self, selection: Selection, hard_only: bool) -> None:
        self._selection, self._hard_only = selection, hard_only
        self._events: list[int] = []
        self._targets = np.zeros((len(LOSS_THRESHOLDS), len(KINDS)), np.int64)
        self._lost: dict[tuple[Place, str], Array] = defaultdict(lambda: np.zeros_like(self._targets))
        self._rates: dict[tuple[Place, str], dict[str, Rate]] = defaultdict(lambda: defaultdict(Rate))
        self._step_events: Counter[Place] = Counter()

    def add(self, event: Fates) -> None:
        particles = event.particles
        targets, kind = particles.are_targets(self._selection), _kinds(particles, self._selection.frame)

        def by_kind(chosen: Array) -> Array:
            groups = (chosen & targets & above(particles.pt, cut) for cut in LOSS_THRESHOLDS)
            return np.array([np.bincount(kind[group], minlength=len(KINDS)) for group in groups])

        self._events.append(event.number)
        self._targets += by_kind(targets)
        for place, cause, lost in event.losses:
            self._lost[place, cause] += by_kind(lost)

        alone = [[getattr(step.reach, name) for step in event.steps] for name in ("found", "perfect", "weight")]
        self._step_events.update(step.place for step in event.steps)
        for view, columns in (("ceiling", [best_from_here_on(column) for column in alone]), ("alone", alone)):
            for step, found, perfect, weight in zip(event.steps, *columns, strict=True):
                rates = self._rates[step.place, view]
                for cut in [HARD_PT] if self._hard_only else PT_THRESHOLDS:
                    rates[f"eff_{cut}"] += Rate.of(found[targets & above(particles.pt, cut)])
                rates["perfect_1"] += Rate.of(perfect[targets & (particles.pt > HARD_PT)])
                if not self._hard_only:
                    rates["score"] += Rate(weight.sum(), event.judge.has_weights)

    def result(self, notes: list[str] | None = None) -> Budget:
        steps = [
            Ceiling(place, self._step_events[place], self._values(place, "ceiling"), self._values(place, "alone"))
            for place in _in_order(self._step_events)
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
        totals: dict[Place, Array] = defaultdict(lambda: 0 * self._targets)
        for (at, _), lost in self._lost.items():
            totals[Place(at.stage, at.type, None)] += lost
        stages = [
            Loss(at.stage, at.type, "all", counted(totals[at])) for at in _in_order(totals) if totals[at][row].any()
        ]
        return Losses(counted(self._targets), counted(sum(totals.values(), 0 * self._targets)), places, stages)


def _in_order(places: Iterable[Place]) -> list[Place]:
    return sorted(places, key=lambda place: (place.stage is None, place.stage or 0))


def _kinds(particles: SeenParticles, frame: Frame) -> NDArray[np.int64]:
    """Give each particle the first of KINDS that applies. Between planes, every track is forward, and p matters."""
    tests = [
        (particles.radius > PRIMARY_RADIUS) & (frame.flight == "outward"),
        particles.layers <= SHORT_LAYERS,
        particles.p < SOFT_P if frame.is_planar else particles.pt < SOFT_PT,
        (np.abs(particles.eta) > FORWARD_ETA) & (not frame.is_planar),
    ]
    return np.select(tests, list(range(len(tests))), len(tests))
