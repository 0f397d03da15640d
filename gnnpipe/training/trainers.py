"""Find a stage's trainer, among the built-in ones and those of plugins."""

from importlib.metadata import entry_points
from pathlib import Path

from gnnpipe.errors import ConfigError
from gnnpipe.stages.assign_layers import AssignLayers
from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.interaction_network import InteractionNetwork
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.metric_learning import MetricLearning
from gnnpipe.stages.module_map import ModuleMap
from gnnpipe.stages.planar_fit import FitPlanar
from gnnpipe.stages.plugins import CodeName, import_plugin, import_root, locate, plugins_beside, source_file
from gnnpipe.stages.select import ScoreCut
from gnnpipe.stages.track_fit import FitTracks, RefineTracks
from gnnpipe.training.classifier import train_classifier
from gnnpipe.training.cuts import plan_cut, train_cut
from gnnpipe.training.fits.planar import train_planar
from gnnpipe.training.fits.tracks import train_fitter, train_refiner
from gnnpipe.training.job import Job, Trainer
from gnnpipe.training.layers import train_layers
from gnnpipe.training.module_map import train_module_map
from gnnpipe.training.networks.embedding import train_embedding
from gnnpipe.training.networks.interaction import train_interaction
from gnnpipe.training.networks.modules import ModuleStage, plan_module, train_classifier_module
from gnnpipe.training.windows import train_windows

ENTRY_POINT_GROUP = "gnnpipe.trainers"


def _plan_model(stage: ModuleStage, _: tuple[Stage, ...]) -> ModuleStage:
    return plan_module(stage) if isinstance(stage.model, CodeName) else stage


def _train_scores(stage: EdgeClassifier, job: Job) -> EdgeClassifier:
    return (train_classifier_module if isinstance(stage.model, CodeName) else train_classifier)(stage, job)


TRAINERS: dict[type[Stage], Trainer] = {
    # The other graph builders tell hits apart by their modules or their φ, which a rotated copy changes.
    LayerGraph: Trainer(train_windows, wants_copies=True, is_sampled=True),
    AssignLayers: Trainer(train_layers, is_sampled=True),
    MetricLearning: Trainer(train_embedding, _plan_model, is_parallel=True),
    ModuleMap: Trainer(train_module_map),
    EdgeClassifier: Trainer(_train_scores, _plan_model, is_parallel=True),
    InteractionNetwork: Trainer(train_interaction, is_parallel=True),
    ScoreCut: Trainer(train_cut, plan_cut, is_sampled=True),
    RefineTracks: Trainer(train_refiner, is_sampled=True),
    FitPlanar: Trainer(train_planar),
    FitTracks: Trainer(train_fitter, is_sampled=True),
}


def trainer_of(stage: Stage) -> Trainer | None:
    """The trainer of the stage's class, or else of its nearest base class. Raises ConfigError.

    A plugin names its own in the class variable `trainer`, or in an entry point that is named after its `type`.
    """
    offered = entry_points(group=ENTRY_POINT_GROUP)
    for cls in type(stage).__mro__:
        if cls in TRAINERS:
            return TRAINERS[cls]
        found = vars(cls).get("trainer")
        if found is None and (name := vars(cls).get("type")) in offered.names:
            found = import_plugin(None, str(name), offered)
        if isinstance(found, str):
            with plugins_beside(import_root(source_file(cls.__module__) or Path("stage.py").absolute())):
                found = import_plugin(*locate(found), offered) if ":" in found else found
        if isinstance(found, Trainer):
            return found
        if callable(found):
            return Trainer(found)
        if found is not None:
            raise ConfigError(f"its trainer is {found!r}; give a function of (stage, job), or its path as module:name")
    return None
