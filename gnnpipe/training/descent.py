"""Gradient descent that can be resumed from a checkpoint, with bit-identical results."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from gnnpipe.errors import GnnpipeError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages.settings import DescentTraining
from gnnpipe.training.job import Job

CHECKPOINT_SECONDS = 20.0
_WARM_UP, _COOL_DOWN = 0.02, 0.6  # Shares of the steps.


def edge_loss(logits: torch.Tensor, pure: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return binary_cross_entropy_with_logits(logits, pure, weight, reduction="sum") / weight.sum()


def batch_order(batches: int, settings: DescentTraining, random: np.random.Generator) -> Array:
    """The batch that each step takes. Every epoch has an order of its own."""
    steps = min(math.ceil(settings.epochs * batches), settings.max_steps)
    return np.concatenate([random.permutation(batches) for _ in range(math.ceil(steps / batches))])[:steps]


def minimise(
    network: torch.nn.Module, loss_at: Callable[[int], torch.Tensor], steps: int, learning_rate: float, job: Job
) -> None:
    """`loss_at(step)` must depend on nothing but the step and the weights, so that a checkpoint can be resumed."""
    optimizers = _optimizers(network)
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimizers]

    first = 0
    if job.checkpoint.exists():
        first, *states = torch.load(job.checkpoint, map_location=job.context.device.torch, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
        job.reporter.say(f"{job.label}: resuming at step {first} of {steps}")

    saved, recent = time.monotonic(), math.nan
    for step in range(first, steps):
        loss = loss_at(step)
        network.zero_grad()
        loss.backward()
        if not (loss + torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)).isfinite():
            raise GnnpipeError(f"{job.label}: the loss is not finite at step {step}; lower train.learning_rate")
        rate = learning_rate * min(1, (step + 1) / (_WARM_UP * steps), (1 - step / steps) / _COOL_DOWN)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

        recent = loss.item() if step == first else 0.98 * recent + 0.02 * loss.item()
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            with atomic_file(job.checkpoint) as temporary:
                torch.save([step + 1, *(part.state_dict() for part in parts)], temporary)
            saved = time.monotonic()
        job.reporter.advance(f"{job.label}: loss {recent:.4f}", step + 1, steps)


def _optimizers(network: torch.nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the dense layers, where it needs far fewer steps than Adam; Adam for the rest."""
    dense: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for name, parameter in network.named_parameters():
        is_dense = parameter.ndim == 2 and not name.endswith(("bias", "kinks"))
        (dense if is_dense else others).append(parameter)
    return [torch.optim.Muon(dense, weight_decay=0.01, momentum=0.9), torch.optim.Adam(others, betas=(0.9, 0.98))]
