"""The trainer of each stage type that learns."""

from collections.abc import Callable
from typing import Any

from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.interaction_network import InteractionNetwork
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.stages.select import ScoreCut
from gnnpipe.stages.track_fit import FitTracks, RefineTracks
from gnnpipe.training.classifier import train_classifier
from gnnpipe.training.cuts import train_cut
from gnnpipe.training.embedding import train_embedding
from gnnpipe.training.interaction import train_interaction
from gnnpipe.training.job import Job
from gnnpipe.training.module_map import train_module_map
from gnnpipe.training.tracks import train_fitter, train_refiner
from gnnpipe.training.windows import train_windows

TRAINERS: dict[type[Stage], Callable[[Any, Job], Stage]] = {
    LayerGraph: train_windows,
    MetricLearning: train_embedding,
    ModuleMap: train_module_map,
    EdgeClassifier: train_classifier,
    InteractionNetwork: train_interaction,
    ScoreCut: train_cut,
    RefineTracks: train_refiner,
    FitTracks: train_fitter,
}
