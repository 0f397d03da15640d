"""A network's inputs for each edge, in torch. Points are [4,E], and `name` is a trajectory's, as in `trajectory.py`."""

import torch
from torch import Tensor

from gnnpipe.models.export.trajectory import cosine_of, dip, norm, step


def compressed(value: Tensor) -> Tensor:
    return value / (1.0 + value.abs()).sqrt()


def signed_by(value: Tensor, sign: Tensor) -> Tensor:
    return torch.where(sign >= 0.0, value, -value)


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


def edge_inputs(
    name: str, source: Tensor, target: Tensor, shapes: tuple[Tensor, Tensor], counts: Tensor, last: Tensor
) -> Tensor:
    """Returns [E,INPUT_COUNT]. `counts` is [4,E]: the triplets at either end, then the edges that share either end.

    `shapes` are those of the sources and the targets, and `last` is [2,E]: the last two inputs.
    """
    curvature, arc, z0 = step(name, source, target)
    dx, dy, dz = target[0] - source[0], target[1] - source[1], target[2] - source[2]
    dip_angle, transverse_share = dip(arc, dz)
    side, bend = torch.where(dz == 0.0, source[2], dz), curvature.abs()
    places = [source[3].sqrt(), target[3].sqrt(), signed_by(source[2], side), signed_by(target[2], side), arc.sqrt()]
    crossing = [transverse_share.sqrt(), compressed(signed_by(z0, side)), z0.abs().sqrt()]

    chord = norm(dx, dy) + 1e-9
    sine, rise = 0.5 * curvature * chord, dz * chord / arc
    cosine = cosine_of(sine)
    leaving = _residuals(shapes[0], cosine * dx + sine * dy, cosine * dy - sine * dx, rise)
    arriving = _residuals(shapes[1], cosine * dx - sine * dy, cosine * dy + sine * dx, rise)
    residuals = compressed(torch.cat([leaving, arriving]))
    sizes = torch.cat([shapes[0][6:8], shapes[1][6:8]]).abs().sqrt().sqrt()

    # A chord has no curvature, so its direction and its distance from the beam line take those inputs' places.
    if name == "helix":
        bending, reach = torch.stack([bend, bend.sqrt().sqrt(), (bend * transverse_share).sqrt()]), bend * target[3]
    else:
        length, d0 = norm(arc, dz), (source[0] * dy - source[1] * dx).abs() / arc
        bending = torch.stack([d0.sqrt(), d0.sqrt().sqrt(), compressed(100.0 * (target[3] - source[3]) / length)])
        reach = length.sqrt()
    if name == "planar chord":
        slopes = torch.stack([dx, dy]) / (dz.abs() + 1e-9)
        steepness, ratio = compressed(100.0 * slopes[0]), compressed(100.0 * slopes[1])
        further = torch.cat([compressed(source[:2] - source[2] * slopes), source[:2]])
    else:
        steepness, ratio, further = dip_angle.abs(), source[3] / (source[3] + target[3] + 1e-9), residuals.abs()
    rows = [torch.stack(places), bending, steepness.unsqueeze(0), torch.stack(crossing), counts.sqrt().sqrt()]
    return torch.cat([torch.cat(rows), torch.stack([ratio, reach]), residuals, further, sizes, last]).transpose(0, 1)


def time_inputs(name: str, source: Tensor, target: Tensor, dt: Tensor, time_scale: float) -> Tensor:
    """Returns [2,E]: the delay against light, and the time that the step took over light's."""
    light = 0.0033356409519815205 * norm(step(name, source, target)[1], target[2] - source[2])
    delay = (dt.abs() if name == "planar chord" else dt) - light
    return compressed(compressed(torch.stack([delay / time_scale, dt / light])))
