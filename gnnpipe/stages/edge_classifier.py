"""The stage that scores edges with gnnpipe's line-graph network, or with a model from outside."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, PrivateAttr, model_validator

from gnnpipe.errors import ConfigError
from gnnpipe.graph import Graph
from gnnpipe.kernels.edges.layers import LOCATING_COLUMNS
from gnnpipe.kernels.edges.triplets import Gate
from gnnpipe.kernels.runtime.simd import LANES
from gnnpipe.models.line_graph.file import ClassifierModel
from gnnpipe.models.line_graph.inference import Inference, graph_logits, prepared, runs_fused
from gnnpipe.models.line_graph.network import LineGraphNetwork
from gnnpipe.models.outside.formats import PROGRAMS, external_weights, model_format
from gnnpipe.stages.base import Needs
from gnnpipe.stages.outside_classifier import GraphClassifier, OutsideClassifier
from gnnpipe.stages.settings import DescentTraining, GateTraining
from gnnpipe.stages.torch_module import FileOrModule, ModuleName
from gnnpipe.tensor import ExecutionContext

_FOR_OWN_NETWORKS = ("precision", "inference")
_FOR_OUTSIDE_MODELS = ("features", "scales", "edge_features", "undirected", "chunks", "all_threads", "output")
_FOR_MODULES = ("weights", "arguments")


class ClassifierTraining(DescentTraining, GateTraining):
    width: int = Field(default=32, gt=0, multiple_of=LANES)
    """The length of each edge's state."""
    rounds: int = Field(default=4, ge=0)
    """The rounds of attention, in which each edge attends to the edges that continue it or compete with it."""
    max_triplets: int = Field(default=8, gt=0, lt=2**31)
    """An edge attends to at most this many continuing edges at either hit: those with the smallest kinks."""
    epochs: float = Field(default=40, gt=0)
    batch_edges: int = Field(default=20_000, gt=0)
    """Events are cut into as many as 16 sectors of about this size, one for each step."""


class EdgeClassifier(GraphClassifier):
    """Sets the scores to a model's logits.

    The model is gnnpipe's own network, or [one from outside](models.md): a TorchScript, torch.export or ONNX file, or a
    torch module. Only outside models take `features`, `scales`, `edge_features`, `undirected`, `chunks`,
    `all_threads` and `output`, and they need only the hit columns that they are given.
    """

    type = "edge_classifier"

    model: FileOrModule = Field(validation_alias=AliasChoices("model", "module"))
    """The `.safetensors` file that `gnnpipe train` wrote; a TorchScript, torch.export or ONNX file; or a torch module,
    as `package.module:Class` or an entry point. All but the first are code: use only those that you trust."""
    weights: Path | None = None
    """For a torch module: its state dict, as safetensors or from `torch.save`."""
    arguments: dict[str, Any] | None = Field(default=None, validation_alias=AliasChoices("arguments", "args", "kwargs"))
    """For a torch module: its constructor's keyword arguments."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """For gnnpipe's own network. The narrower types move scores near a cut, and are meant for GPUs."""
    inference: Inference = None
    """How gnnpipe's own network is run. By default, `fused` on a CPU in float32, and otherwise `torch`. `fused` needs
    float32, and on a GPU a width of at most 128."""
    beam: tuple[float, float] | None = None
    """For gnnpipe's own network: where the beam line is, in mm. By default, where it was in training."""
    train: ClassifierTraining | None = None
    """How `gnnpipe train` learns gnnpipe's own network."""

    _outside: OutsideClassifier | None = PrivateAttr(default=None)
    _network: LineGraphNetwork = PrivateAttr()
    _gate: Gate = PrivateAttr()
    _max_triplets: int = PrivateAttr()
    _is_fused: bool = PrivateAttr()

    @model_validator(mode="after")
    def _keys_fit_the_model(self) -> Self:
        if isinstance(self.model, Path) and (key := self._first_set(_FOR_MODULES)):
            raise ValueError(f"`{key}` goes with a torch module, as in model: 'my_file:MyNet'; a file needs none")
        return self

    @property
    def file(self) -> Path:
        """Where training reads and writes the network."""
        if isinstance(self.model, ModuleName):
            raise ConfigError(f"`gnnpipe train` learns only its own networks, not {self.model}; remove `train`")
        return self.model

    @property
    def is_outside(self) -> bool:
        if self._outside is not None or isinstance(self.model, ModuleName):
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
    def columns_read(self) -> tuple[str, ...]:
        return self._outside.settings.node_features.names if self._outside else super().columns_read

    @property
    def companion_files(self) -> list[Path]:
        return external_weights(self.model) if isinstance(self.model, Path) else []

    def load(self, context: ExecutionContext) -> None:
        self._outside = None
        if isinstance(self.model, ModuleName) or model_format(self.model) in (*PROGRAMS, "checkpoint"):
            if key := self._first_set(_FOR_OWN_NETWORKS):
                raise ConfigError(f"`{key}` is for gnnpipe's own networks, and {self.model} is not one; remove it")
            self._outside = OutsideClassifier.load(self, self.model, self.arguments or {}, self.weights, context)
            return
        try:
            model = ClassifierModel.load(self.model)
        except ConfigError as error:
            if model_format(self.model) == "safetensors":
                raise
            raise ConfigError(f"{error}, and it is none of {', '.join(PROGRAMS)} either") from error
        if key := self._first_set(_FOR_OUTSIDE_MODELS):
            raise ConfigError(f"`{key}` is for outside models, and {self.model} is gnnpipe's own; remove it")
        self._network = prepared(model.network, self.precision, context)
        self._gate, self._max_triplets = model.gate.with_beam(self.beam).upload(context), model.max_triplets
        self._is_fused = runs_fused(self._network, self.inference, context)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        if self._outside is not None:
            return self._outside(graph, context)
        logits = graph_logits(self._network, self._gate, self._max_triplets, graph, self._is_fused, context)
        return replace(graph, scores=logits, score_kind="logits")

    def _first_set(self, keys: tuple[str, ...]) -> str | None:
        """The first of these keys that is not at its default."""
        return next((key for key in keys if getattr(self, key) != type(self).model_fields[key].default), None)
