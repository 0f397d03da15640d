"""`gnnpipe train auto`: look at the events, and write the config that suits them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from gnnpipe.config import Config, load_config
from gnnpipe.config.load import build_config
from gnnpipe.config.paths import AUTO, find_config
from gnnpipe.config.yaml_text import read_yaml
from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.edges import true_edges
from gnnpipe.event import TIME_COLUMN, Event
from gnnpipe.frame import Frame, count_planes, positions
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.training.job import Reporter
from gnnpipe.training.sample import chosen_sources, readable, training_frame
from gnnpipe.truth import NOISE, Truth

Entry = dict[str, Any]

_SURVEYED_HITS = 200_000
_FEWEST_PARTICLES = 200
_CROWDED_BARREL = 20_000  # Hits an event.
_RARE = 0.002  # Of the particles, or of their hits.
_MOSTLY = 0.7
_SHARE_CUT = 0.8
_ANYWHERE = 1e6  # mm


@dataclass(frozen=True)
class _Pass:
    """A pass between planes: the `train` blocks of its graph and its network, and the ghosts that its cut may leave."""

    windows: Entry
    network: Entry
    max_ghosts: float
    hits: str = "all"


_BEAM_PASS = _Pass(
    {"pair_efficiency": 1, "gate_efficiency": 0.9995},
    {"width": 32, "rounds": 3, "max_steps": 400, "batch_edges": 6000},
    max_ghosts=0.002,
)
_TIGHT_PASS = _Pass(
    {"pair_efficiency": 0.975, "gate_efficiency": 0.992},
    {"width": 16, "rounds": 3, "max_steps": 3000, "batch_edges": 6000},
    max_ghosts=0.007,
)
_LOOSE_PASS = _Pass(
    {"pair_efficiency": 0.96, "gate_efficiency": 0.995},
    {"width": 16, "rounds": 4, "max_triplets": 6, "max_steps": 1800, "batch_edges": 6000},
    max_ghosts=0.0085,
    hits="unused",
)


@dataclass(frozen=True)
class Findings:
    """What a sample of the events shows. `particles` is scaled to all of them, and counts those with three hits."""

    frame: Frame
    planes: int
    has_layers: bool
    hits: int
    particles: int
    fewest_hits: int
    shared: float
    outward: float
    time: str | None

    @classmethod
    def of(cls, labelled: Iterator[tuple[Event, Truth]], events: int, frame: Frame) -> Self:
        sample: list[tuple[Event, Truth]] = []
        while sum(len(event) for event, _ in sample) < _SURVEYED_HITS and (pair := next(labelled, None)):
            sample.append(pair)
        if not sample:
            raise ConfigError("none of the events can be read; `gnnpipe evaluate` or `gnnpipe run` will say why")
        sizes = np.concatenate([np.unique(truth.links[1], return_counts=True)[1] for _, truth in sample])
        main = sum((truth.particle_id > NOISE).sum() for _, truth in sample)
        steps = [(event, true_edges(event, truth, frame)) for event, truth in sample]
        rises = np.concatenate([np.subtract(*frame.flight_coordinate(e.hits)[edges[::-1]]) > 0 for e, edges in steps])
        along = np.concatenate([positions(event.hits) @ frame.axis for event, _ in sample])
        return cls(
            frame=frame,
            planes=count_planes(along) if frame.is_planar else 0,
            has_layers=any(_has_layers(event) for event, _ in sample if len(event)),
            hits=round(np.mean([len(event) for event, _ in sample])),
            particles=round((sizes >= 3).sum() * events / len(sample)),
            fewest_hits=4 if len(sizes) and np.mean(sizes == 3) < _RARE else 3,
            shared=sizes.sum() / max(main, 1) - 1,
            outward=float(rises.mean()) if len(rises) else 0.0,
            time=_time_problem([event for event, _ in sample]),
        )

    def describe(self, has_given_field: bool) -> Iterator[str]:
        frame = self.frame
        axis, main = "({:.3f}, {:.3f}, {:.3f})".format(*frame.axis), int(np.argmax(np.abs(frame.axis)))
        if abs(frame.axis[main]) == 1:
            axis = ("+" if frame.axis[main] > 0 else "-") + "xyz"[main]
        if not frame.is_planar:
            yield "Detector: a barrel around the z axis."
        elif frame.flight == "forward":
            yield f"Detector: {self.planes} planes, which the particles cross along {axis}."
        else:
            yield f"Detector: {self.planes} planes along {axis.lstrip('+')}, with collisions between them."
        if frame.field is None and has_given_field:
            yield "Field: as given."
        elif frame.field is None:
            key = "'field=[BX,BY,BZ]'" if frame.is_planar else "field=BZ"
            yield f"Field: unknown, since the truth has no momenta and charges. Set it, in tesla, with --set {key}."
        else:
            yield "Field: ({:g}, {:g}, {:g}) T.".format(*frame.field) if any(frame.field) else "Field: none."
        yield "Beam: off the axis, at [{:g}, {:g}] mm.".format(*frame.beam) if any(frame.beam) else "Beam: on the axis."
        layers = "with layer numbers" if self.has_layers else "without layer numbers, so the layers will be learned"
        yield f"Density: {self.hits:,} hits an event, {layers}; {self.particles:,} particles in all."
        yield f"Time: {self.time or 'measured, and used in the windows and the networks'}."
        if self.shared >= _RARE:
            yield f"Shared hits: {self.shared:.1%} of the particles' hits."


def _has_layers(event: Event) -> bool:
    return "layer_id" in event.hits and any(np.ptp(event.hits.get(name, 0)) for name in ("layer_id", "volume_id"))


def _time_problem(events: Sequence[Event]) -> str | None:
    """Why the times cannot be used, or None if they can."""
    if not all(TIME_COLUMN in event.hits for event in events):
        return "not measured"
    return None if any(len(e) and np.ptp(e.hits[TIME_COLUMN]) for e in events) else "the same for all hits, so not used"


def given_settings(config: str, overrides: Sequence[str]) -> Config:
    """The config to train. That of `auto` has the overrides, but its stages are not chosen yet."""
    if config != AUTO:
        return load_config(config, overrides)
    general = [override for override in overrides if not override.startswith("stages")]
    return build_config({"stages": [{"type": "sigmoid"}]}, Path(AUTO), general)


def auto_config(events: Path | str, given: Config, reporter: Reporter) -> Entry:
    """A config as plain data. Raises ConfigError, with the reason, for events that none of its pipelines can serve."""
    sources = chosen_sources(given, events, (given.train or TrainingRun()).max_events, reporter)
    found = Findings.of(readable(sources), len(sources), training_frame(sources, given))
    for line in found.describe(given.field is not None):
        reporter.say(line)
    _check(found)

    passes, stages = _planar_stages(found) if found.frame.is_planar else _barrel_stages(found, given.field)
    reporter.say(f"Passes: {passes}.")
    for stage in stages:
        if stage["type"] in ("layer_graph", "edge_classifier") and found.time is None:
            stage["train"]["time"] = True
    if not found.has_layers:
        stages.insert(0, {"type": "assign_layers", "name": "layers", "model": "layers.npz", "train": {}})
    data: Entry = {"stages": stages}
    if found.frame.is_planar:
        data["train"] = {"held_out": 0.15, "augment": "auto" if found.particles < 10 * _FEWEST_PARTICLES else False}
    elif any(found.frame.beam):
        data["beam"] = list(found.frame.beam)
    return data


def _check(found: Findings) -> None:
    if found.particles == 0:
        raise ConfigError(
            "no particle in the truth has three hits, so there is nothing to learn; check its particle ids"
        )
    if not found.frame.is_planar and found.outward < _MOSTLY:
        raise ConfigError(
            "the hits do not lie on parallel planes, and the particles do not fly outward from the z axis as in a "
            "collider's barrel. If the beam runs along x or y, make it z under table.columns. Otherwise try "
            "`gnnpipe train metric-learning`, which assumes no layout"
        )
    if found.particles < _FEWEST_PARTICLES:
        raise ConfigError(
            f"the events have only {found.particles} particles with three or more hits, and at least "
            f"{_FEWEST_PARTICLES} are needed; train on more events"
        )


def _barrel_stages(found: Findings, given_field: Any) -> tuple[str, list[Entry]]:
    """A shipped recipe, with this detector's field."""
    if found.hits > _CROWDED_BARREL:
        recipe = "trackml-balanced"
        passes = "three with helices, for hard, soft and displaced tracks, as the events are dense"
    else:
        recipe, passes = "colliderml", "one with helices in wide windows, as the events are sparse"
    field = found.frame.field[2] if given_field is None and found.frame.field else given_field
    stages = [stage for stage in read_yaml(find_config(recipe))["stages"] if field or "field" not in stage]
    for stage in stages:
        stage |= {key: Path(stage[key]).name for key in ("windows", "model") if key in stage}
        if "field" in stage and given_field is None:
            stage["field"] = field
    return passes + ("; then refining and a helix fit" if field else "; no fit, which would need a field"), stages


