"""Refine one event's tracks: launch the kernels of each round, and keep the tables between rounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.edges.shapes import packed_shapes
from gnnpipe.kernels.fit.candidate_features import INPUT_WIDTH, candidate_inputs
from gnnpipe.kernels.fit.candidates import HIT_FIT_WIDTH, MOST_CANDIDATES, SUMMARY_WIDTH, describe_tracks
from gnnpipe.kernels.fit.field_offsets import field_offsets
from gnnpipe.kernels.fit.hit_search import bin_hits
from gnnpipe.kernels.fit.kalman import FEWEST_HITS, MOST_HITS
from gnnpipe.kernels.fit.parameters import Conditions, deviances, innovations, track_hits
from gnnpipe.kernels.fit.propagation import LENGTH, SHAPE, TILT_X
from gnnpipe.kernels.fit.reassign import accept_tracks, make_claims, release_unfittable, renumber_tracks, settle_claims
from gnnpipe.kernels.runtime.arrays import offsets, true_rows
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, boolean, float32, int32, int64

_SAMPLE = 512  # About this many tracks decide which conditions suit an event.
_FEWEST_FOR_FIELD = 30


@dataclass(frozen=True)
class Tracker:
    """A detector on the device: its ascending layer keys, its sensors' response, and the conditions it may be in."""

    layers: Tensor
    response: Tensor
    conditions: tuple[Conditions, ...]


@dataclass(frozen=True)
class CandidateHits:
    """The hits to judge. Track `chosen[i]` has rows `offsets[i] : offsets[i + 1]`: its own hits, then those nearby."""

    chosen: Tensor
    offsets: Tensor
    hits: Tensor
    inputs: Tensor


