"""The keys that choose and scale a model's node features."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from gnnpipe.models.outside.inputs import NodeFeatures, scales_problem
from gnnpipe.stages.base import Stage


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
