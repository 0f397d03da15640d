"""A user's own torch module as a stage's model: its class, its arguments and its weights."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import AfterValidator, AliasChoices, Field, ValidationError, model_validator

from gnnpipe.errors import ConfigError
from gnnpipe.io.checks import warn_once
from gnnpipe.models.outside.formats import external_weights
from gnnpipe.models.outside.model import OutsideModel, cause_of
from gnnpipe.models.outside.torch_models import UserModule
from gnnpipe.models.outside.weights import read_weights, with_activations
from gnnpipe.stages.plugins import CodeName
from gnnpipe.stages.settings import ReadsFeatures
from gnnpipe.tensor import ExecutionContext

ENTRY_POINT_GROUP = "gnnpipe.models"
_IMPORT_PATH = re.compile(r"(\w+(\.\w+)*|.+\.py):[^\W\d][\w.]*")

log = logging.getLogger("gnnpipe")


def _file_or_module(given: Path | CodeName) -> Path | CodeName:
    if isinstance(given, CodeName):
        return given
    text = str(given)
    is_file_name = text.endswith((".pt", ".pt2", ".pth", ".onnx", ".safetensors"))
    if _IMPORT_PATH.fullmatch(text) and not is_file_name:
        return CodeName.parse(text)
    is_entry_point = re.fullmatch(r"[\w-]+", text) and text in entry_points(group=ENTRY_POINT_GROUP).names
    return CodeName(name=text) if is_entry_point else given


class TakesModule(ReadsFeatures):
    """A stage whose model is a file, or a torch module with its weights."""

    model: Annotated[Path | CodeName, AfterValidator(_file_or_module)] = Field(
        validation_alias=AliasChoices("model", "module")
    )
    """The `.safetensors` file that `gnnpipe train` wrote; a TorchScript, torch.export or ONNX file; or a torch module,
    as `package.module:Class` or an entry point. All but the first are code: use only those that you trust."""
    weights: Path | None = None
    """For a torch module: its state dict as safetensors or from `torch.save`, or a Lightning checkpoint."""
    arguments: dict[str, Any] | None = Field(default=None, validation_alias=AliasChoices("arguments", "args", "kwargs"))
    """For a torch module: its constructor's keyword arguments. They replace a checkpoint's hyper-parameters."""

    @model_validator(mode="after")
    def _keys_fit_the_model(self) -> Self:
        if isinstance(self.model, Path) and (key := self._first_set(("weights", "arguments"))):
            raise ValueError(f"`{key}` goes with a torch module, as in model: 'my_file:MyNet'; a file needs none")
        return self

    @property
    def companion_files(self) -> list[Path]:
        return external_weights(self.model) if isinstance(self.model, Path) else []

    def check_inputs(self, model: OutsideModel) -> None:
        """Raise ConfigError if the model's inputs do not fit the settings, so that every event would fail."""

    def trained_module(self, context: ExecutionContext) -> UserModule:
        """The module, ready to run. One that would run with random weights is refused."""
        model = self.made_module(self.weights, 0, context)
        if self.weights is None and any(parameter.requires_grad for parameter in model.module.parameters()):
            if getattr(self, "train", None) is not None or self._is_random(model.module, context):
                raise ConfigError(
                    f"{self.model} has no `weights`, and is untrained. Give its weights, or give the stage a "
                    "`train:` block, run `gnnpipe train`, and use the config that this writes"
                )
            log.warning("%s has parameters but no `weights`: they stay as its constructor set them", self.model)
        return model

    def _is_random(self, module: torch.nn.Module, context: ExecutionContext) -> bool:
        """A constructor may set or load its weights itself. It does not if another seed gives other values."""
        from unittest.mock import patch

        with patch.object(torch, "manual_seed"):  # Many constructors fix the seed, as in PyG's tutorials.
            pairs = zip(module.parameters(), self.made_module(None, 1, context).module.parameters(), strict=False)
        return any(torch.nn.parameter.is_lazy(one) or not one.equal(other) for one, other in pairs)

    def made_module(self, weights: Path | None, seed: int, context: ExecutionContext) -> UserModule:
        """`model` is a class, or any function that gives a module. Raises ConfigError."""
        assert isinstance(self.model, CodeName)
        module, saved = self.model.load(ENTRY_POINT_GROUP), read_weights(weights) if weights else None
        stored = saved.hyper_parameters if saved else {}
        if lost := [key for key in (saved.left_out if saved else ()) if key not in (self.arguments or {})]:
            warn_once(
                f"{weights}: the hyper-parameters {', '.join(lost)} are code, which is never loaded. If {self.model} "
                "needs other values than its defaults, name a function that makes it with them"
            )
        try:
            with torch.random.fork_rng(devices=[]):  # Every worker must make the same module.
                torch.default_generator.manual_seed(seed)
                if callable(module) and not isinstance(module, torch.nn.Module):
                    module = module(**_keywords(module, with_activations(stored), self.arguments or {}))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ConfigError(f"cannot make {self.model}: {cause}; check `arguments`") from error
        if not isinstance(module, torch.nn.Module):
            raise ConfigError(
                f"{self.model} gives {type(module).__name__}; name a torch.nn.Module, or a function that gives one"
            )
        try:
            if saved:
                module.load_state_dict(saved.state_for(module))
        except (RuntimeError, TypeError, AttributeError) as error:
            raise ConfigError(f"{weights} does not fit {self.model} ({cause_of(error)}); check `arguments`") from error
        return UserModule(self.model, module, stored, context)

    def with_features_of(self, model: UserModule) -> Self:
        """Take the features that an acorn module lists in its `hparams`, unless the config chooses its own."""
        if self.features is not None or not self.takes_batch(model) or not model.listed("node_features"):
            return self
        features = [str(name).removeprefix("hit_") for name in model.listed("node_features")]
        chosen = {"features": features, "scales": self.scales or model.listed("node_scales") or None}
        try:
            return type(self).model_validate({key: getattr(self, key) for key in self.model_fields_set} | chosen)
        except ValidationError as error:
            remedy = "give the stage `features` and `scales`"
            raise ConfigError(f"{self.model}: its node_features and node_scales do not fit; {remedy}") from error

    def takes_batch(self, model: OutsideModel) -> bool:
        """Whether the model is given one PyG `Data`, in place of tensors."""
        return isinstance(model, UserModule) and model.names_a_batch

    def _first_set(self, keys: tuple[str, ...]) -> str | None:
        """The first of these keys that is not at its default."""
        return next((key for key in keys if getattr(self, key) != type(self).model_fields[key].default), None)


def _keywords(make: Callable[..., Any], stored: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Lightning modules take their hyper-parameters as keywords or, like acorn's, as one dictionary."""
    try:
        parameters = inspect.signature(make).parameters
    except ValueError:  # A built-in class has no signature.
        return dict(arguments)
    named = {key: each for key, each in parameters.items() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    unfilled = [key for key, each in named.items() if each.default is each.empty and key not in {**stored, **arguments}]
    # With stored values, a single unfilled parameter of another name must be the dictionary too.
    whole = "hparams" if "hparams" in named else unfilled[0] if stored and list(named) == unfilled[:1] else None
    if whole is None or whole in stored:
        return {
            key: value for key, value in stored.items() if key in named or (takes_any and str(key)[0] != "_")
        } | dict(arguments)
    loose = {key: value for key, value in arguments.items() if key not in named}
    merged = _HyperParameters({**stored, **arguments.get(whole, {}), **loose})
    return {key: value for key, value in arguments.items() if key in named} | {whole: merged}


class _HyperParameters(dict[str, Any]):
    """As in Lightning, a value can be read as an item or as an attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]
