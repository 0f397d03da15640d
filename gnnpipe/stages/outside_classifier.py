"""An outside model, loaded, with the settings that it runs under."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gnnpipe.graph import Graph
from gnnpipe.models.outside.carried import Carried
from gnnpipe.models.outside.loading import load_outside
from gnnpipe.models.outside.model import OutsideModel
from gnnpipe.models.outside.onnx_model import OnnxModel
from gnnpipe.stages.graph_classifier import GraphClassifier
from gnnpipe.stages.torch_module import ModuleName, load_module
from gnnpipe.tensor import ExecutionContext

log = logging.getLogger("gnnpipe")


@dataclass(frozen=True)
class OutsideClassifier:
    model: OutsideModel
    settings: GraphClassifier
    zero_if_missing: tuple[str, ...]

    @classmethod
    def load(
        cls,
        settings: GraphClassifier,
        source: Path | ModuleName,
        arguments: Mapping[str, Any],
        weights: Path | None,
        context: ExecutionContext,
    ) -> Self:
        """What an exported file carries stands in for the keys that the config leaves unset."""
        if isinstance(source, ModuleName):
            model = load_module(source, arguments, weights, context)
        else:
            model = load_outside(source, context)
        carried = Carried.read(model)
        unset = {key: value for key, value in carried.settings().items() if getattr(settings, key) is None}
        settings = settings.model_copy(update=unset)
        settings.check_inputs(model)
        positions = [each for each in settings.features or () if isinstance(each, int)]
        if isinstance(model, OnnxModel) and positions != sorted(positions):
            log.warning("%s gets its features in the listed order; ACTS would sort them for an ONNX file", source)
        return cls(model, settings, carried.zero_if_missing)

    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        hits = graph.hits
        for name in self.zero_if_missing:
            hits = hits if name in hits else hits.with_scalar(context, name, 0.0)
        return replace(self.settings.scored(self.model, replace(graph, hits=hits), context), hits=graph.hits)
