"""`gnnpipe explain`: the story of one particle, track or hit, as JSON values."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.criteria import Matching, Selection
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.evaluation.rates import Figures
from gnnpipe.event import Array, event_name
from gnnpipe.inspection.explain.edges import EdgeFates
from gnnpipe.inspection.explain.history import History
from gnnpipe.inspection.explain.hits import Edge, HitFacts
from gnnpipe.inspection.explain.verdict import Verdict, track_by_row, tracks_holding
from gnnpipe.inspection.labels import EventTruth
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import NOISE, UNLABELLED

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
        self._hits = HitFacts(columns, truth.truth if truth else None)
        self._track_id = history.states[-1].track_id if final is None else track_by_row(final, self._hits)
        self._name = event_name(history.number)

    def particle(self, own_id: int) -> Figures:
        truth, hits = self._truth, self._hits
        assert truth is not None
        if (particle := own_id + hits.id_shift) <= NOISE:
            raise ConfigError(f"{own_id} is no particle: 0 marks noise, and -1 unlabelled hits; try --hit")
        rows = hits.outwards(np.flatnonzero(hits.particle == particle))
        if not len(rows):
            if particle in truth.truth.particles.particle_id.tolist():
                loss = {"stage": None, "cause": "too few hits", "reason": "it left no hit in the input", "rival": None}
                verdict = {"outcome": "lost", "perfect": False, "lost_at": loss, "setbacks": []}
                return self._story("particle", own_id, rows, []) | verdict
            some = ", ".join(str(each - hits.id_shift) for each in np.unique(hits.particle[hits.particle > NOISE])[:3])
            raise ConfigError(
                f"{self._name} has no particle {own_id}; the ids are those of {truth.path}'s truth, such as {some}. "
                "--hit and --track name the particles there"
            )
        true = self._true_edges(particle) if self._history.states else []
        edges = EdgeFates(self._history, hits, rows).follow(true, along=true)
        verdict_of = Verdict(self._history, truth, hits, particle, edges)
        seen, at = verdict_of.particles, verdict_of.row
        facts = {key: getattr(seen, key)[at] for key in ("pt", "eta", "radius", "vertex_z", "layers")}
        facts["is_target"] = bool(seen.are_targets(Selection())[at])
        return self._story("particle", own_id, rows, edges) | {"particle": facts} | verdict_of.figures()

    def track(self, track: int) -> Figures:
        rows = self._hits.outwards(np.flatnonzero(self._track_id == track))
        if track <= 0 or not len(rows):
            known = f"they go from 1 to {self._track_id.max()}" if self._track_id.any() else "it has no tracks"
            raise ConfigError(f"{self._name} has no track {track}; {known}")
        fates, place = EdgeFates(self._history, self._hits, rows), {row: at for at, row in enumerate(rows.tolist())}
        inside = {edge: rank for edge, rank in fates.seen().items() if set(edge) <= place.keys()}
        edges = sorted(_best(inside, _MOST_EDGES_OF_A_TRACK), key=lambda edge: [place[row] for row in edge])
        story = self._story("track", track, rows, fates.follow(edges))
        return story | {"edges_in_all": len(inside), "parameters": self._parameters(track)} | self._judged(rows)

    def hit(self, hit_id: int) -> Figures:
        rows = np.flatnonzero(self._hits.ids == hit_id)
        if not len(rows):
            raise ConfigError(f"{self._name} has no hit {hit_id}; the ids are the input's own")
        fates, owner = EdgeFates(self._history, self._hits, rows), int(self._hits.particle[rows[0]])
        true = self._true_edges(owner) if owner > NOISE and self._history.states else []
        own = fates.follow([edge for edge in true if rows[0] in edge], along=true)
        seen = {edge: rank for edge, rank in fates.seen().items() if edge not in true and edge[::-1] not in true}
        edges = own + fates.follow(_best(seen, _MOST_EDGES_OF_A_HIT))
        degrees = [state.stage.heading | {"edges": fates.degree(state)} for state in self._history.states]
        return self._story("hit", hit_id, rows, edges) | {"edges_in_all": len(own) + len(seen), "degrees": degrees}

    def _story(self, kind: str, number: int, rows: Array, edges: list[Figures]) -> Figures:
        history, hits = self._history, self._hits
        return {
            "kind": kind,
            "id": number,
            "event": history.number,
            "replayed": history.replayed,
            "has_truth": hits.has_truth,
            "hits": [hits.describe(row) | {"track": int(self._track_id[row])} for row in rows],
            "edges": edges,
            "passes": [[state.stage.position for state in each.states] for each in history.passes],
            "track_changes": list(self._track_changes(rows)),
            "tracks": tracks_holding(self._track_id, rows, hits),
            "notes": history.notes,
        }

    def _track_changes(self, rows: Array) -> Iterator[Figures]:
        """The stages that changed any track of these hits by more than its number."""
        before: set[bytes] = set()
        for state in self._history.states:
            numbers = set(state.track_id[rows].tolist()) - {0}
            members = {np.flatnonzero(state.track_id == track).tobytes() for track in numbers}
            if members != before:
                yield {"stage": state.stage.heading, "tracks": tracks_holding(state.track_id, rows, self._hits)}
            before = members

    def _true_edges(self, particle: int) -> list[Edge]:
        assert self._truth is not None
        truth = self._truth.truth
        edges = true_edges(self._truth.event, truth)
        own = truth.hit_id[edges[:, truth.particle_id[edges[0]] == particle]]
        rows = rows_of(own.ravel(), self._hits.ids).reshape(2, -1)
        return [(source, target) for source, target in rows[:, (rows >= 0).all(axis=0)].T.tolist()]

    def _parameters(self, track: int) -> Figures | None:
        fitted = None if self._history.final is None else self._history.final.parameters
        if not fitted or not len(rows := np.flatnonzero(fitted["track_id"] == track)):
            return None
        return {name: column[rows[0]] for name, column in fitted.items() if name != "track_id"}

    def _judged(self, rows: Array) -> Figures:
        if self._truth is None:
            return {"outcome": None, "particles": []}
        hits, matching = self._hits, Matching()
        labels = Counter(hits.particle[rows].tolist())
        particles: list[Figures] = [
            {
                "particle": hits.owner(int(np.argmax(hits.particle == label))),
                "shared": shared,
                "hits": int((hits.particle == label).sum()) if label > NOISE else None,
            }
            for label, shared in labels.most_common()
        ]
        main = particles[0]
        if main["hits"] is None or not matching.is_majority(main["shared"], np.array(len(rows))):
            most = max((shared for label, shared in labels.items() if label > NOISE), default=0)
            outcome = "unlabelled" if 2 * (most + labels[UNLABELLED]) > len(rows) else "fake"
        else:
            outcome = "matched" if matching.is_majority(main["shared"], main["hits"]) else "fragment"
        return {"outcome": outcome, "particles": particles}


def _best(ranks: dict[Edge, float], most: int) -> list[Edge]:
    return sorted(ranks, key=lambda edge: -ranks[edge])[:most]
