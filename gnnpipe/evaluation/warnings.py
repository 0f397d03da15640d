"""Finds the ways in which an evaluation's figures could mislead, and says them in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Real

import numpy as np

from gnnpipe.evaluation.criteria import HARD_PT, Selection
from gnnpipe.evaluation.matching import Match, track_members
from gnnpipe.evaluation.resolution import Residuals, width
from gnnpipe.event import Array
from gnnpipe.truth import UNLABELLED

_WRONG_SCALE = 0.03  # Energy loss and a non-uniform field bias a correct fit by less than this.
_WRONG_FIELD = 0.15  # An estimate from three hits of each particle is rougher than a fit.
_SIGNIFICANT = 5
_FEWEST_FITS = 3
_MEV_FOR_GEV = 0.01
_MOST_UNFITTED = 0.02
_NOTABLE = 0.1


def cut_names(selection: Selection) -> dict[str, str]:
    return {
        "listed": "being listed among the truth's particles",
        "min_pt": f"pT > {selection.min_pt:g} GeV (--min-pt)",
        "max_eta": f"|η| < {selection.max_eta:g} (--max-eta)",
        "min_layers": f"hits in {selection.min_layers}+ layers (--min-layers)",
        "min_hits": f"{selection.min_hits}+ hits (--min-hits)",
        "max_radius": f"production within {selection.max_radius:g} mm of the beam (--max-radius or --primaries)",
        "category": "LHCb's category `all`",
    }


class Caveats:
    """Counts, over events, the particles and tracks that the figures leave out or may misjudge."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.cut_flow: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def add(self, match: Match) -> None:
        particles, members = match.particles, match.members
        left = np.ones(len(particles.ids), bool)
        self.cut_flow["with_hits"] += len(left)
        for cut, passed in particles.cuts(self._selection).items():
            left &= passed
            self.cut_flow[cut] += int(left.sum())
        judged = left & ((particles.pt > HARD_PT) | (match.truth.particle_id != UNLABELLED).all())
        known = {"min_pt": particles.pt, "max_eta": particles.eta, "max_radius": particles.radius}
        self._counts.update({cut: int((~np.isnan(values)).sum()) for cut, values in known.items()})
        self._counts.update(
            incomplete=int((judged & match.incomplete & ~match.found).sum()),
            short=len(track_members(match.event, match.tracks, 2).ids) - len(members.ids),
            tracks=len(members.ids),
            hits=len(members.row),
            reused=len(members.row) - len(np.unique(members.row)),
        )

    def warnings(self) -> Iterator[str]:
        counts, ((_, before), *cuts) = self._counts, self.cut_flow.items()
        if not before:
            yield "There are no targets, because no hit is labelled with a particle."
        for cut, left in cuts:
            if before and not left:
                lack = " The truth does not give that quantity." if counts.get(cut) == 0 else ""
                name = cut_names(self._selection)[cut]
                yield f"There are no targets: the last {before:,} particles fail the cut of {name}.{lack}"
            elif cut == "listed" and left < before / 2:
                yield f"The truth lists only {left:,} of the {before:,} particles with hits. The others are no targets."
            before = left
        if counts["incomplete"]:
            yield (
                f"{counts['incomplete']:,} of the unmatched targets have fewer labelled hits than their `nhits`. They "
                "count as lost, but may have been found."
            )
        if counts["short"] > _NOTABLE * counts["tracks"]:
            yield f"{counts['short']:,} tracks are too short to count, even as fakes; --min-track-hits includes them."
        if counts["reused"] > _NOTABLE * counts["hits"]:
            share = counts["reused"] / counts["hits"]
            yield f"{share:.0%} of the tracks' hits are on another track too, which can raise the efficiency."


def field_warnings(residuals: Sequence[Residuals], given: object, selection: Selection) -> Iterator[str]:
    """`given` is the run's setting of the field: Bz, a vector, a map's file, or None."""
    scale = np.concatenate([np.empty(0), *(event["scale"] for event in residuals)])
    field, measured = _as_vector(given), selection.frame.field
    if (unfitted := sum(int(event["unfitted"]) for event in residuals)) > _MOST_UNFITTED * (len(scale) + unfitted):
        yield f"{unfitted:,} matched tracks have no fit, and the resolutions leave them out."
    known = scale[np.isfinite(scale)]
    ratio = float(np.median(known)) if len(known) >= _FEWEST_FITS else np.nan
    if abs(ratio - 1) <= _WRONG_SCALE:
        return
    if given is None and len(scale) and not len(known):
        field = np.zeros(3)  # The fit gave no momenta, so it took the tracks for straight.
    if abs(ratio - 1) > _SIGNIFICANT * (width(known) or 0) / max(len(known), 1) ** 0.5:
        sign = ", with the opposite charge" if ratio < 0 else ""
        finding = f"The fitted momenta are {abs(ratio):.3g} times the true ones{sign}."
        if 0 < ratio < _MEV_FOR_GEV:
            yield f"{finding} The truth's momenta may be in MeV instead of GeV."
        elif field is None:
            yield f"{finding} The fit assumed another field than the truth implies; check `field` in the config."
        else:
            yield f"{finding} {_other_field(field, field / ratio if measured != (0, 0, 0) else 0 * field)}"
    elif measured and field is not None and np.linalg.norm(field - measured) > _WRONG_FIELD * np.linalg.norm(measured):
        yield _other_field(field, np.array(measured))


def _other_field(given: Array, implied: Array) -> str:
    fields = f"The run's field is {_tesla(given)}, but the truth implies {_tesla(implied)}"
    return f"{fields}; set `field` in the config, and run again."


def option_warnings(given: float | None, selection: Selection) -> Iterator[str]:
    measured = float(np.linalg.norm(selection.frame.field or 0))
    if given and measured and abs(given / measured - 1) > _WRONG_FIELD:
        yield f"--field is {given:g} T, but the truth implies {measured:.2g} T, so fakes are binned by a wrong pT."


def _as_vector(field: object) -> Array | None:
    if isinstance(field, Real):
        return np.array([0, 0, field], float)
    is_vector = isinstance(field, list) and len(field) == 3 and all(isinstance(each, Real) for each in field)
    return np.array(field, float) if is_vector else None


def _tesla(field: Array) -> str:
    x, y, z = (f"{round(value, 2) + 0:g}" for value in field)
    return f"{z} T" if x == y == "0" else f"[{x}, {y}, {z}] T"