def _planar_stages(found: Findings) -> tuple[str, list[Entry]]:
    if found.frame.flight == "forward":
        passes, stages = "one with chords", _pass("", _BEAM_PASS, found)
    else:
        passes = "two with chords, in tight windows for most tracks and then in wide ones for the rest"
        stages = _pass("tight_", _TIGHT_PASS, found) + _pass("loose_", _LOOSE_PASS, found)
    stages.append({"type": "fit_planar", "name": "fit", "model": "fit.npz", "train": {}})
    return f"{passes}; then a planar fit", stages


def _pass(prefix: str, plan: _Pass, found: Findings) -> list[Entry]:
    """A graph of chords, a network with its cut, and the tracks."""
    chords = {"trajectory": "chord", "max_production_radius": _ANYWHERE}
    windows = chords | {"coverage": 1} | plan.windows
    network = chords | {"gate_efficiency": 0.9999} | plan.network
    graph = {"windows": f"{prefix}windows.npz", "hits": plan.hits, "train": windows}
    tracks = {"min_hits": found.fewest_hits, "overlap": 0} | (
        {"share_cut": _SHARE_CUT} if found.shared >= _RARE else {}
    )
    return [
        {"type": "layer_graph", "name": f"{prefix}graph"} | graph,
        {"type": "edge_classifier", "name": f"{prefix}gnn", "model": f"{prefix}gnn.safetensors", "train": network},
        {"type": "sigmoid"},
        {"type": "score_cut", "name": f"{prefix}cut", "cut": 0.5, "train": {"max_ghosts": plan.max_ghosts}},
        {"type": "best_first", "name": f"{prefix}tracks"} | tracks,
    ]
