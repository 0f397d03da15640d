"""Train a user's own torch module, as an edge classifier or as an embedding."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.models.outside.weights import save_weights
from gnnpipe.stages.edge_classifier import ClassifierTraining, EdgeClassifier
from gnnpipe.stages.metric_learning import checked_points, embedding_input
from gnnpipe.stages.outside_classifier import one_score_an_edge
from gnnpipe.stages.torch_module import TakesModule
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.job import Job
from gnnpipe.training.networks.batches import edge_batches
from gnnpipe.training.networks.descent import Descent
from gnnpipe.training.networks.objective import Prediction
from gnnpipe.training.networks.tiles import Tile, tile_count, tiles
from gnnpipe.training.standard import require_batches

ModuleStage = TypeVar("ModuleStage", bound=TakesModule)


def plan_module(stage: ModuleStage) -> ModuleStage:
    """Check the module, and return the stage with its features and with the name of the weights to be written."""
    model = stage.made_module(_existing(stage.weights), 0, ExecutionContext("cpu", threads=1))
    if not any(parameter.requires_grad for parameter in model.module.parameters()):
        raise ConfigError(f"{stage.model} has no parameter that needs a gradient, so it cannot learn; remove `train`")
    stage = stage.with_features_of(model)
    stage.check_inputs(model)
    name = stage.weights.stem if stage.weights else (stage.name or stage.type).replace("/", "_")
    return stage.model_copy(update={"weights": Path(f"{name}.safetensors")})


class TrainedModule:
    """The module with its first weights: those to start from, or else its own `weights`, or else random ones."""

    def __init__(self, stage: TakesModule, job: Job) -> None:
        self._stage, self._job = stage, job
        start = _existing(getattr(job.start or job.original, "weights", None))
        if start is not None:
            job.reporter.say(f"{job.label}: starting from {start.name}")
        self.model = stage.made_module(start, job.seed, job.context)
        self.network = self.model.module

    def materialise(self, first_call: Callable[[], object]) -> None:
        """Lazy layers, such as PyG's with -1 inputs, get their parameters at their first call."""
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(self._job.seed)
            first_call()

    def points(self, nodes: torch.Tensor) -> torch.Tensor:
        given = embedding_input(self.model, nodes.clone(), self._stage.node_features)
        return checked_points(self.model.differentiable(self._job.context, given), len(nodes), self.model.source)

    def save(self) -> None:
        assert self._stage.weights is not None
        if self._job.team.leads:
            save_weights(self._stage.weights, self.network, self.model.hyper_parameters)


def train_classifier_module(stage: EdgeClassifier, job: Job) -> EdgeClassifier:
    settings, module = stage.train or ClassifierTraining(), TrainedModule(stage, job)

    def cut(example: Example, _: int, random: np.random.Generator) -> Iterator[Tile]:
        # With `undirected`, the reversed edges follow the graph's own. They are context, and weigh nothing.
        whole = stage.model_input(example.graph, module.model)
        labels = example.targets(job.context.download(example.graph.edge_index))
        return tiles(example, whole, *labels, settings.batch_edges, random, True, stage.hide_unused_nodes)

    def predict(tile: Tile) -> Prediction:
        scores = one_score_an_edge(
            module.model.differentiable(job.context, *tile.input.arguments()), tile.input, stage.model
        )
        if not scores.isfinite().all():
            raise GnnpipeError(
                f"{stage.model} gave NaN or infinity; check its inputs' `scales`, or lower train.learning_rate"
            )
        if stage.output == "probabilities":
            if ((scores < 0) | (scores > 1)).any():
                raise GnnpipeError(f"{stage.model} gave scores outside 0 to 1; remove `output: probabilities`")
            scores = scores.logit(eps=1e-7)
        return Prediction(scores[: len(tile.truth)], tile.truth, tile.weight)

    batches = edge_batches(lambda example: tile_count(example, settings.batch_edges), cut, settings, job)
    require_batches(len(batches.training))
    module.materialise(lambda: predict(batches.training[0]))
    Descent(module.network, batches, predict, settings, job, str(stage.model)).run()
    module.save()
    return stage


def _existing(path: Path | None) -> Path | None:
    return path if path is not None and path.exists() else None
