"""The stage that scores edges with gnnpipe's line-graph network, or with a model from outside."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field, PrivateAttr

from gnnpipe.errors import ConfigError
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS
from gnnpipe.kernels.edges.triplets import Gate
from gnnpipe.kernels.runtime.arrays import take, true_rows
from gnnpipe.kernels.runtime.simd import LANES
from gnnpipe.kernels.tracks.doubts import edges_in_doubt
from gnnpipe.models.line_graph.file import ClassifierModel
from gnnpipe.models.line_graph.fused import FusedNetwork
from gnnpipe.models.line_graph.inference import Inference, graph_logits, prepared, runs_fused
from gnnpipe.models.line_graph.network import LineGraphNetwork
from gnnpipe.models.outside.formats import PROGRAMS, model_format
from gnnpipe.stages.base import Needs
from gnnpipe.stages.outside_classifier import GraphClassifier, OutsideClassifier
from gnnpipe.stages.plugins import CodeName
from gnnpipe.stages.settings import DescentTraining, GateTraining
from gnnpipe.tensor import ExecutionContext

_FOR_OWN_NETWORKS = ("precision", "inference")
_FOR_OUTSIDE_MODELS = ("features", "scales", "edge_features", "undirected", "chunks", "all_threads", "output")


class ClassifierTraining(DescentTraining, GateTraining):
    width: int = Field(default=32, gt=0, multiple_of=LANES)
    """The length of each edge's state."""
    rounds: int = Field(default=4, ge=0)
    """The rounds of attention, in which each edge attends to the edges that continue it or compete with it."""
    max_triplets: int = Field(default=8, gt=0, lt=2**31)
    """An edge attends to at most this many continuing edges at either hit: those with the smallest kinks."""
    epochs: float = Field(default=40, gt=0)
    batch_edges: int = Field(default=20_000, gt=0)
    """Events are cut into sectors of about this many edges, one for each step: at most 16 for gnnpipe's network."""
    sectors: Literal["wedges", "bands"] = "wedges"
    """`bands` cuts equal sectors in φ and in dip, as many as needed, which suits events with jets or in a wedge."""


class EdgeClassifier(GraphClassifier):
    """Sets the scores to a model's logits.

    The model is gnnpipe's own network, or [one from outside](models.md): a TorchScript, torch.export or ONNX file, or a
    torch module. Only outside models take `features`, `scales`, `edge_features`, `undirected`, `chunks`,
    `all_threads` and `output`, and they need only the hit columns that they are given.
    """

    type = "edge_classifier"

    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """For gnnpipe's own network. The narrower types move scores near a cut, and are meant for GPUs."""
    inference: Inference = None
    """How gnnpipe's own network is run. By default, `fused` where it can be, and otherwise `torch`. `fused` needs
    float32, and a width of at most 128 on a GPU, or 1024 on a CPU."""
    beam: tuple[float, float] | None = None
    """For gnnpipe's own network: where the beam line is, in mm. By default, where it was in training."""
    sure: float | None = Field(default=None, gt=0, le=1)
    """For gnnpipe's own network, on edges that already have probabilities: a connected component whose edges all reach
    this keeps its scores, as logits. The other edges get exactly the scores that they would without it."""
    train: ClassifierTraining | None = None
    """How `gnnpipe train` learns the network. A torch module uses none of the keys of the gate, nor `width`, `rounds`,
    `max_triplets` and `sectors`."""

    _outside: OutsideClassifier | None = PrivateAttr(default=None)
    _network: LineGraphNetwork | FusedNetwork = PrivateAttr()
    _gate: Gate = PrivateAttr()
    _max_triplets: int = PrivateAttr()

    @property
    def file(self) -> Path:
        """The file of gnnpipe's own network."""
        assert isinstance(self.model, Path)
        return self.model

    @property
    def is_outside(self) -> bool:
        if self._outside is not None or isinstance(self.model, CodeName):
            return True
        try:
            return not hasattr(self, "_network") and model_format(self.model) in (*PROGRAMS, "checkpoint")
        except ConfigError:  # The file is damaged, which `load` will report.
            return True

    @property
    def needs(self) -> Needs:
        # `gnnpipe stages` asks this of a stage that was constructed without a model.
        return Needs(columns=() if hasattr(self, "model") and self.is_outside else LOCATING_COLUMNS)

    @property
    def takes_groups(self) -> bool:  # type: ignore[override]
        """torch's matrix products round differently for other numbers of rows."""
        return self._outside is None and isinstance(self._network, FusedNetwork)

    @property
    def columns_read(self) -> tuple[str, ...]:
        return self._outside.settings.node_features.names if self._outside else super().columns_read

    def load(self, context: ExecutionContext) -> None:
        self._outside = None
        if isinstance(self.model, CodeName) or model_format(self.model) in (*PROGRAMS, "checkpoint"):
            if key := self._first_set(_FOR_OWN_NETWORKS):
                raise ConfigError(f"`{key}` is for gnnpipe's own networks, and {self.model} is not one; remove it")
            self._outside = OutsideClassifier.load(self, context)
            return
        try:
            model = ClassifierModel.load(self.model)
        except ConfigError as error:
            if model_format(self.model) == "safetensors":
                raise
            raise ConfigError(f"{error}, and it is none of {', '.join(PROGRAMS)} either") from error
        if key := self._first_set(_FOR_OUTSIDE_MODELS):
            raise ConfigError(f"`{key}` is for outside models, and {self.model} is gnnpipe's own; remove it")
        network = prepared(model.network, self.precision, context)
        self._network = FusedNetwork(network, context) if runs_fused(network, self.inference, context) else network
        self._gate, self._max_triplets = model.gate.with_beam(self.beam).upload(context), model.max_triplets

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        if self._outside is not None:
            return self._outside(graph, context)
        scored = partial(graph_logits, self._network, self._gate, self._max_triplets, context=context)
        if self.sure is None or graph.scores is None or graph.score_kind != "probabilities":
            return replace(graph, scores=scored(graph), score_kind="logits")
        in_doubt, logits = edges_in_doubt(context, graph.num_nodes, graph.edge_index, graph.scores, float(self.sure))
        rows = true_rows(context, in_doubt)
        doubted = replace(
            graph, edge_index=take(context, graph.edge_index, rows, axis=1), edge_features=None, scores=None
        )
        with context:
            logits.torch().index_copy_(0, rows.torch(read_only=True), scored(doubted).torch(read_only=True))
        return replace(graph, scores=logits, score_kind="logits")
