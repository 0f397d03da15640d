"""More examples from few: events rotated, mirrored and laid over each other.

Only the symmetries that the events really have are used. A solenoid's field and a full barrel around the beam look the
same after a turn about the beam and a mirror in φ (which swaps the charges), and often after a mirror in z (which
swaps the endcaps). A mirror in z shows the windows new tracks. An overlay, which suits every detector, shows the
networks new false edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnnpipe.detector import layer_keys
from gnnpipe.event import Array, Event
from gnnpipe.graph import Graph
from gnnpipe.stages.misfit import lie_within
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example, numbered
from gnnpipe.training.gate import known_extents, known_layers
from gnnpipe.truth import NOISE

ENOUGH_TRUE_EDGES = 100_000  # About one full TrackML event's.
_MOST_AUTO_COPIES = 7
_MOST_OVERLAID_HITS = 20_000  # False edges grow as the square of the hits, and dense events have enough of them.
_MIRRORED_SHARE = 0.95
_MOST_EXAMPLES = 64
_OCTANTS, _EMPTY_OCTANT = 8, 0.1  # An octant in φ with under a tenth of its share of the hits is not instrumented.
_VECTORS = (("x", "y", "z"), ("u_x", "u_y", "u_z"), ("v_x", "v_y", "v_z"))


@dataclass(frozen=True)
class _Mirror:
    """For each of the layers' `keys`: the layer nearest to its mirror image in z, and whether it matches that."""

    keys: Array
    partners: Array
    is_matched: Array

    def reflected(self, hits: dict[str, Array]) -> tuple[Array, Array]:
        """Each hit's partner layer, and whether that matches."""
        layer = _positions(hits, self.keys)
        return self.partners[layer], self.is_matched[layer]


def _positions(hits: dict[str, Array], keys: Array) -> Array:
    return np.searchsorted(keys, layer_keys(hits["volume_id"], hits["layer_id"]))


