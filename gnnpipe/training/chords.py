"""Learn the windows of the chord trajectory.

Chords have long tails: most tracks point back to the beam, and a few start anywhere. Each pair of layers therefore
gets a ladder of ever wider windows, and takes the step at which further true edges would cost too many false ones.
"""

from collections.abc import Callable, Iterable

import numpy as np

from gnnpipe.event import Array
from gnnpipe.kernels.edges import window as columns
from gnnpipe.kernels.edges.layers import PLANE_REACH
from gnnpipe.kernels.edges.trajectory import Trajectory
from gnnpipe.models.windows import open_bounds, window_tests

# A weighted sample of the doublets that some windows give: their measurements, their pairs, and their weights.
Doublets = Callable[[Array], Iterable[tuple[Array, Array, float]]]

_TAILS = (0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.0005, 0.0)
_MARGIN = 0.05  # Of a range, on either side.
_FEWEST_FOR_FOCUS = 3
_POINTING = 0.5  # The least correlation between slope and position that counts as coming from a target.
_NARROWEST = {"slope_x": 1e-3, "slope_y": 1e-3, "delay": 0.01, "d0": 0.1, "z0": 1.0, "dphi": 1e-3, "r": 1.0, "z": 1.0}
_LOWER = {
    "z0": columns.MIN_Z0, "r": columns.MIN_R, "z": columns.MIN_Z, "delay": columns.MIN_DELAY,
    "slope_x": columns.MIN_SLOPE_X, "slope_y": columns.MIN_SLOPE_Y,
}  # fmt: skip
_UPPER = {name: column + 1 for name, column in _LOWER.items()} | {"d0": columns.MAX_D0, "dphi": columns.MAX_DPHI}


def chord_windows(
    edges: Array, pair: Array, trajectory: Trajectory, coverage: float, efficiency: float, doublets: Doublets
) -> tuple[Array, Array]:
    """A window for each pair of layers, and whether it is worth keeping. `edges` are the true edges' measurements."""
    count = pair.max() + 1
    tails = [tail for tail in _TAILS if tail > 1 - coverage] + [1 - coverage]
    ladder = _ladder(edges, pair, trajectory, np.array(tails))

    def inside(measured: Array, rows: Array) -> Array:
        """[step,pair]: how many of these edges each window holds."""
        holds = [np.all([t.passes for t in window_tests(measured, step[rows], trajectory)], axis=0) for step in ladder]
        return np.array([np.bincount(rows, each, count) for each in holds])

    cost = sum((weight * inside(*sample) for *sample, weight in doublets(ladder[-1])), np.zeros((len(tails), count)))
    step = _cheapest_steps(inside(edges, pair), cost, efficiency)
    return ladder[step, np.arange(count)], step >= 0


def _ladder(edges: Array, pair: Array, trajectory: Trajectory, tails: Array) -> Array:
    """[step,pair,WINDOW_COLUMNS], for these shares of each quantity left outside."""
    frame, members = trajectory.frame, np.split(np.argsort(pair, kind="stable"), np.cumsum(np.bincount(pair))[:-1])
    ladder = np.stack([open_bounds(len(members))] * len(tails))
    names = ["slope_x", "slope_y"] if frame.is_planar else ["dphi", "r", "z"]
    names += ["d0", "z0"] * (frame.flight == "outward") + ["delay"] * trajectory.is_timed
    for name in names:
        values = edges[name].astype(np.float64)
        if name.startswith("slope") and frame.flight == "forward":
            focus = np.array([_focus(edges[name[-1]][own], values[own]) for own in members])
            ladder[:, :, _UPPER[name] + 1] = focus
            values -= focus[pair] * edges[name[-1]]
        shares = 0 * tails if name in ("r", "z") else tails
        quantiles = np.array([shares / 2, 1 - shares / 2] if name in _LOWER else [0 * shares, 1 - shares])
        overall = np.quantile(values, quantiles)
        for row, own in enumerate(members):
            low, high = _widened(np.quantile(values[own], quantiles), overall, len(own), _NARROWEST[name])
            ladder[:, row, _UPPER[name]] = high
            if name in _LOWER:
                ladder[:, row, _LOWER[name]] = low
    if frame.is_planar:
        # The search need reach no further than the steepest slope allows.
        x, dz = (np.array([abs(edges[name][own]).max() for own in members]) for name in ("x", "dz"))
        steepest = abs(ladder[:, :, [columns.MIN_SLOPE_X, columns.MAX_SLOPE_X]]).max(axis=2)
        ladder[:, :, columns.MAX_DPHI] = (
            1.5 * (steepest + 2 * x * abs(ladder[:, :, columns.FOCUS_X])) * dz / PLANE_REACH
        )
    return ladder


def _focus(position: Array, slope: Array) -> float:
    """How the slope grows with the position, if it clearly does. Medians keep stray edges from deciding."""
    if len(position) < _FEWEST_FOR_FOCUS:
        return 0.0
    position, slope = position - np.median(position), slope - np.median(slope)
    far = abs(position) >= max(np.median(abs(position)), 1e-6)
    focus = float(np.median(slope[far] / position[far])) if far.any() else 0.0
    return focus if np.median(abs(slope - focus * position)) < (1 - _POINTING**2) * np.median(abs(slope)) else 0.0


def _widened(own: Array, overall: Array, samples: int, narrowest: float) -> tuple[Array, Array]:
    """A few samples understate their range, so a rare pair's range grows towards that of all pairs together."""
    (low, high), doubt = own, min(4 / samples, 1)
    growth = doubt * np.maximum(high - low, overall[1] - overall[0])
    low, high = (
        np.maximum(low - growth, np.minimum(low, overall[0])),
        np.minimum(high + growth, np.maximum(high, overall[1])),
    )
    margin = (_MARGIN + doubt / 2) * np.maximum(high - low, narrowest)
    return low - margin, high + margin


def _cheapest_steps(found: Array, cost: Array, efficiency: float) -> Array:
    """Each pair's step of the ladder, or -1 for none, that keeps this share of the edges in the fewest doublets."""
    found, cost = (np.vstack([np.zeros(table.shape[1]), table]) for table in (found, cost + 1))
    for doublets_per_edge in np.geomspace(1e-3, 1e9, 400):
        step = np.argmax(doublets_per_edge * found - cost, axis=0)
        if np.take_along_axis(found, step[None], 0).sum() >= efficiency * found.max(axis=0).sum():
            break
    return np.asarray(step - 1)
