"""The stage that numbers the layers of hits that come without such numbers."""

from dataclasses import replace
from pathlib import Path

from pydantic import PrivateAttr

from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.nearest_layer import nearest_layers
from gnnpipe.models.layers import LayersModel
from gnnpipe.stages.base import Gives, Needs, Settings, Stage
from gnnpipe.tensor import ExecutionContext, Tensor, int32


class LayersTraining(Settings):
    """There is nothing to set: the layers are found from the hits' positions."""


class AssignLayers(Stage):
    """Sets each hit's `layer_id` from its position, and its `volume_id` to 0. A hit that is on no layer gets -1."""

    type = "assign_layers"
    takes_groups = True

    model: Path
    """The .npz file that `gnnpipe train` wrote: where the planes, or the cylinders and discs, are."""
    train: LayersTraining | None = None
    """Write `train: {}` to have `gnnpipe train` find the layers anew."""

    _model: LayersModel = PrivateAttr()
    _extents: Tensor = PrivateAttr()

    @property
    def needs(self) -> Needs:
        return Needs(columns=("x", "y", "z", "r"), edges=False)

    @property
    def gives(self) -> Gives:
        return Gives(columns=("volume_id", "layer_id"), drops_edges=False)

    def load(self, context: ExecutionContext) -> None:
        self._model = LayersModel.load(self.model)
        self._extents = context.upload(self._model.extents)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        layer = nearest_layers(context, graph.hits, self._model.frame, self._extents, self._model.reach)
        columns = {"volume_id": context.zeros((graph.num_nodes,), int32), "layer_id": layer}
        return replace(graph, hits=graph.hits.with_columns(columns))
