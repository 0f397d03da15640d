"""Puts together the story of one particle, track or hit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Literal

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.edges import along_particles, owned_edges
from gnnpipe.evaluation.matching import Match
from gnnpipe.event import Array, event_name
from gnnpipe.frame import AROUND_Z, Frame
from gnnpipe.inspection.explain.edges import EdgeFates
from gnnpipe.inspection.explain.history import History
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.results import Degree, EdgeStory, Share, Story, TrackChange, TrackVerdict
from gnnpipe.inspection.explain.verdict import ParticleJudge, hopeless, tracks_holding
from gnnpipe.inspection.labels import EventTruth
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import NOISE

_MOST_EDGES_OF_A_HIT = 12
_MOST_EDGES_OF_A_TRACK = 60


class Explainer:
    """Each method raises ConfigError if the event has nothing of that number."""

    def __init__(self, history: History, truth: EventTruth | None) -> None:
        self._history, self._truth = history, truth
        final = history.final
        if history.states:
            columns = history.states[0].graph.hits
        elif final is not None:
            columns = truth.event.hits if truth else {"hit_id": np.unique(final.hit_id)}
        else:
            raise ConfigError(f"{history.run.path} has neither tracks nor dumps to explain. {' '.join(history.notes)}")
        if truth is not None:
            truth.require_hits(columns["hit_id"])
        frame = truth.selection.frame if truth else Frame.of_hits(columns) if "x" in columns else AROUND_Z
        self._hits = HitFacts(columns, truth.truth if truth else None, frame)
        self._tracks = history.states[-1].tracks if final is None else final
        self._name = event_name(history.number)

    def particle(self, own_id: int) -> Story:
        truth, hits = self._truth, self._hits
        assert truth is not None
        if (particle := own_id + hits.id_shift) <= NOISE:
            raise ConfigError(f"{own_id} is no particle: 0 marks noise, and -1 unlabelled hits; try --hit")
        along, owners = along_particles(truth.event, truth.truth, truth.selection.frame)
        rows = rows_of(truth.truth.hit_id[along[owners == particle]], hits.ids)
        if not len(rows := rows[rows >= 0]):
            if particle in truth.truth.particles.particle_id.tolist():
                return replace(
                    self._story("particle", own_id, rows, []), verdict=hopeless("it left no hit in the input")
                )
            some = ", ".join(str(each - hits.id_shift) for each in np.unique(hits.particle[hits.particle > NOISE])[:3])
            raise ConfigError(
                f"{self._name} has no particle {own_id}; the ids are those of {truth.path}'s truth, such as {some}. "
                "--hit and --track name the particles there"
            )
        true = self._true_edges(particle)
        edges = list(map(EdgeFates(self._history, hits, rows, true).follow, true))
        verdict = ParticleJudge(self._history, truth, hits, particle, edges).verdict()
        return replace(self._story("particle", own_id, rows, edges), verdict=verdict)

    def track(self, track: int) -> Story:
        rows = self._hits.outwards(self._hits.rows_of_track(self._tracks, track))
        if track <= 0 or not len(rows):
            known = f"they go from 1 to {self._tracks.track_id.max()}" if len(self._tracks) else "it has no tracks"
            raise ConfigError(f"{self._name} has no track {track}; {known}")
        fates, place = EdgeFates(self._history, self._hits, rows), {row: at for at, row in enumerate(rows.tolist())}
        inside = {edge: rank for edge, rank in fates.seen().items() if set(edge) <= place.keys()}
        edges = sorted(_best(inside, _MOST_EDGES_OF_A_TRACK), key=lambda edge: [place[row] for row in edge])
        story = self._story("track", track, rows, list(map(fates.follow, edges)))
        return replace(story, verdict=self._track_verdict(track, rows), edges_in_all=len(inside))

    def hit(self, hit_id: int) -> Story:
        rows = np.flatnonzero(self._hits.ids == hit_id)
        if not len(rows):
            raise ConfigError(f"{self._name} has no hit {hit_id}; the ids are the input's own")
        true = list(dict.fromkeys(chain(*map(self._true_edges, self._hits.particles_at(rows[0])))))
        fates, own = EdgeFates(self._history, self._hits, rows, true), [edge for edge in true if rows[0] in edge]
        seen = {edge: rank for edge, rank in fates.seen().items() if edge not in true and edge[::-1] not in true}
        story = self._story("hit", hit_id, rows, list(map(fates.follow, own + _best(seen, _MOST_EDGES_OF_A_HIT))))
        degrees = [Degree(state.stage, fates.degree(state)) for state in self._history.states]
        return replace(story, edges_in_all=len(own) + len(seen), degrees=degrees)

    def _story(
        self, kind: Literal["particle", "track", "hit"], number: int, rows: Array, edges: list[EdgeStory]
    ) -> Story:
        history, hits = self._history, self._hits
        heading = (kind, number, history.number, history.replayed, hits.has_truth)
        described = [hits.describe(row, self._tracks) for row in rows]
        passes = [[state.stage.position for state in each.states] for each in history.passes]
        changes, holders = list(self._track_changes(rows)), tracks_holding(self._tracks, rows, hits)
        return Story(*heading, described, edges, passes, changes, holders, history.notes)

    def _track_changes(self, rows: Array) -> Iterator[TrackChange]:
        """Yield the stages that changed more than the number of any track with these hits."""
        before: set[bytes] = set()
        for state in self._history.states:
            holders = tracks_holding(state.tracks, rows, self._hits)
            members = {self._hits.rows_of_track(state.tracks, each.track).tobytes() for each in holders}
            if members != before:
                yield TrackChange(state.stage, holders)
            before = members

    def _true_edges(self, particle: int) -> list[Edge]:
        if self._truth is None or not self._history.states:
            return []
        truth = self._truth.truth
        edges, owners = owned_edges(self._truth.event, truth, self._truth.selection.frame)
        own = truth.hit_id[edges[:, owners == particle]]
        rows = rows_of(own.ravel(), self._hits.ids).reshape(2, -1)
        return [(source, target) for source, target in rows[:, (rows >= 0).all(axis=0)].T.tolist()]

    def _track_verdict(self, track: int, rows: Array) -> TrackVerdict:
        hits, fitted, parameters = self._hits, self._history.final and self._history.final.parameters, None
        if fitted and len(own := np.flatnonzero(fitted["track_id"] == track)):
            parameters = {name: column[own[0]] for name, column in fitted.items() if name != "track_id"}
        if self._truth is None:
            return TrackVerdict(None, [], parameters)
        labels = Counter(label for row in rows for label in hits.particles_at(row) or [int(hits.particle[row])])
        shares = [
            Share(label - hits.id_shift, shared, len(hits.rows_of_particle(label)))
            if label > NOISE
            else Share("noise" if label == NOISE else None, shared, None)
            for label, shared in labels.most_common()
        ]
        alone = Tracks(hits.ids[rows], np.ones_like(rows), np.zeros_like(rows))
        verdicts = Match(
            self._truth.event, self._truth.truth, alone, replace(self._truth.matching, min_track_hits=1)
        ).verdicts
        return TrackVerdict(str(next(iter(verdicts), "unlabelled")), shares, parameters)


def _best(ranks: dict[Edge, float], most: int) -> list[Edge]:
    return sorted(ranks, key=lambda edge: -ranks[edge])[:most]
