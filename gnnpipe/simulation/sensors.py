"""The kinds of sensor in the detector, as measured on TrackML's clusters."""

from dataclasses import dataclass

import numpy as np

from gnnpipe.event import Array


@dataclass(frozen=True)
class Sensor:
    """The sensors of some volumes. Lengths are in mm.

    Attributes:
        kink: The width of the scattering angle in a layer of these, times beta p, in rad GeV.
        depleted: The share of the thickness that yields charge. TrackML's barrels use only half of theirs.
        drift: The tangent of the Lorentz angle, by which charge moves along u.
        analogue: Whether a cell reports its charge, or only that it fired.
    """

    volumes: tuple[int, ...]
    pitch: tuple[float, float]
    thickness: float
    kink: float
    depleted: float = 1.0
    drift: float = 0.0
    analogue: bool = False


SENSORS = (
    Sensor((7, 9), pitch=(0.05, 0.05625), thickness=0.3, kink=1.6e-3, analogue=True),
    Sensor((8,), pitch=(0.05, 0.05625), thickness=0.3, kink=1.43e-3, depleted=0.5, drift=0.12, analogue=True),
    Sensor((12, 14), pitch=(0.08, 1.2), thickness=0.5, kink=2.4e-3),
    Sensor((13,), pitch=(0.08, 1.2), thickness=0.5, kink=1.9e-3, depleted=0.5, drift=0.12),
    Sensor((16, 18), pitch=(0.12, 10.4), thickness=0.7, kink=2.4e-3),
    Sensor((17,), pitch=(0.12, 10.8), thickness=0.7, kink=2.2e-3, depleted=0.5, drift=0.08),
)


def sensor_values(volume_id: Array, name: str) -> Array:
    """Look up one attribute of `Sensor` for each volume number."""
    kind = np.argmax([np.isin(volume_id, sensor.volumes) for sensor in SENSORS], axis=0)
    return np.asarray(np.array([getattr(sensor, name) for sensor in SENSORS])[kind])
