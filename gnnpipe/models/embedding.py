"""The network of `metric_learning`: a perceptron that puts a particle's successive hits close together."""

import torch

from gnnpipe.models.standard_network import Design, Standardise, StandardNetwork, perceptron

# Phi itself jumps at pi, where tracks do not.
DEFAULT_FEATURES = ("r", "z", "eta", "cos_phi", "sin_phi")


class Embedding(StandardNetwork):
    """[N,F] to [N,outputs], through `depth` hidden layers."""

    kind = "metric_learning"

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.standardise = Standardise(len(design.features))
        self.layers = perceptron(len(design.features), design.width, design.outputs, design.depth)

    def forward(self, nodes: torch.Tensor) -> torch.Tensor:
        points: torch.Tensor = self.layers(self.standardise(nodes))
        return points
