from pydantic import Field

from gnnpipe.stages.base import Settings


class ParticleChoice(Settings):
    """The `train:` keys that say whose edges a graph is meant to hold."""

    min_pt: float = Field(default=0.0, ge=0)
    """It learns the edges of the particles above this pT, in GeV."""
    max_production_radius: float = Field(default=2.0, gt=0)
    """It learns the edges of the particles that start this close to the beam line, in mm."""
