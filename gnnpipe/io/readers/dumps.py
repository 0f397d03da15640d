"""Graphs in folders of .npy files: a run's dumps, and users' own graphs."""

import re
from pathlib import Path

from gnnpipe.errors import ConfigError, EventError
from gnnpipe.event import event_name
from gnnpipe.io.readers.parts import EVENT_NUMBER, number_in_name
from gnnpipe.io.readers.source import Reader, Source
from gnnpipe.io.run.dump import STAGE_FOLDER, DumpMeta, is_graph_folder, read_meta
from gnnpipe.io.run.dump_reading import read_dump
from gnnpipe.io.snapshot import Snapshot


class _Dump(Reader):
    """A dump is a folder, so the functions below find it, and this reader is not among `formats.READERS`."""

    name = "dump"

    def graph(self, source: Source) -> Snapshot:
        return read_dump(source.path)

    def file_names(self, source: Source) -> list[str]:
        return sorted(map(str, [*source.path.glob("[!.]*.npy"), *source.path.glob("meta.json")]))


def graph_sources(folders: list[Path], before_stage: int | None) -> list[Source]:
    """One source for each event. Of an event's several dumps, the input of `before_stage` is taken."""
    events: dict[Path, list[Path]] = {}
    for folder in folders:
        events.setdefault(folder.parent if _stage_in_name(folder) else folder, []).append(folder)
    return [_graph_source(_choose_dump(dumps, before_stage), place) for place, dumps in enumerate(events.values())]


def find_dumps(run: Path, number: int) -> list[Source]:
    """All of one event's dumps in a run's output folder, by stage."""
    folder = run / "dump" / event_name(number)
    dumps = [_graph_source(child, number) for child in graphs_in(folder, 1)] if folder.is_dir() else []
    return sorted((dump for dump in dumps if dump.stage is not None), key=lambda dump: dump.stage or 0)


def dump_source(folder: Path, number: int) -> Source:
    """The graph in a dump's folder, as the input of event `number`."""
    return Source(number, folder, _Dump(), is_graph=True)


def children(folder: Path) -> list[Path]:
    """The folder's entries, without the hidden ones, which are unfinished writes or other programs' notes."""
    return [child for child in folder.iterdir() if not child.name.startswith(".")]


def graphs_in(folder: Path, depth: int) -> list[Path]:
    if is_graph_folder(folder):
        return [folder]
    if depth == 0:
        return []
    return [graph for child in children(folder) if child.is_dir() for graph in graphs_in(child, depth - 1)]


def _stage_in_name(folder: Path) -> re.Match[str] | None:
    """The parts of the name NN-TYPE, if the folder is a dump and not merely named like one."""
    match = STAGE_FOLDER.fullmatch(folder.name)
    return match if match and (EVENT_NUMBER.fullmatch(folder.parent.name) or (folder / "meta.json").exists()) else None


def _choose_dump(dumps: list[Path], before_stage: int | None) -> Path:
    if len(dumps) == 1:
        return dumps[0]
    stages = [int(folder.name.partition("-")[0]) for folder in dumps]
    is_unbroken = len(stages) > 2 and stages == list(range(stages[0], stages[-1] + 1))
    dumped = f"{stages[0]} to {stages[-1]}" if is_unbroken else ", ".join(map(str, stages))
    remedy = f"pass --from with a stage that follows a dumped one ({dumped}), or --input {dumps[-1]}"
    if before_stage is None:
        raise ConfigError(f"{dumps[0].parent} holds the dumps of {len(dumps)} stages; {remedy}")
    if before_stage == 0:
        raise ConfigError(f"{dumps[0].parent} holds dumps, but stage 0 starts from the events themselves; {remedy}")
    if stages.count(before_stage - 1) != 1:
        count = "several dumps" if before_stage - 1 in stages else "no dump"
        raise ConfigError(
            f"{dumps[0].parent} has {count} of stage {before_stage - 1}, the input of stage {before_stage}; {remedy}"
        )
    return dumps[stages.index(before_stage - 1)]


def _graph_source(folder: Path, position: int) -> Source:
    try:
        meta = read_meta(folder)
    except EventError:
        # Reading the event raises this again, and then it stops no other event.
        meta = DumpMeta()
    absolute = folder.absolute()
    named = _stage_in_name(absolute)
    number = number_in_name(absolute.parent.name if named else absolute.name, position)
    return Source(
        number=number if meta.event is None else meta.event,
        file=folder,
        is_graph=True,
        reader=_Dump(),
        stage=int(named["stage"]) if named and meta.stage is None else meta.stage,
        stage_type=named["type"] if named and meta.stage_type is None else meta.stage_type,
    )
