"""The trainer of each stage type that learns."""

from collections.abc import Callable
from typing import Any

from gnnpipe.stages.base import Stage
from gnnpipe.stages.edge_classifier import EdgeClassifier
from gnnpipe.stages.fit_tracks import FitTracks
from gnnpipe.stages.layer_graph import LayerGraph
from gnnpipe.stages.refine_tracks import RefineTracks
from gnnpipe.stages.score_cut import ScoreCut
from gnnpipe.training.classifier import train_classifier
from gnnpipe.training.cuts import train_cut
from gnnpipe.training.job import Job
from gnnpipe.training.tracks import train_fitter, train_refiner
from gnnpipe.training.windows import train_windows

TRAINERS: dict[type[Stage], Callable[[Any, Job], Stage]] = {
    LayerGraph: train_windows,
    EdgeClassifier: train_classifier,
    ScoreCut: train_cut,
    RefineTracks: train_refiner,
    FitTracks: train_fitter,
}
