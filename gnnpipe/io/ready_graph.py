"""A graph that another program built, from its hits and edges."""

from collections.abc import Mapping

import numpy as np

from gnnpipe.event import Array
from gnnpipe.snapshot import ScoreKind, Snapshot


def ready_graph(hits: Mapping[str, Array], edge_index: Array, scores: Array | None) -> Snapshot:
    """Unchecked. The features are r, phi and z, as an event's are. Scores within [0, 1] are probabilities."""
    names: tuple[str, ...] = ()
    if "x" in hits:
        x, y = hits["x"].astype(np.float64), hits["y"].astype(np.float64)
        hits = {"r": np.sqrt(x * x + y * y).astype(np.float32), "phi": np.arctan2(y, x).astype(np.float32), **hits}
        names = ("r", "phi", "z")
    if scores is None:
        return Snapshot(hits, names, edge_index)
    kind: ScoreKind = "probabilities" if ((scores >= 0) & (scores <= 1)).all() else "logits"
    return Snapshot(hits, names, edge_index, scores=scores[:, None] if scores.ndim == 1 else scores, score_kind=kind)