def copies_each(examples: Sequence[Example], settings: TrainingRun) -> int:
    if settings.augment != "auto" and settings.augment is not True:
        return int(settings.augment)
    wanted = ENOUGH_TRUE_EDGES // max(sum(example.true_edges.shape[1] for example in examples), 1)
    return max(min(wanted, _MOST_AUTO_COPIES, (settings.max_events or _MOST_EXAMPLES) // len(examples) - 1), 0)


def augmented(examples: Sequence[Example], settings: TrainingRun, context: ExecutionContext) -> list[Example]:
    """Make copies of the examples. Each example's first is its mirror image in z, where the detector is symmetric."""
    if not (count := copies_each(examples, settings)):
        return []
    random = np.random.default_rng([settings.seed, 2])
    hits = [example.graph.hits.download(context) for example in examples]
    frame = examples[0].frame
    mirror = None if frame.is_planar else _find_mirror(examples, hits, context)
    can_turn = not frame.is_planar and not any(frame.beam) and _surround_the_beam(hits)
    copies = []
    for number in range(count):
        is_new = number == 0 and mirror is not None
        for own in range(len(examples)):
            chosen = [own] if is_new else _overlaid(own, hits, settings.overlay, random)
            if not can_turn and not is_new:
                # Unless it is turned, an event would lie on top of itself, and alone it would be nothing new.
                chosen = list(dict.fromkeys(chosen))
                if len(chosen) == 1:
                    continue
            flips = [mirror if is_new or random.random() < 0.5 else None for _ in chosen]
            parts = [_moved(hits[each], flip, can_turn, random) for each, flip in zip(chosen, flips, strict=True)]
            copies.append(_joined([examples[each] for each in chosen], parts, not is_new, context))
    return copies


def _surround_the_beam(hits: Sequence[dict[str, Array]]) -> bool:
    counts = sum(np.histogram(each["phi"], _OCTANTS, (-np.pi, np.pi))[0] for each in hits)
    return bool(np.min(counts) >= _EMPTY_OCTANT * np.mean(counts))


def _find_mirror(
    examples: Sequence[Example], hits: Sequence[dict[str, Array]], context: ExecutionContext
) -> _Mirror | None:
    if not all("volume_id" in each and "layer_id" in each and len(each["z"]) for each in hits):
        return None
    keys = known_layers(examples, context)
    extents = known_extents(examples, keys, context)
    images = extents[:, [0, 1, 3, 2]] * [1, 1, -1, -1]
    # A few hits show well where a layer is, but not how far it reaches: its thin direction counts most.
    thickness = np.repeat(np.diff(extents, axis=1)[:, ::2], 2, axis=1) + 10
    distance = (abs(images[:, None] - extents) / np.maximum(thickness[:, None], thickness)).sum(axis=2)
    partner, layer = distance.argmin(axis=1), np.concatenate([_positions(each, keys) for each in hits])
    r, z = (np.concatenate([each[name] for each in hits]) for name in "rz")
    is_matched = 2 * np.bincount(layer, lie_within(r, -z, partner[layer], extents)) > np.bincount(layer)
    return _Mirror(keys, keys[partner], is_matched) if is_matched[layer].mean() > _MIRRORED_SHARE else None


def _overlaid(own: int, hits: Sequence[dict[str, Array]], most: int, random: np.random.Generator) -> list[int]:
    """The example and some others with the same columns. Events of every density are made, the true one among them."""
    alike = [each for each in range(len(hits)) if hits[each].keys() == hits[own].keys()]
    others = random.choice(alike, random.integers(most)).tolist()
    sizes = np.cumsum([len(hits[each]["z"]) for each in [own, *others]])[1:]
    return [own, *others[: np.count_nonzero(sizes <= _MOST_OVERLAID_HITS)]]


def _moved(
    hits: dict[str, Array], mirror: _Mirror | None, can_turn: bool, random: np.random.Generator
) -> tuple[dict[str, Array], Array]:
    """The hits turned and mirrored at random, as far as that is allowed, and which of them are still on a layer."""
    angle, handedness = (random.uniform(0, 2 * np.pi), random.choice([-1, 1])) if can_turn else (0.0, 1)
    cosine, sine, side = np.cos(angle), np.sin(angle), 1 if mirror is None else -1
    matrix = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) * [1, handedness, side]
    moved = {name: column for name, column in hits.items() if name not in ("r", "phi")}
    for names in _VECTORS:
        if names[0] in hits:
            # A module's normal is u x v. Reversing v makes it follow a mirror, as the charges' drift does.
            sign = handedness * side if names[0] == "v_x" else 1
            moved |= zip(names, (sign * matrix @ [hits[name] for name in names]).astype(np.float32), strict=True)
    if "gphi" in hits:
        moved["gphi"] = ((handedness * hits["gphi"] + angle + np.pi) % (2 * np.pi) - np.pi).astype(np.float32)
    if "geta" in hits:
        moved["geta"] = side * hits["geta"]
    if mirror is None:
        return moved, np.ones(len(hits["z"]), bool)
    keys, kept = mirror.reflected(hits)
    moved["volume_id"], moved["layer_id"] = (part.astype(np.int32) for part in np.divmod(keys, 2**32))
    return moved, kept


def _joined(
    examples: Sequence[Example], parts: Sequence[tuple[dict[str, Array], Array]], is_repeat: bool,
    context: ExecutionContext,
) -> Example:  # fmt: skip
    particles, edges, hit_count, particle_count = [], [], 0, 0
    for example in examples:
        second = 0 * example.particle if example.second_particle is None else example.second_particle
        both = np.stack([example.particle, second])
        particles.append(np.where(both > NOISE, both + particle_count, both))
        edges.append(example.true_edges + hit_count)
        hit_count += len(example.particle)
        particle_count += both.max(initial=NOISE)
    kept, true_edges = np.concatenate([kept for _, kept in parts]), np.concatenate(edges, axis=1)
    columns = {name: np.concatenate([hits[name] for hits, _ in parts])[kept] for name in parts[0][0]}
    graph = Graph.from_event(Event(0, columns | {"hit_id": np.flatnonzero(kept)}), context)
    rows, r = context.download_all([graph.hits["hit_id"], graph.hits["r"]])
    node = np.zeros(hit_count, np.int64)
    node[rows] = np.arange(len(rows))
    particle, second = np.split(numbered(np.concatenate(particles, axis=1)[:, rows].ravel()), 2)
    return Example(
        name=f"a copy of {examples[0].name}",
        graph=graph,
        particle=particle,
        pt=np.concatenate([example.pt for example in examples])[rows],
        radius=np.concatenate([example.radius for example in examples])[rows],
        true_edges=np.ascontiguousarray(node[true_edges[:, kept[true_edges].all(axis=0)]]),
        r=r,
        fields=np.empty(0),
        is_copy=True,
        is_repeat=is_repeat,
        frame=examples[0].frame,
        second_particle=second if second.any() else None,
    )
