"""Score edges with a model from outside, whose inputs and output follow ACTS's conventions."""

import logging
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from pydantic import AliasChoices, Field

from gnnpipe.errors import ConfigError, EventError, note
from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import ScoreKind
from gnnpipe.limits import check_edges
from gnnpipe.models.outside.formats import Carried, load_outside
from gnnpipe.models.outside.inputs import EDGE_FEATURE_NAMES, ModelInput
from gnnpipe.models.outside.model import OutsideModel
from gnnpipe.models.outside.onnx_model import OnnxModel
from gnnpipe.models.outside.torch_models import UserModule
from gnnpipe.stages.base import Gives
from gnnpipe.stages.plugins import CodeName
from gnnpipe.stages.torch_module import TakesModule
from gnnpipe.tensor import ExecutionContext, Tensor
from gnnpipe.tensor.threads import bounded_threads

# If this many logits all lie between 0 and 1, they are probably probabilities.
_ENOUGH_TO_SUSPECT = 100
_CHANGE_SIGN_WHEN_REVERSED = EDGE_FEATURE_NAMES[:4]

log = logging.getLogger("gnnpipe")


class GraphClassifier(TakesModule):
    """A stage whose model maps nodes [N,F], edge_index [2,E] and perhaps edge features [E,G] to one score an edge."""

    edge_features: bool | Literal["acts", "graph", "none"] | None = Field(
        default=None, validation_alias=AliasChoices("edge_features", "use_edge_features", "useEdgeFeatures")
    )
    """The model's third input: `acts` for ACTS's six, `graph` for the graph's own, true for the graph's own if it has
    any and else ACTS's, false for none. By default, true if the model must have three inputs."""
    undirected: bool = False
    """Show the model every edge in both directions, and keep the scores of the graph's own direction."""
    chunks: int = Field(default=1, ge=1, validation_alias=AliasChoices("chunks", "n_chunks", "nChunks"))
    """Split the edges into this many parts, each with all nodes. It saves memory, but is wrong for message passing."""
    hide_unused_nodes: bool = Field(
        default=False,
        validation_alias=AliasChoices("hide_unused_nodes", "hide_unused", "shrink_nodes", "shrinkNodes"),
    )
    """Show the model only the nodes that have an edge. The graph keeps all its nodes and their numbers."""
    all_threads: bool = False
    """Let the model use all of the run's threads instead of one. Its scores' last bits, and so now and then a track,
    then depend on their number."""
    output: ScoreKind = Field(default="logits", validation_alias=AliasChoices("output", "outputs", "scores"))
    """What the model gives. After `probabilities` no sigmoid follows."""

    @property
    def gives(self) -> Gives:
        return Gives(scores=self.output, drops_edges=False)

    def takes_batch(self, model: OutsideModel) -> bool:
        return super().takes_batch(model) or (isinstance(model, UserModule) and len(model.inputs) == 1)

    def check_inputs(self, model: OutsideModel) -> None:
        if self.takes_batch(model):
            return
        if len(model.inputs) < 2 or model.required_inputs > 3:
            raise ConfigError(
                f"{model.source} takes {model.required_inputs} input(s), but an edge classifier takes two or three: "
                "nodes [N,F], edge_index [2,E], and perhaps edge features [E,G]. An ONNX export may drop unused ones"
            )
        if self._passes_edge_features(model):
            if len(model.inputs) < 3:
                raise ConfigError(f"{model.source} takes no third input; remove `edge_features`")
        elif model.required_inputs == 3:
            raise ConfigError(f"{model.source} needs edge features as its third input; remove `edge_features`")
        shapes = [(None, len(self.features) if self.features else None), (2, None)]
        if self.edge_features == "acts":
            shapes.append((None, len(EDGE_FEATURE_NAMES)))
        for place, shape in enumerate(shapes):
            if misfit := model.misfit(place, shape):
                raise ConfigError(misfit)

    def scored(self, model: OutsideModel, graph: Graph, context: ExecutionContext) -> Graph:
        with context, bounded_threads(context.threads if self.all_threads else 1):
            given = self.model_input(graph, model)
            if graph.num_edges == 0:  # Many models fail on no edges.
                return replace(graph, scores=context.empty((0, 1)), score_kind=self.output)
            given = given.without_unused_nodes() if self.hide_unused_nodes else given
            size = -(-given.edge_index.shape[1] // self.chunks)
            pieces = (given.of_edges(slice(at, at + size)) for at in range(0, given.edge_index.shape[1], size))
            parts = [one_score_an_edge(model(context, *piece.arguments()), piece, model.source) for piece in pieces]
            scores = self._checked(model, torch.cat(parts)[: graph.num_edges])
            return replace(graph, scores=Tensor(scores[:, None]), score_kind=self.output)

    def model_input(self, graph: Graph, model: OutsideModel) -> ModelInput:
        """The whole graph as the model takes it. Call this inside the context, and do not write to the result."""
        nodes, edge_index = self.node_features.matrix(graph), graph.edge_index.torch(read_only=True)
        if self.undirected:
            check_edges(2 * graph.num_edges, "the undirected graph")
            edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
        features = self._edge_features(graph, edge_index) if self._passes_edge_features(model) else None
        given = ModelInput(nodes, edge_index, features)
        if not (isinstance(model, UserModule) and self.takes_batch(model)):
            return given
        if features is not None:
            is_acts = self.edge_features == "acts" or graph.edge_features is None
            names = EDGE_FEATURE_NAMES if is_acts else graph.edge_feature_names
            given = replace(given, edge_columns=dict(zip(names, features.unbind(1), strict=False)))
        return model.as_batch(given, self.node_features.named(graph, nodes))

    def _passes_edge_features(self, model: OutsideModel) -> bool:
        if self.edge_features is not None:
            return self.edge_features not in (False, "none")
        return model.required_inputs == 3 or (
            isinstance(model, UserModule) and bool(model.listed("edge_features")) and self.takes_batch(model)
        )

    def _edge_features(self, graph: Graph, edge_index: torch.Tensor) -> torch.Tensor:
        if self.edge_features == "graph" and graph.edge_features is None:
            raise EventError("edge_features: this graph has none of its own; `edge_features: acts` computes ACTS's six")
        if self.edge_features == "acts" or graph.edge_features is None:
            return self.node_features.edge_features(graph, edge_index)
        features = graph.edge_features.torch(read_only=True)
        if not self.undirected:
            return features
        signs = [-1.0 if name in _CHANGE_SIGN_WHEN_REVERSED else 1.0 for name in graph.edge_feature_names]
        return torch.cat([features, features * features.new_tensor(signs or 1.0)])

    def _checked(self, model: OutsideModel, scores: torch.Tensor) -> torch.Tensor:
        if undefined := int(scores.isnan().sum()):
            raise EventError(
                f"{model.source} gave NaN for {undefined:,} of {len(scores):,} edges; "
                "check its weights, and `features` and `scales` against what it was trained on"
            )
        low, high = (float(bound) for bound in scores.aminmax())
        if self.output == "probabilities" and not 0 <= low <= high <= 1:
            raise EventError(
                f"{model.source} gave scores from {low:.3g} to {high:.3g}, which are not probabilities; "
                "remove `output`, and put a sigmoid after this stage"
            )
        if self.output == "logits" and 0 <= low < high <= 1 and len(scores) >= _ENOUGH_TO_SUSPECT:
            finding = f"all {len(scores):,} logits of {model.source} are between 0 and 1"
            note("like_probabilities", 1, f"{finding}; if it ends in a sigmoid, set `output: probabilities`")
        return scores.nan_to_num()  # Infinite logits become the largest finite ones, which a dump can hold.


def one_score_an_edge(scores: torch.Tensor, given: ModelInput, source: object) -> torch.Tensor:
    edges = given.edge_index.shape[1]
    if scores.numel() != edges or scores.squeeze().dim() > 1:
        raise EventError(
            f"{source} gave shape {list(scores.shape)} for {edges:,} edges and {len(given.nodes):,} nodes; "
            "an edge classifier gives one score an edge, as [E] or [E,1]"
        )
    return scores.reshape(edges)


@dataclass(frozen=True)
class OutsideClassifier:
    """A loaded model, with the settings that it runs under."""

    model: OutsideModel
    settings: GraphClassifier
    zero_if_missing: tuple[str, ...]

    @classmethod
    def load(cls, settings: GraphClassifier, context: ExecutionContext) -> Self:
        """The settings stored in an exported file fill in the keys that the config leaves unset."""
        model: OutsideModel
        if isinstance(settings.model, CodeName):
            model = settings.trained_module(context)
            settings = settings.with_features_of(model)
        else:
            model = load_outside(settings.model, context)
        carried = Carried.read(model)
        unset = {key: value for key, value in carried.settings().items() if getattr(settings, key) is None}
        settings = settings.model_copy(update=unset)
        settings.check_inputs(model)
        positions = [each for each in settings.features or () if isinstance(each, int)]
        if isinstance(model, OnnxModel) and positions != sorted(positions):
            log.warning("%s gets its features in the listed order; ACTS would sort them for an ONNX file", model.source)
        return cls(model, settings, carried.zero_if_missing)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        hits = graph.hits
        for name in self.zero_if_missing:
            hits = hits if name in hits else hits.with_scalar(context, name, 0.0)
        return replace(self.settings.scored(self.model, replace(graph, hits=hits), context), hits=graph.hits)
