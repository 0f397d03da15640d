"""An event's graph and tracks as a saved PyTorch Geometric `Data`. This is outside `io`, which has no torch."""

from pathlib import Path

import torch

from gnnpipe.graph import Graph
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.tracks.graph import joined_passes
from gnnpipe.io.tracks.result import FORMAT_VERSION, VERSION_KEY, EventResult
from gnnpipe.tensor import ExecutionContext


def write_pyg(path: Path, result: EventResult) -> None:
    """The tensors are saved on the CPU, so that the file loads anywhere."""
    data = Graph.from_snapshot(joined_passes(result.graphs), ExecutionContext("cpu", threads=1)).to_data()
    data.hit_id = data.hits["hit_id"]
    data.event_id = result.number
    data[VERSION_KEY] = FORMAT_VERSION
    # Given a path, torch would store the temporary name in the archive.
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        torch.save(data, file)
