"""Rates with binomial errors, alone and in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from gnnpipe.evaluation.json_form import Inline
from gnnpipe.event import Array


def ratio(part: float, whole: float) -> float | None:
    return round(float(part / whole), 6) if whole else None


def rate_digits(value: float) -> int:
    """Return how many decimals to print: four, or as many as it takes to tell the value from 0 and from 1."""
    gap = min(abs(value), abs(1 - value))
    return max(4, -math.floor(math.log10(gap) + 1e-6)) if gap else 4


@dataclass(frozen=True)
class Rate:
    """`passed` out of `total`. For a mean of fractions, `passed` is their sum and a float, and there is no error."""

    passed: float = 0
    total: int = 0

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values.sum().item(), len(values))

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.passed + other.passed, self.total + other.total)

    @property
    def value(self) -> float | None:
        return ratio(self.passed, self.total)

    @property
    def error(self) -> float | None:
        return ratio(math.sqrt(self._variance), self.total)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 68% interval, which stays meaningful at rates of 0 and 1."""
        half_width = math.sqrt(self._variance + 0.25)
        low, high = (round((self.passed + 0.5 + sign * half_width) / (self.total + 1), 6) for sign in (-1, 1))
        return (low, high) if self.total else None

    @property
    def spread(self) -> float:
        """The error or, at a rate of 0 or 1 where that vanishes, the length of Wilson's interval."""
        return math.sqrt(self._variance) / self.total if self._variance else 1 / (self.total + 1)

    @property
    def _variance(self) -> float:
        return self.passed * (self.total - self.passed) / max(self.total, 1)

    def json_keys(self) -> dict[str, object]:
        return {"rate": self.value, "error": self.error, "interval": self.interval}


@dataclass(frozen=True)
class Bin:
    """A bin includes its lower edge. An open end is None."""

    low: float | None
    high: float | None
    rate: Inline[Rate]


def binned(passed: Array, values: Array, edges: Sequence[float]) -> list[Bin]:
    """A value of NaN falls into no bin."""
    index = np.where(np.isnan(values), -1, np.digitize(values, edges[1:-1]))
    limits = pairwise(edge if math.isfinite(edge) else None for edge in edges)
    return [Bin(low, high, Rate.of(passed[index == at])) for at, (low, high) in enumerate(limits)]
