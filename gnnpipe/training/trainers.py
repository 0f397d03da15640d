"""Find a stage's trainer, among the built-in ones and those of plugins."""

from importlib.metadata import entry_points

from gnnpipe.stages.assign_layers import AssignLayers
from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.interaction_network import InteractionNetwork
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.stages.plugins import import_plugin
from gnnpipe.stages.select import ScoreCut
from gnnpipe.stages.track_fit import FitTracks, RefineTracks
from gnnpipe.training.classifier import train_classifier
from gnnpipe.training.cuts import check_cut, train_cut
from gnnpipe.training.embedding import train_embedding
from gnnpipe.training.interaction import train_interaction
from gnnpipe.training.job import Trainer
from gnnpipe.training.layers import train_layers
from gnnpipe.training.module_map import train_module_map
from gnnpipe.training.tracks import train_fitter, train_refiner
from gnnpipe.training.windows import train_windows

ENTRY_POINT_GROUP = "gnnpipe.trainers"

TRAINERS: dict[type[Stage], Trainer] = {
    # The other graph builders tell hits apart by their modules or their φ, which a rotated copy changes.
    LayerGraph: Trainer(train_windows, wants_copies=True),
    AssignLayers: Trainer(train_layers),
    MetricLearning: Trainer(train_embedding),
    ModuleMap: Trainer(train_module_map),
    EdgeClassifier: Trainer(train_classifier, lambda stage, _: stage.file),
    InteractionNetwork: Trainer(train_interaction),
    ScoreCut: Trainer(train_cut, check_cut),
    RefineTracks: Trainer(train_refiner),
    FitTracks: Trainer(train_fitter),
}


def trainer_of(stage: Stage) -> Trainer | None:
    """The trainer of the stage's class, or else of its nearest base class. An entry point is named after a `type`."""
    offered = entry_points(group=ENTRY_POINT_GROUP)
    for cls in type(stage).__mro__:
        if cls in TRAINERS:
            return TRAINERS[cls]
        if (name := vars(cls).get("type")) in offered.names:
            found = import_plugin(None, str(name), offered)
            return found if isinstance(found, Trainer) else Trainer(found)  # type: ignore[arg-type]
    return None
