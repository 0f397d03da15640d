"""Learn `module_map`: the modules that particles cross in turn, and the cuts of each doublet and triplet.

A plain map needs many thousands of events. Here each track is also used rotated about the beam. That changes none of
the values that are cut on, only the modules that its hits are on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gnnpipe.detector import layer_keys
from gnnpipe.errors import ConfigError
from gnnpipe.event import Array
from gnnpipe.kernels.edges.module_links import HIT_COLUMNS, X, Y, Z, measure_doublets, measure_triplets
from gnnpipe.kernels.edges.radius_graph import ROW_MASK, NeighbourSearch, build_tree
from gnnpipe.models.module_map import ModuleMapModel
from gnnpipe.models.outside.inputs import NodeFeatures
from gnnpipe.stages.module_map import ModuleMap, ModuleMapTraining
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.gate import known_extents, known_layers
from gnnpipe.training.job import Job
from gnnpipe.training.standard import groups_of, require_edges, wanted_edges, wanted_hits
from gnnpipe.training.storage.store import filtered

_CROSSINGS_A_MODULE = 800  # What `rotations: auto` aims at.
_MOST_ROTATIONS = 255
_MOST_MODULES = 2_000_000  # Three of them make one int64 key.
_GROUPED_HITS = 1_000_000  # The events are read in groups of about this many hits.
_MOST_UNSEEN = 0.03
_LANDMARKS_A_MODULE = 24
_LAYER_GAP = 1e6  # A fourth coordinate keeps each search within a layer.
_OWN_SHARE = 0.2  # However often a link is seen, scattering has longer tails.
_USUAL = 0.05  # A range is usual if only this share of the links reach beyond either end of it.


@dataclass(frozen=True)
class _Seen:
    """Doublets or triplets of modules, [n,2] or [n,3], with how often each was seen, and its extreme values."""

    modules: Array
    counts: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, modules: Array, values: Array) -> Self:
        """Make one row for each crossing that goes from one module to another."""
        moves = (modules[:, 1:] != modules[:, :-1]).all(axis=1)
        return cls(modules[moves], np.ones(moves.sum(), np.int64), values[moves], values[moves])

    def merged(self, other: Self, module_count: int) -> Self:
        """Join two tables. The result has each doublet or triplet once, in ascending order."""
        modules, counts, low, high = map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        keys = _keys(modules, module_count)
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        reduced = (
            how.reduceat(each[order], firsts) for how, each in ((np.add, counts), (np.minimum, low), (np.maximum, high))
        )
        return type(self)(modules[order[firsts]], *reduced)

    def bounds(self, module_layer: Array, margin: float) -> Array:
        """The cuts, [n,cut,2]. A few crossings understate a range, so it is widened by that of the same layers."""
        kinds = _keys(module_layer[self.modules], int(module_layer.max()) + 1)
        order, usual = np.argsort(kinds, kind="stable"), np.zeros_like(self.low)
        for links in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if len(order) else ():
            usual[links] = np.quantile(self.high[links], 1 - _USUAL, 0) - np.quantile(self.low[links], _USUAL, 0)
        slack = (margin * (_OWN_SHARE * (self.high - self.low) + usual / self.counts[:, None])).astype(np.float32)
        return np.stack([self.low - slack, self.high + slack], axis=2)


def train_module_map(stage: ModuleMap, job: Job) -> ModuleMap:
    settings, context = stage.train or ModuleMapTraining(), job.context
    examples = filtered(job.training, lambda example: not example.is_copy)
    groups = [examples[group] for group in groups_of([len(each.particle) for each in examples], _GROUPED_HITS)]
    layers, extents, modules, counts = _geometry(groups, context)
    if len(modules) > _MOST_MODULES:
        raise ConfigError(f"{job.label}: the events have {len(modules):,} modules, too many for a map; check module_id")
    module_layer, random = (modules + 2**31) >> 32, np.random.default_rng(job.seed)

    def hits_of(group: Sequence[Example]) -> tuple[Array, Array, Array]:
        """The group's hits, their places among the modules, and its true edges, as those of one event."""
        hits, keys, steps, first = [], [], [], 0
        for example in group:
            hits.append(NodeFeatures(HIT_COLUMNS).matrix(example.graph).cpu().numpy())
            keys.append(_module_keys(example, layers, context))
            steps.append(_steps(example, stage, context) + first)
            first += len(example.particle)
        module = np.searchsorted(modules, np.concatenate(keys)).astype(np.int32)
        return np.concatenate(hits), module, np.concatenate(steps, axis=1)

    kept, edge_count, used_count = [], 0, 0
    for hits, module, steps in map(hits_of, groups):
        rows = random.random(len(module)) * counts[module] < _LANDMARKS_A_MODULE
        kept.append((hits[rows], module[rows]))
        edge_count, used_count = edge_count + steps.shape[1], used_count + len(np.unique(steps))
    require_edges(edge_count, job)
    hits, module = map(np.concatenate, zip(*kept, strict=True))
    landmarks = _Landmarks(hits, module, module_layer, context)
    rotations = settings.rotations
    if rotations == "auto":
        rotations = min(_CROSSINGS_A_MODULE * len(modules) // used_count, _MOST_ROTATIONS)

    angles = random.uniform(0, 2 * np.pi, rotations + 1)
    seen: list[_Seen] = []
    for number, (hits, module, steps) in enumerate(map(hits_of, groups)):
        used, renumbered = np.unique(steps, return_inverse=True)
        hits, module, edges = hits[used], module[used], np.ascontiguousarray(renumbered.reshape(2, -1))
        chains = _chains(edges)
        crossings = (edges.T, measure_doublets(hits, edges)), (chains.T, measure_triplets(hits, chains))
        seen = seen or [_Seen.of(rows[:0].astype(np.int32), values[:0]) for rows, values in crossings]
        # Many rotations of a small sample are merged at once, since a merge sorts the whole table.
        parts = min(rotations + 1, 1 + rotations * len(used) // 2_000_000)
        for turns in np.array_split(np.arange(rotations + 1), parts) if len(used) else ():
            places = [landmarks.modules_at(hits, module, angles[turn]) if turn else module for turn in turns]
            for kind, (rows, values) in enumerate(crossings):
                new = _Seen.of(np.concatenate([place[rows] for place in places]), np.tile(values, (len(turns), 1)))
                seen[kind] = seen[kind].merged(new, len(modules))
            done = number * len(angles) + int(turns[-1]) + 1
            job.reporter.advance(f"{job.label}: following tracks", done, len(groups) * len(angles))

    doublets, triplets = seen
    known = _keys(doublets.modules, len(modules))
    halves = [np.searchsorted(known, _keys(triplets.modules[:, end : end + 2], len(modules))) for end in (0, 1)]
    ModuleMapModel(
        layers, extents, modules,
        doublets.modules, doublets.bounds(module_layer, settings.margin),
        np.stack(halves, axis=1).astype(np.int32), triplets.bounds(module_layer, settings.margin),
    ).save(stage.model)  # fmt: skip
    job.reporter.say(
        f"{job.label}: {len(known):,} doublets and {len(triplets.counts):,} triplets of {len(modules):,} modules, "
        f"from {edge_count:,} true edges and {rotations} rotations"
    )
    # The share of the hits that are alone on their module estimates that of new hits on unseen ones.
    if (unseen := (counts == 1).sum() / counts.sum()) > _MOST_UNSEEN:
        job.reporter.say(
            f"{job.label}: warning: too few hits for a module map: about {unseen:.0%} of a new event's will be on "
            "modules that it has never seen. Give more events, or build the graph with layer_graph or metric_learning"
        )
    return stage


def _geometry(groups: Sequence[Sequence[Example]], context: ExecutionContext) -> tuple[Array, Array, Array, Array]:
    """The layers, their extents, the modules' keys, and the number of hits on each module."""
    own_layers = [known_layers(group, context) for group in groups]
    layers = np.unique(np.concatenate(own_layers))
    extents = np.full((len(groups), len(layers), 4), np.nan)
    modules: Array = np.empty(0, np.int64)
    counts: Array = np.empty(0)
    for number, (group, own) in enumerate(zip(groups, own_layers, strict=True)):
        extents[number, np.searchsorted(layers, own)] = known_extents(group, own, context)
        keys = np.concatenate([_module_keys(example, layers, context) for example in group])
        modules, places = np.unique(np.append(modules, keys), return_inverse=True)
        counts = np.bincount(places, np.append(counts, np.ones(len(keys))))
    is_lowest = np.array([True, False, True, False])
    return layers, np.where(is_lowest, np.nanmin(extents, axis=0), np.nanmax(extents, axis=0)), modules, counts


class _Landmarks:
    """Some real hits of each module, which stand in for the detector's geometry."""

    def __init__(self, hits: Array, module: Array, module_layer: Array, context: ExecutionContext) -> None:
        self._module, self._module_layer, self._context = module, module_layer, context
        self._tree = build_tree(context, context.upload(self._points(hits, module, 0.0)))

    def modules_at(self, hits: Array, module: Array, angle: float) -> Array:
        """The modules that these hits, which are on `module`, come to when they are turned."""
        queries = self._context.upload(self._points(hits, module, angle))
        nearest = self._context.download(NeighbourSearch(self._context, self._tree, np.inf, 1, queries).find())
        modules: Array = self._module[nearest & ROW_MASK]
        return modules

    def _points(self, hits: Array, module: Array, angle: float) -> Array:
        turned = (hits[:, X] + 1j * hits[:, Y]) * np.exp(1j * angle)
        columns = [turned.real, turned.imag, hits[:, Z], _LAYER_GAP * self._module_layer[module]]
        return np.stack(columns, axis=1, dtype=np.float32)


def _keys(rows: Array, count: int) -> Array:
    return np.asarray(np.ravel_multi_index(tuple(rows.T), (count,) * rows.shape[1]), np.int64)


def _layer_keys(example: Example, context: ExecutionContext) -> Array:
    return layer_keys(*context.download_all([example.graph.hits[name] for name in ("volume_id", "layer_id")]))


def _module_keys(example: Example, layers: Array, context: ExecutionContext) -> Array:
    layer = np.searchsorted(layers, _layer_keys(example, context))
    keys: Array = (layer << 32) + context.download(example.graph.hits["module_id"])
    return keys


def _steps(example: Example, stage: ModuleMap, context: ExecutionContext) -> Array:
    """[2,S]: the true edges from layer to layer, and outward within a layer where modules overlap."""
    rows, layer = np.flatnonzero(wanted_hits(example, stage, context)), _layer_keys(example, context)
    reach = np.hypot(example.r, context.download(example.graph.hits["z"]))
    rows = rows[np.lexsort((reach[rows], layer[rows], example.particle[rows]))]
    pairs = np.stack([rows[:-1], rows[1:]])
    overlaps = (np.diff(layer[rows]) == 0) & (np.diff(example.particle[rows]) == 0)
    return np.concatenate([wanted_edges(example, stage, context), pairs[:, overlaps]], axis=1)


def _chains(edges: Array) -> Array:
    """[3,T]: the hits of every two edges of which the second starts where the first ends."""
    sources, targets = edges[:, np.argsort(edges[0], kind="stable")]
    firsts = np.searchsorted(sources, targets)
    counts = np.searchsorted(sources, targets, side="right") - firsts
    first = np.repeat(np.arange(len(sources)), counts)
    second = np.arange(len(first)) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
    return np.stack([sources[first], targets[first], targets[second]])
