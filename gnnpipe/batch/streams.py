"""Keep several events in flight, each on its own host thread and execution context."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeAlias, TypeVar

from gnnpipe.pipeline.memory import economize, free_caches
from gnnpipe.tensor import ExecutionContext

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class RetryAlone:
    """An attempt ran out of memory. This is returned, not raised, because a traceback would keep its tensors alive."""


Attempt: TypeAlias = Callable[[Item, ExecutionContext, bool], Outcome | RetryAlone]


def in_streams(
    items: Sequence[Item], attempt: Attempt[Item, Outcome], new_context: Callable[[], ExecutionContext], streams: int
) -> Iterator[Outcome]:
    """Yield the outcome of `attempt(item, context, is_last_try)` for each item, as they finish."""
    waiting = deque(items)
    while waiting:
        for item in (yield from _until_out_of_memory(waiting, attempt, [new_context() for _ in range(streams)])):
            free_caches()  # Nothing is in flight now, and the streams' scratch memory has gone with their contexts.
            # Smaller batches are the last resort, since matrix products of other sizes may round differently.
            if isinstance(outcome := attempt(item, context := new_context(), False), RetryAlone):
                economize(context)
                outcome = attempt(item, context, True)
            assert not isinstance(outcome, RetryAlone)
            del context
            yield outcome


def _until_out_of_memory(
    waiting: deque[Item], attempt: Attempt[Item, Outcome], idle: list[ExecutionContext]
) -> Generator[Outcome, None, list[Item]]:
    """Start no further item once one has run out of memory, and return those that have."""
    while waiting and len(idle) == 1:  # One stream runs on the calling thread, where Ctrl-C reaches the event itself.
        if isinstance(outcome := attempt(item := waiting.popleft(), idle[0], False), RetryAlone):
            return [item]
        yield outcome
    crowded_out: list[Item] = []
    in_flight: dict[Future[Outcome | RetryAlone], tuple[Item, ExecutionContext]] = {}
    with ThreadPoolExecutor(len(idle), thread_name_prefix="gnnpipe-stream") as pool:
        while in_flight or (waiting and not crowded_out):
            while idle and waiting and not crowded_out:
                item, context = waiting.popleft(), idle.pop()
                in_flight[pool.submit(attempt, item, context, False)] = item, context
            for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                item, context = in_flight.pop(future)
                idle.append(context)
                if isinstance(outcome := future.result(), RetryAlone):
                    crowded_out.append(item)
                else:
                    yield outcome
    return crowded_out
