"""A user's own torch module as a model: its class, its arguments and its weights."""

import logging
import re
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import AfterValidator

from gnnpipe.errors import ConfigError
from gnnpipe.models.outside.formats import model_format
from gnnpipe.models.outside.model import OutsideModel, cause_of
from gnnpipe.models.outside.torch_models import ModuleModel, quietly
from gnnpipe.stages.base import Settings
from gnnpipe.stages.plugins import import_plugin, locate
from gnnpipe.tensor import ExecutionContext

ENTRY_POINT_GROUP = "gnnpipe.models"
_IMPORT_PATH = re.compile(r"(\w+(\.\w+)*|.+\.py):[^\W\d][\w.]*")
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")

log = logging.getLogger("gnnpipe")


class ModuleName(Settings):
    """The parsed form of `package.module:Class` or `FILE.py:Class`, in which a saved config stores it."""

    name: str
    """A saved config gives a torch module as a block. This is its name in `file`, or else its import path."""
    file: Path | None = None
    """The module's Python source."""

    def __str__(self) -> str:
        return self.name if self.file is None else f"{self.file}:{self.name}"


def _file_or_module(given: "Path | ModuleName") -> "Path | ModuleName":
    if isinstance(given, ModuleName):
        return given
    text = str(given)
    is_file_name = text.endswith((".pt", ".pt2", ".pth", ".onnx", ".safetensors"))
    if _IMPORT_PATH.fullmatch(text) and not is_file_name:
        file, name = locate(text)
        return ModuleName(name=name, file=file)
    is_entry_point = re.fullmatch(r"[\w-]+", text) and text in entry_points(group=ENTRY_POINT_GROUP).names
    return ModuleName(name=text) if is_entry_point else given


FileOrModule = Annotated[Path | ModuleName, AfterValidator(_file_or_module)]


def load_module(
    name: ModuleName, arguments: Mapping[str, Any], weights: Path | None, context: ExecutionContext
) -> OutsideModel:
    """`name` is a class, or any function that gives a module. Raises ConfigError."""
    make = import_plugin(name.file, name.name, entry_points(group=ENTRY_POINT_GROUP))
    try:
        with torch.random.fork_rng(devices=[]):  # Every worker must make the same module.
            torch.default_generator.manual_seed(0)
            module = make(**arguments) if callable(make) and not isinstance(make, torch.nn.Module) else make
    except Exception as error:
        raise ConfigError(f"cannot make {name}: {type(error).__name__}: {error}; check `arguments`") from error
    if not isinstance(module, torch.nn.Module):
        raise ConfigError(f"{name} gives {type(module).__name__}; name a torch.nn.Module, or a function that gives one")
    if weights is not None:
        _load_weights(module, name, weights)
    elif isinstance(make, type) and any(parameter.requires_grad for parameter in module.parameters()):
        log.warning("%s has parameters but no `weights`: they stay as its constructor set them", name)
    return ModuleModel(name, module, context)


def _load_weights(module: torch.nn.Module, name: ModuleName, path: Path) -> None:
    state: Any
    try:
        if model_format(path) == "safetensors":
            state = safetensors.torch.load_file(path)
        else:
            with quietly(), path.open("rb") as file:
                state = torch.load(file, map_location="cpu", weights_only=True)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{path}: cannot be read as weights: it is damaged, or holds more than tensors and plain values; "
            "write it with torch.save(model.state_dict(), FILE)"
        ) from error
    if isinstance(state, Mapping):
        state = next((state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping)), state)
    try:
        module.load_state_dict(state)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} does not fit {name} ({cause_of(error)}); check `arguments`") from error
