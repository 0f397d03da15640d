"""The model of `fit_planar`, a .npz file: the frame, the planes as the fit sees them, and the quality's network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnnpipe.detector import GEV_PER_TESLA_MM
from gnnpipe.event import Array
from gnnpipe.frame import Frame, Vector
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.fit.mlp import HIDDEN, weight_rows
from gnnpipe.kernels.planar import propagation as entry
from gnnpipe.kernels.planar.kalman import CELLS, CENTRE, PLANE_WIDTH, SIGMA_U, SUMMARY_WIDTH, U_LOW
from gnnpipe.kernels.planar.tracks import Planes
from gnnpipe.models.field_map import FieldMap
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.tensor import ExecutionContext

VERSION = 1


@dataclass(frozen=True)
class PlanarModel:
    """The kernels' modules describe `planes` [L,PLANE_WIDTH] and `active` [L,CELLS²].

    Attributes:
        frame: Its field is the one that the fit uses unless the config gives another.
        thickness: [L], how far each plane's hits spread along the axis, in mm.
        momenta: TYPICAL and PER_ANGLE, which set the scattering where the momentum is not measured.
    """

    frame: Frame
    planes: Array
    active: Array
    thickness: Array
    momenta: Array
    track_weights: Array

    def upload(self, field: Vector | FieldMap | None, context: ExecutionContext, target: float | None = None) -> Planes:
        axes, setup = self.frame.axes, np.zeros(entry.SETUP_WIDTH)
        setup[: entry.PLANE_COUNT] = *axes.ravel(), *self.frame.beam, self.frame.flight == "forward", *self.momenta
        setup[[entry.PLANE_COUNT, entry.TARGET]] = len(self.planes), np.inf if target is None else target
        values = field.values if isinstance(field, FieldMap) else np.array(field or (0.0, 0.0, 0.0))
        local = GEV_PER_TESLA_MM * np.einsum("ij,nj->ni", axes, values.reshape(-1, 3))
        setup[entry.STRONGEST] = np.linalg.norm(local, axis=1).max()
        if isinstance(field, FieldMap):
            size = np.array(values.shape[:3])
            scale = (size - 1) / (field.high - field.low)
            setup[entry.GRID_LOW :], setup[entry.STEPS_PER_MM] = [*field.low, *scale, *size], abs(axes[2]) @ scale
        else:
            setup[entry.UNIFORM : entry.GRID_LOW] = local[0]
        return Planes(*map(context.upload, (setup, local.astype(np.float32), self.planes, self.active)))

    def with_widths(self, uploaded: Planes, context: ExecutionContext) -> Planes:
        """An earlier upload, with this model's `planes` and `momenta`. It spares training the copy of a field map."""
        setup = context.download(uploaded.setup).copy()
        setup[[entry.TYPICAL, entry.PER_ANGLE]] = self.momenta
        return replace(uploaded, setup=context.upload(setup), planes=context.upload(self.planes))

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"version": VERSION, **vars(self), **self.frame.arrays()}
        del arrays["frame"]
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a model of fit_planar"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["version"]), VERSION)
            planes = checked_array(arrays, "planes", np.float64, (None, PLANE_WIDTH))
            model = cls(
                Frame.from_arrays(arrays),
                planes,
                checked_array(arrays, "active", np.bool_, (len(planes), CELLS * CELLS)),
                checked_array(arrays, "thickness", np.float64, (len(planes),)),
                checked_array(arrays, "momenta", np.float64, (2,)),
                checked_array(arrays, "track_weights", np.float32, (weight_rows(SUMMARY_WIDTH), HIDDEN)),
            )
            positive = np.diff(planes[:, CENTRE]), planes[:, SIGMA_U:U_LOW], model.momenta[:1]
            if not len(planes) or any((values <= 0).any() for values in positive):
                raise ValueError("its planes are out of order, or a width is not positive")
            return model
