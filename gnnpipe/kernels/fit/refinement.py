"""Refine a graph's tracks: launch the kernels of each round, and keep the tables between rounds."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnnpipe.kernels.edges.layers import LocatedHits, locate_hits
from gnnpipe.kernels.edges.shapes import packed_shapes
from gnnpipe.kernels.events.group import Group
from gnnpipe.kernels.fit.candidate_features import INPUT_WIDTH, candidate_inputs
from gnnpipe.kernels.fit.candidates import HIT_FIT_WIDTH, MOST_CANDIDATES, SUMMARY_WIDTH, describe_tracks
from gnnpipe.kernels.fit.conditions import TrackSample
from gnnpipe.kernels.fit.hit_search import BinnedHits, bin_hits
from gnnpipe.kernels.fit.parameters import Conditions, count_tracks, track_hits
from gnnpipe.kernels.fit.reassign import accept_tracks, make_claims, release_unfittable, renumber_tracks, settle_claims
from gnnpipe.kernels.runtime.arrays import offsets, true_rows
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, boolean, float32, int32, int64


@dataclass(frozen=True)
class Tracker:
    """A detector on the device: its ascending layer keys, its sensors' response, and the conditions it may be in."""

    layers: Tensor
    response: Tensor
    conditions: Conditions


@dataclass(frozen=True)
class CandidateHits:
    """The hits to judge. Track `chosen[i]` has rows `offsets[i] : offsets[i + 1]`: its own hits, then those nearby."""

    chosen: Tensor
    offsets: Tensor
    hits: Tensor
    inputs: Tensor


class Refinement:
    """Tracks keep their numbers until `renumbered`. Only those that changed or were in doubt are fitted again."""

    def __init__(
        self, context: ExecutionContext, columns: Columns, track_id: Tensor, tracker: Tracker,
        check: Callable[[Columns, LocatedHits, Group, ExecutionContext], AbstractContextManager[None]] | None = None,
    ) -> None:  # fmt: skip
        """`check` may look at the hits during the wait for the number of tracks."""
        n = columns.rows
        self._context, self._columns, self._known = context, columns, len(tracker.layers)
        self.hits, self.group = locate_hits(context, columns, tracker.layers), Group.of(context, columns)
        with check(columns, self.hits, self.group, context) if check else nullcontext():
            self.track_id, count = track_id, count_tracks(context, track_id)
        self._shapes = packed_shapes(context, columns, self.hits.layer, tracker.response)
        self.tracks = track_hits(context, self.hits, track_id, count)
        choices, events = tracker.conditions, len(self.group)
        self.conditions = (
            self._sample.likeliest(choices) if len(choices.physics) > 1 else choices.for_all(events, context)
        )
        self._again, self._is_fitted = context.empty((count + 1,), boolean), False
        self._hit_fits = context.empty((n + (count + 1) * MOST_CANDIDATES, HIT_FIT_WIDTH), float32)
        self._summaries = context.zeros((count + 1, SUMMARY_WIDTH), float32)
        self._counts, self._nearby = (context.empty((count + 1, *more), int32) for more in ((), (MOST_CANDIDATES,)))

    def candidates(self) -> CandidateHits:
        """Start a round: fit the tracks and search for hits. Tracks that cannot be fitted lose their hits."""
        context, n = self._context, self._columns.rows
        released = context.empty((n,), int64)
        release_unfittable(context, n, self.tracks.starts, self.track_id, released)
        self.track_id = released
        chosen, totals = self._refit(search=True)
        rows = offsets(context, totals)
        total = context.item(rows[len(chosen)])
        found = CandidateHits(
            chosen, rows, context.empty((total,), int32), context.empty((total, INPUT_WIDTH), float32)
        )
        candidate_inputs(
            context, len(chosen), chosen, rows, self.tracks.starts, self.tracks.members, self.track_id,
            self.hits.points, self.hits.layer, self._module, self._shapes, n, self.conditions.layers[0], self._hit_fits,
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
        if self._is_fitted:
            self._again[:1].fill(context, False)
            chosen = true_rows(context, self._again)
        else:
            chosen = context.upload(np.arange(1, len(self._again)))
        self._is_fitted = True
        self._again.fill(context, False)
        unread = BinnedHits(self.tracks.starts, self.tracks.members, self.hits.points)
        binned = self._binned if search else unread
        totals = context.empty((len(chosen),), int32)
        describe_tracks(
            context, len(chosen), chosen, self.tracks.starts, self.tracks.members, self.track_id, self.hits.points,
            self.hits.layer, self._shapes, self._columns.rows, binned.starts, binned.hits, binned.columns,
            self.group.event, *self.conditions.tables, search, self.tracks.scratch(context),
            self._hit_fits, self._summaries, self._counts, self._nearby, totals,
        )  # fmt: skip
        return chosen, totals

    def measured_conditions(self) -> Conditions:
        """The `conditions`, with each field tilted and moved as far as the tracks show. Call it before any round."""
        return self._sample.with_measured_field(self.conditions)

    @cached_property
    def _sample(self) -> TrackSample:
        return TrackSample(self._context, self.hits, self.tracks, self.group)

    @cached_property
    def _binned(self) -> BinnedHits:
        return bin_hits(self._context, self.hits, self.group, self._known)

    @cached_property
    def _module(self) -> Tensor:
        """Without module numbers, every hit counts as on a module of its own."""
        if "module_id" in self._columns:
            return self._columns["module_id"].to(self._context, int32)
        return self._context.upload(np.arange(self._columns.rows, dtype=np.int32))
