"""Truth in flat tables beside the hits: `links` says which particles made which hits, and `particles` lists them."""

import re
from collections.abc import Mapping
from functools import lru_cache, reduce
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import blaming, file_version, require_unique, rows_of, warn_once
from gnnpipe.io.readers.particles import MOMENTUM, VERTEX, our_particle_ids
from gnnpipe.io.readers.source import Source
from gnnpipe.io.tables.columns import Column, TableLayout, side_roles
from gnnpipe.io.tables.flat import FlatTable, Span
from gnnpipe.truth import NOISE, UNLABELLED, Particles, Truth

TRUTH_TABLE = re.compile(r"(.*[-_.])?(links|particles)[-_.\d]*\.(parquet|pq)")
"""The name of a Parquet file that holds truth, and so is never opened in a search for hits."""

_ENDINGS = (".parquet", ".pq", ".csv", ".csv.gz", ".tsv")
_KINEMATICS = ("p", "pt", "eta", "phi")
_PARTICLE_ROLES = ("particle_id", *VERTEX, *MOMENTUM, *_KINEMATICS, "charge", "pdg_id", "nhits")


def truth_table(source: Source, kind: str) -> Path | None:
    """The event's table of "links" or of "particles": the one that the config names, or one named like its hits."""
    path = source.path
    if named := getattr(source.options.layout, kind):
        return path.parent / Path(named).expanduser()
    own = next((ending for ending in _ENDINGS if path.name.endswith(ending)), path.suffix)
    before, word, after = path.name.removesuffix(own).rpartition("hits")
    for stem in (before + kind + after if word else f"{after}-{kind}", kind):
        for file in (path.parent / folder / (stem + end) for folder in ("truth", "") for end in (own, *_ENDINGS)):
            if file != path and file.exists():
                return file
    return None


def truth_from_links(source: Source, event: Event, path: Path) -> Truth:
    """A hit with no link is noise. One with several has, as its main particle, the one with the most hits."""
    links, _ = _event_rows(path, source, ("hit_id", "particle_id"), needed=2)
    listed = _listed(source)
    layout = source.options.layout
    if "noise" not in layout.model_fields_set and listed and NOISE in listed[1]["particle_id"]:
        layout = layout.model_copy(update={"noise": UNLABELLED})  # The particles count from 0.
    with blaming(path):
        ids, shift = our_particle_ids(links["particle_id"], layout)
    rows = rows_of(links["hit_id"], event.hits["hit_id"])
    if (rows < 0).any():
        if (rows < 0).all():
            raise EventError(f"{path}: none of its hit ids is in event {event.number}; is it another sample's truth?")
        warn_once(f"{path} has links to hits that the events lack, which are ignored; check that the hits are whole")
    particle_id = np.full(len(event), NOISE, np.int64)
    particle_id[rows[(rows >= 0) & (ids == UNLABELLED)]] = UNLABELLED
    rows, ids = np.unique(np.stack([rows, ids])[:, (rows >= 0) & (ids > NOISE)], axis=1)
    linked, particle, hits = np.unique(ids, return_inverse=True, return_counts=True)
    ranked = np.lexsort([ids, -hits[particle], rows])
    main = ranked[np.unique(rows[ranked], return_index=True)[1]]
    particle_id[rows[main]] = ids[main]
    particles = _particles(*listed, layout) if listed else _particles(path, {"particle_id": linked - shift}, {}, layout)
    hit_id = event.hits["hit_id"]
    return Truth(hit_id, particle_id, particles, id_shift=shift, link_hit_id=hit_id[rows], link_particle_id=ids)


def listed_particles(source: Source) -> Particles | None:
    """The event's rows of its table of particles, if it has one."""
    listed = _listed(source)
    if listed and "noise" not in source.options.layout.model_fields_set and NOISE in listed[1]["particle_id"]:
        warn_once(f"{listed[0]} lists a particle 0, but that id is taken for noise; if it is real, set `table.noise`")
    return _particles(*listed, source.options.layout) if listed else None


def _listed(source: Source) -> tuple[Path, dict[str, Array], dict[str, Array]] | None:
    path = truth_table(source, "particles")
    return None if path is None else (path, *_event_rows(path, source, _PARTICLE_ROLES, needed=1))


def _event_rows(
    path: Path, source: Source, roles: tuple[str, ...], needed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The event's values by role, of which the first `needed` must be there, and a particle table's other columns."""
    table = FlatTable(path, source.options.layout)
    with blaming(path):
        columns = side_roles(table.names, table.layout, ("event_id", *roles))
        if missing := [role for role in roles[:needed] if role not in columns]:
            raise EventError(f"missing column {missing[0]}; `table.columns` in the config can give its other name")
        if source.span and "event_id" not in columns:
            raise EventError("missing column event_id, which is needed because the hits are of several events")
        version = file_version(path)
    span = None
    if "event_id" in columns:
        spans = _spans(path, version, columns["event_id"])
        if spans and source.number not in spans:
            if not min(spans) < source.number < max(spans):
                raise EventError(f"{path}: it has the events {min(spans)} to {max(spans)}, but not {source.number}")
            warn_once(f"{path} has no rows for some events, such as {source.number}")
        span = spans.get(source.number, Span(source.number, 0, 0))
    values = table.read(columns, span)
    others = table.other_numbers([each.source for each in columns.values()], span) if roles is _PARTICLE_ROLES else {}
    if span and others and span.stop - span.start > len(values["event_id"]):  # Other events' rows lie between.
        own = table.stored({"event_id": str(columns["event_id"].source)}, span.start, span.stop)["event_id"]
        others = {name: column[own == source.number] for name, column in others.items()}
    return values, others


@lru_cache(maxsize=8)
def _spans(path: Path, _version: object, column: Column) -> dict[int, Span]:
    return {span.event_id: span for span in FlatTable(path).spans(column) or ()}


def _particles(path: Path, values: Mapping[str, Array], others: Mapping[str, Array], layout: TableLayout) -> Particles:
    with blaming(path):
        require_unique(values["particle_id"], "particle_id")
        ids, _ = our_particle_ids(values["particle_id"], layout)
    real = ids > NOISE

    def given(role: str) -> Array:
        return values[role][real].astype(np.float64) if role in values else np.full(real.sum(), np.nan)

    def first_known(*choices: Array) -> Array:
        return reduce(lambda best, other: np.where(np.isfinite(best), best, other), choices)

    px, py, pz = map(given, MOMENTUM)
    p, eta, phi = given("p"), given("eta"), given("phi")
    with np.errstate(all="ignore"):
        pt = first_known(np.hypot(px, py), given("pt"), p / np.cosh(eta))
        derived = (pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta))
    momentum = np.column_stack([first_known(*pair) for pair in zip((px, py, pz), derived, strict=True)])
    columns = {role: given(role) for role in _KINEMATICS if role in values} | ({"pt": pt} if "p" in values else {})
    return Particles(
        particle_id=ids[real],
        vertex=np.column_stack([given(role) for role in VERTEX]),
        momentum=momentum,
        charge=given("charge"),
        pdg_id=np.nan_to_num(given("pdg_id")).astype(np.int64),
        nhits=given("nhits") if "nhits" in values else None,
        columns=columns | {name: column[real] for name, column in others.items()},
    )
