"""Count what one graph asks of its device, and time what the host does meanwhile."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from time import perf_counter
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gnnpipe.batch.worker import events_a_graph
from gnnpipe.config import Config
from gnnpipe.io.readers.find import Source
from gnnpipe.limits import applying_limits
from gnnpipe.pipeline import Pipeline

_ONLY_ALLOCATING = ("empty", "empty_like", "new_empty", "from_numpy")


class TorchCalls(TorchFunctionMode):
    """Counts this thread's calls of torch that write a tensor. Each launches at least one kernel or copy."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), func.__name__
        is_in_place = (
            name == "__setitem__" or (name.endswith("_") and not name.endswith("__")) or "out" in (kwargs or ())
        )
        self.count += is_in_place or (name not in _ONLY_ALLOCATING and not _storages(result) <= _storages(args))
        return result


def _storages(values: Any) -> set[int]:
    values = values if isinstance(values, tuple | list) else (values,)
    return {each.untyped_storage().data_ptr() for each in values if isinstance(each, torch.Tensor)} - {0}


def measure_usage(config: Config, sources: Sequence[Source]) -> dict[str, Any]:
    """The figures for one graph of the first events: as many as a run would put together."""
    pipeline = Pipeline(config)
    context = pipeline.context
    with applying_limits(config.limits.bounds()):
        first = pipeline.receive(sources[0].read(), sources[0].name)
        events = events_a_graph(first.hits, config.group, context.room)
        others = [pipeline.receive(source.read(), source.name) for source in sources[1:events]]
    arrivals = list(islice(cycle([first, *others]), events))
    pipeline.process_group(arrivals)  # This loads the kernels, and whatever else is done only once.
    before, began = replace(context.usage), perf_counter()
    pipeline.process_group(arrivals)
    seconds, after = perf_counter() - began, replace(context.usage)
    with TorchCalls() as calls:
        pipeline.process_group(arrivals)
    return {
        "events_per_graph": events,
        "launches": after.launches - before.launches + calls.count,
        "torch_calls": calls.count,
        "waits": after.waits - before.waits,
        "host_seconds_per_event": (seconds - after.device_seconds + before.device_seconds) / events,
    }
