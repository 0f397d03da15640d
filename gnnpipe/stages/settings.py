"""The config keys that several stages share: those of node features, and those of training."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from gnnpipe.models.outside.inputs import NodeFeatures, scales_problem
from gnnpipe.stages.base import Settings, Stage


def _not_zero(scale: float | str) -> float | str:
    if scale == 0:
        raise ValueError("features are divided by their scales, so none can be 0; 1 leaves a feature as it is")
    return scale


Scale = Annotated[float | Literal["pi", "π"], AfterValidator(_not_zero)]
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
            return NodeFeatures(self.features, {name: divisor(scale) for name, scale in self.scales.items()})
        return NodeFeatures(self.features, None if self.scales is None else [divisor(each) for each in self.scales])


def divisor(scale: float | str) -> float:
    return math.pi if isinstance(scale, str) else scale


class TrainingRun(Settings):
    """A config's top-level `train:` block."""

    seed: int = Field(default=0, ge=0)
    """The seed chooses the held-out events, the copies, and the networks' first weights and batches."""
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
    """A copy overlays up to this many small events, each with its own rotation, which makes new false edges."""
    start_from: Path | None = None
    """Start from this config's weights: a shipped config's name, a config file, or a training's folder."""


class ParticleChoice(Settings):
    """The `train:` keys that choose the particles whose edges a stage is meant to keep."""

    min_pt: float = Field(default=0.0, ge=0)
    """The stage is fitted to the particles above this pT, in GeV. A classifier's network still learns all edges."""
    max_production_radius: float = Field(default=2.0, gt=0)
    """The stage is fitted to the particles that start this close to the beam line, in mm."""


class GateTraining(ParticleChoice):
    """The `train:` keys of the stages that learn a triplet gate."""

    gate_efficiency: float = Field(default=0.98, gt=0, le=1)
    """The share of those particles' triplets that pass the gate."""
    trajectory: Literal["helix", "chord"] = "helix"
    """A `helix` comes from the beam line, in a field along it. A `chord` assumes no origin and no field, and suits
    planar detectors and displaced tracks."""
    time: bool = False
    """Use the hits' times, the column `t`. The trained model then needs them."""


class DescentTraining(Settings):
    """The `train:` keys of the stages that learn a network by gradient descent."""

    epochs: float = Field(default=100, gt=0)
    """The greatest number of passes over the training events."""
    max_steps: int = Field(default=2000, gt=0)
    """Training ends after `epochs` passes or `max_steps` steps, whichever comes first."""
    learning_rate: float = Field(default=0.01, gt=0)
    """The peak learning rate. It rises over the first 2% of the steps, and falls to zero over the last 60%."""
