"""Fit a graph's tracks through planes: the launches, and the tables that they leave."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gnnpipe.event import POSITION_COLUMNS, Array
from gnnpipe.kernels.fit.algebra import unpack_covariances
from gnnpipe.kernels.fit.parameters import count_tracks
from gnnpipe.kernels.planar import kalman
from gnnpipe.kernels.planar.kalman import COVARIANCE, NDF, NOISE, RESIDUAL, STATE_COV, filter_tracks
from gnnpipe.kernels.planar.parameters import PARAMETER_WIDTH, write_parameters
from gnnpipe.kernels.runtime.arrays import group_by
from gnnpipe.tensor import Columns, ExecutionContext, Tensor, float32, float64


@dataclass(frozen=True)
class Planes:
    """A planar detector on the device. The kernels' modules describe each table."""

    setup: Tensor
    grid: Tensor
    planes: Tensor
    active: Tensor


@dataclass(frozen=True)
class PlanarFit:
    """Track i has the rows `starts[i] : starts[i + 1]` of `members` and `nodes`, and row i - 1 of the other tables."""

    starts: Tensor
    members: Tensor
    nodes: Tensor
    fits: Tensor
    summaries: Tensor

    @classmethod
    def of(cls, context: ExecutionContext, hits: Columns, track_id: Tensor, detector: Planes, smooth: bool) -> Self:
        """With `smooth`, the nodes also get their unbiased residuals."""
        count = count_tracks(context, track_id)
        fit = cls(
            *group_by(context, track_id, count + 1),
            context.empty((hits.rows, kalman.NODE_WIDTH), float64),
            context.zeros((count, kalman.FIT_WIDTH), float64),
            context.zeros((count, kalman.SUMMARY_WIDTH), float32),
        )
        x, y, z = (hits[name].to(context, float32) for name in POSITION_COLUMNS)
        filter_tracks(
            context, count, fit.starts, fit.members, x, y, z, detector.setup, detector.grid, detector.planes,
            detector.active, smooth, fit.nodes, fit.fits, fit.summaries,
        )  # fmt: skip
        return fit

    def parameters(self, context: ExecutionContext, detector: Planes, logits: Tensor) -> Tensor:
        """[T,PARAMETER_COLUMNS] float32, with zeros where a track has no fit. The `logits` give the qualities."""
        parameters = context.zeros((len(self.fits), PARAMETER_WIDTH), float32)
        write_parameters(context, len(parameters), self.starts, detector.setup, self.fits, logits, parameters)
        return parameters

    def innovations(self, context: ExecutionContext) -> Array:
        """For each row of `nodes`, the two independent predicted residuals and their variances."""
        nodes = context.download(self.nodes)
        u, v = nodes[:, RESIDUAL : RESIDUAL + 2].T
        with np.errstate(all="ignore"):
            uu, uv, vv = (nodes[:, NOISE : NOISE + 3] + nodes[:, [COVARIANCE, COVARIANCE + 1, COVARIANCE + 5]]).T
            return np.column_stack([u, v - u * uv / uu, uu, vv - uv * uv / uu])

    def analysed(self, context: ExecutionContext) -> tuple[dict[str, Array], Array]:
        """Each track's state, covariance and holes, and each hit's unbiased residuals with their variances [N,4].

        What cannot be measured is NaN. The fit must have been smoothed.
        """
        starts, members, nodes, fits = context.download_all([self.starts, self.members, self.nodes, self.fits])
        state, cov = fits[:, :STATE_COV].copy(), unpack_covariances(fits[:, STATE_COV : kalman.REFERENCE])
        lacks_momentum = fits[:, kalman.HAS_MOMENTUM] == 0
        state[lacks_momentum, 4] = cov[lacks_momentum, 4] = cov[lacks_momentum, :, 4] = np.nan
        columns = dict(zip(("u", "v", "tu", "tv", "qop"), state.T, strict=True))
        columns |= {"w": fits[:, kalman.REFERENCE], "heading": fits[:, kalman.HEADING].astype(np.int64)}
        columns |= {"cov": cov.reshape(-1, 25), "holes": fits[:, kalman.HOLES].astype(np.int64)}

        # Without one of its hits, a track must still have as many measurements as parameters.
        has_residuals = np.repeat(np.append(False, fits[:, NDF] >= 2), np.diff(starts))
        residuals = np.full((len(members), 4), np.nan)
        residuals[members[has_residuals]] = nodes[has_residuals, kalman.UNBIASED :]
        return columns, residuals
