"""Learn `assign_layers`: the layers are the connected regions that hits occupy in r and z, or along the axis."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.io.checks import rows_of
from gnnpipe.kernels.tracks.components import components
from gnnpipe.models.layers import LayersModel
from gnnpipe.models.windows import NO_BOUND
from gnnpipe.stages.assign_layers import AssignLayers
from gnnpipe.tensor import ExecutionContext, int64
from gnnpipe.training.job import Job
from gnnpipe.truth import NOISE

_CELLS_PER_STEP = 8  # The grid is this much finer than the typical step between a particle's hits.
_FINEST_CELL = 0.05  # mm
_THICKEST = 4  # In cells. A region that is thicker both ways is several layers that touch.
_MOST_HITS_EACH = 1.6  # Overlapping modules give some particles a second hit in a layer, but two layers give all one.
_FEWEST_HITS = 10
_MOST_LAYERS = 1000
_LEAST_SHARE = 0.9


def train_layers(stage: AssignLayers, job: Job) -> AssignLayers:
    frame, context = job.distinct[0].frame, job.context
    places, particles, steps, count = [], [], [], 0
    for example in job.distinct:
        *xyz, r = context.download_all([example.graph.hits[name] for name in ("x", "y", "z", "r")])
        points = np.column_stack(xyz)
        places.append(np.column_stack([r * (not frame.is_planar), points @ frame.axis]))
        steps.append(np.linalg.norm(np.subtract(*points[example.true_edges]), axis=1))
        particles.append(np.where(example.particle > NOISE, example.particle + count, NOISE))
        count += example.particle.max(initial=NOISE)
    place, particle, step = (np.concatenate(part) for part in (places, particles, steps))
    if len(step) == 0:
        raise ConfigError(f"{job.label}: no particle has two hits; check the events' truth")

    cell = max(float(np.median(step)) / _CELLS_PER_STEP, _FINEST_CELL)
    layers = list(_layers(place, particle, cell, context))
    if not 3 <= len(layers) <= _MOST_LAYERS or sum(map(len, layers)) < _LEAST_SHARE * len(place):
        raise ConfigError(
            f"{job.label}: the hits do not lie on separate planes, cylinders or discs, so no layers can be learned. "
            "Give the hits a layer_id, or use a config that needs none, such as metric-learning"
        )
    extents = np.array([np.column_stack([each.min(axis=0), each.max(axis=0)]).ravel() for each in layers], np.float32)
    if frame.is_planar:
        extents[:, 1] = NO_BOUND
    LayersModel(frame, extents[np.lexsort((extents[:, 0], extents[:, 2]))], 2 * cell).save(stage.model)
    job.reporter.say(f"{job.label}: found {len(layers)} layers")
    return stage


def _layers(place: Array, particle: Array, cell: float, context: ExecutionContext) -> Iterator[Array]:
    """The places of each layer's hits. A region that holds several layers is looked at again, on a finer grid."""
    region = _regions(place, cell, context)
    for rows in np.split(np.argsort(region, kind="stable"), np.cumsum(np.bincount(region))[:-1]):
        if len(rows) < _FEWEST_HITS:
            continue
        real = particle[rows][particle[rows] > NOISE]
        is_thick = np.ptp(place[rows], axis=0).min() > _THICKEST * cell
        is_double = len(real) > _MOST_HITS_EACH * len(np.unique(real)) and np.ptp(place[rows], axis=0).max() > 0
        if not is_thick and not is_double:
            yield place[rows]
        elif cell / 2 >= _FINEST_CELL:
            yield from _layers(place[rows], particle[rows], cell / 2, context)


def _regions(place: Array, cell: float, context: ExecutionContext) -> Array:
    """Each hit's region, counted from 0. Occupied cells of the grid belong together if they touch."""
    key = np.array([2**32, 1])
    cells, cell_of = np.unique(np.floor(place / cell).astype(np.int64) @ key, return_inverse=True)
    neighbours = np.concatenate([rows_of(cells + key @ move, cells) for move in product((0, 1), (-1, 0, 1))])
    edges = np.stack([np.resize(np.arange(len(cells)), len(neighbours)), neighbours])[:, neighbours >= 0]
    roots = components(context, context.upload(np.ascontiguousarray(edges)), context.zeros((len(cells),), int64))
    return np.asarray(np.unique(context.download(roots), return_inverse=True)[1][cell_of])
