"""Particle track reconstruction with graph neural networks.

    pipeline = gnnpipe.Pipeline(gnnpipe.load_config("trackml"))
    for event in gnnpipe.read_events("events/"):
        tracks = pipeline.run(event)

The names in `__all__`, and those of `gnnpipe.tensor`, are the public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gnnpipe.errors import ConfigError, EventError, GnnpipeError, note

if TYPE_CHECKING:
    from gnnpipe.config import Config, load_config, save_config
    from gnnpipe.event import Event
    from gnnpipe.graph import Graph
    from gnnpipe.inspection.scoring import evaluate
    from gnnpipe.inspection.target import load_dump
    from gnnpipe.pipeline import Pipeline, read_events
    from gnnpipe.stages.base import Gives, Needs, Stage
    from gnnpipe.tracks import Tracks
    from gnnpipe.training.dataset import GraphDataset

__version__ = "0.1.0"

__all__ = [
    "Config",
    "ConfigError",
    "Event",
    "EventError",
    "Gives",
    "GnnpipeError",
    "Graph",
    "GraphDataset",
    "Needs",
    "Pipeline",
    "Stage",
    "Tracks",
    "evaluate",
    "load_config",
    "load_dump",
    "note",
    "read_events",
    "save_config",
]

# Imported on first use: torch and Numba take seconds, which `gnnpipe --help` should not.
_NAMES_IN = {
    "config": ("Config", "load_config", "save_config"),
    "event": ("Event",),
    "graph": ("Graph",),
    "inspection.scoring": ("evaluate",),
    "inspection.target": ("load_dump",),
    "pipeline": ("Pipeline", "read_events"),
    "stages.base": ("Gives", "Needs", "Stage"),
    "tracks": ("Tracks",),
    "training.dataset": ("GraphDataset",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"gnnpipe.{module}"), name)
        raise AttributeError(f"module 'gnnpipe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
