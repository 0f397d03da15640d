"""Describes and names an event's hits, by their rows."""

from collections.abc import Mapping

import numpy as np

from gnnpipe.event import GEOMETRY_COLUMNS, Array
from gnnpipe.inspection.explain.results import Hit, Owner
from gnnpipe.io.checks import rows_of
from gnnpipe.truth import NOISE, UNLABELLED, Truth

Edge = tuple[int, int]
"""The rows of two hits. It is found in a graph in either direction."""


class HitFacts:
    """Without truth, every hit is unlabelled."""

    def __init__(self, columns: Mapping[str, Array], truth: Truth | None) -> None:
        self.columns, self.ids, self.has_truth = columns, columns["hit_id"], truth is not None
        self.id_shift = 0 if truth is None else truth.id_shift
        self.particle = np.full(len(self.ids), UNLABELLED, np.int64)
        if truth is not None:
            self.particle = np.append(truth.particle_id, UNLABELLED)[rows_of(self.ids, truth.hit_id)]

    def describe(self, row: int, track: int) -> Hit:
        facts = {name: self.columns[name][row] for name in (*GEOMETRY_COLUMNS, *"xyz") if name in self.columns}
        if "x" in facts and "y" in facts:
            facts |= {"r": np.hypot(facts["x"], facts["y"]), "phi": np.arctan2(facts["y"], facts["x"])}
        return Hit(int(self.ids[row]), self.owner(row), facts, track)

    def owner(self, row: int) -> Owner:
        label = int(self.particle[row])
        return None if label == UNLABELLED else "noise" if label == NOISE else label - self.id_shift

    def is_true(self, a: int, b: int) -> bool | None:
        if self.owner(a) is None or self.owner(b) is None:
            return None
        return bool(a != b and self.particle[a] == self.particle[b] != NOISE)

    def name(self, row: int, own: int | None = None) -> str:
        """Name a hit, and also its particle unless the hit `own` has the same one."""
        owner = self.owner(row)
        if owner is None or (own is not None and self.is_true(row, own)) or row == own:
            return f"hit {self.ids[row]}"
        return f"hit {self.ids[row]} ({owner if owner == 'noise' else f'particle {owner}'})"

    def layer(self, row: int) -> str:
        return "/".join(str(self.columns[name][row]) for name in ("volume_id", "layer_id") if name in self.columns)

    def outwards(self, rows: Array) -> Array:
        """Sort by distance from the origin, provided that the hits have positions."""
        distance = sum(self.columns[name][rows].astype(float) ** 2 for name in "xyz" if name in self.columns)
        return rows[np.argsort(distance + np.zeros(len(rows)), kind="stable")]
