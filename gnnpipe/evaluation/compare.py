"""Compares several runs on the same events, with errors that allow for the events being the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.evaluate import Events, Options, score_run
from gnnpipe.evaluation.json_form import Hidden, Inline
from gnnpipe.evaluation.rates import Rate
from gnnpipe.evaluation.results import Evaluation, Region
from gnnpipe.event import Array, EventRanges

FEWEST_PAIRED_EVENTS = 10
_OF_PARTICLES = ("eff_", "perfect_", "long", "all", "electrons", "strange")


@dataclass(frozen=True)
class Difference:
    """A run's rate minus the first run's. Without a pairing, the two errors are added in quadrature.

    A rate of particles also counts those that this run `gained` and `lost` against the first.
    """

    value: float
    error: float | None
    paired_by: Literal["particle", "event"] | None
    gained: int | None = None
    lost: int | None = None


@dataclass(frozen=True)
class Target:
    event: int
    particle: int
    pt: float
    eta: float


@dataclass(frozen=True)
class Compared:
    """`differences` has an entry for each of the evaluation's regions. No other run found the `only_found` targets."""

    name: str
    evaluation: Inline[Evaluation]
    differences: Hidden[list[dict[str, Difference]]]
    only_found: list[Target]

    def json_keys(self) -> dict[str, object]:
        return dict(zip(("differences", "pixels_differences"), self.differences, strict=False))


@dataclass(frozen=True)
class Comparison:
    runs: list[Compared]
    warnings: list[str]


def compare_runs(events: Events, tracks: Sequence[Path], options: Callable[[Path], Options]) -> Comparison:
    """Score each run by its `options`, on the events that all of them have."""
    scored = [score_run(events, path, options(path)) for path in tracks]
    if not (common := set.intersection(*(set(each.events) for each in scored))):
        first_two = zip(tracks[:2], scored, strict=False)
        held = " and ".join(f"{path} has {EventRanges.of(each.events)}" for path, each in first_two)
        raise ConfigError(f"the runs have no event in common ({held}); for one run's files, put the glob in quotes")
    warnings = []
    if left_out := {number for each in scored for number in each.events} - common:
        warnings.append(f"The events {EventRanges.of(left_out)} are left out, since not every run has them.")
    for at, (path, each) in enumerate(zip(tracks, scored, strict=True)):
        if not each.regions:
            raise ConfigError(f"{path} has no tracks to compare; end its config with a stage that builds tracks")
        if set(each.events) != common:
            again = score_run(events, path, replace(options(path), events=EventRanges.of(common)))
            scored[at] = replace(again, failed=each.failed)
    first = scored[0]
    for path, each in zip(tracks, scored, strict=True):
        if not np.array_equal(each.whole.targets["particle"], first.whole.targets["particle"]):
            remedy = "pass --config to read the events in one way"
            raise ConfigError(f"{tracks[0]} and {path} read different targets from the events; {remedy}")
        warnings += [f"{path}: {warning}" for warning in each.warnings]
    finders = sum(each.whole.targets["found"].astype(int) for each in scored)
    runs = []
    for at, (path, each) in enumerate(zip(tracks, scored, strict=True)):
        pairs = zip(each.regions, first.regions, strict=False)
        differences = [_differences(own, base) if at else {} for own, base in pairs]
        runs.append(Compared(str(path), each, differences, _only_found(each.whole.targets, finders)))
    return Comparison(runs, warnings)


def _only_found(targets: dict[str, Array], finders: Array | int) -> list[Target]:
    rows = np.flatnonzero(targets["found"] & (finders == 1))
    rows = rows[np.argsort(-targets["pt"][rows], kind="stable")]
    return list(map(Target, *(targets[name][rows].tolist() for name in ("event", "particle", "pt", "eta"))))


def _differences(own: Region, base: Region) -> dict[str, Difference]:
    keys = (key for key, rate in own.rates.items() if rate.total and base.rates.get(key, Rate()).total)
    return {key: difference(own.samples[key], base.samples[key], key.startswith(_OF_PARTICLES)) for key in keys}


def difference(own: Sequence[Array], base: Sequence[Array], of_particles: bool) -> Difference:
    """Take each event's values of a rate in two runs. With `of_particles`, they are of the same particles in both."""
    a, b = np.concatenate(own), np.concatenate(base)
    value = round(float(a.mean() - b.mean()), 6)
    if of_particles:
        gained, lost = int((a & ~b).sum()), int((b & ~a).sum())
        error = (gained + lost - (gained - lost) ** 2 / len(a)) ** 0.5 / len(a)
        return Difference(value, round(error, 6), "particle", gained, lost)
    if all(map(np.array_equal, own, base)):
        return Difference(0, 0, "event")
    if (count := len(own)) >= FEWEST_PAIRED_EVENTS:
        # These are the events' contributions to the error of a ratio of sums, to first order.
        shifts = [
            (ours - a.mean()).sum() / len(a) - (theirs - b.mean()).sum() / len(b)
            for ours, theirs in zip(own, base, strict=True)
        ]
        variance = np.square(shifts).sum() * count / (count - 1)
        return Difference(value, round(float(variance**0.5), 6), "event")
    if a.dtype != bool:
        return Difference(value, None, None)
    return Difference(value, round(float(np.hypot(Rate.of(a).spread, Rate.of(b).spread)), 6), None)
