"""TrackML's detector: its modules and fields, and ACTS's Fatras, which transports particles through them."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gnnpipe.detector import Geometry
from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.event import GEOMETRY_COLUMNS, Array, event_name
from gnnpipe.simulation.particles import mass_of, unit
from gnnpipe.simulation.sensors import sensor_values
from gnnpipe.truth import Particles

CENTRAL_FIELD_TESLA = 2.0
GEV_PER_TESLA_MM = 0.299792e-3  # More digits would change the events that a seed gives.
# The solenoid's coil in mm, fitted to the curvature along TrackML's tracks above 1 GeV.
RADIUS, HALF_LENGTH = 1600.0, 2690.0
# A particle that has slowed to this momentum, in GeV, stops.
MIN_MOMENTUM = 0.1
# A particle's row is split over two fields of its ACTS barcode, because one field has too few bits.
BARCODE_BASE = 50_000


def solenoid_field(r: Array, z: Array) -> tuple[Array, Array]:
    """Br and Bz inside a thin coil, relative to Bz at its centre: the Biot-Savart law, with the z integral solved."""
    cosine = np.cos((np.arange(128) + 0.5) * np.pi / 128)
    r, z = r[..., None], z[..., None]
    across_squared = RADIUS**2 + r**2 - 2 * RADIUS * r * cosine
    to_front, to_back = (np.sqrt(across_squared + (z - end) ** 2) for end in (HALF_LENGTH, -HALF_LENGTH))
    radial = cosine * (1 / to_front - 1 / to_back)
    axial = (RADIUS - r * cosine) / across_squared * ((z + HALF_LENGTH) / to_back - (z - HALF_LENGTH) / to_front)
    centre = 2 * HALF_LENGTH / (RADIUS * np.hypot(RADIUS, HALF_LENGTH))
    return radial.mean(axis=-1) / centre, axial.mean(axis=-1) / centre


class Crossings(NamedTuple):
    """Where particles cross modules, both given by their rows. Sorted by particle, and then in the order of flight."""

    particle: Array
    module: Array
    position: Array
    direction: Array

    def select(self, rows: Array) -> "Crossings":
        return Crossings(*(column[rows] for column in self))


class Detector:
    """ACTS's generic detector, which is TrackML's. Raises ConfigError if ACTS is not installed."""

    def __init__(self) -> None:
        try:
            import acts.examples
        except ImportError as error:
            remedy = install_remedy("simulation")
            raise ConfigError(f"Simulation needs ACTS, which cannot be imported ({error}); {remedy}") from error
        self._acts, self._quiet = acts.examples, acts.logging.FATAL
        self._detector = self._acts.GenericDetector(logLevel=self._quiet)  # It owns what the geometry points to.
        self._tracking_geometry = self._detector.trackingGeometry()
        self._geometry_ids, self.geometry = self._read_modules()
        uniform = acts.ConstantBField(acts.Vector3(0, 0, CENTRAL_FIELD_TESLA * acts.UnitConstants.T))
        self._fields = {"uniform": uniform, "solenoid": _solenoid_map(acts.MagneticFieldMapRz)}

    def transport(self, particles: Particles, field: str, seed: int, *, scattering: bool) -> Crossings:
        """Follow the particles through the detector. They lose energy on the way."""
        fatras = self._acts.FatrasSimulation(
            level=self._quiet,
            inputParticles="particles",
            outputParticles="transported",
            outputSimHits="hits",
            randomNumbers=self._acts.RandomNumbers(seed=seed),
            trackingGeometry=self._tracking_geometry,
            magneticField=self._fields[field],
            generateHitsOnSensitive=True,
            emScattering=scattering,
            emEnergyLossIonisation=True,
            emEnergyLossRadiation=True,
            emPhotonConversion=False,
            pMin=MIN_MOMENTUM,
        )
        with tempfile.TemporaryDirectory(prefix="gnnpipe-") as folder:
            _write_particles(Path(folder, f"{event_name(0)}-particles.csv"), particles)
            sequencer = self._sequencer()
            files = {"level": self._quiet, "inputDir": folder, "inputStem": "particles"}
            sequencer.addReader(self._acts.CsvParticleReader(**files, outputParticles="particles"))
            sequencer.addAlgorithm(fatras)
            writer = self._acts.CsvSimHitWriter(
                level=self._quiet, inputSimHits="hits", outputDir=folder, outputStem="hits"
            )
            hits = _run(sequencer, writer, Path(folder, f"{event_name(0)}-hits.csv"))

        particle = ((hits["particle_id_pv"] - 1) * BARCODE_BASE + hits["particle_id_part"] - 1).astype(np.int64)
        module = np.searchsorted(self._geometry_ids, hits["geometry_id"])
        position, momentum = _stacked(hits, "tx", "ty", "tz"), _stacked(hits, "tpx", "tpy", "tpz")
        order = np.lexsort((hits["index"].astype(np.int64), particle))
        return Crossings(particle, module, position, unit(momentum)).select(order)

    def _sequencer(self) -> Any:
        return self._acts.Sequencer(events=1, numThreads=1, logLevel=self._quiet, trackFpes=False)

    def _read_modules(self) -> tuple[Array, Geometry]:
        with tempfile.TemporaryDirectory(prefix="gnnpipe-") as folder:
            writer = self._acts.CsvTrackingGeometryWriter(
                level=self._quiet, trackingGeometry=self._tracking_geometry, outputDir=folder, writePerEvent=False
            )
            table = _run(self._sequencer(), writer, Path(folder, "detectors.csv"))
        rows = np.argsort(table["geometry_id"])
        rows = rows[table["module_id"][rows] > 0]
        table = {name: column[rows] for name, column in table.items()}

        # A rectangle's bounds are (-u, -v, u, v), a trapezoid's (u at -v, u at +v, v, angle).
        bounds = _stacked(table, *(f"bound_param{index}" for index in range(4)))
        rectangle = bounds[:, 0] < 0
        return table["geometry_id"], Geometry(
            **{name: table[name].astype(np.int32) for name in GEOMETRY_COLUMNS},
            centre=_stacked(table, "cx", "cy", "cz"),
            axes=_stacked(table, *(f"rot_{to}{axis}" for axis in "uvw" for to in "xyz")).reshape(-1, 3, 3),
            half_u=np.where(rectangle[:, None], bounds[:, [2, 2]], bounds[:, :2]),
            half_v=np.where(rectangle, bounds[:, 3], bounds[:, 2]),
            thickness=sensor_values(table["volume_id"], "thickness"),
            pitch=sensor_values(table["volume_id"], "pitch"),
        )


def _run(sequencer: Any, writer: Any, output: Path) -> dict[str, Array]:
    """Run an ACTS sequence that ends with a CSV writer, and return the columns that it wrote."""
    sequencer.addWriter(writer)
    sequencer.run()
    options = pyarrow.csv.ConvertOptions(column_types={"geometry_id": pa.uint64()})
    table = pyarrow.csv.read_csv(output, pyarrow.csv.ReadOptions(use_threads=False), convert_options=options)
    return {name: table[name].to_numpy() for name in table.column_names}


def _stacked(columns: dict[str, Array], *names: str) -> Array:
    return np.column_stack([columns[name] for name in names]).astype(np.float64)


def _solenoid_map(read_map: Callable[[str], Any]) -> Any:
    z, r = np.mgrid[-4000:4001:50.0, 0:1401:50.0].reshape(2, -1)  # ACTS wants r to vary fastest.
    tesla = CENTRAL_FIELD_TESLA * np.array(solenoid_field(r, z))
    with tempfile.NamedTemporaryFile(prefix="gnnpipe-", suffix=".txt") as file:
        np.savetxt(file.name, np.column_stack([r, z, *tesla]), "%.5f")
        return read_map(file.name)


def _write_particles(path: Path, particles: Particles) -> None:
    high, low = np.divmod(np.arange(len(particles.charge)), BARCODE_BASE)
    columns = {
        "particle_id_pv,particle_id_part": np.column_stack([high, low]) + 1,
        "particle_id_sv,particle_id_gen,particle_id_subpart,process,vt": np.zeros((len(low), 5)),
        "particle_type,m,q": np.column_stack([particles.pdg_id, mass_of(particles), particles.charge]),
        "vx,vy,vz": particles.vertex,
        "px,py,pz": particles.momentum,
    }
    np.savetxt(path, np.hstack(list(columns.values())), "%.9g", ",", header=",".join(columns), comments="")
