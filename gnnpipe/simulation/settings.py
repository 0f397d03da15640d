"""What a user can choose about simulated events."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

BEAM_SIGMA_Z = {"wide": 55.0, "narrow": 5.5}
# Where the choice is `mixed`: the share of events in the solenoid's field, and the share with the wide beam.
MIXED_SHARES = (0.7, 0.8)


@dataclass(frozen=True)
class Settings:
    """These settings and an event's number determine an event in TrackML's detector."""

    detector: ClassVar[str] = "trackml"

    seed: int = 0
    particles: int = 8450
    field: Literal["mixed", "solenoid", "uniform"] = "mixed"
    beam: Literal["mixed", "wide", "narrow"] = "mixed"
    noise: float = 0.142
    inefficiency: float = 0.01
    secondaries: bool = True
    clean: float = 0.0
    displaced: int = 0
    jets: int = 0
    wedge: float = 1.0

    def applied(self, number: int) -> Self:
        """The settings of one event: its field and beam are drawn, and so is whether it is one of the clean events."""
        solenoid, wide = random_stream(self.seed, number, "conditions").random(2) < MIXED_SHARES
        field = ("solenoid" if solenoid else "uniform") if self.field == "mixed" else self.field
        beam = ("wide" if wide else "narrow") if self.beam == "mixed" else self.beam
        if field == "uniform" and random_stream(self.seed, number, "clean").random() < self.clean:
            return replace(self, field=field, beam=beam, noise=0.0, inefficiency=0.0, secondaries=False)
        return replace(self, field=field, beam=beam)


@dataclass(frozen=True)
class TelescopeSettings:
    """These settings and an event's number determine an event in a telescope. Units are mm and tesla."""

    detector: ClassVar[str] = "telescope"

    seed: int = 0
    particles: int = 200
    planes: int = 8
    spacing: float = 100.0
    axis: Literal["x", "y", "z"] = "z"
    dipole: float = 0.0
    resolution: float = 0.01
    thickness: float = 0.08
    noise: float = 0.1
    inefficiency: float = 0.02


def random_stream(seed: int, number: int, step: str) -> np.random.Generator:
    """Each step has its own random numbers, so that changing its setting leaves the other steps as they were."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*step.encode(), number)))
