"""ACTS's truth, which leads from a measurement, through a map, to simulated hits and their particles."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.acts_ids import NO_MEASUREMENT, measurement_ids
from gnnpipe.io.checks import blaming, rows_of
from gnnpipe.io.readers.particles import particles_from
from gnnpipe.io.readers.parts import required_part
from gnnpipe.io.readers.trackml import PARTICLE_DTYPES
from gnnpipe.io.tables.csv import read_table
from gnnpipe.truth import NOISE, Truth

# Each part's names, in order of preference. `particles_final` will not do: it says where the particles ended.
TRUTH_PARTS = (
    ("measurement-simhit-map",),
    ("hits", "simhits"),
    ("particles_initial", "particles_simulated", "particles", "particles_generated", "particles_selected"),
)
# The parts of a particle's id, and their widths when it was one number.
_ID_BITS = {f"particle_id_{part}": bits for part, bits in dict(pv=12, sv=12, part=16, gen=8, subpart=16).items()}  # noqa: C408
_WIDTHS = np.array(list(_ID_BITS.values()), np.uint64)
_SHIFTS = np.uint64(64) - np.cumsum(_WIDTHS)
_ID_DTYPES: dict[str, DTypeLike] = dict.fromkeys(("particle_id", *_ID_BITS), np.uint64)

_log = logging.getLogger(__name__)


def read_acts_truth(path: Path, event: Event) -> Truth:
    """A merged cluster belongs to the particle with the most simulated hits in it.

    A strip spacepoint belongs to a particle only if that is on both of its measurements.
    """
    map_path, hits_path, particles_path = (required_part(path, *parts) for parts in TRUTH_PARTS)
    links = read_table(map_path, {"measurement_id": np.int64, "hit_id": np.int64})
    simulated = read_table(hits_path, _ID_DTYPES | {"tz": np.float64}, optional=_ID_DTYPES)
    listed = read_table(particles_path, PARTICLE_DTYPES | _ID_DTYPES, optional=(*_ID_DTYPES, "q", "particle_type"))
    count = len(simulated["tz"])
    if (outside := (links["hit_id"] < 0) | (links["hit_id"] >= count)).any():
        raise EventError(
            f"{map_path}: hit_id {links['hit_id'][outside][0]} is no row of {hits_path.name}, which has {count}; "
            "a file is truncated or another event's"
        )
    ids = single_ids(np.concatenate([_id_parts(simulated, hits_path), _id_parts(listed, particles_path)]))
    with blaming(particles_path):
        particles = particles_from(listed, ids[count:], "q", "particle_type")
    measurements = measurement_ids(event.hits)
    if unlinked := np.isin(measurements[:, 0], links["measurement_id"], invert=True).sum():
        _log.warning("%s lacks %d of the hits, which count as noise; check that it is whole", map_path, unlinked)
    particle_id, simulated_row = particles_of_measurements(measurements, links, ids[:count])
    true_z = np.where(simulated_row >= 0, np.append(simulated["tz"], 0)[simulated_row], event.hits["z"])
    return Truth(event.hits["hit_id"], particle_id, particles, true_z=true_z)


def _id_parts(table: Mapping[str, Array], path: Path) -> Array:
    """The five parts of each particle id, as [N,5], whether the file has five columns or one."""
    if table.keys() >= _ID_BITS.keys():
        return np.column_stack([table[name] for name in _ID_BITS])
    if "particle_id" not in table:
        raise EventError(f"{path}: missing column particle_id, or all of {', '.join(_ID_BITS)}")
    return unpacked_ids(table["particle_id"])


def unpacked_ids(packed: Array) -> Array:
    return np.asarray((packed[:, None] >> _SHIFTS) & ((np.uint64(1) << _WIDTHS) - np.uint64(1)))


def single_ids(parts: Array) -> Array:
    """The ids packed as ACTS used to, or their ranks if a part is too wide. Five zeros give 0, which is noise."""
    packed = (parts << _SHIFTS).sum(axis=1, dtype=np.uint64).view(np.int64)
    if not (parts >> _WIDTHS).any() and not (packed < 0).any():
        return np.asarray(packed)
    with_none = np.concatenate([np.zeros((1, len(_WIDTHS)), np.uint64), parts])
    return np.unique(with_none, axis=0, return_inverse=True)[1].ravel()[1:].astype(np.int64)


def particles_of_measurements(measurements: Array, links: Mapping[str, Array], simulated: Array) -> tuple[Array, Array]:
    """Each hit's particle, and its row among the simulated hits (-1 for none)."""
    if not len(links["hit_id"]):
        return np.full(len(measurements), NOISE), np.full(len(measurements), -1)
    known, measurement = np.unique(links["measurement_id"], return_inverse=True)
    ids, particle = np.unique(simulated[links["hit_id"]], return_inverse=True)
    pairs, link, votes = np.unique(measurement * len(ids) + particle, return_index=True, return_counts=True)
    ranked = np.lexsort([-votes, pairs // len(ids)])
    leading = link[ranked[np.unique(pairs[ranked] // len(ids), return_index=True)[1]]]

    first, second = (rows_of(column, known) for column in measurements.T)
    second = np.where(measurements[:, 1] == NO_MEASUREMENT, first, second)
    chosen = np.full(len(first), -1)
    for own, other in ((second, first), (first, second)):
        shared = (own >= 0) & (other >= 0) & np.isin(other * len(ids) + particle[leading[own]], pairs)
        chosen[shared] = leading[own[shared]]
    return np.where(chosen >= 0, ids[particle[chosen]], NOISE), np.where(chosen >= 0, links["hit_id"][chosen], -1)
