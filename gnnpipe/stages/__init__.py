"""The built-in stages, by the `type` that a config gives. This package is private."""

from gnnpipe.stages.assign_layers import AssignLayers
from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.interaction_network import InteractionNetwork
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.stages.planar_fit import FitPlanar
from gnnpipe.stages.select import EdgeLimit, JunctionRemoval, ScoreCut, Sigmoid
from gnnpipe.stages.track_builders import BestFirst, ConnectedComponents, Walkthrough
from gnnpipe.stages.track_fit import FitTracks, RefineTracks

_BUILT_IN: list[type[Stage]] = [
    AssignLayers,
    LayerGraph,
    MetricLearning,
    ModuleMap,
    EdgeClassifier,
    InteractionNetwork,
    Sigmoid,
    ScoreCut,
    EdgeLimit,
    JunctionRemoval,
    ConnectedComponents,
    BestFirst,
    Walkthrough,
    RefineTracks,
    FitTracks,
    FitPlanar,
]
STAGE_TYPES = {stage.type: stage for stage in _BUILT_IN}
