"""Truth in flat tables beside the hits: `links` says which particles made which hits, and `particles` lists them."""

import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import Array, Event
from gnnpipe.io.checks import blaming, require_unique, rows_of, warn_once
from gnnpipe.io.readers.particles import MOMENTUM, VERTEX, our_particle_ids, truth_from_pairs, warn_of_particle_0
from gnnpipe.io.readers.parts import EVENT_NUMBER
from gnnpipe.io.readers.source import Source
from gnnpipe.io.tables.columns import TableLayout, side_roles
from gnnpipe.io.tables.csv import column_key
from gnnpipe.io.tables.files import exists
from gnnpipe.io.tables.flat import FlatTable, Span, spans_by_number
from gnnpipe.io.tables.root import trees_in
from gnnpipe.truth import LHCB_FLAGS, NOISE, UNLABELLED, Particles, Truth

TRUTH_TABLE = re.compile(r"(.*[-_.])?(links|particles)[-_.\d]*\.(parquet|pq)")
"""The name of a Parquet file that holds truth, and so is never opened in a search for hits."""

_ENDINGS = (".parquet", ".pq", ".csv", ".csv.gz", ".tsv")
_FLAG_NAMES = {column_key(flag): flag for flag in LHCB_FLAGS}
_KINEMATICS = ("p", "pt", "eta", "phi")
PARTICLE_ROLES = ("particle_id", *VERTEX, *MOMENTUM, *_KINEMATICS, "charge", "pdg_id", "nhits")


def truth_table(source: Source, kind: str) -> FlatTable | None:
    """The event's table of "links" or of "particles": the one that the config names, or one named like its hits.

    In a ROOT file, it may also be a tree beside that of the hits.
    """
    path, layout = source.path, source.options.layout.model_copy(update={"tree": None})
    named = getattr(layout, kind)
    if path.suffix == ".root" and (named or kind) in trees_in(path):
        return FlatTable(path, layout.model_copy(update={"tree": named or kind}))
    if named:
        return FlatTable(path.parent / Path(named).expanduser(), layout)
    own = next((ending for ending in _ENDINGS if path.name.endswith(ending)), path.suffix)
    before, word, after = path.name.removesuffix(own).rpartition("hits")
    for stem in (before + kind + after if word else f"{after}-{kind}", kind):
        for file in (path.parent / folder / (stem + end) for folder in ("truth", "") for end in (own, *_ENDINGS)):
            if file != path and exists(file) and not (table := FlatTable(file, layout)).list_names:
                return table
    return None


def truth_from_links(source: Source, event: Event, table: FlatTable) -> Truth:
    """A hit with no link is noise."""
    links, _ = _event_rows(table, source, ("hit_id", "particle_id"), needed=2)
    path, layout, listed = table.path, source.options.layout, _listed(source)
    if "noise" not in layout.model_fields_set and listed and NOISE in listed[1]["particle_id"]:
        layout = layout.model_copy(update={"noise": UNLABELLED})  # The particles count from 0.
    with blaming(path):
        ids, shift = our_particle_ids(links["particle_id"], layout)
    rows = rows_of(links["hit_id"], event.hits["hit_id"])
    if (rows < 0).any():
        if (rows < 0).all():
            raise EventError(f"{path}: none of its hit ids is in event {event.number}; is it another sample's truth?")
        warn_once(f"{path} has links to hits that the events lack, which are ignored; check that the hits are whole")
    listed = listed or (path, {"particle_id": np.unique(ids[ids > NOISE]) - shift}, {})
    return truth_from_pairs(event, rows[rows >= 0], ids[rows >= 0], particles_of_rows(*listed, layout), shift)


def listed_particles(source: Source) -> Particles | None:
    """The event's rows of its table of particles, if it has one."""
    listed = _listed(source)
    if listed and "noise" not in source.options.layout.model_fields_set and NOISE in listed[1]["particle_id"]:
        warn_of_particle_0(listed[0].parent)
    return particles_of_rows(*listed, source.options.layout) if listed else None


def _listed(source: Source) -> tuple[Path, dict[str, Array], dict[str, Array]] | None:
    table = truth_table(source, "particles")
    return None if table is None else (table.path, *_event_rows(table, source, PARTICLE_ROLES, needed=1))


def _event_rows(
    table: FlatTable, source: Source, roles: tuple[str, ...], needed: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The event's values by role, of which the first `needed` must be there, and a particle table's other columns."""
    path, number = table.path, source.span.event_id if source.span else source.number
    with blaming(path):
        columns = side_roles(table.names, table.layout, ("event_id", *roles))
        if missing := [role for role in roles[:needed] if role not in columns]:
            raise EventError(f"missing column {missing[0]}; `table.columns` in the config can give its other name")
        is_shared = source.span or (EVENT_NUMBER.search(source.path.name) and not EVENT_NUMBER.search(path.name))
        if is_shared and "event_id" not in columns:
            raise EventError("missing column event_id, which is needed because the hits are of several events")
    span = None
    if "event_id" in columns:
        spans = spans_by_number(table, columns["event_id"])
        if spans and number not in spans:
            if not min(spans) < number < max(spans):
                raise EventError(f"{path}: it has the events {min(spans)} to {max(spans)}, but not {number}")
            warn_once(f"{path} has no rows for some events, such as {number}")
        span = spans.get(number, Span(number, 0, 0))
    values = table.read(columns, span)
    others = table.other_numbers([each.source for each in columns.values()], span) if roles is PARTICLE_ROLES else {}
    if span and others and span.stop - span.start > len(values["event_id"]):  # Other events' rows lie between.
        own = table.stored({"event_id": str(columns["event_id"].source)}, span.start, span.stop)["event_id"]
        others = {name: column[own == number] for name, column in others.items()}
    return values, others


def particles_of_rows(
    path: Path, values: Mapping[str, Array], others: Mapping[str, Array], layout: TableLayout
) -> Particles:
    """From the values of `PARTICLE_ROLES`, and the other columns. What they do not give is NaN."""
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
        columns=columns | {_FLAG_NAMES.get(column_key(name), name): column[real] for name, column in others.items()},
    )
