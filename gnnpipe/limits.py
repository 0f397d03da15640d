"""Bounds on what one event may ask for, so that a damaged or mistaken input is refused before memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gnnpipe.errors import MISFIT, EventError, MisfitError, note


@dataclass(frozen=True)
class Limits:
    """The keys of a config's `limits`."""

    max_hits: int = 50_000_000
    """The most hits that an event may have."""
    max_edges: int = 1_000_000_000
    """The most edges that a graph may have. `layer_graph` counts its candidate pairs, before the gate."""
    max_file_bytes: int = 8_000_000_000
    """The largest size of an input file, or of what is read of it, once it is decompressed."""
    max_combinations: int | None = None
    """The most pairs or triplets of hits that one search may try. By default, see `most_combinations`."""
    max_misfit: float = 0.5
    """The largest share of an event's hits that may not fit the model. With 1, no event fails for that."""


_DEFAULTS = Limits()
_current: ContextVar[Limits] = ContextVar("limits", default=_DEFAULTS)


def current_limits() -> Limits:
    return _current.get()


@contextmanager
def applying_limits(limits: Limits) -> Iterator[None]:
    """Apply the limits to the calling thread."""
    token = _current.set(limits)
    try:
        yield
    finally:
        _current.reset(token)


def check_hits(count: int, where: object) -> None:
    _check(count, "max_hits", f"{where} has {count:,} hits")


def check_edges(count: int, where: object = "the graph") -> None:
    """Call it with the count, before the edges are allocated."""
    _check(count, "max_edges", f"{where} would have {count:,} edges")


def check_file_bytes(count: int, where: object) -> None:
    """`count` is the decompressed size, or as much of it as has been seen."""
    _check(count, "max_file_bytes", f"{where} unpacks to {count:,} bytes or more")


def most_combinations(hits: int) -> int:
    """No fixed default would do: a usual event squeezed into a wedge takes as long as one of ten times the pile-up."""
    return current_limits().max_combinations or min(max(hits * hits // 2, 10**10), 10**12)


def check_combinations(count: float, hits: int, what: str) -> None:
    """Call it with an estimate, before a search tries so many pairs or triplets among an event's `hits`."""
    if count > (limit := most_combinations(hits)):
        default = "" if current_limits().max_combinations else f" (the default for {hits:,} hits)"
        raise EventError(
            f"the hits are so dense that about {count:.2g} {what} would have to be tried, past "
            f"limits.max_combinations = {limit:.2g}{default}; check their positions, or raise that in the config"
        )


def check_fit(key: str, count: int, share: float, finding: str, event: int | None = None) -> None:
    """Warn of `count` hits that are not where a model expects them, or fail if `share` of the event does not fit."""
    if share > current_limits().max_misfit:
        raise MisfitError(f"{MISFIT}: {finding}. To run it all the same, use --set limits.max_misfit=1")
    note(key, count, finding, event)


def _check(count: int, key: str, finding: str) -> None:
    if count > (limit := getattr(current_limits(), key)):
        raise EventError(f"{finding}, past limits.{key} = {limit:,}; raise that in the config if this is meant")
