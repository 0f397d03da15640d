"""A torch module's weights, with the hyper-parameters that a Lightning checkpoint stores. No code in a file is run."""

import inspect
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch.nn.modules import activation

from gnnpipe.errors import ConfigError
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.tables.torch_file import open_archive, text_of
from gnnpipe.models.outside.formats import model_format
from gnnpipe.models.outside.torch_models import quietly

_STATE_KEYS = ("state_dict", "model_state_dict", "model")
_HYPER_PARAMETERS = "hyper_parameters"  # Lightning's key, which gnnpipe's own files use too.
_NOT_PLAIN = object()
_ACTIVATION = "torch.nn activation"  # The key that marks one among plain data.
_ACTIVATIONS = {f"{activation.__name__}.{name}": getattr(activation, name) for name in activation.__all__}


class Weights(NamedTuple):
    """`left_out` names the hyper-parameters that are code, and so cannot be recovered."""

    state: dict[str, Any]
    hyper_parameters: dict[str, Any]
    left_out: tuple[str, ...] = ()

    def state_for(self, module: torch.nn.Module) -> dict[str, Any]:
        """The module's part of the state. A wrapper, such as a Lightning module, puts a prefix before its names."""
        wanted = list(module.state_dict())
        prefixes = {name.removesuffix(wanted[0]) for name in self.state if wanted and name.endswith(f".{wanted[0]}")}
        fitting = [prefix for prefix in prefixes if all(prefix + name in self.state for name in wanted)]
        if len(fitting) != 1 or wanted[0] in self.state:
            return self.state
        return {
            name.removeprefix(fitting[0]): value for name, value in self.state.items() if name.startswith(fitting[0])
        }


def save_weights(path: Path, module: torch.nn.Module, hyper_parameters: Mapping[str, Any]) -> None:
    # Copies, because safetensors refuses tied weights.
    state = {
        name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in module.state_dict().items()
    }
    with atomic_file(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(state, {_HYPER_PARAMETERS: json.dumps(hyper_parameters)}))


def read_weights(path: Path) -> Weights:
    """From safetensors, or from `torch.save` of a state dict or of a checkpoint that holds one. Raises ConfigError."""
    kind = model_format(path)
    try:
        if kind == "safetensors":
            with safetensors.safe_open(path, "pt") as file:
                stored = (file.metadata() or {}).get(_HYPER_PARAMETERS, "{}")
            return Weights(safetensors.torch.load_file(path), dict(json.loads(stored)))
        saved = _saved(path)
        state = next((_fields(saved[key]) for key in _STATE_KEYS if _fields(saved.get(key))), saved)
        if "_parameters" in state or not state:
            raise ValueError("not a state dict")
    except Exception as error:
        raise ConfigError(
            f"{path}: cannot be read as weights: it is damaged, or holds more than tensors and plain values; "
            "write it with torch.save(model.state_dict(), FILE)"
        ) from error
    found = _plain(stored := saved.get(_HYPER_PARAMETERS) or saved.get("hparams"))
    found = found if isinstance(found, dict) else {}
    state = (
        state if hasattr(state, "_metadata") else {name: value for name, value in state.items() if name != "_metadata"}
    )
    return Weights(state, found, tuple(str(key) for key in _fields(stored) if key not in found))


def with_activations(value: Any) -> Any:
    """Plain hyper-parameters, with torch's own activations in the places that a checkpoint had them."""
    if isinstance(value, list):
        return list(map(with_activations, value))
    if not isinstance(value, dict):
        return value
    if (make := _ACTIVATIONS.get(str(value.get(_ACTIVATION)))) is None:
        return {key: with_activations(item) for key, item in value.items()}
    return make(**value["arguments"]) if "arguments" in value else make


def _saved(path: Path) -> dict[str, Any]:
    try:
        with quietly(), path.open("rb") as file:
            return _fields(torch.load(file, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:  # It names other classes, as most checkpoints do. Those become inert stand-ins.
        with open_archive(path) as archive:
            return archive.fields


def _fields(value: Any) -> dict[str, Any]:
    """A dictionary, or the items and attributes of a stand-in."""
    if isinstance(value, dict):
        return value
    fields = {} if isinstance(value, torch.Tensor | type) else getattr(value, "__dict__", {})
    return {key: item for key, item in fields.items() if key != "arguments" or not isinstance(item, tuple)}


def _plain(value: Any) -> Any:
    """Recover a hyper-parameter as plain data. Code is left out, unless it is one of torch's activations."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return _NOT_PLAIN if any(item is _NOT_PLAIN for item in items) else items
    fields, arguments = _fields(value), getattr(value, "arguments", ())
    if (name := str(getattr(value, "stands_for", ""))) in _ACTIVATIONS:
        taken = fields.keys() & inspect.signature(_ACTIVATIONS[name]).parameters
        made_with = (
            {} if isinstance(value, type) else {"arguments": _plain({key: fields[key] for key in sorted(taken)})}
        )
        return {_ACTIVATION: name, **made_with}
    if wrapped := fields.keys() & {"_content", "_val"}:  # OmegaConf's containers and values.
        return _plain(fields[wrapped.pop()])
    if isinstance(value, dict) or (fields and "_parameters" not in fields):
        items_by_key = {key: _plain(item) for key, item in fields.items() if isinstance(key, str | int)}
        return {key: item for key, item in items_by_key.items() if item is not _NOT_PLAIN}
    if arguments and all(isinstance(part, str) for part in arguments):  # A path.
        return str(Path(*arguments))
    return _numpy_scalar(value)


def _numpy_scalar(value: Any) -> Any:
    """NumPy pickles a scalar as its type and its bytes, which an old protocol holds as Latin-1 text."""
    try:
        dtype, data = value.arguments
        if dtype.arguments[0].startswith("U"):
            return text_of(value)
        data = data if isinstance(data, bytes) else data.arguments[0].encode("latin-1")
        return np.frombuffer(data, dtype.arguments[0]).item()
    except (AttributeError, ValueError, TypeError, IndexError):
        return _NOT_PLAIN
