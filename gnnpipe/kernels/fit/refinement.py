"""One event's tracks as they are refined: the launches, and what is kept between the rounds."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.kernels.edges.layers import locate_hits
from gnnpipe.kernels.edges.shapes import packed_shapes
from gnnpipe.kernels.fit.candidate_features import INPUT_WIDTH, count_links, link_inputs
from gnnpipe.kernels.fit.candidates import LINK_WIDTH, MOST_CANDIDATES, SUMMARY_WIDTH, survey_tracks
from gnnpipe.kernels.fit.hit_search import bin_hits
from gnnpipe.kernels.fit.kalman import FEWEST_HITS, MOST_HITS
from gnnpipe.kernels.fit.parameters import Conditions, innovations, misfits, track_hits
from gnnpipe.kernels.fit.reassign import accept_tracks, make_claims, release_unfittable, renumber_tracks, settle_claims
from gnnpipe.kernels.runtime.arrays import offsets, true_rows
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, boolean, float32, int32, int64

_SAMPLE = 512  # The tracks that decide an event's conditions.


@dataclass(frozen=True)
class Tracker:
    """A detector on the device: its ascending layer keys, its sensors' response, and the conditions it may be in."""

    layers: Tensor
    response: Tensor
    conditions: tuple[Conditions, ...]


@dataclass(frozen=True)
class Links:
    """Those of the `chosen[i]`th track are rows `offsets[i] : offsets[i + 1]`: first its hits, then its candidates."""

    chosen: Tensor
    offsets: Tensor
    hits: Tensor
    inputs: Tensor


class Refinement:
    """Track numbers stay as they are until `kept`. Only tracks that changed or were in doubt are fitted again."""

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
        self._links = context.empty((n + (count + 1) * MOST_CANDIDATES, LINK_WIDTH), float32)
        self._summaries = context.zeros((count + 1, SUMMARY_WIDTH), float32)
        self._counts, self._candidates = (context.empty((count + 1, *more), int32) for more in ((), (MOST_CANDIDATES,)))
        # Without module numbers, every hit counts as on a module of its own.
        has_modules = "module_id" in columns
        self._module = (
            columns["module_id"].to(context, int32) if has_modules else context.upload(np.arange(n, dtype="i4"))
        )

    def links(self) -> Links:
        """Starts a round. Tracks that cannot be fitted lose their hits."""
        context, n = self._context, self._columns.rows
        released = context.empty((n,), int64)
        release_unfittable(context, n, self.tracks.starts, self.track_id, released)
        self.track_id, chosen = released, self._survey(released, search=True)
        totals = context.empty((len(chosen),), int32)
        count_links(context, len(chosen), chosen, self.tracks.starts, self._counts, self._summaries, totals)
        rows = offsets(context, totals)
        total = int(rows[len(chosen)].item())
        links = Links(chosen, rows, context.empty((total,), int32), context.empty((total, INPUT_WIDTH), float32))
        link_inputs(
            context, len(chosen), chosen, rows, self.tracks.starts, self.tracks.members, self.track_id,
            self.hits.points, self.hits.layer, self._module, self._shapes, n, self.conditions.layers, self._links,
            self._summaries, self._counts, self._candidates, links.hits, links.inputs,
        )  # fmt: skip
        return links

    def apply(self, links: Links, logits: Tensor) -> None:
        """Ends the round."""
        context, n = self._context, self._columns.rows
        claims, dropped, moved = context.zeros((n,), int64), context.zeros((n,), boolean), context.empty((n,), int64)
        make_claims(
            context, len(links.chosen), links.chosen, links.offsets, self.tracks.starts, links.hits, logits,
            self.hits.layer, self._module, claims, dropped, self._again,
        )  # fmt: skip
        settle_claims(context, n, claims, dropped, self.track_id, moved, self._again)
        self.track_id, self.tracks = moved, track_hits(context, self.hits, moved, len(self.tracks))

    def summaries(self) -> Tensor:
        """[T+1,SUMMARY_WIDTH] by track number; zeros for one that cannot be fitted."""
        self._survey(self.track_id, search=False)
        return self._summaries

    def kept(self, logits: Tensor, min_hits: int, min_logit: float) -> Tensor:
        """The labels of the tracks that are long and good enough, numbered from 1 in their order."""
        context = self._context
        accepted, labels = context.empty((len(logits),), int32), context.empty((self._columns.rows,), int64)
        accept_tracks(context, len(logits), self.tracks.starts, logits, min_hits, min_logit, accepted)
        renumber_tracks(context, len(labels), self.track_id, offsets(context, accepted), labels)
        return labels

    def _survey(self, track_id: Tensor, *, search: bool) -> Tensor:
        context = self._context
        self._again[:1].fill(context, False)
        chosen = true_rows(context, self._again)
        self._again.fill(context, False)
        survey_tracks(
            context, len(chosen), chosen, self.tracks.starts, self.tracks.members, track_id, self.hits.points,
            self.hits.layer, self._shapes, self._columns.rows, self._binned.starts, self._binned.hits,
            self.conditions.layers, self._known, self.conditions.physics, search, self.tracks.scratch(context),
            self._links, self._summaries, self._counts, self._candidates,
        )  # fmt: skip
        return chosen

    def _likeliest(self, conditions: tuple[Conditions, ...]) -> Conditions:
        if len(conditions) == 1:
            return conditions[0]
        sizes = np.diff(self._context.download(self.tracks.starts))
        sample = np.flatnonzero((sizes[1:] >= FEWEST_HITS) & (sizes[1:] <= MOST_HITS)) + 1
        sample = sample[:: 1 + len(sample) // _SAMPLE].copy()
        rows = (innovations(self._context, self.hits, self.tracks, sample, sizes[sample], each) for each in conditions)
        found = np.array([misfits(each, sizes[sample]) for each in rows])
        # No one track may decide, since it may be a fake.
        return conditions[int((found - found.min(axis=0)).clip(max=10).sum(axis=1).argmin())]
