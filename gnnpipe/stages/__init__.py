"""Private. One file a stage, with its typed settings."""

from gnnpipe.stages.base import Stage
from gnnpipe.stages.best_first import BestFirst
from gnnpipe.stages.connected_components import ConnectedComponents
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.edge_limit import EdgeLimit
from gnnpipe.stages.fit_tracks import FitTracks
from gnnpipe.stages.interaction_network import InteractionNetwork
from gnnpipe.stages.junction_removal import JunctionRemoval
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.stages.refine_tracks import RefineTracks
from gnnpipe.stages.score_cut import ScoreCut
from gnnpipe.stages.sigmoid import Sigmoid
from gnnpipe.stages.walkthrough import Walkthrough

_BUILT_IN: list[type[Stage]] = [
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
]
STAGE_TYPES = {stage.type: stage for stage in _BUILT_IN}
