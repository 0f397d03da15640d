"""What a network is trained on: its predictions, the loss and the optimisers, which a config may replace."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.models.outside.model import cause_of
from gnnpipe.stages.plugins import CodeName
from gnnpipe.stages.settings import DescentTraining

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class Prediction(NamedTuple):
    """For each pair of hits: its logit or distance, 1 if it is true and else 0, and its weight in the loss.

    An embedding leaves out `distant` false pairs, which are too far apart to matter.
    """

    values: torch.Tensor
    truth: torch.Tensor
    weight: torch.Tensor
    distant: int = 0


def edge_loss(logits: torch.Tensor, truth: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return binary_cross_entropy_with_logits(logits, truth, weight, reduction="sum") / weight.sum()


def chosen_loss(settings: DescentTraining, default: Loss) -> Loss:
    """Raises ConfigError. A user's loss sees only the labelled pairs, and their weights if it takes them."""
    if (name := settings.loss) is None:
        return default
    found, arguments = _callable(name), settings.loss_arguments or {}
    try:
        function, keywords = (found(**arguments), {}) if isinstance(found, type) else (found, arguments)
        signature = inspect.signature(getattr(function, "forward", function))
        third = list(signature.parameters.values())[2:3]
        takes_weight = any(
            each.name not in keywords
            and each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
            and (each.default is each.empty or each.name.startswith("weight"))
            for each in third
        )
        signature.bind(*range(2 + takes_weight), **keywords)
    except Exception as error:
        remedy = "it must take (values, truth) or (values, truth, weight), and any `loss_arguments`"
        raise ConfigError(f"cannot use the loss {name}: {cause_of(error)}; {remedy}") from error

    def loss(values: torch.Tensor, truth: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        try:
            result = function(*(each[weight > 0] for each in (values, truth, weight)[: 2 + takes_weight]), **keywords)
        except Exception as error:
            raise GnnpipeError(f"the loss {name} failed: {type(error).__name__}: {cause_of(error)}") from error
        if not isinstance(result, torch.Tensor) or result.numel() != 1:
            given = f"shape {list(result.shape)}" if isinstance(result, torch.Tensor) else type(result).__name__
            raise GnnpipeError(f"the loss {name} gave {given}; it must give a tensor with one number")
        return result.reshape(())

    return loss


def chosen_optimizers(network: torch.nn.Module, settings: DescentTraining) -> list[torch.optim.Optimizer]:
    """By default, Muon for the dense layers, where it needs far fewer steps than Adam, and Adam for the rest."""
    trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    if (choice := settings.optimizer) is not None:
        make, arguments = _callable(choice), {"lr": settings.learning_rate} | (settings.optimizer_arguments or {})
        try:
            optimizer = make(list(trainable.values()), **arguments)
        except Exception as error:
            raise ConfigError(f"cannot make {choice}: {cause_of(error)}; check `optimizer_arguments`") from error
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise ConfigError(f"{choice} gives {type(optimizer).__name__}; name a torch.optim.Optimizer")
        return [optimizer]
    dense: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for name, parameter in trainable.items():
        is_dense = parameter.ndim == 2 and not name.endswith(("bias", "kinks"))
        (dense if is_dense else others).append(parameter)
    rate = settings.learning_rate
    return [
        *([torch.optim.Muon(dense, rate, weight_decay=0.01, momentum=0.9)] if dense else []),
        *([torch.optim.Adam(others, rate, betas=(0.9, 0.98))] if others else []),
    ]


def check_objective(settings: DescentTraining) -> None:
    """Raise ConfigError now for a loss or an optimiser that cannot be made."""
    chosen_loss(settings, edge_loss)
    if settings.optimizer is not None:
        chosen_optimizers(torch.nn.ParameterList([torch.zeros(1, 1)]), settings)


def _callable(name: CodeName) -> Callable[..., Any]:
    if not callable(found := name.load()):
        raise ConfigError(f"{name} is a {type(found).__name__}; name a class or a function")
    return found