class Refinement:
    """Tracks keep their numbers until `renumbered`. Only those that changed or were in doubt are fitted again."""

    def __init__(self, context: ExecutionContext, columns: Columns, track_id: Tensor, tracker: Tracker) -> None:
        n = columns.rows
        self._context, self._columns, self._known = context, columns, len(tracker.layers)
        self.hits = locate_hits(context, columns, tracker.layers)
        self._shapes = packed_shapes(context, columns, self.hits.layer, tracker.response)
        self._binned = bin_hits(context, self.hits, self._known)
        self.track_id, count = track_id, int(track_id.torch(read_only=True).max()) if n else 0
        self.tracks = track_hits(context, self.hits, track_id, count)
        self.conditions = self._likeliest(tracker.conditions)
        self._again = context.full((count + 1,), True, boolean)
        self._hit_fits = context.empty((n + (count + 1) * MOST_CANDIDATES, HIT_FIT_WIDTH), float32)
        self._summaries = context.zeros((count + 1, SUMMARY_WIDTH), float32)
        self._counts, self._nearby = (context.empty((count + 1, *more), int32) for more in ((), (MOST_CANDIDATES,)))
        # Without module numbers, every hit counts as on a module of its own.
        has_modules = "module_id" in columns
        self._module = (
            columns["module_id"].to(context, int32) if has_modules else context.upload(np.arange(n, dtype="i4"))
        )

    def candidates(self) -> CandidateHits:
        """Start a round: fit the tracks and search for hits. Tracks that cannot be fitted lose their hits."""
        context, n = self._context, self._columns.rows
        released = context.empty((n,), int64)
        release_unfittable(context, n, self.tracks.starts, self.track_id, released)
        self.track_id = released
        chosen, totals = self._refit(search=True)
        rows = offsets(context, totals)
        total = int(rows[len(chosen)].item())
        found = CandidateHits(
            chosen, rows, context.empty((total,), int32), context.empty((total, INPUT_WIDTH), float32)
        )
        candidate_inputs(
            context, len(chosen), chosen, rows, self.tracks.starts, self.tracks.members, self.track_id,
            self.hits.points, self.hits.layer, self._module, self._shapes, n, self.conditions.layers, self._hit_fits,
            self._summaries, self._counts, self._nearby, found.hits, found.inputs,
        )  # fmt: skip
        return found

    def apply(self, found: CandidateHits, logits: Tensor) -> None:
        """End the round: move the hits as their logits say."""
        context, n = self._context, self._columns.rows
        claims, dropped, moved = context.zeros((n,), int64), context.zeros((n,), boolean), context.empty((n,), int64)
        make_claims(
            context, len(found.chosen), found.chosen, found.offsets, self.tracks.starts, found.hits, logits,
            self.hits.layer, self._module, claims, dropped, self._again,
        )  # fmt: skip
        settle_claims(context, n, claims, dropped, self.track_id, moved, self._again)
        self.track_id, self.tracks = moved, track_hits(context, self.hits, moved, len(self.tracks))

    def summaries(self) -> Tensor:
        """Describe the tracks in [T+1,SUMMARY_WIDTH], by track number. One that cannot be fitted has zeros."""
        self._refit(search=False)
        return self._summaries

    def kept(self, logits: Tensor, min_hits: int, min_logit: float) -> Tensor:
        """For each track number, how many tracks before it are long and good enough."""
        accepted = self._context.empty((len(logits),), int32)
        accept_tracks(self._context, len(logits), self.tracks.starts, logits, min_hits, min_logit, accepted)
        return offsets(self._context, accepted)

    def renumbered(self, track_id: Tensor, kept: Tensor) -> Tensor:
        """The tracks that are `kept` are numbered from 1 in their order, and the others become 0."""
        labels = self._context.empty((len(track_id),), int64)
        renumber_tracks(self._context, len(labels), track_id, kept, labels)
        return labels

    def _refit(self, *, search: bool) -> tuple[Tensor, Tensor]:
        """Fit the tracks that need it. Returns their numbers, and how many hits each has to judge."""
        context = self._context
        self._again[:1].fill(context, False)
        chosen = true_rows(context, self._again)
        self._again.fill(context, False)
        totals = context.empty((len(chosen),), int32)
        describe_tracks(
            context, len(chosen), chosen, self.tracks.starts, self.tracks.members, self.track_id, self.hits.points,
            self.hits.layer, self._shapes, self._columns.rows, self._binned.starts, self._binned.hits,
            self.conditions.layers, self._known, self.conditions.physics, search, self.tracks.scratch(context),
            self._hit_fits, self._summaries, self._counts, self._nearby, totals,
        )  # fmt: skip
        return chosen, totals

    def measured_conditions(self) -> Conditions:
        """The `conditions`, with the field tilted and moved as far as the tracks show. Call it before any round."""
        context, (sample, sizes), known = self._context, self._sample, self.conditions
        if len(sample) < _FEWEST_FOR_FIELD:
            return known
        on_hits = np.ones((sizes + 1).sum(), bool)
        on_hits[np.cumsum(sizes + 1) - 1] = False  # A beam that is off the axis must not pass for a tilted field.

        def moved(offsets: Array) -> list[Conditions]:
            physics = np.hstack([np.tile(known.host_physics[:TILT_X], (len(offsets), 1)), offsets])
            return [Conditions(known.layers, *each) for each in zip(context.upload(physics), physics, strict=True)]

        def residuals(offsets: Array) -> Array:
            return innovations(context, self.hits, self.tracks, sample, sizes, moved(offsets))[:, on_hits]

        found = field_offsets(residuals, uniform=not known.host_physics[SHAPE:LENGTH].any())
        return moved(found[None])[0] if found.any() else known

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        """The numbers and sizes of some of the given tracks that can be fitted."""
        sizes = np.diff(self._context.download(self.tracks.starts))
        sample = np.flatnonzero((sizes[1:] >= FEWEST_HITS) & (sizes[1:] <= MOST_HITS)) + 1
        sample = sample[:: 1 + len(sample) // _SAMPLE].copy()
        return sample, sizes[sample]

    def _likeliest(self, conditions: tuple[Conditions, ...]) -> Conditions:
        if len(conditions) == 1:
            return conditions[0]
        sample, sizes = self._sample
        rows = innovations(self._context, self.hits, self.tracks, sample, sizes, conditions)
        found = np.array([deviances(each, sizes + 1) for each in rows])
        # No one track may decide, since it may be a fake.
        return conditions[int((found - found.min(axis=0)).clip(max=10).sum(axis=1).argmin())]
