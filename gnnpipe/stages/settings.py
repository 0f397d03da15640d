"""The config keys that several stages share: those of node features, and those of training."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from gnnpipe.models.outside.inputs import NodeFeatures, scales_problem
from gnnpipe.stages.base import Settings, Stage
from gnnpipe.stages.plugins import ImportPath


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
    max_events: int | None = Field(default=None, ge=1)
    """Use only this many events, the first ones. By default all are used."""
    max_fit_hits: int = Field(default=3_200_000, ge=1)
    """Windows, gates, cuts and the track fit hold their sample in memory, so they use the first events, up to this many
    hits. Edge classifiers, embeddings and module maps stream all the events."""
    batches_per_step: int | None = Field(default=None, ge=1)
    """A step averages the gradients of this many batches. By default, one for each process of the training."""
    tensorboard: bool = False
    """Also write the history for TensorBoard, in the folder `tensorboard`. It needs the extra of that name."""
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
    keep: Literal["best", "last"] = "best"
    """Which weights to keep: those with the lowest held-out loss, or those of the last step."""
    loss: ImportPath | None = None
    """Your own loss, as `module:name`. See [your own networks](own-networks.md#the-loss-and-the-optimiser)."""
    loss_arguments: dict[str, Any] | None = None
    """The loss's keyword arguments."""
    optimizer: ImportPath | None = Field(default=None, validation_alias=AliasChoices("optimizer", "optimiser"))
    """Another optimiser, such as `torch.optim:AdamW`. By default, Muon for the dense layers and Adam for the rest."""
    optimizer_arguments: dict[str, Any] | None = Field(
        default=None, validation_alias=AliasChoices("optimizer_arguments", "optimiser_arguments")
    )
    """The optimiser's keyword arguments, besides `lr`."""

    @model_validator(mode="after")
    def _arguments_have_their_code(self) -> Self:
        for key in ("loss", "optimizer"):
            if getattr(self, f"{key}_arguments") and getattr(self, key) is None:
                raise ValueError(f"`{key}_arguments` needs `{key}`; add it, or remove them")
        return self

    def steps(self, batches: int, batches_per_step: int) -> int:
        return min(math.ceil(self.epochs * batches / batches_per_step), self.max_steps)
