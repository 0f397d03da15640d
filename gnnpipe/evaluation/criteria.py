"""Says which particles should be found, and when one counts as found."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from gnnpipe.evaluation.json_form import Hidden
from gnnpipe.event import Array
from gnnpipe.frame import AROUND_Z, Frame

MatchRule = Literal["double", "track", "particle", "perfect", "lhcb"]
MATCH_RULES = get_args(MatchRule)

PRIMARY_RADIUS = 1.0
HARD_PT = 1
PT_THRESHOLDS = (HARD_PT, 0.9, 0.5, 0)


@dataclass(frozen=True)
class Selection:
    """Targets have pT above `min_pt` and |η| below `max_eta`, and are produced within `max_radius` of the beam.

    `category` is one of LHCb's, and applies only if the truth has them. The `frame` says where the beam is.
    """

    min_pt: float = 0.0
    max_eta: float = 4.0
    min_layers: int = 3
    min_hits: int = 1
    max_radius: float = math.inf
    category: str | None = None
    frame: Hidden[Frame] = AROUND_Z


@dataclass(frozen=True)
class Matching:
    """Under `double`, over `fraction` of the track's hits and of the particle's hits must be in common.

    `track` asks this only of the track's hits, `particle` only of the particle's, and `perfect` asks for all of both.
    `lhcb` is like `track`, except that exactly `fraction` is enough.
    """

    rule: MatchRule = "double"
    fraction: float = 0.5
    min_track_hits: int = 3

    def is_majority(self, shared: Array | int, hits: Array | int) -> NDArray[np.bool_]:
        # Dividing rounds as the fraction itself was rounded, so 63 of 90 is not over 0.7.
        return (np.greater_equal if self.rule == "lhcb" else np.greater)(shared / hits, self.fraction)

    def matches(self, shared: Array, track_hits: Array, particle_hits: Array) -> NDArray[np.bool_]:
        if self.rule == "perfect":
            return np.equal(shared, track_hits) & np.equal(shared, particle_hits)
        of_track, of_particle = self.is_majority(shared, track_hits), self.is_majority(shared, particle_hits)
        return {"track": of_track, "lhcb": of_track, "particle": of_particle, "double": of_track & of_particle}[
            self.rule
        ]
