"""All the use of ACTS: TrackML's geometry, the fields, and Fatras, which carries particles through them.

The field of a thin solenoid of finite length, which weakens towards its ends as TrackML's does.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gnnpipe.detector import Geometry
from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.event import Array, event_name
from gnnpipe.simulation.particles import mass_of
from gnnpipe.simulation.sensors import sensor_values
from gnnpipe.truth import Particles

# In mm, fitted to the curvature along TrackML's tracks above 1 GeV.
RADIUS = 1600.0
HALF_LENGTH = 2690.0


def solenoid_field(r: Array, z: Array) -> tuple[Array, Array]:
    """Br and Bz inside the coil, over Bz at the centre: Biot and Savart's law, integrated along z by hand."""
    cosine = np.cos((np.arange(128) + 0.5) * np.pi / 128)
    r, z = r[..., None], z[..., None]
    across_squared = RADIUS**2 + r**2 - 2 * RADIUS * r * cosine
    to_front, to_back = (np.sqrt(across_squared + (z - end) ** 2) for end in (HALF_LENGTH, -HALF_LENGTH))
    radial = cosine * (1 / to_front - 1 / to_back)
    axial = (RADIUS - r * cosine) / across_squared * ((z + HALF_LENGTH) / to_back - (z - HALF_LENGTH) / to_front)
    centre = 2 * HALF_LENGTH / (RADIUS * np.hypot(RADIUS, HALF_LENGTH))
    return radial.mean(axis=-1) / centre, axial.mean(axis=-1) / centre


CENTRAL_FIELD_TESLA = 2.0
GEV_PER_TESLA_MM = 0.299792e-3
# A particle that has slowed to this momentum, in GeV, stops.
MIN_MOMENTUM = 0.1
# A particle's row is split over two fields of its ACTS barcode, to fit their widths.
BARCODE_BASE = 50_000


@dataclass(frozen=True)
class Crossings:
    """Where particles (by row) met modules (by row), sorted by particle and then in the order of flight."""

    particle: Array
    module: Array
    position: Array
    direction: Array

    def select(self, rows: Array) -> "Crossings":
        return Crossings(self.particle[rows], self.module[rows], self.position[rows], self.direction[rows])


def _import_acts() -> Any:
    try:
        import acts
        import acts.examples
    except ImportError as error:
        raise ConfigError(
            f"Simulation needs ACTS, which cannot be imported ({error}); {install_remedy('simulation')}"
        ) from error
    return acts


def _read_columns(path: Path) -> dict[str, Array]:
    options = pyarrow.csv.ConvertOptions(column_types={"geometry_id": pa.uint64()})
    table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False), convert_options=options)
    return {name: table[name].to_numpy() for name in table.column_names}


def _stacked(columns: dict[str, Array], *names: str) -> Array:
    return np.column_stack([columns[name] for name in names]).astype(np.float64)


