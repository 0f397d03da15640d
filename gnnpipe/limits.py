"""Bounds on what one event may ask for, so that a damaged or mistaken input is refused before memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gnnpipe.errors import EventError


@dataclass(frozen=True)
class Limits:
    """The keys of a config's `limits`."""

    max_hits: int = 50_000_000
    """The most hits that an event may have."""
    max_edges: int = 1_000_000_000
    """The most edges that a graph may have. `layer_graph` counts its candidate pairs, before the gate."""
    max_file_bytes: int = 8_000_000_000
    """The largest size of an input file, or of what is read of it, once it is decompressed."""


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


def _check(count: int, key: str, finding: str) -> None:
    if count > (limit := getattr(current_limits(), key)):
        raise EventError(f"{finding}, past limits.{key} = {limit:,}; raise that in the config if this is meant")
