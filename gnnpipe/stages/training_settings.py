"""The `train:` keys that are not one stage's own."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from gnnpipe.stages.base import Settings


class TrainingRun(Settings):
    """A config's top-level `train:` block."""

    seed: int = Field(default=0, ge=0)
    """Decides the held-out events, the copies, and the networks' first weights and batches."""
    held_out: float = Field(default=0.15, gt=0, lt=1)
    """The share of the events on which cuts are picked and models are judged."""
    max_events: int = Field(default=64, ge=1)
    """All the events' graphs are in memory at once, so only the first so many are used."""
    drop_shapes: float = Field(default=0.3, ge=0, le=1)
    """The share of the events with cluster shapes that are used without them, so that the models serve both."""
    volumes: list[int] | None = None
    """Train on the hits of these volumes alone."""
    augment: Literal["auto"] | bool | Annotated[int, Field(ge=0)] = "auto"
    """How many rotated and mirrored copies of each event to add. `auto` adds some to small samples; `false`, none."""
    overlay: int = Field(default=2, ge=1)
    """A copy holds up to this many small events at once, each turned its own way, which makes new false edges."""
    start_from: Path | None = None
    """Start from this config's weights: a shipped config's name, a config file, or a training's folder."""


class GateTraining(Settings):
    """For the stages that learn a triplet gate."""

    min_pt: float = Field(default=0.0, ge=0)
    """The tolerances are fitted to the particles above this pT, in GeV."""
    max_production_radius: float = Field(default=2.0, gt=0)
    """The tolerances are fitted to the particles that start this close to the beam line, in mm."""
    gate_efficiency: float = Field(default=0.98, gt=0, le=1)
    """The share of those particles' triplets that pass the gate."""
