"""Small ROOT files with the branches that ACTS's writers and podio give them."""

import awkward as ak
import numpy as np
import uproot

from gnnpipe.io.tables.podio import name_hash
from tests.io.small_files import SURFACES

NAN = float("nan")
PARTS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")
ENCODING = "system:5,side:-2,layer:6,module:11,sensor:8,x:32:-16"


def put_root(path, as_rntuple=False, **trees):
    path.parent.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            arrays = {key: ak.Array(values) for key, values in columns.items()}
            if as_rntuple or "metadata" in name:  # uproot cannot write lists of text to a TTree.
                file.mkrntuple(name, nested(arrays))
            else:
                file.mktree(name, {key: array.type.content for key, array in arrays.items()}).extend(arrays)
    return path


def nested(arrays, depth=1):
    """An RNTuple has records where a TTree has dots in its branches' names."""
    fields = {}
    for first in dict.fromkeys(key.partition(".")[0] for key in arrays):
        inner = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{first}.")}
        fields[first] = nested(inner, None) if inner else arrays[first]
    return ak.zip(fields, depth_limit=depth)


# Event 4 was written before event 2. Its measurement 1 merges three simulated hits, and measurement 2 has none.
MEASUREMENTS = {
    "event_nr": [4, 4, 4, 2],
    "volume_id": [16] * 4,
    "layer_id": [2, 4, 6, 2],
    "surface_id": [1] * 4,
    "rec_loc0": [0.0, 2, 0, 0],
    "rec_loc1": [0.0, 10, 0, 0],
    "rec_gx": [30.0, 70, 0, 1],
    "rec_gy": [1.0, 2, 110, 1],
    "rec_gz": [5.0, 10, 15, 1],
    "true_x": [30.0, 70, NAN, 1],
    "true_z": [5.5, 10.5, NAN, 1],
    **{f"particles_{part}": [[0], [0] * 3, [], [0]] for part in PARTS},
    "particles_vertex_primary": [[1], [1] * 3, [], [1]],
    "particles_particle": [[1], [1, 2, 2], [], [1]],
}
SPACEPOINTS = {
    "event_id": [4, 4, 2],
    "measurement_id": np.uint64([1, 0, 0]),
    "geometry_id": np.uint64([SURFACES[1], SURFACES[0], SURFACES[0]]),
    "measurement_id_2": np.uint64([0, 2, 0]),
    "geometry_id_2": np.uint64([0, SURFACES[2], 0]),
    **{axis: [70.0, 30, 1] for axis in "xyz"},
    "t": [299.792458, 0, NAN],
    "var_r": [0.0] * 3,
}
PARTICLES = {
    "event_id": [2, 4],
    **{name: [[0.0], [0.0, 0.0]] for name in ("vx", "vy", "vz", "py", "pz")},
    **{part: [[0], [0, 0]] for part in PARTS},
    **{"px": [[9.0], [5.0, 1.0]], "q": [[1.0], [1.0, -1.0]], "particle_type": [[13], [211, -211]]},
    **{"vertex_primary": [[1], [1, 1]], "particle": [[1], [1, 2]]},
}


def put_acts(folder, spacepoints=False, measurements=MEASUREMENTS):
    put_root(folder / "particles_simulation.root", particles=PARTICLES)
    put_root(folder / "hits.root", hits={"event_id": [4], "tx": [1.0], "ty": [1.0], "tz": [1.0]})
    path = put_root(folder / "measurements.root", measurements=measurements)
    return put_root(folder / "spacepoints.root", spacePoints=SPACEPOINTS) if spacepoints else path


def cell(system, side, layer, module):
    return system | (side & 3) << 5 | layer << 7 | module << 13 | 77 << 32


def edm4hep_events(digitised=True, particle="particle", ends=("from", "to")):
    """Two events. In the first, the barrel's hit 0 has two particles, and the endcap's hit has no link."""

    def hits(name, cells, x, **others):
        members = {"cellID": ak.values_astype(cells, np.uint64), "time": x, "eDep": x, **others}
        return {f"{name}.{key}": values for key, values in (members | {f"position.{a}": x for a in "xyz"}).items()}

    def relation(name, index, target):
        return {f"_{name}.index": index, f"_{name}.collectionID": [[name_hash(target)] * len(each) for each in index]}

    barrel, x = [[cell(1, 0, 2, 5), cell(1, 0, 3, 6), cell(1, 0, 3, 6)], [cell(1, 0, 2, 5)]], [[1.0, 2, 3], [4.0]]
    vectors = {f"MCParticles.{of}.{axis}": [[1.0, 2], [3.0]] for of in ("vertex", "momentum") for axis in "xyz"}
    events = {
        "EventHeader.eventNumber": [[7], [5]],
        **vectors,
        **{"MCParticles.charge": [[1.0, -1], [1.0]], "MCParticles.PDG": [[211, 13], [-11]]},
        **hits("SimBarrel", barrel, x, pathLength=x),
        **relation(f"SimBarrel_{particle}", [[0, 1, 1], [0]], "MCParticles"),
        **hits("Calorimeter", barrel, x, energy=x),
    }
    if digitised:
        events |= hits("Barrel", [barrel[0][:2], barrel[1]], [[1.5, 2.5], [4.5]])
        events |= hits("Endcap", [[cell(2, -1, 0, 9)], []], [[8.0], []])
        events |= relation(f"Links_{ends[0]}", [[0, 0, 1], [0]], "Barrel")
        events |= relation(f"Links_{ends[1]}", [[0, 1, 2], [0]], "SimBarrel")
    return events


def put_edm4hep(folder, as_rntuple=False, events=None, encoding=ENCODING):
    metadata = {"GPStringKeys": [["SimBarrel__CellIDEncoding"]], "GPStringValues": [[[encoding]]]}
    trees = {"events": events or edm4hep_events()} | ({"metadata": metadata} if encoding else {})
    return put_root(folder / "a.edm4hep.root", as_rntuple, **trees)
