"""Describes and names an event's hits, by their rows."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from gnnpipe.event import GEOMETRY_COLUMNS, Array
from gnnpipe.frame import Frame
from gnnpipe.inspection.explain.results import Hit, Owner
from gnnpipe.io.checks import rows_of
from gnnpipe.tracks import Tracks
from gnnpipe.truth import NOISE, UNLABELLED, Truth

Edge = tuple[int, int]
"""The rows of two hits. It is found in a graph in either direction."""


class HitFacts:
    """Without truth, every hit is unlabelled."""

    def __init__(self, columns: Mapping[str, Array], truth: Truth | None, frame: Frame) -> None:
        self.columns, self.ids, self.has_truth, self._frame = columns, columns["hit_id"], truth is not None, frame
        self.id_shift = 0 if truth is None else truth.id_shift
        self.particle = np.full(len(self.ids), UNLABELLED, np.int64)
        self._links = np.empty((2, 0), np.int64)
        if truth is not None:
            self.particle = np.append(truth.particle_id, UNLABELLED)[rows_of(self.ids, truth.hit_id)]
            links = np.stack([rows_of(truth.links[0], self.ids), truth.links[1]])
            self._links = links[:, links[0] >= 0]

    def rows_of_particle(self, particle: int) -> Array:
        return np.sort(self._links[0, self._links[1] == particle])

    def particles_at(self, row: int) -> list[int]:
        """Return every particle that made the hit, by the truth's ids."""
        return sorted(self._links[1, self._links[0] == row].tolist())

    def tracks_at(self, tracks: Tracks, row: int) -> list[int]:
        return list(filter(None, tracks.track_id[tracks.hit_id == self.ids[row]].tolist()))

    def rows_of_track(self, tracks: Tracks, track: int) -> Array:
        return np.flatnonzero(np.isin(self.ids, tracks.hit_id[tracks.track_id == track]))

    def describe(self, row: int, tracks: Tracks) -> Hit:
        track, *more_tracks = self.tracks_at(tracks, row) or [0]
        others = [each - self.id_shift for each in self.particles_at(row) if each != self.particle[row]]
        facts = {name: self.columns[name][row] for name in (*GEOMETRY_COLUMNS, *"xyz") if name in self.columns}
        if "x" in facts and "y" in facts:
            facts |= {"r": np.hypot(facts["x"], facts["y"]), "phi": np.arctan2(facts["y"], facts["x"])}
        return Hit(int(self.ids[row]), self.owner(row), facts, track, more_tracks or None, others or None)

    def owner(self, row: int) -> Owner:
        label = int(self.particle[row])
        return None if label == UNLABELLED else "noise" if label == NOISE else label - self.id_shift

    def is_true(self, a: int, b: int) -> bool | None:
        if self.owner(a) is None or self.owner(b) is None:
            return None
        return bool(a != b and set(self.particles_at(a)) & set(self.particles_at(b)))

    def name(self, row: int, own: int | None = None) -> str:
        """Name a hit, and also its particle unless the hit `own` has the same one."""
        owner = self.owner(row)
        if owner is None or (own is not None and self.is_true(row, own)) or row == own:
            return f"hit {self.ids[row]}"
        return f"hit {self.ids[row]} ({owner if owner == 'noise' else f'particle {owner}'})"

    def layer(self, row: int) -> str:
        return "/".join(str(self.columns[name][row]) for name in ("volume_id", "layer_id") if name in self.columns)

    @cached_property
    def reach(self) -> Array:
        """A number that grows along a track, as the stages that turn edges outward compute it."""
        if self._frame.is_planar and "x" in self.columns:
            return self._frame.flight_coordinate(self.columns)
        names = ("r", "z") if "r" in self.columns else "xyz"
        return np.asarray(sum((self.columns[name] ** 2 for name in names if name in self.columns), 0.0 * self.ids))

    def outwards(self, rows: Array) -> Array:
        return rows[np.argsort(self.reach[rows], kind="stable")]
