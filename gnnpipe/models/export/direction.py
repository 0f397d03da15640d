"""Points edges the way that a network learned them, since ACTS's graph builders point them by node number."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

Measure = Literal["radius", "distance", "axis"]
"""What rises along an edge: the distance from the z axis, the distance from the origin, or z."""

_WEIGHTS = {"radius": (1.0, 0.0, 0.0), "distance": (1.0, 1.0, 0.0), "axis": (0.0, 0.0, 1.0)}  # Of r², z² and z.


class Outward(nn.Module):
    """Reverses each edge along which all of the `measures` fall. With no measures, it leaves every edge as it is."""

    __constants__ = ("is_active",)

    def __init__(self, measures: Sequence[Measure]) -> None:
        super().__init__()
        self.is_active = bool(measures)
        self.weights = nn.Buffer(torch.tensor([_WEIGHTS[each] for each in measures or ["axis"]]).T[:, :, None].clone())

    def forward(self, r: Tensor, z: Tensor, edge_index: Tensor) -> Tensor:
        if not self.is_active:
            return edge_index
        values = self.weights[0] * (r * r) + self.weights[1] * (z * z) + self.weights[2] * z
        sources, targets = edge_index[0], edge_index[1]
        before, after = values.index_select(1, sources), values.index_select(1, targets)
        # The margin keeps rounding from reversing an edge that gnnpipe's own graph builder has pointed outward.
        stays = before - after <= 1e-6 * after.abs()
        return torch.where(stays.long().sum(0) == 0, torch.stack([targets, sources]), edge_index)
