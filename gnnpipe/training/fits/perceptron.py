"""Train the small network that `kernels.fit.mlp` evaluates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from gnnpipe.errors import GnnpipeError
from gnnpipe.event import Array
from gnnpipe.kernels.fit.mlp import HIDDEN, weight_rows
from gnnpipe.training.warm_start import RATE_SHARE

_BATCH = 1024
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.02
_FARTHEST = 1e3


@dataclass(frozen=True)
class Cases:
    """Training cases: the `inputs` [rows,width], and each row's bool label and weight in the loss."""

    inputs: Array
    labels: Array
    weights: Array


def fit_perceptron(parts: list[Cases], steps: int, seed: int, label: str, start: Array | None = None) -> Array:
    """Return the weights, with the inputs' scaling folded in. With no cases, they are `start` or give a logit of 1."""
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    inputs, labels, weights = (torch.from_numpy(np.concatenate(column, dtype=np.float32)) for column in columns)
    usable = (inputs.abs() < _FARTHEST).all(dim=1) & (weights > 0)
    inputs, labels, weights = inputs[usable], labels[usable], weights[usable] / weights[usable].mean()
    if not len(inputs):
        if start is not None:
            return start
        table = np.zeros((weight_rows(inputs.shape[1]), HIDDEN), np.float32)
        table[-1] = 1
        return table
    mean, spread = inputs.mean(dim=0), inputs.std(dim=0, correction=0)
    scale = torch.where(spread > 1e-3, 1 / spread.clamp(min=0.1), 0)  # An input that never varied must not matter.
    inputs = (inputs - mean) * scale

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        first, second, last = nn.Linear(inputs.shape[1], HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, 1)
        network = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)
        rate = _LEARNING_RATE if start is None else RATE_SHARE * _LEARNING_RATE
        if start is not None:
            _unfold(torch.tensor(start), mean, scale, first, second, last)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1 - step / steps)
            rows = torch.randint(len(inputs), (_BATCH,))
            loss = nn.functional.binary_cross_entropy_with_logits(
                network(inputs[rows])[:, 0], labels[rows], weights[rows]
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        scaled = first.weight * scale
        hidden = scaled.T, first.bias - scaled @ mean, second.weight.T, second.bias
        table = torch.vstack([*hidden, last.weight, last.bias.expand(HIDDEN)]).numpy()
    if not np.isfinite(table).all():
        raise GnnpipeError(f"{label}: the loss is no longer finite; check the events' positions and truth")
    return table


@torch.no_grad()
def _unfold(table: torch.Tensor, mean: torch.Tensor, scale: torch.Tensor, *layers: nn.Linear) -> None:
    """Set the layers so that they give on scaled inputs what the table gives on plain ones."""
    first, first_bias, second, second_bias, last, last_bias = table.split([len(mean), 1, HIDDEN, 1, 1, 1])
    weights = torch.where(scale > 0, first.T / scale, 0), second.T, last
    biases = first_bias[0] + mean @ first, second_bias[0], last_bias[0, :1]
    for layer, weight, bias in zip(layers, weights, biases, strict=True):
        layer.weight.copy_(weight)
        layer.bias.copy_(bias)
