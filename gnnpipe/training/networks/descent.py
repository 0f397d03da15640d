"""Gradient descent, in one process or several. It can be resumed from a checkpoint, with bit-identical results."""

import copy
import math
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch

from gnnpipe.errors import GnnpipeError
from gnnpipe.event import Array
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages.settings import DescentTraining
from gnnpipe.training.history import PURITY_EFFICIENCY, HeldOut
from gnnpipe.training.job import Job
from gnnpipe.training.networks.batches import Batch, Batches, evaluations
from gnnpipe.training.networks.objective import Loss, Prediction, chosen_loss, chosen_optimizers, edge_loss

CHECKPOINT_SECONDS = 20.0
_WARM_UP, _COOL_DOWN = 0.02, 0.6  # Shares of the steps.


@dataclass(frozen=True)
class Descent(Generic[Batch]):
    """One network's training.

    Attributes:
        predict: Runs the network on a batch.
        name: What messages call the network.
        gives_distances: Its predictions are distances, which are low for true edges, and not logits.
    """

    network: torch.nn.Module
    batches: Batches[Batch]
    predict: Callable[[Batch], Prediction]
    settings: DescentTraining
    job: Job
    name: str = "the network"
    default_loss: Loss = edge_loss
    gives_distances: bool = False

    def run(self) -> None:
        """Train the network. In the team's leader, it ends with the weights that `settings.keep` asks for."""
        job, steps = self.job, self.settings.steps(len(self.batches.training), self.job.batches_per_step)
        loss_of, optimizers = (
            chosen_loss(self.settings, self.default_loss),
            chosen_optimizers(self.network, self.settings),
        )
        peaks = [[group["lr"] for group in optimizer.param_groups] for optimizer in optimizers]
        order, judged_at = self._order(steps), set(np.linspace(0, steps, evaluations(steps) + 1).round().tolist())
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        job.team.copy_from_leader(self.network)
        first, best = self._resumed(optimizers, steps)

        saved, recent = time.monotonic(), math.nan
        recording = job.history.recording(first) if job.history and job.team.leads else nullcontext()
        with recording as record, self._training():
            for step in range(first + 1, steps + 1):
                loss = self._gradient(step, order[step - 1], loss_of, parameters)
                share = min(1, step / (_WARM_UP * steps), (1 - (step - 1) / steps) / _COOL_DOWN)
                for optimizer, rates in zip(optimizers, peaks, strict=True):
                    for group, rate in zip(optimizer.param_groups, rates, strict=True):
                        group["lr"] = share * rate
                    optimizer.step()
                if not job.team.leads:
                    continue

                figures = self._judged(loss_of) if step in judged_at else None
                if figures and (not best or self.settings.keep == "last" or figures[0] <= best["figures"][0]):
                    best = {"step": step, "figures": list(figures), "weights": copy.deepcopy(self.network.state_dict())}
                if record:
                    record(step, loss, figures)
                if step == steps or time.monotonic() - saved >= CHECKPOINT_SECONDS:
                    states = [self.network.state_dict(), *(optimizer.state_dict() for optimizer in optimizers)]
                    with atomic_file(job.checkpoint) as temporary:
                        torch.save([step, *states, best], temporary)
                    saved = time.monotonic()
                recent = loss if step == first + 1 else 0.98 * recent + 0.02 * loss
                job.reporter.advance(f"{job.label}: loss {recent:.4f}", step, steps)
        if best:
            self.network.load_state_dict(best["weights"])
            job.reporter.say(f"{job.label}: keeping step {best['step']} of {steps}: {_text(HeldOut(*best['figures']))}")

    def _order(self, steps: int) -> Array:
        """[steps, batches per step]: the batches that each step takes. Every epoch has an order of its own."""
        random, count = np.random.default_rng(self.job.seed), len(self.batches.training)
        needed = steps * self.job.batches_per_step
        epochs = [random.permutation(count) for _ in range(math.ceil(needed / count))]
        return np.concatenate(epochs)[:needed].reshape(steps, -1)

    def _gradient(self, step: int, chosen: Array, loss_of: Loss, parameters: list[torch.nn.Parameter]) -> float:
        """Set the clipped gradient of the mean loss over the step's batches, and return that loss."""
        team = self.job.team
        self.network.zero_grad()
        total = parameters[0].new_zeros((), dtype=torch.float32)
        for place in range(team.rank, len(chosen), team.size):
            self._seed((self.job.seed << 32) + step * len(chosen) + place)
            loss = loss_of(*self.predict(self.batches.training[int(chosen[place])])[:3]) / len(chosen)
            if not loss.requires_grad:
                raise self._without_gradient()
            try:
                loss.backward()
            except RuntimeError as error:
                raise GnnpipeError(f"the backward pass of {self.name} failed: {error}") from error
            total += loss.detach()
        total = team.sum_gradients(parameters, total)
        value, norm = total.item(), torch.nn.utils.clip_grad_norm_(parameters, 1.0).item()
        if not math.isfinite(value + norm):
            what = "gradient" if math.isfinite(value) else "loss"
            remedy = "lower train.learning_rate" if step > 1 else "check its inputs' scales, and any division or root"
            raise GnnpipeError(f"the {what} is not finite at step {step} of {self._names}; {remedy}")
        if step == 1 and norm == 0 and value != 0:
            raise self._without_gradient()
        return value

    @torch.no_grad()
    def _judged(self, loss_of: Loss) -> HeldOut | None:
        if not self.batches.held_out:
            return None
        self.network.eval()
        losses, true, false, distant = [], [], [], 0
        for prediction in map(self.predict, self.batches.held_out):
            values, truth, weight = prediction[:3]
            losses.append(loss_of(values, truth, weight).item())
            scores = -values if self.gives_distances else values
            true.append(scores[(weight > 0) & (truth > 0)].cpu().numpy())
            false.append(scores[(weight > 0) & (truth == 0)].cpu().numpy())
            distant += prediction.distant
        self.network.train()
        if not np.isfinite(losses).all():
            raise GnnpipeError(f"the held-out loss is not finite for {self._names}; lower train.learning_rate")
        return HeldOut.of(float(np.mean(losses)), np.concatenate(true), np.concatenate(false), distant)

    def _resumed(self, optimizers: list[torch.optim.Optimizer], steps: int) -> tuple[int, dict[str, Any]]:
        """Load any checkpoint. Return its step, and the best weights so far, which the first release did not store."""
        job = self.job
        parts: list[torch.nn.Module | torch.optim.Optimizer] = [self.network, *optimizers]
        if not job.team.from_leader(job.checkpoint.exists):
            return 0, {}
        try:
            first, *states = torch.load(job.checkpoint, map_location=job.context.device.torch, weights_only=True)
            for part, state in zip(parts, states[: len(parts)], strict=True):
                part.load_state_dict(state)
        except (RuntimeError, ValueError, EOFError, pickle.UnpicklingError) as error:
            raise GnnpipeError(
                f"{job.checkpoint} is damaged, or does not fit {self.name}; delete it to train this stage afresh"
            ) from error
        job.reporter.say(f"{job.label}: resuming at step {first} of {steps}")
        return first, states[-1] if len(states) > len(parts) else {}

    @contextmanager
    def _training(self) -> Iterator[None]:
        self.network.train()
        with torch.random.fork_rng(devices=[]):
            yield
        self.network.eval()

    def _seed(self, seed: int) -> None:
        """Dropout must depend only on the step, so that neither a resume nor the number of processes changes it."""
        torch.default_generator.manual_seed(seed % 2**63)
        if self.job.context.device.is_cuda:
            torch.cuda.manual_seed(seed % 2**63)

    @property
    def _names(self) -> str:
        return self.name + (f" with the loss {self.settings.loss}" if self.settings.loss else "")

    def _without_gradient(self) -> GnnpipeError:
        return GnnpipeError(
            f"{self._names} gives no gradient: its output does not depend on its parameters; "
            "look for detach(), no_grad(), or a step through NumPy"
        )


def _text(figures: HeldOut) -> str:
    names = ("held-out loss", "AUC", f"purity at {PURITY_EFFICIENCY:.0%} efficiency")
    return ", ".join(f"{name} {value:.4f}" for name, value in zip(names, figures, strict=True) if value is not None)
