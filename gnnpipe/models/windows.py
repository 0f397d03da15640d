"""The model of `layer_graph`, a .npz file: a window for each pair of layers, and a triplet gate."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.kernels.edges import window as columns
from gnnpipe.kernels.edges.doublets import Windows
from gnnpipe.kernels.edges.layers import LocatedHits
from gnnpipe.kernels.edges.trajectory import Trajectory, measure_steps
from gnnpipe.kernels.edges.window import MAX_DPHI, WINDOW_COLUMNS
from gnnpipe.models.files import check_version, checked_array, reading
from gnnpipe.models.line_graph.file import GateModel
from gnnpipe.tensor import ExecutionContext, Tensor

VERSION = 2
WIDEST_DPHI = 3.0  # Below pi, so that the two sides of a window cannot meet and find a hit twice.
NO_BOUND = 1e30
_COLUMNS_OF_VERSION_1 = 8
_STEP = ("curvature", "z0", "d0", "slope_x", "slope_y", "delay")
_MEASURED = np.dtype([(name, np.float32) for name in (*_STEP, "dphi", "dz", "x", "y", "z", "r")])


@dataclass(frozen=True)
class WindowTest:
    """One of a window's bounds, applied to some edges."""

    name: str
    unit: str
    value: Array
    low: Array
    high: Array

    @property
    def passes(self) -> Array:
        return (self.low <= self.value) & (self.value <= self.high)


def open_bounds(pair_count: int) -> Array:
    """Windows that hold every edge."""
    bounds = np.full((pair_count, len(WINDOW_COLUMNS)), NO_BOUND, np.float32)
    lower = [columns.MIN_Z0, columns.MIN_R, columns.MIN_Z, columns.MIN_DELAY, columns.MIN_SLOPE_X, columns.MIN_SLOPE_Y]
    bounds[:, lower] = -NO_BOUND
    bounds[:, [columns.FOCUS_X, columns.FOCUS_Y]] = 0
    return bounds


def measure_edges(hits: LocatedHits, phi: Tensor, edges: Array, context: ExecutionContext) -> Array:
    """What windows bound, as a record for each of the [2,E] edges. `x`, `y`, `z` and `r` are the inner hit's."""
    points, time, across = context.download_all([hits.points, hits.time, phi if hits.across is None else hits.across])
    time = time if len(time) else np.zeros(len(points), np.float32)
    steps = measure_steps(hits.trajectory.kind, points, time, np.ascontiguousarray(edges))
    dphi = abs((across[edges[1]] - across[edges[0]] + np.pi) % (2 * np.pi) - np.pi)
    dz = points[edges[1], 2] - points[edges[0], 2]
    return np.column_stack([steps, dphi, dz, points[edges[0]]]).astype(np.float32).view(_MEASURED)[:, 0]


def window_tests(edges: Array, bounds: Array, trajectory: Trajectory) -> list[WindowTest]:
    """The search's tests, on the host. `edges` are from `measure_edges`, and `bounds` has a row for each."""
    zero = np.zeros(len(edges), np.float32)

    def between(name: str, unit: str, value: Array, lower: int) -> WindowTest:
        return WindowTest(name, unit, value, bounds[:, lower], bounds[:, lower + 1])

    if trajectory.frame.is_planar:
        tests = [
            between(f"the slope in {name}", "", edges[f"slope_{axis}"] - bounds[:, lower + 2] * edges[axis], lower)
            for name, axis, lower in (("u", "x", columns.MIN_SLOPE_X), ("v", "y", columns.MIN_SLOPE_Y))
        ]
    else:
        tests = [WindowTest("|Δφ|", "rad", edges["dphi"], zero, bounds[:, MAX_DPHI].clip(max=WIDEST_DPHI))]
    if trajectory.name == "helix":
        curvatures = 1000 * abs(edges["curvature"]), zero, 1000 * bounds[:, columns.MAX_CURVATURE]
        tests.append(WindowTest("|curvature|", "/m", *curvatures))
    else:
        tests.append(WindowTest("|d0|", "mm", edges["d0"], zero, bounds[:, columns.MAX_D0]))
    tests.append(between("z0", "mm", edges["z0"], columns.MIN_Z0))
    tests.append(between("the inner hit's r", "mm", edges["r"], columns.MIN_R))
    tests.append(between("the inner hit's z", "mm", edges["z"], columns.MIN_Z))
    if trajectory.is_timed:
        tests.append(between("the delay against light", "ns", edges["delay"], columns.MIN_DELAY))
    return tests


