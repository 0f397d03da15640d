"""EDM4hep's tracker hits and their truth, in the TTree or RNTuple `events` that podio writes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnnpipe.errors import EventError
from gnnpipe.event import POSITION_COLUMNS, TIME_COLUMN, Array, Event
from gnnpipe.io.checks import as_integers, blaming, warn_once
from gnnpipe.io.event_checks import checked_event
from gnnpipe.io.readers.particles import MOMENTUM, VERTEX, particles_from, truth_from_pairs
from gnnpipe.io.readers.source import UNNUMBERED, NoEventError, Reader, Source
from gnnpipe.io.readers.table import split_events
from gnnpipe.io.tables import podio
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tables.files import ROOT_MAGIC
from gnnpipe.io.tables.flat import Span
from gnnpipe.io.tables.parquet import column_values
from gnnpipe.io.tables.root import Tree, trees_in
from gnnpipe.limits import check_hits
from gnnpipe.truth import Truth

_EVENT_NUMBER = "EventHeader.eventNumber"
# The present name of each relation, and the one that it had before EDM4hep 0.99.
_PARTICLE_RELATIONS = ("particle", "MCParticle")
_LINK_RELATIONS = (("from", "to"), ("rec", "sim"))
_MODULE_FIELDS = ("stave", "ring", "module", "sensor")


class Edm4hep(Reader):
    """A hit's id is its place in the chosen collections, joined in the order of their names."""

    name, rank = "edm4hep", 2
    settings = ("collections", "cell_id", "keep", "renumber")
    truth_needs = "EDM4hep's hits need MCParticles, and digitised hits a collection of links to the simulated ones"

    def recognises(self, path: Path, head: bytes, layout: TableLayout) -> bool:
        if not head.startswith(ROOT_MAGIC) or "z" in layout.columns or "events" not in trees_in(path):
            return False
        if is_edm4hep := bool(_having(tree := trees_in(path)["events"], "position.x", "cellID")):
            _chosen(tree, layout)
        return is_edm4hep

    def events(self, source: Source) -> list[Source]:
        """Many programs leave the events' numbers at 0, and then the entries are counted instead."""
        tree = _events(source)
        if _EVENT_NUMBER in tree.columns:
            stored = tree.rows([_EVENT_NUMBER], 0, None)
            with blaming(source.path):
                numbers = as_integers(column_values(stored, _EVENT_NUMBER), np.int64, _EVENT_NUMBER).tolist()
            if len(numbers) == len(set(numbers)) == tree.count:
                return split_events(source, [Span(number, row, row + 1) for row, number in enumerate(numbers)])
        return [replace(source, number=UNNUMBERED, span=Span(row, row, row + 1)) for row in range(tree.count)]

    def hits(self, source: Source) -> Event:
        tree, layout = _events(source), source.options.layout
        names = _chosen(tree, layout)
        members = {axis: f"position.{axis}" for axis in POSITION_COLUMNS} | {name: name for name in layout.keep}
        if is_simulated := set(names) & set(_simulated(tree)):
            warn_once(f"{source.path}: {min(is_simulated)} holds simulated hits, whose positions are the true ones")
            if truth := set(layout.keep) - {"eDep", "EDep"}:
                raise EventError(f"{source.path}: a simulated hit's {min(truth)} is truth; remove it from table.keep")
        elif set(names) <= set(_having(tree, "time")):
            members[TIME_COLUMN] = "time"
        parts = [_members(source, name, ["cellID", *members.values()]) for name in names]
        check_hits(sum(len(part["cellID"]) for part in parts), f"{source.path}: the event")
        hits = {name: np.concatenate([part[member] for part in parts]) for name, member in members.items()}
        if TIME_COLUMN in hits and not (np.isfinite(hits[TIME_COLUMN]).all() and hits[TIME_COLUMN].any()):
            del hits[TIME_COLUMN]
        modules = _modules(source, names, [part["cellID"] for part in parts])
        with blaming(f"{source.path}, event {source.number}"):
            return checked_event(Event(source.number, hits | modules))

    def truth(self, source: Source, event: Event) -> Truth:
        """A particle's id is its place in its collection, plus 1. A hit that leads to no particle is noise."""
        if not self.has_truth(source):
            raise EventError(f"{source.path}: {self.truth_needs}")
        tree = _events(source)
        vectors = {f"{of}.{axis}": name for of, names in (("vertex", VERTEX), ("momentum", MOMENTUM))
                   for axis, name in zip("xyz", names, strict=True)}  # fmt: skip
        stored = _members(source, _particle_collections(tree)[0], [*vectors, "charge", "PDG"])
        with blaming(f"{source.path}, event {source.number}"):
            listed = {vectors.get(member, member): values for member, values in stored.items()}
            particles = particles_from(listed, np.arange(1, len(stored["PDG"]) + 1), "charge", "PDG")
        rows, places, before = [], [], 0
        for name in _chosen(tree, source.options.layout):
            count = len(_members(source, name, ["cellID"])["cellID"])
            for hit, particle in _pairs(source, name):
                if hit.max(initial=-1) >= count or particle.max(initial=-1) >= len(particles.charge):
                    raise EventError(f"{source.path}, event {source.number}: a relation of {name} points past the end")
                rows.append(before + hit[(hit >= 0) & (particle >= 0)])
                places.append(particle[(hit >= 0) & (particle >= 0)])
            before += count
        none = np.zeros(0, np.int64)
        return truth_from_pairs(event, np.concatenate([none, *rows]), np.concatenate([none, *places]) + 1, particles, 1)

    def has_truth(self, source: Source) -> bool:
        tree = _events(source)
        is_simulated = set(_chosen(tree, source.options.layout)) <= set(_simulated(tree))
        return bool(_particle_collections(tree) and _simulated(tree) and (is_simulated or _links(tree)))