class Detector:
    """ACTS's generic detector, which is TrackML's. Raises ConfigError if ACTS is not installed."""

    def __init__(self) -> None:
        self._acts = acts = _import_acts()
        self._quiet = acts.logging.FATAL
        self._detector = acts.examples.GenericDetector(logLevel=self._quiet)  # It owns what the geometry points to.
        self._tracking_geometry = self._detector.trackingGeometry()
        self._geometry_ids, self.geometry = self._read_modules()

        self._fields = {
            "uniform": acts.ConstantBField(acts.Vector3(0, 0, CENTRAL_FIELD_TESLA * acts.UnitConstants.T)),
            "solenoid": self._solenoid_map(),
        }

    def transport(self, particles: Particles, field: str, seed: int, *, scattering: bool) -> Crossings:
        """Follow the particles, which lose energy on the way."""
        examples = self._acts.examples
        with tempfile.TemporaryDirectory(prefix="gnnpipe-") as folder:
            _write_particles(Path(folder, f"{event_name(0)}-particles.csv"), particles)
            sequencer = self._sequencer()
            sequencer.addReader(
                examples.CsvParticleReader(
                    level=self._quiet, inputDir=folder, inputStem="particles", outputParticles="particles"
                )
            )
            sequencer.addAlgorithm(
                examples.FatrasSimulation(
                    level=self._quiet,
                    inputParticles="particles",
                    outputParticles="transported",
                    outputSimHits="hits",
                    randomNumbers=examples.RandomNumbers(seed=seed),
                    trackingGeometry=self._tracking_geometry,
                    magneticField=self._fields[field],
                    generateHitsOnSensitive=True,
                    emScattering=scattering,
                    emEnergyLossIonisation=True,
                    emEnergyLossRadiation=True,
                    emPhotonConversion=False,
                    pMin=MIN_MOMENTUM,
                )
            )
            sequencer.addWriter(
                examples.CsvSimHitWriter(level=self._quiet, inputSimHits="hits", outputDir=folder, outputStem="hits")
            )
            sequencer.run()
            hits = _read_columns(Path(folder, f"{event_name(0)}-hits.csv"))

        particle = ((hits["particle_id_pv"] - 1) * BARCODE_BASE + hits["particle_id_part"] - 1).astype(np.int64)
        momentum = _stacked(hits, "tpx", "tpy", "tpz")
        crossings = Crossings(
            particle=particle,
            module=np.searchsorted(self._geometry_ids, hits["geometry_id"]),
            position=_stacked(hits, "tx", "ty", "tz"),
            direction=momentum / np.linalg.norm(momentum, axis=1, keepdims=True),
        )
        return crossings.select(np.lexsort((hits["index"].astype(np.int64), particle)))

    def _sequencer(self) -> Any:
        return self._acts.examples.Sequencer(events=1, numThreads=1, logLevel=self._quiet, trackFpes=False)

    def _solenoid_map(self) -> Any:
        z, r = np.mgrid[-4000:4001:50.0, 0:1401:50.0].reshape(2, -1)  # ACTS wants r to vary fastest.
        radial, axial = solenoid_field(r, z)
        with tempfile.TemporaryDirectory(prefix="gnnpipe-") as folder:
            path = Path(folder, "field.txt")
            np.savetxt(path, np.column_stack([r, z, CENTRAL_FIELD_TESLA * radial, CENTRAL_FIELD_TESLA * axial]), "%.5f")
            return self._acts.MagneticFieldMapRz(str(path))

    def _read_modules(self) -> tuple[Array, Geometry]:
        with tempfile.TemporaryDirectory(prefix="gnnpipe-") as folder:
            sequencer = self._sequencer()
            sequencer.addWriter(
                self._acts.examples.CsvTrackingGeometryWriter(
                    level=self._quiet, trackingGeometry=self._tracking_geometry, outputDir=folder, writePerEvent=False
                )
            )
            sequencer.run()
            table = _read_columns(Path(folder, "detectors.csv"))
        rows = np.argsort(table["geometry_id"])
        rows = rows[table["module_id"][rows] > 0]
        table = {name: column[rows] for name, column in table.items()}

        # A rectangle's bounds are (-u, -v, u, v), a trapezoid's (u at -v, u at +v, v, angle).
        bounds = _stacked(table, *(f"bound_param{index}" for index in range(4)))
        rectangle = bounds[:, 0] < 0
        return table["geometry_id"], Geometry(
            volume_id=table["volume_id"].astype(np.int32),
            layer_id=table["layer_id"].astype(np.int32),
            module_id=table["module_id"].astype(np.int32),
            centre=_stacked(table, "cx", "cy", "cz"),
            axes=_stacked(table, *(f"rot_{to}{axis}" for axis in "uvw" for to in "xyz")).reshape(-1, 3, 3),
            half_u=np.where(rectangle[:, None], bounds[:, [2, 2]], bounds[:, :2]),
            half_v=np.where(rectangle, bounds[:, 3], bounds[:, 2]),
            thickness=sensor_values(table["volume_id"], "thickness"),
            pitch=sensor_values(table["volume_id"], "pitch"),
        )


def _write_particles(path: Path, particles: Particles) -> None:
    high, low = np.divmod(np.arange(len(particles.charge)), BARCODE_BASE)
    zero = np.zeros_like(low)
    columns = {
        "particle_id_pv": high + 1,
        "particle_id_sv": zero,
        "particle_id_part": low + 1,
        "particle_id_gen": zero,
        "particle_id_subpart": zero,
        "particle_type": particles.pdg_id,
        "process": zero,
        **dict(zip(("vx", "vy", "vz"), particles.vertex.T, strict=True)),
        "vt": zero,
        **dict(zip(("px", "py", "pz"), particles.momentum.T, strict=True)),
        "m": mass_of(particles),
        "q": particles.charge,
    }
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, fmt="%.9g", delimiter=",", header=",".join(columns), comments="")
