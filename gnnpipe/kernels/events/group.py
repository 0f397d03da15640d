"""Several events in one graph. Their hits follow one another, and no edge or track joins two of them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from gnnpipe.tensor import Columns, ExecutionContext, Tensor, int32

EVENT_COLUMN = "event_in_group"
"""The hit column that holds each hit's place among the events. A graph of one event lacks it."""


@dataclass(frozen=True)
class Group:
    """`event` ([N] int32) says which event each hit is in, and `rows` which hits each event has."""

    event: Tensor
    rows: tuple[range, ...]

    @classmethod
    def of(cls, context: ExecutionContext, hits: Columns) -> Self:
        rows = tuple(range(*ends) for ends in pairwise(hits.event_starts))
        return cls(hits[EVENT_COLUMN] if len(rows) > 1 else context.zeros((hits.rows,), int32), rows)

    @classmethod
    def single(cls, context: ExecutionContext, hits: int) -> Self:
        return cls(context.zeros((hits,), int32), (range(hits),))

    def __len__(self) -> int:
        return len(self.rows)