def _events(source: Source) -> Tree:
    if (tree := trees_in(source.path).get("events")) is None:
        raise EventError(f"{source.path}: it has no tree named events, unlike the files named like it")
    return tree


def _having(tree: Tree, *members: str) -> list[str]:
    """The collections that have all of these members."""
    names = (name.removesuffix(f".{members[0]}") for name in tree.columns if name.endswith(f".{members[0]}"))
    return sorted(name for name in names if all(tree.columns.get(f"{name}.{member}") for member in members))


def _simulated(tree: Tree) -> list[str]:
    related = (f"_{{}}_{relation}.index" for relation in _PARTICLE_RELATIONS)
    marks = ("{}.pathLength", *related)
    return [name for name in _tracker_hits(tree) if any(mark.format(name) in tree.columns for mark in marks)]


def _tracker_hits(tree: Tree) -> list[str]:
    """A calorimeter's hits have a position and a cell too, but also an `energy`."""
    return [name for name in _having(tree, "position.x", "cellID") if f"{name}.energy" not in tree.columns]


def _particle_collections(tree: Tree) -> list[str]:
    return sorted(_having(tree, "vertex.x", "momentum.x", "PDG"), key=lambda name: name != "MCParticles")


def _links(tree: Tree) -> list[tuple[str, str]]:
    """The two relations of each collection of links."""
    return [
        (name, other)
        for start, end in _LINK_RELATIONS
        for name in _having(tree, "index", "collectionID")
        if name.endswith(f"_{start}") and f"{(other := name.removesuffix(start) + end)}.index" in tree.columns
    ]


def _chosen(tree: Tree, layout: TableLayout) -> list[str]:
    """The collections that the config names, or else the digitised ones, or else the simulated ones."""
    present = _tracker_hits(tree)
    if not present or (missing := set(layout.collections) - set(present)):
        lack = f"no tracker hits named {min(missing)}, but {', '.join(present)}" if present else "no tracker hits"
        raise NoEventError(f"{tree.path}: this EDM4hep file has {lack}")
    return sorted(set(layout.collections) or set(present) - set(_simulated(tree)) or present)


