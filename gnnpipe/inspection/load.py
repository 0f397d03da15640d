"""A dump in Python, with one call."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from gnnpipe.errors import ConfigError
from gnnpipe.inspection.dump_view import Dump
from gnnpipe.inspection.target import find_target
from gnnpipe.io.dump import read_dump

if TYPE_CHECKING:
    from torch_geometric.data import Data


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
