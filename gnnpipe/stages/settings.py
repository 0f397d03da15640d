"""The keys that choose and scale a model's node features.

The `train:` keys that are not one stage's own.
"""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from gnnpipe.models.outside.inputs import NodeFeatures, scales_problem
from gnnpipe.stages.base import Settings, Stage


def _divisor(scale: float | str) -> float | str:
    if scale == 0:
        raise ValueError("features are divided by their scales, so none can be 0; 1 leaves a feature as it is")
    return scale


Scale = Annotated[float | Literal["pi", "π"], AfterValidator(_divisor)]
Feature = str | Annotated[int, Field(ge=0)]


class ReadsFeatures(Stage):
    """A stage whose model takes a matrix of node features."""

    features: Annotated[tuple[Feature, ...], Field(min_length=1)] | None = Field(
        default=None,
        validation_alias=AliasChoices("features", "node_features", "selected_features", "selectedFeatures"),
    )
    """The model's node features, in order: hit columns, `eta`, `theta`, `distance`, `cos_phi`, `sin_phi`, the cluster
    features `cell_count` to `gphi`, or positions among the graph's own features. By default, the graph's own: r, phi
    and z for an event."""
    scales: tuple[Scale, ...] | dict[str, Scale] | None = Field(
        default=None, validation_alias=AliasChoices("scales", "feature_scales", "featureScales")
    )
    """What each feature is divided by: a list such as `[1000, pi, 1000]`, or by name. By default, 1."""

    @model_validator(mode="after")
    def _scales_fit(self) -> Self:
        if self.features is not None and (problem := scales_problem(self.features, self.node_features.scales)):
            raise ValueError(problem)
        return self

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (*super().columns_read, *self.node_features.names)

    @property
    def node_features(self) -> NodeFeatures:
        if isinstance(self.scales, dict):
            return NodeFeatures(self.features, {name: _number(scale) for name, scale in self.scales.items()})
        return NodeFeatures(self.features, None if self.scales is None else [_number(each) for each in self.scales])


def _number(scale: float | str) -> float:
    return math.pi if isinstance(scale, str) else scale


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


class ParticleChoice(Settings):
    """The `train:` keys that say whose edges a graph is meant to hold."""

    min_pt: float = Field(default=0.0, ge=0)
    """It learns the edges of the particles above this pT, in GeV."""
    max_production_radius: float = Field(default=2.0, gt=0)
    """It learns the edges of the particles that start this close to the beam line, in mm."""
