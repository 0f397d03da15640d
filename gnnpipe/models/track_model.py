"""The model of `refine_tracks` and `fit_tracks`, a .npz file: the detector as a track fit sees it, and two networks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.fit.candidate_features import INPUT_WIDTH
from gnnpipe.kernels.fit.candidates import SUMMARY_WIDTH
from gnnpipe.kernels.fit.mlp import HIDDEN, weight_rows
from gnnpipe.kernels.fit.parameters import Conditions
from gnnpipe.kernels.fit.propagation import (
    BEAM_X,
    BEAM_Y,
    BEND,
    FULL_WIDTH,
    KINK,
    LAYER_WIDTH,
    LENGTH,
    LOSS,
    PHYSICS_WIDTH,
)
from gnnpipe.kernels.fit.refinement import Tracker
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.tensor import ExecutionContext

VERSION = 1
Beam = tuple[float, float]


def upload_conditions(layers: Array, physics: Array, field: float, beam: Beam, context: ExecutionContext) -> Conditions:
    """From the tables of one of the conditions, or of several."""
    physics = np.pad(np.atleast_2d(physics), ((0, 0), (0, FULL_WIDTH - PHYSICS_WIDTH)))
    physics[:, [BEND, BEAM_X, BEAM_Y]] = GEV_PER_TESLA_MM * abs(field), *beam
    return Conditions(context.upload(layers.reshape(len(physics), -1, LAYER_WIDTH)), context.upload(physics))


@dataclass(frozen=True)
class DetectorModel:
    """`keys` holds L ascending layer keys, and `response` [L+1,2] says how the layers' clusters grow with the angle.

    `layers` [C,L+1,LAYER_WIDTH] and `physics` [C,PHYSICS_WIDTH] describe each of the conditions seen in training.
    """

    keys: Array
    response: Array
    layers: Array
    physics: Array

    def upload(self, field: float, context: ExecutionContext, beam: Beam = (0.0, 0.0)) -> Tracker:
        conditions = upload_conditions(self.layers, self.physics, field, beam, context)
        return Tracker(context.upload(self.keys), context.upload(self.response), conditions)


@dataclass(frozen=True)
class TrackModel:
    """One network judges whole tracks. The other judges candidate hits, and only `refine_tracks` needs it."""

    detector: DetectorModel
    track_weights: Array
    hit_weights: Array | None = None

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"version": VERSION, **vars(self.detector), "track_weights": self.track_weights}
        if self.hit_weights is not None:
            arrays["link_weights"] = self.hit_weights
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path, *, for_refining: bool) -> Self:
        what = "a model of refine_tracks" if for_refining else "a model of fit_tracks"
        with reading(path, what), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["version"]), VERSION)
            keys = checked_array(arrays, "keys", np.int64, (None,))
            response = checked_array(arrays, "response", np.float32, (len(keys) + 1, 2))
            layers = checked_array(arrays, "layers", np.float64, (None, len(keys) + 1, LAYER_WIDTH))
            physics = checked_array(arrays, "physics", np.float64, (len(layers), PHYSICS_WIDTH))
            positive = (np.diff(keys), layers[..., : KINK + 1], physics[:, :LOSS], physics[:, LENGTH])
            if not len(layers) or any((values <= 0).any() for values in positive):
                raise ValueError("its layers are out of order, or a width is not positive")

            def weights(name: str, inputs: int) -> Array:
                return checked_array(arrays, name, np.float32, (weight_rows(inputs), HIDDEN))

            hit_weights = weights("link_weights", INPUT_WIDTH) if for_refining else None
            return cls(
                DetectorModel(keys, response, layers, physics), weights("track_weights", SUMMARY_WIDTH), hit_weights
            )
