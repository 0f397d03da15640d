"""Works out which array, dump, event or run a path stands for."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from gnnpipe.errors import ConfigError
from gnnpipe.event import event_name
from gnnpipe.io.run.dump import STAGE_FOLDER, is_graph_folder
from gnnpipe.io.run.dump_reading import Dump, read_dump
from gnnpipe.io.run.finished import EVENT_FOLDER, EventFolder, RunFolder, holds_a_run, stage_folders

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True)
class Target:
    """Any other path is taken for `input` events. If the path lies in a run, `run` and `event` say where."""

    kind: Literal["array", "dump", "event", "run", "tracks", "input"]
    path: Path
    run: RunFolder | None = None
    event: int | None = None


def find_target(
    path: Path | str, event: int | str | None = None, stage: int | str | None = None, *, first_event: bool = False
) -> Target:
    """`event` and `stage` choose a part of a run. With `first_event`, a stage needs no event. Raises ConfigError."""
    target = _recognised(Path(os.path.expanduser(path)))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if target.run is None or target.kind not in ("run", "event"):
        if stage is not None:
            raise ConfigError(f"{path}: a stage can be chosen only in a run's or an event's folder")
        return target
    run = target.run
    if event is None and stage is not None and target.kind == "run" and first_event:
        position = run.find_stage(stage).position
        event = next((each for each in run.events if position in run.dump_folders(each)), next(iter(run.events), None))
    if event is not None or (stage is not None and target.kind == "run"):
        target = replace(target, kind="event", event=run.find_event(event))
    if stage is None or target.event is None:
        return target
    info = run.find_stage(stage)
    if (folder := run.dump_folders(target.event).get(info.position)) is None:
        raise ConfigError(f"{run.path} has no dump of {info.label} for {event_name(target.event)}; run with --dump")
    return replace(target, kind="dump", path=folder)


def find_run(path: Path | str) -> tuple[RunFolder, int | None]:
    """Find a run from its folder or any part of it. Also return the event that the part belongs to."""
    target = find_target(path)
    if target.run is None:
        fault = "is not a run's output folder" if target.path.exists() else "does not exist"
        raise ConfigError(f"{path} {fault}; pass the --output of gnnpipe run")
    return target.run, target.event


def _recognised(path: Path) -> Target:
    if path.suffix == ".npy" and not path.is_dir():
        if not path.is_file():
            raise ConfigError(f"{path}: no such file")
        return _inside("array", path, path.absolute().parent)
    if path.suffix == ".npz" and path.is_file():
        raise ConfigError(f"{path} is an archive of .npy files; unzip it into a folder, and pass that")
    if path.is_file():
        if path.name in ("summary.json", "config.yaml", "meta.json") and _recognised(path.parent).kind != "input":
            return _recognised(path.parent)
        return Target("tracks" if _lists_tracks(path) else "input", path)
    if not path.is_dir():
        return Target("input", path)
    if is_graph_folder(path):
        return _inside("dump", path, path.absolute())
    if holds_a_run(path):
        return Target("run", path, RunFolder(path))
    if any(map(is_graph_folder, stage_folders(path).values())):
        run, event = _run_of(path)
        return Target("event", path, run, event)
    if any(stage_folders(child) for child in path.iterdir() if EVENT_FOLDER.fullmatch(child.name)):
        whole = path.resolve()
        return Target("run", path, RunFolder(whole.parent) if whole.name == "dump" else RunFolder(path, path))
    return Target("dump" if any(path.glob("*.npy")) else "input", path)


def _inside(kind: Literal["array", "dump"], path: Path, folder: Path) -> Target:
    folder = folder.resolve()
    if STAGE_FOLDER.fullmatch(folder.name) and EVENT_FOLDER.fullmatch(folder.parent.name):
        return Target(kind, path, *_run_of(folder.parent))
    return Target(kind, path)


def _run_of(event_folder: Path) -> tuple[RunFolder, int]:
    whole = event_folder.resolve()
    if whole.parent.name == "dump" and (named := EVENT_FOLDER.fullmatch(whole.name)):
        return RunFolder(whole.parent.parent), int(named[1])
    alone = EventFolder(event_folder)
    return alone, alone.events[0]


def _lists_tracks(path: Path) -> bool:
    if path.name.endswith(("-tracks.csv", "-tracks.csv.gz")):
        return True
    with path.open("rb") as file:
        return file.read(16) == b"hit_id,track_id,"


@overload
def load_dump(
    path: Path | str, event: int | None = None, stage: int | str | None = None, *, as_data: Literal[False] = False
) -> Dump: ...
@overload
def load_dump(
    path: Path | str, event: int | None = None, stage: int | str | None = None, *, as_data: Literal[True]
) -> "Data": ...
def load_dump(
    path: Path | str, event: int | None = None, stage: int | str | None = None, *, as_data: bool = False
) -> "Dump | Data":
    """A stage's dump, as a mapping of read-only NumPy arrays or as a PyTorch Geometric `Data`.

    Args:
        path: The dump's folder; or a run's or an event's folder, with `event` and `stage` to choose.
        event: Its number. A run of one event needs none.
        stage: Its name or position. By default, the last that was dumped.
        as_data: Give a `Data` on the CPU, as `Graph.to_data` does. Only this imports torch.

    Returns:
        The arrays by their files' names (`dump["edge_index"]`), and the features by theirs (`dump["phi"]`).
        `dump.meta` has the `feature_names` and the `score_kind`.

    Raises:
        ConfigError: If there is no such dump.
        EventError: On using a damaged or missing array.
    """
    target = find_target(path, event, stage)
    if target.run is not None and target.kind in ("run", "event"):
        number = target.run.find_event(target.event)
        if not (folders := target.run.dump_folders(number)):
            raise ConfigError(f"{path} has no dumps of event {number}; run with --dump")
        dump = Dump.open(folders[max(folders)])
    elif target.kind == "dump":
        dump = Dump.open(target.path)
    else:
        raise ConfigError(f"{path} is not a dump; pass a folder such as out/dump/event000000000/02-sigmoid")
    if not as_data:
        return dump

    from gnnpipe.graph import Graph
    from gnnpipe.tensor import ExecutionContext

    with ExecutionContext("cpu") as context:
        return Graph.from_snapshot(read_dump(dump.path), context).to_data()
