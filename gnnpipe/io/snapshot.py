"""A graph as plain NumPy arrays: what is uploaded, downloaded, dumped and read back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gnnpipe.event import Array

ScoreKind = Literal["logits", "probabilities"]


@dataclass(frozen=True)
class Snapshot:
    """The host's copy of a `Graph`, field for field. `score_kind` is None for scores of unknown kind, too."""

    hits: Mapping[str, Array]
    feature_names: tuple[str, ...]
    edge_index: NDArray[np.int64]
    edge_features: NDArray[np.float32] | None = None
    edge_feature_names: tuple[str, ...] = ()
    scores: NDArray[np.float32] | None = None
    score_kind: ScoreKind | None = None
    track_id: NDArray[np.int64] | None = None
    track_parameters: NDArray[np.float32] | None = None
