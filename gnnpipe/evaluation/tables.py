"""Makes the tables that say which particle each track is, and what became of each particle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from gnnpipe.errors import ConfigError
from gnnpipe.evaluation.criteria import Selection
from gnnpipe.evaluation.losses.fates import UNJUDGED, Fates, Place
from gnnpipe.evaluation.matching import Match, picked
from gnnpipe.event import Array, Event
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import rows_of

_UNITS = dict.fromkeys(("p", "pt", "px", "py", "pz"), "GeV") | dict.fromkeys(("vx", "vy", "vz"), "mm")


@dataclass(frozen=True)
class Tables:
    tracks: pa.Table
    particles: pa.Table

    @classmethod
    def joined(cls, parts: Sequence[Self], runs: Sequence[str] = ()) -> Self:
        """Join the tables of several events or, with a last column that names them, of several `runs`."""

        def join(tables: list[pa.Table]) -> pa.Table:
            named = [
                table.append_column("run", pa.repeat(run, len(table))) for table, run in zip(tables, runs, strict=False)
            ]
            return pa.concat_tables(named or tables)

        return cls(join([part.tracks for part in parts]), join([part.particles for part in parts]))

    def write(self, folder: Path) -> list[Path]:
        """Replace the two files in the folder. Raises ConfigError."""
        import pyarrow.parquet as pq

        files = {folder / f"{name}.parquet": table for name, table in vars(self).items()}
        for path in filter(Path.exists, files):
            try:
                is_ours = {"verdict", "lost_cause"} & set(pq.read_schema(path).names)
            except (OSError, ValueError):
                is_ours = set()
            if not is_ours:  # A sample's own truth is also called particles.parquet.
                raise ConfigError(f"--tables: {path} is not a table of an evaluation; choose another folder")
        for path, table in files.items():
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with atomic_file(path) as temporary:
                    pq.write_table(table, temporary)
            except OSError as error:
                raise ConfigError(f"--tables: cannot write {path} ({error.strerror}); choose another folder") from error
        return list(files)


def track_table(counted: Match) -> pa.Table:
    """Give every track a row, even one that is too short to count."""
    event, truth = counted.event, counted.truth
    match = Match(event, truth, counted.tracks, replace(counted.matching, min_track_hits=1))
    pairs, sizes, row = match.pairs, match.members.sizes, rows_of(match.members.ids, counted.members.ids)
    pair = pairs.best(pairs.track, len(sizes), pairs.shared > 0)
    particle = np.where(match.has_majority, picked(pairs.particle, pair, -1), -1)
    particle = np.where(match.particle_of_track >= 0, match.particle_of_track, particle)
    return _table(
        event,
        track_id=match.members.ids,
        particle_id=_where(particle >= 0, picked(match.particles.ids, particle, 0) - truth.id_shift),
        purity=picked(pairs.shared, pair, 0) / sizes,
        verdict=pa.array(np.where(row >= 0, match.verdicts, "short").tolist(), pa.string()),
        duplicate=picked(counted.duplicate, row, False),
        hits=sizes,
    )


def particle_table(
    match: Match, views: list[tuple[Fates, Array]], selection: Selection, stage_name: Callable[[int], str]
) -> pa.Table:
    """Give a row to each particle with hits. The `views` have no steps if the event has no dumps."""
    event, truth, seen, listed = match.event, match.truth, match.particles, match.truth.particles
    row = rows_of(seen.ids, listed.particle_id)
    perfect, track = match.perfect.copy(), np.zeros_like(seen.ids)
    losses: list[tuple[Place, str] | None] = [None] * len(row)
    for fates, chosen in views:
        own = match if fates is views[0][0] else fates.match(match.tracks)
        perfect[chosen] = own.perfect[chosen]
        track[chosen] = picked(own.members.ids[own.pairs.track], own.pair_of_particle, 0)[chosen]
        for at in np.flatnonzero(chosen & ~own.found).tolist():
            losses[at] = fates.loss(at) if fates.steps else (UNJUDGED if own.incomplete[at] else None)
    found = track > 0
    stages = [loss[0].stage if loss else None for loss in losses]
    causes = [loss[1] if loss else None for loss in losses]
    vectors = dict(
        zip(("px", "py", "pz", "vx", "vy", "vz"), np.hstack([listed.momentum, listed.vertex]).T, strict=True)
    )
    numbers = {"p": seen.p, "pt": seen.pt, "eta": seen.eta, "charge": picked(listed.charge, row, np.nan)}
    numbers |= {name: picked(values, row, np.nan) for name, values in vectors.items()}
    pdg_id = picked(listed.pdg_id, row, 0)
    return _table(
        event,
        particle_id=seen.ids - truth.id_shift,
        is_target=seen.are_targets(selection),
        found=found,
        perfect=perfect,
        track_id=_where(found, track),
        lost_stage=pa.array(stages, pa.int64()),
        lost_stage_name=pa.array([None if at is None else stage_name(at) for at in stages], pa.string()),
        lost_cause=pa.array(causes, pa.string()),
        hits=seen.hits,
        layers=seen.layers,
        pdg_id=_where(pdg_id != 0, pdg_id),
        **{name: _where(~np.isnan(values), values) for name, values in numbers.items()},
    )


def _where(known: Array, values: Array) -> pa.Array:
    return pa.array(values, mask=~known)


def _table(event: Event, **columns: Array | pa.Array) -> pa.Table:
    table = pa.table(columns)
    table = table.add_column(0, "event_id", pa.repeat(event.number, len(table)))
    units = ({"unit": _UNITS[field.name]} if field.name in _UNITS else {} for field in table.schema)
    return table.cast(pa.schema(map(pa.Field.with_metadata, table.schema, units)))
