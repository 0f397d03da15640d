"""Each edge's helix and network inputs in torch, rounded as the kernels round them. Points are [4,E]: x, y, z, r."""

import torch
from torch import Tensor


def _root(value: Tensor) -> Tensor:
    """A correctly rounded square root. torch's float32 one is not, and z0 and the gate magnify the last bit."""
    return value.double().sqrt().float()


def compressed(value: Tensor) -> Tensor:
    return value / (1.0 + value.abs()).sqrt()


def signed_by(value: Tensor, sign: Tensor) -> Tensor:
    return torch.where(sign >= 0.0, value, -value)


def _cosine(sine: Tensor) -> Tensor:
    return _root((1.0 - sine * sine).clamp(min=0.0))


def _arc_length(chord: Tensor, curvature: Tensor) -> Tensor:
    return 3.0 * chord / (2.0 + _cosine(0.5 * curvature * chord))


def _chord(source: Tensor, target: Tensor) -> Tensor:
    dx, dy = target[0] - source[0], target[1] - source[1]
    return _root(dx * dx + dy * dy) + 1e-9


def helix(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the curvature, the transverse arc length, twice the tangent of half the dip angle, and pT / p."""
    dx, dy, dz = target[0] - source[0], target[1] - source[1], target[2] - source[2]
    chord = _chord(source, target)
    curvature = 2.0 * (source[0] * dy - source[1] * dx) / (source[3] * target[3] * chord + 1e-9)
    arc = _arc_length(chord, curvature)
    length = _root(arc * arc + dz * dz)
    return curvature, arc, 2.0 * dz / (length + arc), arc / length


def packed_shapes(columns: Tensor, response: Tensor) -> Tensor:
    """Returns [11,N] numbers, from the [8,N] SHAPE_COLUMNS and the [2,N] response of each hit's layer."""
    u, v, depth, drift = columns[0:3], columns[3:6], response[0], response[1]
    normal = torch.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]])
    normal = normal / ((normal[0] * normal[0] + normal[1] * normal[1] + normal[2] * normal[2]).sqrt() + 1e-9)
    return torch.cat([depth * u - drift * normal, depth * v, columns[6:8], normal])


def _along(axis: Tensor, dx: Tensor, dy: Tensor, dz: Tensor) -> Tensor:
    return (axis[0] * dx + axis[1] * dy + axis[2] * dz).abs()


def _residuals(shapes: Tensor, dx: Tensor, dy: Tensor, dz: Tensor) -> Tensor:
    slants = torch.stack([_along(shapes[0:3], dx, dy, dz), _along(shapes[3:6], dx, dy, dz)])
    extents = (slants / (_along(shapes[8:11], dx, dy, dz) + 1e-9)).clamp(max=1e4)
    return (shapes[6:8] - 1.0 - extents) / (1.0 + 0.1 * extents) * (shapes[6] > 0.0).float()


def edge_inputs(source: Tensor, target: Tensor, source_shapes: Tensor, target_shapes: Tensor, counts: Tensor) -> Tensor:
    """Returns [E,INPUT_COUNT]. `counts` is [4,E]: the triplets at either end, then the edges that share either end."""
    curvature, arc, slope, transverse_share = helix(source, target)
    dx, dy, dz = target[0] - source[0], target[1] - source[1], target[2] - source[2]
    z0 = source[2] - dz * _arc_length(source[3], curvature) / arc
    side, bend = torch.where(dz == 0.0, source[2], dz), curvature.abs()
    geometry = [
        source[3].sqrt(), target[3].sqrt(), signed_by(source[2], side), signed_by(target[2], side), arc.sqrt(),
        bend, bend.sqrt().sqrt(), (bend * transverse_share).sqrt(), slope.abs(), transverse_share.sqrt(),
        compressed(signed_by(z0, side)), z0.abs().sqrt(),
    ]  # fmt: skip
    ratios = [source[3] / (source[3] + target[3] + 1e-9), bend * target[3]]

    chord = _chord(source, target)
    sine, rise = 0.5 * curvature * chord, dz * chord / arc
    cosine = _cosine(sine)
    leaving = _residuals(source_shapes, cosine * dx + sine * dy, cosine * dy - sine * dx, rise)
    arriving = _residuals(target_shapes, cosine * dx - sine * dy, cosine * dy + sine * dx, rise)
    residuals = compressed(torch.cat([leaving, arriving]))
    sizes = torch.cat([source_shapes[6:8], target_shapes[6:8]]).abs().sqrt().sqrt()
    has_shape = (torch.stack([source_shapes[6], target_shapes[6]]) > 0.0).float()
    rows = [torch.stack(geometry), counts.sqrt().sqrt(), torch.stack(ratios), residuals, residuals.abs(), sizes]
    return torch.cat([torch.cat(rows), has_shape]).transpose(0, 1)
