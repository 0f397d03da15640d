"""The frame and the trajectories in torch, rounded as the kernels round them. Points are [4,E]: x, y, z, r.

`name` is "helix", "barrel chord" or "planar chord".
"""

import torch
from torch import Tensor, nn

from gnnpipe.frame import Frame
from gnnpipe.kernels.edges.trajectory import Trajectory


def trajectory_name(trajectory: Trajectory) -> str:
    return "helix" if trajectory.name == "helix" else "planar chord" if trajectory.frame.is_planar else "barrel chord"


class IntoFrame(nn.Module):
    """Moves points into the frame whose z axis is the beam line."""

    __constants__ = ("moves",)

    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.moves = frame.is_planar or any(frame.beam)
        self.axes = nn.Buffer(torch.tensor(frame.axes.T[:, :, None].copy(), dtype=torch.float32))
        self.beam = nn.Buffer(torch.tensor([*frame.beam, 0.0], dtype=torch.float32)[:, None])

    def forward(self, points: Tensor) -> Tensor:
        if not self.moves:
            return points
        moved = self.axes[0] * points[0] + self.axes[1] * points[1] + self.axes[2] * points[2] - self.beam
        return torch.cat([moved, norm(moved[0], moved[1]).unsqueeze(0)])


def _root(value: Tensor) -> Tensor:
    """A correctly rounded square root. torch's float32 one is not, and z0 and the gate magnify the last bit."""
    return value.double().sqrt().float()


def norm(a: Tensor, b: Tensor) -> Tensor:
    return _root(a * a + b * b)


def cosine_of(sine: Tensor) -> Tensor:
    return _root((1.0 - sine * sine).clamp(min=0.0))


def _arc_length(chord: Tensor, curvature: Tensor) -> Tensor:
    return 3.0 * chord / (2.0 + cosine_of(0.5 * curvature * chord))


def step(name: str, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the signed curvature, the transverse path, and z at the point nearest the beam line."""
    dx, dy, dz = target[0] - source[0], target[1] - source[1], target[2] - source[2]
    chord = norm(dx, dy) + 1e-9
    if name == "helix":
        curvature = 2.0 * (source[0] * dy - source[1] * dx) / (source[3] * target[3] * chord + 1e-9)
        arc = _arc_length(chord, curvature)
        z0 = source[2] - dz * _arc_length(source[3], curvature) / arc
    else:
        curvature, arc = torch.zeros_like(chord), chord
        z0 = (source[2] - dz * ((source[0] * dx + source[1] * dy) / chord) / chord).clamp(-2000.0, 2000.0)
    return curvature, arc, z0


def dip(arc: Tensor, dz: Tensor) -> tuple[Tensor, Tensor]:
    """Returns twice the tangent of half the dip angle, and its cosine."""
    length = norm(arc, dz)
    return 2.0 * dz / (length + arc), arc / length


def bearings(name: str, source: Tensor, target: Tensor, end: Tensor, terms: Tensor) -> Tensor:
    """Returns [4,E]: the two angles at the points `end`, and their variances from the gate's [4,E] terms."""
    curvature, arc, _ = step(name, source, target)
    dx, dy, dz = target[0] - source[0], target[1] - source[1], target[2] - source[2]
    first, share = dip(arc, dz)
    if name == "helix":
        second, first_scale, second_scale = 0.5 * curvature * end[3], curvature * share, curvature
    elif name == "planar chord":
        first, second = dip(dz.abs() + 1e-9, dx)[0], dip(dz.abs() + 1e-9, dy)[0]
        first_scale, second_scale = share, share
    else:
        second = dip((end[0] * dx + end[1] * dy).abs() + 1e-9, end[0] * dy - end[1] * dx)[0]
        first_scale, second_scale = share, 1e-3 * arc
    first_variance = terms[0] + terms[1] * (first_scale * first_scale)
    return torch.stack([first, second, first_variance, terms[2] + terms[3] * (second_scale * second_scale)])
