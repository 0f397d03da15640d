"""The stage that scores edges with an interaction network."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from pydantic import Field, PrivateAttr

from gnnpipe.errors import EventError
from gnnpipe.graph import Graph
from gnnpipe.models.outside.inputs import ModelInput
from gnnpipe.stages.base import Gives, Needs, Stage
from gnnpipe.stages.settings import DescentTraining
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.tensor.threads import bounded_threads

if TYPE_CHECKING:
    from gnnpipe.models.interaction import InteractionNet

# The first node features of every such network, with the scales of ACTS's module-map example.
CYLINDRICAL = {"r": 1000.0, "phi": math.pi, "z": 1000.0, "eta": 1.0}


class InteractionTraining(DescentTraining):
    width: int = Field(default=32, gt=0, le=4096)
    """The length of each node's and each edge's state."""
    rounds: int = Field(default=4, ge=0, le=64)
    """The rounds of message passing. With 0, each edge is judged by itself, as in the usual filter."""
    extra_features: tuple[str, ...] = ()
    """Hit columns that the network gets besides the positions, such as `cell_count`."""
    true_edges: Literal["same_particle", "successive"] = "same_particle"
    """Which edges count as true: every edge between two hits of a particle, or only those of the particle's longest
    path outward through the graph. `junction_removal` needs the latter."""
    batch_edges: int = Field(default=4000, gt=0)
    """A step learns from about this many edges, close in phi and eta. The other edges at their hits are context."""


class InteractionNetwork(Stage):
    """Sets the scores to the logits of an interaction network, built on PyTorch Geometric.

    It sees each hit's r, z and eta, and ACTS's six features of each edge, so it needs no layer numbers.
    """

    type = "interaction_network"
    needs: ClassVar[Needs] = Needs(columns=("r", "phi", "z"))
    gives: ClassVar[Gives] = Gives(scores="logits", drops_edges=False)

    model: Path
    """The `.safetensors` file that `gnnpipe train` wrote."""
    hide_unused_nodes: bool = True
    """Show the network only the nodes that have an edge, which saves time. The graph keeps all its nodes."""
    train: InteractionTraining | None = None
    """How `gnnpipe train` learns the network."""

    _network: "InteractionNet" = PrivateAttr()

    @property
    def columns_read(self) -> tuple[str, ...]:
        if hasattr(self, "_network"):
            return self._network.design.node_features.names
        return (*super().columns_read, *(self.train.extra_features if self.train else ()))

    def load(self, context: ExecutionContext) -> None:
        from gnnpipe.models.interaction import InteractionNet

        self._network = InteractionNet.load(self.model).to(context.device.torch).eval()

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        if graph.num_edges == 0:
            return replace(graph, scores=context.empty((0, 1)), score_kind="logits")
        # On one thread, since torch's rounding may depend on how it shares out the rows.
        with context, bounded_threads(1), torch.no_grad():
            design, edge_index = self._network.design, graph.edge_index.torch(read_only=True)
            design.note_misfit(graph, self.model)
            nodes, features = design.node_features.matrix(graph), design.node_features.edge_features(graph, edge_index)
            given = ModelInput(nodes, edge_index)
            given = given.without_unused_nodes() if self.hide_unused_nodes else given
            logits = self._network(given.nodes, given.edge_index, features)
            if not logits.isfinite().all():
                raise EventError(f"{self.model} gave scores that are not finite; check the hits' units and features")
            return replace(graph, scores=Tensor(logits[:, None].contiguous()), score_kind="logits")
