"""The processes that share one training, on torch.distributed. A single process is a team of one.

Every process runs the whole training, and takes its share of the events and of each step's batches. The leader alone
writes the results. All of them must see the training's folder.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import torch
from torch import distributed
from torch.distributed import FileStore  # type: ignore[attr-defined]

from gnnpipe.errors import GnnpipeError
from gnnpipe.tensor import ExecutionContext

Item = TypeVar("Item")
Result = TypeVar("Result")

_MEETING_FILE = "GNNPIPE_TEAM_FILE"  # Set for the processes that `--workers` starts.
_PATIENCE = timedelta(days=1)  # The others wait while the leader fits a stage by itself.
_LOST = "another process of this training has stopped, or was killed; the same command resumes the training"


@dataclass(frozen=True)
class Team:
    """`local_rank` and `local_size` count the processes on this machine. The leader starts the others by `command`."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    command: Sequence[str] = ()

    @classmethod
    def of(cls, workers: int | None, command: Sequence[str]) -> Self:
        """The team that torchrun or a leader has put this process in, or else a new one of `workers` processes."""
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls(size=workers or 1, local_size=workers or 1, command=command)
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return cls(rank, size, int(os.environ.get("LOCAL_RANK", rank)), int(os.environ.get("LOCAL_WORLD_SIZE", size)))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, context: ExecutionContext) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        with ExitStack() as stack:
            store = None
            if self.command:
                store = self._start_others(stack)
            elif _MEETING_FILE in os.environ:
                threading.Thread(target=_end_with_the_leader, daemon=True).start()
                store = FileStore(os.environ[_MEETING_FILE], -1)
                store.add("ready", 1)
            if store is not None and sys.platform == "linux":
                os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # One machine's team opens no port to the network.
            backend = "cpu:gloo,cuda:nccl" if context.device.is_cuda else "gloo"
            distributed.init_process_group(
                backend, store=store, rank=self.rank, world_size=self.size, timeout=_PATIENCE
            )
            stack.callback(distributed.destroy_process_group)
            yield
            self.gather(None)

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Do the work in the leader, and give every process its result."""
        result: Result = self.gather(work() if self.leads else None)[0]
        return result

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], done: Callable[[int], None]) -> list[Result]:
        """Share out the items, and give every process all the results, in order. `done` is told how far it has come."""
        own = []
        for index in range(self.rank, len(items), self.size):
            own.append(work(items[index]))
            done(min(index + self.size, len(items)))
        shares = self.gather(own)
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def gather(self, value: object) -> list[Any]:
        """Every process's value, by rank. It waits for them all."""
        values = [value] * self.size
        if self.size > 1:
            with self._talking():
                distributed.all_gather_object(values, value)
        return values

    def sum_gradients(self, parameters: Sequence[torch.Tensor], loss: torch.Tensor) -> torch.Tensor:
        """Add up the gradients in place, and return the total loss. A parameter that no process used keeps none."""
        if self.size == 1:
            return loss
        used = loss.new_tensor([each.grad is not None for each in parameters])
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        parts = [loss, used, *gradients]
        flat = torch.cat([part.flatten() for part in parts])
        with self._talking():
            distributed.all_reduce(flat)
        loss, used, *sums = flat.split([part.numel() for part in parts])
        for parameter, total, is_used in zip(parameters, sums, used.tolist(), strict=True):
            parameter.grad = total.view_as(parameter).to(parameter.dtype) if is_used else None
        return loss[0]

    def copy_from_leader(self, module: torch.nn.Module) -> None:
        """Give every process the leader's weights, in case the module drew them from an unseeded generator."""
        for tensor in (*module.parameters(), *module.buffers()) if self.size > 1 else ():
            with self._talking():
                distributed.broadcast(tensor.data, 0)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not self.leads:
                raise SystemExit(1) from error  # The process that stopped, or the leader, says why.
            raise GnnpipeError(_LOST) from error

    def _start_others(self, stack: ExitStack) -> FileStore:
        file = str(Path(stack.enter_context(TemporaryDirectory(prefix="gnnpipe-"))) / "meeting")
        store, others = FileStore(file, -1), []
        for rank in range(1, self.size):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": self.size, "LOCAL_WORLD_SIZE": self.size}
            environment = os.environ | {key: str(value) for key, value in place.items()} | {_MEETING_FILE: file}
            # In a session of its own, so that Ctrl-C reaches only the leader. Leaving the stack closes its stdin.
            process = subprocess.Popen(self.command, env=environment, stdin=subprocess.PIPE, start_new_session=True)
            others.append(stack.enter_context(process))
        while store.add("ready", 0) < len(others):
            if any(process.poll() is not None for process in others):
                raise GnnpipeError(_LOST)
            time.sleep(0.05)
        return store


def _end_with_the_leader() -> None:
    """The leader holds the other end of stdin, which therefore closes even if the leader is killed."""
    os.read(0, 1)
    os._exit(1)
