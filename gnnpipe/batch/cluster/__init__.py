"""Running on many processes and machines."""

from collections.abc import Collection, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from gnnpipe.batch.cluster.request import Request


class BatchSystem(Protocol):
    """What the module of each `cluster.type` provides. `SUBMIT` is the program that sends a job."""

    SUBMIT: str

    def preview(self, request: "Request", tasks: list[int]) -> str:
        """The text that would be sent for these tasks."""

    def send(self, request: "Request", tasks: list[int]) -> Iterator[tuple[str, int]]:
        """Yield each accepted job's id, and what must be added to its task numbers to give `tasks`."""

    def queued(self, jobs: Collection[str]) -> dict[str, set[int]]:
        """The jobs among these that wait or run, with the numbers of their tasks that do."""

    def cancel_commands(self, jobs: Collection[str]) -> list[list[str]]:
        """The commands that cancel these jobs."""


def batch_system(name: str) -> BatchSystem:
    return cast(BatchSystem, import_module(f"{__name__}.{name}"))
