"""One event of a run, stage by stage, as the event display shows it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gnnpipe.errors import EventError, GnnpipeError
from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.losses.steps import StepReader
from gnnpipe.evaluation.results import Evaluation
from gnnpipe.event import POSITION_COLUMNS, Array, Event, event_name
from gnnpipe.frame import Frame
from gnnpipe.io.checks import rows_of
from gnnpipe.io.run.dump_reading import Dump
from gnnpipe.io.run.finished import RunFolder, StageInfo
from gnnpipe.io.run.inputs import find_source
from gnnpipe.report.layers import Layer, LayerMaker
from gnnpipe.report.verdicts import Verdict, particle_verdicts
from gnnpipe.report.views import Views
from gnnpipe.truth import Truth

THEME = {"background": "#0d1420", "hits": "#55637a", "text": "#b7c2d0", "frame": "#34445c"}
CROWD = 1800
"""A layer with more segments than this in view is drawn fainter, the more it has."""

PT_CHOICES = (0, 0.25, 0.5, 1, 2, 5)
_TRACKS_THAT_CAN_BE_TOLD_APART = 2000


@dataclass(frozen=True)
class Scene:
    """What the display shows after one stage."""

    title: str
    layers: list[Layer]


@dataclass(frozen=True)
class Particles:
    """The particles with hits, each a path through `nodes` as in a Layer. `verdict` is a place among the `verdicts`."""

    id: Array
    pt: Array
    eta: Array
    nodes: Array
    starts: Array | None
    verdict: Array
    verdicts: list[Verdict]
    of_hit: Array


@dataclass(frozen=True)
class Display:
    event: Event
    views: Views
    particles: Particles | None
    scenes: list[Scene]
    notes: list[str]

    @property
    def knows_pt(self) -> bool:
        layers = (layer for scene in self.scenes for layer in scene.layers)
        return any(layer.pt is not None and np.isfinite(layer.pt).any() for layer in layers)

    @property
    def min_pt(self) -> float:
        """The pT cut that the display opens with, since a full event's soft tracks would hide everything else."""
        pts = [layer.pt for layer in self.scenes[-1].layers if layer.pt is not None and layer.starts is not None]
        clear = (cut for cut in PT_CHOICES if sum((pt >= cut).sum() for pt in pts) <= _TRACKS_THAT_CAN_BE_TOLD_APART)
        return next(clear, PT_CHOICES[-1])


def stage_title(stage: StageInfo) -> str:
    return f"{stage.position} {stage.name or stage.type}"


def make_display(
    run: RunFolder,
    number: int,
    labelled: tuple[Event, Truth] | None,
    max_edges: int,
    field: float | None,
    scored: Evaluation | None,
) -> Display:
    """`scored` is this event's evaluation, with tables. Raises GnnpipeError if the hits or tracks cannot be read."""
    event, truth = labelled or (_read_event(run, number), None)
    selection = scored.selection if scored else Selection(frame=Frame.of_hits(event.hits))
    maker = LayerMaker(event, truth, max_edges, field, selection)
    last = run.stages[-1].position if run.stages else None
    scenes, notes = {}, []
    try:
        for position, scene in _dump_scenes(run, event, maker, last):
            scenes[position] = scene
    except EventError as error:
        notes.append(f"The event display stops at a damaged dump: {error}")
    shown = [Scene("hits", []), *scenes.values()]
    ends_in_tracks = last in scenes and any(layer.starts is not None for layer in shown[-1].layers)
    if not ends_in_tracks and (tracks := run.tracks(number)) is not None:
        shown.append(Scene("result", maker.track_layers(tracks, is_final=True)))
    particles = None
    if truth and (seen := maker.particles):
        paths, ids = (
            maker.particle_layer("", "", np.ones(len(seen.ids), bool)),
            seen.ids.astype(np.int64) - truth.id_shift,
        )
        verdicts = particle_verdicts(run, number, ids, scored.tables.particles if scored and scored.tables else None)
        particles = Particles(
            ids, seen.pt, seen.eta, paths.nodes, paths.starts, *verdicts, seen.of_hit.astype(np.int32)
        )
    return Display(event, Views.of(event.hits, selection.frame), particles, shown, notes)


def _dump_scenes(run: RunFolder, event: Event, maker: LayerMaker, last: int | None) -> Iterator[tuple[int, Scene]]:
    dumps = run.dumps(event.number)
    true_before = None
    for step in StepReader(run.path, None).steps(event.number, None):
        assert step.stage is not None
        title = stage_title(run.stage_at(step.stage, step.type))
        if step.edges is None:
            yield step.stage, Scene(title, maker.track_layers(step.tracks, is_final=step.stage == last))
            true_before = None
            continue
        edges = rows_of(step.hit_id, event.hits["hit_id"])[step.edges]
        # Truth may cover only a part of the detector.
        inside = (edges >= 0).all(axis=0)
        edges, passing = edges[:, inside], _passing(dumps[step.stage])
        layers = maker.edge_layers(edges, None if passing is None else passing[inside])
        true = edges[:, maker.are_true(edges)]
        if true_before is not None:
            dropped = true_before[:, ~np.isin(maker.edge_keys(true_before), maker.edge_keys(true))]
            layers += [maker.edge_layer("dropped", "true edges just dropped", dropped)] if dropped.size else []
        true_before = true
        yield step.stage, Scene(title, layers)


def _passing(dump: Dump) -> Array | None:
    if dump.scores is None or dump.meta.score_kind is None:
        return None
    return np.greater_equal(dump.scores, 0 if dump.meta.score_kind == "logits" else 0.5)


def _read_event(run: RunFolder, number: int) -> Event:
    for folder in run.dump_folders(number).values():
        with suppress(EventError):
            dump = Dump.open(folder)
            if (hit_id := dump.hit_id) is not None and (positions := _positions(dump)):
                return Event(number, {"hit_id": hit_id, **positions})
    cause = "its input is gone"
    with suppress(GnnpipeError):
        if source := find_source(run, number, graphs=False):
            hits, cause = source.read().hits, "its input has no x, y and z"
            if positions := _positions(hits):
                return Event(number, {"hit_id": hits["hit_id"], **positions})
    raise EventError(f"no dump holds the positions of {event_name(number)}'s hits, and {cause}")


def _positions(hits: Mapping[str, Array]) -> dict[str, Array] | None:
    if all(name in hits for name in POSITION_COLUMNS):
        return {name: hits[name] for name in POSITION_COLUMNS}
    if all(name in hits for name in ("r", "phi", "z")):
        return {"x": hits["r"] * np.cos(hits["phi"]), "y": hits["r"] * np.sin(hits["phi"]), "z": hits["z"]}
    return None
