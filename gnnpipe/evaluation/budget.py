"""The loss budget: the best result still within reach after each step, and where each lost target was lost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.criteria import PRIMARY_RADIUS, Matching, Selection
from gnnpipe.evaluation.figures import HARD_PT, PT_THRESHOLDS
from gnnpipe.evaluation.particles import SeenParticles
from gnnpipe.evaluation.rates import Figures, ratio
from gnnpipe.evaluation.steps import Reach, ReachJudge, Step
from gnnpipe.event import Array, Event
from gnnpipe.truth import Truth

KINDS = ("displaced", "short", "soft", "forward", "other")
SHORT_LAYERS, SOFT_PT, FORWARD_ETA = 3, 0.25, 2.5
LOSS_THRESHOLDS = (0, 0.9, HARD_PT)


class Place(NamedTuple):
    """A step's name. Its `stage` is None for the run's tracks file, and for all passes together."""

    stage: int | None
    type: str
    part: str | None


@dataclass(frozen=True)
class _Seen:
    place: Place
    cause: str | None
    has_edges: bool
    reach: Reach


class EventBudget:
    """One event's steps, in order. Only a few numbers for each particle are kept of each."""

    def __init__(self, event: Event, truth: Truth, matching: Matching) -> None:
        self.judge = ReachJudge(event, truth, matching)
        self.steps: list[_Seen] = []

    def add(self, step: Step) -> None:
        place = Place(step.stage, step.type, step.part)
        self.steps.append(_Seen(place, step.cause, step.edges is not None, self.judge.reach(step)))

    def losses(self) -> Iterator[tuple[Place, str, NDArray[np.bool_]]]:
        """Each lost particle, once: at the step after the last that had it within reach."""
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
        first, steps = self.steps[0], self.steps
        later_passes = [at for at in range(1, len(steps)) if steps[at].has_edges and not steps[at - 1].has_edges]
        taken = lost & steps[later_passes[-1]].reach.robbed if later_passes else np.zeros_like(lost)
        place = first.place._replace(stage=None) if later_passes else first.place
        yield place, first.cause or "not dumped", lost & ~taken
        for step in steps:
            yield step.place, "taken", taken & step.reach.robbed
            taken = taken & ~step.reach.robbed


class Budget:
    """Sums over events. With `hard_only`, it has only the figures that hold if softer particles are unlabelled."""

    def __init__(self, selection: Selection, hard_only: bool) -> None:
        self._selection, self._hard_only = selection, hard_only
        self._events = 0
        self._targets = np.zeros((len(LOSS_THRESHOLDS), len(KINDS)), np.int64)
        self._lost: dict[tuple[Place, str], Array] = defaultdict(lambda: np.zeros_like(self._targets))
        self._sums: dict[tuple[Place, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._step_events: Counter[Place] = Counter()

    def add(self, event: EventBudget) -> None:
        particles = event.judge.particles
        targets, kind = particles.are_targets(self._selection), _kinds(particles)

        def by_kind(chosen: Array) -> Array:
            groups = (chosen & targets & (particles.pt > cut) for cut in LOSS_THRESHOLDS)
            return np.array([np.bincount(kind[group], minlength=len(KINDS)) for group in groups])

        self._events += 1
        self._targets += by_kind(targets)
        for place, cause, lost in event.losses():
            self._lost[place, cause] += by_kind(lost)

        alone = [[getattr(step.reach, name) for step in event.steps] for name in ("found", "perfect", "weight")]
        self._step_events.update(step.place for step in event.steps)
        for view, columns in (("ceiling", [_best_from_here_on(column) for column in alone]), ("alone", alone)):
            for step, found, perfect, weight in zip(event.steps, *columns, strict=True):
                sums = self._sums[step.place, view]
                for cut in PT_THRESHOLDS:
                    sums[f"targets_{cut}"] += (above := targets & (particles.pt > cut)).sum()
                    sums[f"found_{cut}"] += found[above].sum()
                sums["perfect"] += perfect[targets & (particles.pt > HARD_PT)].sum()
                sums["score"] += weight.sum()
                sums["scored_events"] += event.judge.has_weights

    def figures(self) -> Figures:
        steps = [
            place._asdict()
            | {"events": self._step_events[place]}
            | {view: self._rates(self._sums[place, view]) for view in ("ceiling", "alone")}
            for place in sorted(self._step_events, key=lambda place: (place.stage is None, place.stage))
        ]
        rows = [row for row, cut in enumerate(LOSS_THRESHOLDS) if cut >= HARD_PT or not self._hard_only]
        losses = {f"losses_{LOSS_THRESHOLDS[row]}": self._losses(row) for row in rows}
        return {"events": self._events, "steps": steps, **losses}

    def _rates(self, sums: dict[str, float]) -> Figures:
        cuts = [HARD_PT] if self._hard_only else PT_THRESHOLDS
        rates = {f"eff_{cut}": ratio(sums[f"found_{cut}"], sums[f"targets_{cut}"]) for cut in cuts}
        rates["perfect_1"] = ratio(sums["perfect"], sums[f"targets_{HARD_PT}"])
        return rates if self._hard_only else rates | {"score": ratio(sums["score"], sums["scored_events"])}

    def _losses(self, row: int) -> Figures:
        def counted(counts: Array) -> Figures:
            return {"all": int(counts[row].sum()), **dict(zip(KINDS, counts[row].tolist(), strict=True))}

        places = [
            {"stage": place.stage, "type": place.type, "cause": cause, "lost": counted(counts)}
            for (place, cause), counts in self._lost.items()
            if counts[row].any()
        ]
        return {
            "targets": counted(self._targets),
            "lost": counted(sum(self._lost.values(), np.zeros_like(self._targets))),
            "places": sorted(places, key=lambda place: -place["lost"]["all"]),
        }


def _best_from_here_on(values: list[Array]) -> list[Array]:
    return list(np.maximum.accumulate(values[::-1])[::-1])


def _kinds(particles: SeenParticles) -> NDArray[np.int64]:
    """The first of KINDS that applies."""
    tests = [
        particles.radius > PRIMARY_RADIUS,
        particles.layers <= SHORT_LAYERS,
        particles.pt < SOFT_PT,
        np.abs(particles.eta) > FORWARD_ETA,
    ]
    return np.select(tests, list(range(len(tests))), len(tests))
