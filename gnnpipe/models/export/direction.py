"""Points edges the way that a network learned them, since ACTS's graph builders point them by node number."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

Measure = Literal["radius", "distance"]
"""What rises along an outward edge: the distance from the z axis, or from the origin."""


class Outward(nn.Module):
    """Reverses each edge along which all of the `measures` fall. With no measures, it leaves every edge as it is."""

    __constants__ = ("is_active",)

    def __init__(self, measures: Sequence[Measure]) -> None:
        super().__init__()
        self.is_active = bool(measures)
        self.z_weights = nn.Buffer(torch.tensor([[float(each == "distance")] for each in measures] or [[0.0]]))

    def forward(self, r: Tensor, z: Tensor, edge_index: Tensor) -> Tensor:
        if not self.is_active:
            return edge_index
        squares = r * r + self.z_weights * (z * z)
        sources, targets = edge_index[0], edge_index[1]
        # The margin keeps rounding from reversing an edge that gnnpipe's own graph builder has pointed outward.
        falls = squares.index_select(1, sources) > 1.000001 * squares.index_select(1, targets)
        is_inward = (~falls).long().sum(0) == 0
        return torch.where(is_inward, torch.stack([targets, sources]), edge_index)
