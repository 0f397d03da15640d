"""Learn `edge_classifier`: the gate that finds its triplets, and then its network."""

from itertools import islice

import numpy as np
import torch

from gnnpipe.models.line_graph.file import ClassifierModel, GateModel
from gnnpipe.models.line_graph.network import LineGraph, LineGraphNetwork, attend
from gnnpipe.stages.edge_classifier import ClassifierTraining, EdgeClassifier
from gnnpipe.training.attention import compiled_attend
from gnnpipe.training.descent import batch_order, edge_loss, minimise
from gnnpipe.training.gate import fit_gate, known_layers, layer_pairs
from gnnpipe.training.job import Job
from gnnpipe.training.sectors import Sector, sector_count, sectors
from gnnpipe.training.warm_start import RATE_SHARE, adapted_network

_MOST_STORED_EDGES = 9_000_000  # About 3 GB of sectors.
_LARGEST_COPIED_SECTOR = 3  # In batches.
_NEVER = -20.0


def train_classifier(stage: EdgeClassifier, job: Job) -> EdgeClassifier:
    settings = stage.train or ClassifierTraining()
    gate = _fit_gate(settings, job)
    batches = _batches(gate, settings, job)
    if isinstance(job.start, EdgeClassifier):
        network = adapted_network(ClassifierModel.load(job.start.file), gate)
        size = f"width {len(network.embed)}, {len(network.rounds)} rounds"
        job.reporter.say(f"{job.label}: starting from {job.start.file.name} ({size})")
        settings = settings.model_copy(update={"learning_rate": RATE_SHARE * settings.learning_rate})
    else:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(job.seed)
            network = LineGraphNetwork(settings.width, settings.rounds, len(gate.pairs))
    network.to(job.context.device.torch)

    if batches:
        if job.start is None:
            _calibrate(network, batches)
        # A pass over the copies is several passes over the same tracks.
        fresh = sum(len(each.particle) for each in job.distinct) / sum(len(each.particle) for each in job.training)
        _descend(network, batches, settings.model_copy(update={"epochs": fresh * settings.epochs}), job)
    elif job.start is None:
        job.reporter.say(f"{job.label}: warning: no labelled edges reach it, so it will reject every edge")
        torch.nn.init.zeros_(network.logit)
        torch.nn.init.constant_(network.logit_bias, _NEVER)
    ClassifierModel(network, gate, settings.max_triplets).save(stage.file)
    return stage


def _descend(network: LineGraphNetwork, batches: list[Sector], settings: ClassifierTraining, job: Job) -> None:
    order = batch_order(len(batches), settings, np.random.default_rng(job.seed))
    attention = attend if job.context.uses_twins else compiled_attend(job.context)

    def loss_at(step: int) -> torch.Tensor:
        batch = batches[order[step]]
        return edge_loss(network(batch.graph, attention), batch.pure, batch.weight)

    minimise(network, loss_at, len(order), settings.learning_rate, job)


def _fit_gate(settings: ClassifierTraining, job: Job) -> GateModel:
    layers, edges, pairs = known_layers(job.training, job.context), [], []
    for example in job.distinct:
        present = job.context.download(example.graph.edge_index)
        pure = present[:, example.targets(present)[0]]
        edges.append(np.ascontiguousarray(pure[:, example.chosen(settings)[pure[0]]]))
        pairs.append(layer_pairs(example, pure, layers, job.context))
    return fit_gate(job.distinct, edges, layers, np.unique(np.concatenate(pairs), axis=0), settings, job.context)


def _batches(gate: GateModel, settings: ClassifierTraining, job: Job) -> list[Sector]:
    """Cut the events into as many sectors as the steps will use. Each event gets an equal share of the memory."""
    # A shower's edges crowd into one sector, which takes as long as a hundred others, so its copies are left out.
    largest = _LARGEST_COPIED_SECTOR * settings.batch_edges
    examples = [each for each in job.training if not each.is_repeat or each.graph.num_edges < 4 * largest]
    counts = [sector_count(example.graph.num_edges, settings.batch_edges) for example in examples]
    share = min(1, settings.max_steps / sum(counts))
    rng, uploaded = np.random.default_rng(job.seed), gate.upload(job.context)
    batches = []
    for done, (example, count) in enumerate(zip(examples, counts, strict=True), 1):
        graph = LineGraph.of(example.graph, uploaded, settings.max_triplets, job.context)
        room = _MOST_STORED_EDGES // len(counts)
        own = sectors(example, graph, count, rng, job.context, largest if example.is_copy else np.inf)
        for sector in islice(own, max(round(share * count), 1)):
            batches.append(sector)
            room -= len(sector.pure)
            if room < len(sector.pure):
                break
        job.reporter.advance(f"{job.label}: finding triplets", done, len(counts))
    return batches


@torch.no_grad()
def _calibrate(network: LineGraphNetwork, batches: list[Sector]) -> None:
    """Standardise the inputs, and start from the odds of a true edge."""
    inputs = torch.cat([batch.graph.inputs.torch()[:: len(batches)] for batch in batches]).double()
    spread = inputs.std(dim=0, correction=0)
    network.input_mean.copy_(inputs.mean(dim=0))
    network.input_scale.copy_(torch.where(spread > 1e-12, spread, 1))
    purity = torch.stack([(batch.pure * batch.weight).sum() / batch.weight.sum() for batch in batches]).mean()
    network.logit_bias.copy_(purity.logit(eps=1e-3))
