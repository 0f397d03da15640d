"""Maximise a Kalman filter's likelihood over a detector's resolutions, scattering and other values."""

from abc import ABC, abstractmethod

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.fit.kalman import CORE

_DAMPING = 1.0
_NUDGE = 1e-3
_STEP_SIZES = (1.0, 1.7, 0.5, 0.2)


class Likelihood(ABC):
    """The likelihood of a sample of true tracks, as a function of one vector. Widths enter it as logarithms."""

    @abstractmethod
    def innovations(self, values: Array) -> Array:
        """A row for each measurement: two independent predicted residuals, and their variances."""

    @abstractmethod
    def deviances(self, values: Array) -> Array:
        """Each track's -2 log likelihood."""

    def moved_innovations(self, values: Array, place: int) -> tuple[Array | slice, Array]:
        """The rows of `innovations` that depend on the value at this place, and what they hold."""
        return slice(None), self.innovations(values)

    def improved(
        self, values: Array, prior: Array, prior_width: float, widths: int, free: int, held: Array | None = None
    ) -> Array:
        """One step of Fisher scoring. The first `widths` values are widths; the first `free` move, unless `held`."""

        def cost(tried: Array) -> float:
            return float(self.deviances(tried).sum() + np.square((tried - prior) / prior_width).sum())

        slope, information = self._derivatives(values, free)
        slope += (values - prior)[:free] / prior_width**2
        information += np.eye(free) / prior_width**2
        if held is not None:
            slope[held] = information[held] = information[:, held] = 0
        step = np.pad(np.linalg.solve(information + _DAMPING * np.eye(free), -slope), (0, len(values) - free))
        # The step is exact for a variance, so it is taken in that, and a width can shrink a long way at once.
        step[:widths] = np.log1p(2 * step[:widths].clip(min=-0.48)) / 2
        return min([values, *(values + size * step.clip(-2, 1) for size in _STEP_SIZES)], key=cost)

    def _derivatives(self, values: Array, free: int) -> tuple[Array, Array]:
        """The gradient of -log likelihood, and its expected curvature, from how the residuals and widths move."""
        here = self.innovations(values)
        width = np.sqrt(here[:, 2:])
        moves = np.zeros((free, len(here), 4), np.float32)
        for place in range(free):
            rows, there = self.moved_innovations(values + _NUDGE * (np.arange(len(values)) == place), place)
            scale = np.hstack([width[rows], np.sqrt(2) * here[rows, 2:]])
            moves[place, rows] = np.nan_to_num((there - here[rows]) / scale) / _NUDGE
        pull = np.nan_to_num(here[:, :2] / width)
        weight = CORE / np.square(pull).clip(min=CORE)
        score = np.hstack([weight * pull, (1 - weight * pull**2) / np.sqrt(2)]).astype(np.float32)
        flat = moves.reshape(free, -1)
        return (flat @ score.ravel()).astype(np.float64), (flat @ flat.T).astype(np.float64)
