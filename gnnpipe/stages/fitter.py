"""What the stages that give tracks their parameters have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from gnnpipe.errors import note
from gnnpipe.event import Array
from gnnpipe.graph import Graph
from gnnpipe.stages.base import Gives, Settings, Stage
from gnnpipe.tensor import ExecutionContext
from gnnpipe.tracks import Analysis

_FEWEST_FOR_BEAM, _MOST_FOR_BEAM = 50, 500
_BEAM_ON_AXIS = 0.3  # mm. A smaller offset is not worth a warning.
_SIGNIFICANT = 8.0  # Standard errors.
_ROBUST_ROUNDS = 5


class TrackTraining(Settings):
    steps: int = Field(default=3000, ge=1)
    """Steps of gradient descent for the network that judges hits. The one that judges tracks takes a third as many."""


class Fitter(Stage):
    """A stage that gives parameters, and leaves the tracks as they are."""

    always_finds_charge: ClassVar[bool] = True

    @property
    def gives(self) -> Gives:
        return Gives(tracks=True, parameters=True)

    @property
    @abstractmethod
    def beam_line(self) -> tuple[float, float]:
        """The point that d0 is measured from, in mm."""

    @abstractmethod
    def analyse(self, graph: Graph, context: ExecutionContext) -> Analysis:
        """Fit again, for the covariances and residuals. The columns have a row for each track from 1, fitted or not,
        and for each row of `hits_on_tracks`."""


def last_fitter(stages: Sequence[Stage]) -> Fitter | None:
    """The stage whose parameters a run ends with, unless it is a plugin of its own kind."""
    last = next((stage for stage in reversed(stages) if stage.gives.parameters), None)
    return last if isinstance(last, Fitter) else None


def residual_columns(residuals: Array) -> dict[str, Array]:
    """From [N,4]: the two unbiased residuals, and their variances."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = np.hstack([residuals[:, :2], np.sqrt(residuals[:, 2:])]).astype(np.float32)
    values[~np.isfinite(values).all(axis=1)] = np.nan
    return dict(zip(("residual_u", "residual_v", "sigma_residual_u", "sigma_residual_v"), values.T.copy(), strict=True))


def note_displaced_beam(parameters: Mapping[str, Array], beam: tuple[float, float], event: int | None = None) -> None:
    """Warn if d0 follows a sine of φ, as it does when the tracks come from a line other than `beam`."""
    step = 1 + len(parameters["d0"]) // _MOST_FOR_BEAM
    d0, phi = (parameters[name][::step].astype(np.float64) for name in ("d0", "phi"))
    d0, phi = d0[np.isfinite(d0)], phi[np.isfinite(d0)]
    if len(d0) < _FEWEST_FOR_BEAM or np.median(abs(d0)) < _BEAM_ON_AXIS / 3:
        return
    design, weights = np.column_stack([-np.sin(phi), np.cos(phi)]), 1 / (1 + np.square(d0 / np.median(abs(d0))))
    for _ in range(_ROBUST_ROUNDS):
        inverse = np.linalg.inv(design.T @ (design * weights[:, None]) + 1e-6 * np.eye(2))
        offset = inverse @ (design.T @ (weights * d0))
        misses = d0 - design @ offset
        scale = 2 * np.median(abs(misses)) + 1e-9
        weights = 1 / (1 + np.square(misses / scale))
    if np.hypot(*offset) > max(_BEAM_ON_AXIS, _SIGNIFICANT * scale * np.sqrt(inverse.trace())):
        x, y = (offset + beam).round(2) + 0.0
        where = f"the tracks come from a line {np.hypot(*offset):.1f} mm from where the beam is taken to be"
        note("displaced_beam", 1, f"{where}, so many may be lost; set `beam: [{x:g}, {y:g}]` in the config", event)
