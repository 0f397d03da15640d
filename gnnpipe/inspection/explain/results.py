"""The story of a particle, a track or a hit, as `gnnpipe explain` tells it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gnnpipe.evaluation.json_form import Inline
from gnnpipe.io.run.finished import StageInfo

Owner = int | Literal["noise"] | None
"""A hit's particle, by the input's own id. It is None for an unlabelled hit."""


@dataclass(frozen=True)
class Rival:
    """An edge that won against the one in question."""

    hits: list[int]
    particles: list[Owner]
    score: np.float32 | None
    text: str


@dataclass(frozen=True)
class Reason:
    """`cause` is a short name for scripts, and `reason` a sentence for people."""

    cause: str
    reason: str
    rival: Rival | None = None

    def json_keys(self) -> dict[str, object]:
        return {"rival": self.rival}


@dataclass(frozen=True)
class Fate:
    """What became of an edge in one pass."""

    pass_: int
    stage: StageInfo
    lost: bool
    why: Inline[Reason]


@dataclass(frozen=True)
class Sighting:
    stage: Inline[StageInfo]
    present: bool
    score: np.float32 | None
    score_kind: str | None


@dataclass(frozen=True)
class EdgeStory:
    hits: list[int]
    particles: list[Owner]
    true: bool | None
    stages: list[Sighting]
    fates: list[Fate]


@dataclass(frozen=True)
class Hit:
    hit_id: int
    particle: Owner
    columns: Inline[dict[str, float] | None] = None
    track: int | None = None
    other_tracks: list[int] | None = None
    other_particles: list[int] | None = None


@dataclass(frozen=True)
class Holder:
    """A track of `hits` hits, of which `shared` are among those in question."""

    track: int
    hits: int
    shared: int
    other_hits: list[Hit]


@dataclass(frozen=True)
class TrackChange:
    stage: StageInfo
    tracks: list[Holder]


@dataclass(frozen=True)
class Setback:
    """The cause is the loss budget's. `edge_cause` is the commonest among the true edges that ended here."""

    stage: StageInfo | None
    why: Inline[Reason]
    edge_cause: str | None = None


@dataclass(frozen=True)
class ParticleVerdict:
    """`setbacks` are the stages that put the particle out of reach. A later pass may make up for one."""

    outcome: Literal["found", "within reach", "lost", "unlabelled"]
    perfect: bool
    lost_at: Setback | None
    setbacks: list[Setback]
    particle: dict[str, float] | None = None


@dataclass(frozen=True)
class Share:
    """A track has `shared` of this particle's `hits`."""

    particle: Owner
    shared: int
    hits: int | None


@dataclass(frozen=True)
class TrackVerdict:
    outcome: str | None
    particles: list[Share]
    parameters: dict[str, float] | None


@dataclass(frozen=True)
class Degree:
    stage: Inline[StageInfo]
    edges: int


@dataclass(frozen=True)
class Story:
    """`passes` lists the positions of each pass's stages. Only a hit has `degrees`, and only the others a verdict."""

    kind: Literal["particle", "track", "hit"]
    id: int
    event: int
    replayed: bool
    has_truth: bool
    hits: list[Hit]
    edges: list[EdgeStory]
    passes: list[list[int]]
    track_changes: list[TrackChange]
    tracks: list[Holder]
    notes: list[str]
    verdict: Inline[ParticleVerdict | TrackVerdict | None] = None
    edges_in_all: int | None = None
    degrees: list[Degree] | None = None
