"""Learn `edge_classifier`: the gate that finds its triplets, and then its network."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from gnnpipe.models.line_graph.file import ClassifierModel, GateModel
from gnnpipe.models.line_graph.network import LineGraph, LineGraphNetwork, attend
from gnnpipe.stages.edge_classifier import ClassifierTraining, EdgeClassifier
from gnnpipe.training.attention import compiled_attend
from gnnpipe.training.examples import Example
from gnnpipe.training.gate import fit_gate, known_layers, layer_pairs
from gnnpipe.training.job import Job
from gnnpipe.training.networks.batches import Batches, edge_batches
from gnnpipe.training.networks.descent import Descent
from gnnpipe.training.networks.objective import Prediction
from gnnpipe.training.sectors import Sector, sector_count, sectors
from gnnpipe.training.warm_start import adapted_network, slowed

_LARGEST_COPIED_SECTOR = 3  # In batches.
_NEVER = -20.0


def train_classifier(stage: EdgeClassifier, job: Job) -> EdgeClassifier:
    settings = stage.train or ClassifierTraining()
    gate = job.team.from_leader(lambda: _fit_gate(settings, job.sampled()))
    # A pass over the copies is several passes over the same tracks.
    hits, repeated = np.transpose(
        job.team.map(lambda each: (len(each.particle), each.is_repeat), job.training, lambda done: None)
    )
    settings = settings.model_copy(update={"epochs": settings.epochs * hits[repeated == 0].sum() / hits.sum()})
    batches = _batches(gate, settings, job)
    if isinstance(job.start, EdgeClassifier):
        network = adapted_network(ClassifierModel.load(job.start.file), gate)
        size = f"width {len(network.embed)}, {len(network.rounds)} rounds"
        job.reporter.say(f"{job.label}: starting from {job.start.file.name} ({size})")
        settings = slowed(settings)
    else:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(job.seed)
            network = LineGraphNetwork(settings.width, settings.rounds, len(gate.pairs))
    network.to(job.context.device.torch)

    if batches.training:
        if job.start is None:
            _calibrate(network, batches.training)
        attention = attend if job.context.uses_twins else compiled_attend(job.context)

        def predict(sector: Sector) -> Prediction:
            return Prediction(network(sector.graph, attention), sector.pure, sector.weight)

        Descent(network, batches, predict, settings, job).run()
    elif job.start is None:
        job.reporter.say(f"{job.label}: warning: it gets no labelled edges, so it will reject every edge")
        torch.nn.init.zeros_(network.logit)
        torch.nn.init.constant_(network.logit_bias, _NEVER)
    if job.team.leads:
        ClassifierModel(network, gate, settings.max_triplets).save(stage.file)
    return stage


def _fit_gate(settings: ClassifierTraining, job: Job) -> GateModel:
    layers, edges, pairs = known_layers(job.training, job.context), [], []
    for example in job.distinct:
        present = job.context.download(example.graph.edge_index)
        pure = present[:, example.targets(present)[0]]
        edges.append(np.ascontiguousarray(pure[:, example.chosen(settings)[pure[0]]]))
        pairs.append(layer_pairs(example, pure, layers, job.context))
    return fit_gate(job.distinct, edges, layers, np.unique(np.concatenate(pairs), axis=0), settings, job.context)


def _batches(gate: GateModel, settings: ClassifierTraining, job: Job) -> Batches[Sector]:
    # A shower's edges crowd into one sector, which takes as long as a hundred others, so its copies are left out.
    largest, uploaded = _LARGEST_COPIED_SECTOR * settings.batch_edges, gate.upload(job.context)
    in_bands = settings.sectors == "bands"

    def count(example: Example) -> int:
        edges = example.graph.num_edges
        if example.is_repeat and edges >= 4 * largest:
            return 0
        return sector_count(edges, settings.batch_edges, in_bands=in_bands)

    def cut(example: Example, count: int, random: np.random.Generator) -> Iterator[Sector]:
        graph = LineGraph.of(example.graph, uploaded, settings.max_triplets, job.context)
        return sectors(
            example, graph, count, random, job.context, largest if example.is_copy else np.inf, in_bands=in_bands
        )

    return edge_batches(count, cut, settings, job)


@torch.no_grad()
def _calibrate(network: LineGraphNetwork, batches: Sequence[Sector]) -> None:
    """Standardise the inputs, and start from the odds of a true edge."""
    samples, purities = [], []
    for batch in batches:
        samples.append(batch.graph.inputs.torch()[:: len(batches)].clone())
        purities.append((batch.pure * batch.weight).sum() / batch.weight.sum())
    inputs = torch.cat(samples).double()
    spread = inputs.std(dim=0, correction=0)
    network.input_mean.copy_(inputs.mean(dim=0))
    network.input_scale.copy_(torch.where(spread > 1e-12, spread, 1))
    network.logit_bias.copy_(torch.stack(purities).mean().logit(eps=1e-3))