def upload_windows(layer_count: int, pairs: Array, bounds: Array, context: ExecutionContext) -> Windows:
    first_pair = np.searchsorted(pairs[:, 0], np.arange(layer_count + 2)).astype(np.int32)
    bounds = bounds.copy()
    bounds[:, MAX_DPHI] = bounds[:, MAX_DPHI].clip(max=WIDEST_DPHI)
    return Windows(context.upload(first_pair), context.upload(pairs[:, 1].copy()), context.upload(bounds))


@dataclass(frozen=True)
class WindowsModel:
    """`bounds` has a row of WINDOW_COLUMNS for each of the gate's pairs. `shape_limits` is [L+1,axis,2].

    `extents` is [L,4]: each layer's lowest and highest r, then z. Without it, events are not checked against them.
    `rarities` is [P]: the doublets in each window for each true one. Without it, all pairs of layers count alike.
    """

    bounds: Array
    shape_limits: Array
    gate: GateModel
    extents: Array | None = None
    rarities: Array | None = None

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "version": VERSION,
            "bounds": self.bounds,
            "shape_limits": self.shape_limits,
            **self.gate.arrays(),
        }
        arrays |= {name: table for name in ("extents", "rarities") if (table := getattr(self, name)) is not None}
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, "a windows file"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["version"]), VERSION)
            gate = GateModel.from_arrays(arrays)
            width = len(WINDOW_COLUMNS) if int(arrays["version"]) > 1 else _COLUMNS_OF_VERSION_1
            bounds = open_bounds(len(gate.pairs))
            bounds[:, :width] = checked_array(arrays, "bounds", np.float32, (len(gate.pairs), width))
            limits = checked_array(arrays, "shape_limits", np.float32, (len(gate.layers) + 1, 2, 2))
            extents = (
                checked_array(arrays, "extents", np.float64, (len(gate.layers), 4)) if "extents" in arrays else None
            )
            rarities = checked_array(arrays, "rarities", np.float32, (len(bounds),)) if "rarities" in arrays else None
            if rarities is not None and (rarities <= 0).any():
                raise ValueError("its rarities are not positive")
            return cls(bounds, limits, gate, extents, rarities)

    def with_beam(self, beam: tuple[float, float] | None) -> Self:
        """The model for a beam at another place, from where the layers are at slightly other radii."""
        gate, bounds = self.gate.with_beam(beam), self.bounds.copy()
        shift = np.hypot(*np.subtract(gate.frame.beam, self.gate.frame.beam))
        bounds[:, [columns.MIN_R, columns.MAX_R]] += [-shift, shift]
        return replace(self, gate=gate, bounds=bounds)

    def are_searched(self, max_rarity: float | None) -> Array:
        """[P] bool: the windows that can hold an edge, and are pure enough."""
        is_open: Array = self.bounds[:, columns.MIN_Z0] <= self.bounds[:, columns.MAX_Z0]
        return is_open if max_rarity is None or self.rarities is None else is_open & (self.rarities <= max_rarity)

    def upload(self, context: ExecutionContext, max_rarity: float | None = None) -> Windows:
        searched = self.are_searched(max_rarity)
        return upload_windows(len(self.gate.layers), self.gate.pairs[searched], self.bounds[searched], context)
