"""The stage that builds a graph from the neighbours in a learned embedding."""

from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from pydantic import AliasChoices, Field, PrivateAttr

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.graph import Graph
from gnnpipe.graph.hits import FEATURE_NAMES
from gnnpipe.kernels.edges.outward import OUTWARD_COLUMNS, pointed_outward, squared_reach
from gnnpipe.kernels.edges.radius_graph import radius_graph
from gnnpipe.models.outside.formats import load_outside, model_format
from gnnpipe.models.outside.inputs import ModelInput, NodeFeatures
from gnnpipe.models.outside.model import OutsideModel
from gnnpipe.models.outside.torch_models import ModuleModel, UserModule
from gnnpipe.models.standard import Design, Embedding
from gnnpipe.stages.base import Gives, Needs
from gnnpipe.stages.plugins import CodeName
from gnnpipe.stages.settings import DescentTraining, ParticleChoice
from gnnpipe.stages.torch_module import TakesModule
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.tensor.threads import bounded_threads


class EmbeddingTraining(DescentTraining, ParticleChoice):
    dimensions: int = Field(default=8, gt=0, le=256)
    """The dimensions of the space in which the neighbours are sought."""
    width: int = Field(default=128, gt=0, le=4096)
    """The width of the hidden layers."""
    layers: int = Field(default=3, gt=0, le=32)
    """How many hidden layers there are."""
    efficiency: float | None = Field(default=0.99, gt=0, le=1)
    """`radius` is set to hold this share of the chosen particles' held-out edges. With `null`, it stays as it is."""
    batch_edges: int = Field(default=512, gt=1, le=16_384)
    """The true edges in a step. All other pairs of their hits, and of as many random ones, are its false edges."""


class MetricLearning(TakesModule):
    """Replaces the edges by the pairs of hits that a model puts close together.

    The model maps the features of each hit to a point. Each hit is joined to its nearest `neighbours` within `radius`,
    exactly, and each pair is kept once. It needs no layer numbers. gnnpipe's own model knows its `features`: by default
    r, z, eta, cos_phi and sin_phi.
    """

    type = "metric_learning"
    gives: ClassVar[Gives] = Gives(edges=True)

    radius: float = Field(default=1.6, gt=0, validation_alias=AliasChoices("radius", "r", "r_max", "r_val", "rVal"))
    """The greatest Euclidean distance between the ends of an edge (ACTS's `rVal`)."""
    neighbours: int = Field(
        default=500,
        ge=1,
        lt=2**31,
        validation_alias=AliasChoices(
            "neighbours", "neighbors", "max_neighbours", "max_neighbors", "k", "knn", "knn_val", "knnVal"
        ),
    )
    """Each hit chooses at most this many of its nearest neighbours (ACTS's `knnVal`). Ties go to the lower node."""
    direction: Literal["lower_first", "outward", "shuffled"] = "lower_first"
    """`lower_first` starts each edge at its lower node, as ACTS does; `outward`, at the lesser r² + z². `shuffled`
    turns half of them round, the same in every run (ACTS's `shuffleDirections`)."""
    hits: Literal["all", "unused"] = "all"
    """`unused` leaves out the hits that have a track, for a second pass."""
    train: EmbeddingTraining | None = None
    """How `gnnpipe train` learns the embedding, and the radius. A torch module chooses its own sizes."""

    _model: OutsideModel = PrivateAttr()
    _design: Design | None = PrivateAttr(default=None)
    _features: NodeFeatures | None = PrivateAttr(default=None)

    @property
    def needs(self) -> Needs:
        columns = OUTWARD_COLUMNS if self.direction == "outward" else ()
        return Needs(columns=columns, edges=False, tracks=self.hits == "unused")

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (*super().columns_read, *(self._features.names if self._features else ()))

    def load(self, context: ExecutionContext) -> None:
        self._design = None
        if isinstance(self.model, CodeName):
            self._model = self.trained_module(context)
            self._features = self.with_features_of(self._model).node_features
        elif model_format(self.model) == "safetensors":
            network = Embedding.load(self.model)
            self._model, self._design = ModuleModel(self.model, network, context), network.design
            self._features = network.design.node_features
            self._check_own_features(network.design)
        else:
            self._model, self._features = load_outside(self.model, context), self.node_features
        self.check_inputs(self._model)

    def check_inputs(self, model: OutsideModel) -> None:
        if not model.inputs or model.required_inputs > 1:
            raise ConfigError(
                f"{self.model} takes {model.required_inputs} inputs, but an embedding takes only the nodes [N,F]"
            )
        if misfit := model.misfit(0, (None, len(self.features) if self.features else None)):
            raise ConfigError(misfit)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        with context:
            points, rows = self.embedded(graph, context), None
            if self.hits == "unused":
                assert graph.track_id is not None
                rows = (graph.track_id.torch(read_only=True) == 0).nonzero()[:, 0]
                points = points[rows]
            edge_index = radius_graph(
                context, Tensor(points), self.radius, self.neighbours, self.direction == "shuffled"
            )
            if rows is not None:
                edge_index = Tensor(rows[edge_index.torch(read_only=True)])
            if self.direction == "outward":
                edge_index, _ = pointed_outward(context, squared_reach(context, graph.hits), edge_index)
        return Graph(graph.hits, graph.feature_names, edge_index, track_id=graph.track_id)

    def embedded(self, graph: Graph, context: ExecutionContext) -> torch.Tensor:
        """Map the hits to [N,D] float32 points, on one thread, since torch's rounding depends on the threads."""
        with context, bounded_threads(1):
            assert self._features is not None
            nodes = self._features.matrix(graph)
            if len(nodes) == 0:  # Many models fail on no rows.
                return nodes
            if self._design is not None and isinstance(self.model, Path):
                self._design.note_misfit(graph, self.model)
            points = self._model(context, embedding_input(self._model, nodes, self._features))
            return checked_points(points, graph.num_nodes, self.model)

    def _check_own_features(self, design: Design) -> None:
        scales = self.node_features.scales
        given = {"features": self.features, "scales": tuple(scales) if isinstance(scales, list) else scales}
        for key, value in given.items():
            if value is not None and value != getattr(design, key):
                raise ConfigError(
                    f"{self.model} was trained with other `{key}`, which are stored in the file; remove that key"
                )


def embedding_input(model: OutsideModel, nodes: torch.Tensor, features: NodeFeatures) -> Any:
    """The nodes or, for a module written as `forward(batch)`, a PyG `Data` that also has each feature by name."""
    if not (isinstance(model, UserModule) and model.names_a_batch):
        return nodes
    columns = dict(zip(map(str, features.features or FEATURE_NAMES), nodes.unbind(1), strict=False))
    return model.as_batch(ModelInput(nodes, nodes.new_empty((2, 0), dtype=torch.int64)), columns).arguments()[0]


def checked_points(points: torch.Tensor, hits: int, source: object) -> torch.Tensor:
    if points.dim() != 2 or len(points) != hits or points.shape[1] == 0:
        raise EventError(f"{source} gave shape {list(points.shape)} for {hits:,} hits; an embedding gives [N,D]")
    if astray := int((~points.isfinite()).any(dim=1).sum()):
        raise EventError(
            f"{source} gave NaN or infinity for {astray:,} of {hits:,} hits; "
            "check its weights, and `features` and `scales` against what it was trained on"
        )
    return points