def _members(source: Source, collection: str, members: Sequence[str]) -> dict[str, Array]:
    """The event's values of these members of a collection."""
    assert source.span is not None
    tree, names = _events(source), {member: f"{collection}.{member}" for member in members}
    if missing := [name for name in names.values() if name not in tree.columns]:
        raise EventError(f"{source.path}: it has no branch {missing[0]}")
    entry = tree.rows(list(names.values()), source.span.start, source.span.stop)
    with blaming(f"{source.path}, event {source.number}"):
        values = {member: column_values(entry, name) for member, name in names.items()}
        if len(set(map(len, values.values()))) > 1:
            raise EventError(f"the branches of {collection} differ in length")
    return values


def _pairs(source: Source, name: str) -> Iterable[tuple[Array, Array]]:
    """Places in the collection of hits, each with the place of one of the hit's particles."""
    tree, ids = _events(source), podio.collection_ids(source.path)

    def particles_of(simulated: str) -> Array:
        relations = (f"_{simulated}_{relation}" for relation in _PARTICLE_RELATIONS)
        relation = next((each for each in relations if f"{each}.index" in tree.columns), f"_{simulated}_particle")
        return _members(source, relation, ["index"])["index"].astype(np.int64)

    if name in _simulated(tree):
        particles = particles_of(name)
        yield np.arange(len(particles)), particles
        return
    is_linked = False
    for relations in _links(tree):
        hit, simulated = (_members(source, relation, ["index", "collectionID"]) for relation in relations)
        if len(hit["index"]) != len(simulated["index"]):
            raise EventError(f"{source.path}: the branches {' and '.join(relations)} differ in length")
        own = (hit["collectionID"] == ids[name]) & (simulated["index"] >= 0)
        for other in _simulated(tree):
            if (chosen := own & (simulated["collectionID"] == ids[other])).any():
                particles, is_linked = particles_of(other), True
                if simulated["index"][chosen].max() >= len(particles):
                    raise EventError(f"{source.path}, event {source.number}: a link points past the end of {other}")
                yield hit["index"][chosen].astype(np.int64), particles[simulated["index"][chosen]]
    if not is_linked and len(_members(source, name, ["cellID"])["cellID"]):
        warn_once(f"{source.path}: in some events no link leads from {name} to simulated hits, so those count as noise")


def _modules(source: Source, names: list[str], cell_ids: list[Array]) -> dict[str, Array]:
    """The volume, layer and module in the cell ids; or nothing, unless all their encodings are known."""
    stored, given = podio.cell_encodings(source.path), source.options.layout.cell_id
    # A digitiser keeps the cell ids of the simulated hits, but does not always copy their encoding.
    shared = {stored[name] for name in _tracker_hits(_events(source)) if name in stored}
    parts = []
    for name, cell_id in zip(names, cell_ids, strict=True):
        encoding = given or stored.get(name) or (min(shared) if len(shared) == 1 else "")
        with blaming(source.path):
            fields = podio.cell_fields(encoding, cell_id)
        if "layer" not in fields:
            warn_once(
                f"{source.path} does not say where the layer is in the cell ids of {name}, so the hits have no layers. "
                "Set `table.cell_id` to the readout's encoding, such as 'system:5,side:-2,layer:6,module:11,sensor:8'"
            )
            return {}
        zeros = np.zeros(len(cell_id), np.int64)
        system, side = fields.get("system", (zeros, 0))[0], fields.get("side", fields.get("barrel", (zeros, 0)))[0]
        module = zeros
        for values, width in (fields[field] for field in _MODULE_FIELDS if field in fields):
            module = (module << width) | (values & ((1 << width) - 1))
        parts.append((10 * system + side % 10, fields["layer"][0], module & (2**31 - 1)))
    return dict(zip(("volume_id", "layer_id", "module_id"), np.concatenate(parts, axis=1), strict=True))
