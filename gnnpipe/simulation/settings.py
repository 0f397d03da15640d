"""What a user can choose about simulated events."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

BEAM_SIGMA_Z = {"wide": 55.0, "narrow": 5.5}
# Where the choice is `mixed`: the share of events in the solenoid's field, and the share with the wide beam.
MIXED_SHARES = (0.7, 0.8)


@dataclass(frozen=True)
class Settings:
    """These settings and an event's number determine the event."""

    seed: int = 0
    particles: int = 8450
    field: Literal["mixed", "solenoid", "uniform"] = "mixed"
    beam: Literal["mixed", "wide", "narrow"] = "mixed"
    noise: float = 0.142
    inefficiency: float = 0.01
    secondaries: bool = True
    clean: float = 0.0

    def applied(self, number: int) -> Self:
        """The settings of one event: its field and beam are drawn, and so is whether it is one of the clean events."""
        solenoid, wide = self.random(number, "conditions").random(2) < MIXED_SHARES
        field = ("solenoid" if solenoid else "uniform") if self.field == "mixed" else self.field
        beam = ("wide" if wide else "narrow") if self.beam == "mixed" else self.beam
        if field == "uniform" and self.random(number, "clean").random() < self.clean:
            return replace(self, field=field, beam=beam, noise=0.0, inefficiency=0.0, secondaries=False)
        return replace(self, field=field, beam=beam)

    def random(self, number: int, purpose: str) -> np.random.Generator:
        """Each step has its own random numbers, so that changing its setting leaves the other steps as they were."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(*purpose.encode(), number)))
