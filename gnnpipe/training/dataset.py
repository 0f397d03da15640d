"""Each event's graph after some stage, with its labels, for training elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch_geometric.data import Data, Dataset
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from gnnpipe.config import Config, load_config
from gnnpipe.config.chain import HITS_ONLY, check_chain
from gnnpipe.config.save import stage_data
from gnnpipe.config.stage_types import stage_label
from gnnpipe.errors import ConfigError, EventError
from gnnpipe.frame import Frame
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import rows_of
from gnnpipe.limits import applying_limits
from gnnpipe.pipeline.driver import load_models
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.job import Silent
from gnnpipe.training.sample import chosen_sources, read_example, training_frame
from gnnpipe.training.storage.folder import digest
from gnnpipe.truth import UNLABELLED

_RECORD = "dataset.json"


class _Record(BaseModel):
    """What a folder's graphs were made by, and the digest of each file's event."""

    version: int = 1
    made_by: dict[str, Any]
    events: dict[str, str] = {}


def _read_record(folder: Path) -> _Record:
    try:
        return _Record.model_validate_json((folder / _RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return _Record(made_by={})


class GraphDataset(Dataset):  # type: ignore[misc]
    """A PyTorch Geometric data set of each event's graph after a stage, with the truth added.

    Each item is the `Data` of `Graph.to_data`, with `y` (1, 0, or -1 at an unlabelled hit) and `edge_weight` for each
    edge, `particle_id` and `pt` for each hit, `true_edge_index` and `event_id`. Its tensors are on the CPU.

    Args:
        config: A config, its file or a shipped config's name. Only the stages up to `stage` need their models.
        events: Events with truth.
        stage: A stage's name, position or type. By default, the first.
        root: A folder that keeps the graphs as .pyg files, so that each is built once. Without it, none is kept.
        transform: Applied to each item, as in any PyG data set.
        overwrite: Replace the graphs in `root` if they were made from other stages or events.

    Raises:
        ConfigError: If the config, the events or the folder cannot be used.
    """

    def __init__(
        self, config: Config | Path | str, events: Path | str, stage: int | str = 0, root: Path | str | None = None,
        transform: Callable[[Data], Data] | None = None, overwrite: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(transform=transform)
        config = config if isinstance(config, Config) else load_config(config)
        stages = config.stages[: config.position(stage) + 1]
        check_chain(stages, HITS_ONLY)
        self._context = ExecutionContext(config.device, config.threads)
        self._config = config.model_copy(update={"stages": load_models(stages, self._context)})
        self._sources = chosen_sources(config, events, None, Silent())
        self._folder = None if root is None else Path(root).expanduser()
        if self._folder is not None:
            self._claim(self._folder, overwrite)

    def len(self) -> int:
        return len(self._sources)

    def get(self, idx: int) -> Data:
        """Raises EventError for an event that cannot be read or reconstructed."""
        if self._folder is None:
            return self._built(idx)
        with torch.serialization.safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]):
            return torch.load(self.stored(idx), weights_only=True)

    def stored(self, idx: int) -> Path:
        """The event's file in `root`. It is written if it is not there yet."""
        assert self._folder is not None
        path = self._folder / f"{self._sources[idx].name}.pyg"
        if not path.exists():
            data = self._built(idx)
            self._check_claim(path, idx)
            # Given a path, torch would store the temporary name in the archive.
            with atomic_file(path) as temporary, temporary.open("wb") as file:
                torch.save(data, file)
        return path

    @cached_property
    def _frame(self) -> Frame:
        return training_frame(self._sources, self._config)

    def _built(self, idx: int) -> Data:
        source, context = self._sources[idx], self._context
        with context, applying_limits(self._config.limits.bounds()):
            example = read_example(source, self._config, self._frame, True, context)
            try:
                for position, stage in enumerate(self._config.stages):
                    graph = apply_stage(stage, stage_label(position, stage), example.graph, context)
                    example = replace(example, graph=graph)
            except EventError as error:
                raise EventError(f"{source.name}: {error}") from error
            data = example.graph.to_data().cpu()
        is_true, weight = example.targets(data.edge_index.numpy())
        data.hit_id, truth = data.hits["hit_id"], source.read(with_cells=False)[1]
        labels = {
            "y": np.where(weight > 0, is_true, UNLABELLED).astype(np.int64),
            "edge_weight": weight.astype(np.float32),
            "true_edge_index": example.true_edges.astype(np.int64),  # PyG offsets a key with "index" in a batch.
            "particle_id": truth.particle_id[rows_of(data.hit_id.numpy(), truth.hit_id)],
            "pt": np.nan_to_num(example.pt).astype(np.float32),
        }
        return data.update(
            {name: torch.tensor(values) for name, values in labels.items()} | {"event_id": source.number}
        )

    def _check_claim(self, path: Path, idx: int) -> None:
        """The file must be of the bytes and the stages that the folder's record names."""
        if digest(self._sources[idx].files()) != self._record.events[path.name]:
            raise EventError(f"{self._sources[idx].name} has changed since the data set was opened; open it again")
        stored = _read_record(path.parent)
        if (stored.made_by, stored.events.get(path.name)) != (self._record.made_by, self._record.events[path.name]):
            raise ConfigError(f"{path.parent} was taken over by another data set, so this one has stopped writing")

    def _claim(self, folder: Path, overwrite: bool) -> None:
        """Make sure that every file in the folder that will be used is of these stages and events."""
        config = self._config
        made_by = {
            "stages": [
                stage_data(each, lambda file: digest([file]), {"name", "dump", "train"}) for each in config.stages
            ],
            "volumes": config.train and config.train.volumes,
            **config.model_dump(mode="json", include={"table", "beam", "field", "mask_modules"}, exclude_defaults=True),
        }
        record = _Record(made_by=made_by, events={f"{each.name}.pyg": digest(each.files()) for each in self._sources})
        self._record, stored = record, _read_record(folder)
        valid = stored.events if (stored.version, stored.made_by) == (record.version, made_by) else {}
        wanted = valid | record.events
        present = [path for path in folder.glob("*.pyg") if path.name in wanted or path.name in stored.events]
        stale = sorted(path for path in present if path.name not in valid or valid[path.name] != wanted[path.name])
        if inputs := {file.resolve() for each in self._sources for file in each.files()} & {
            path.resolve() for path in stale
        }:
            raise ConfigError(f"the graphs would replace the input {min(inputs)}; choose another --output")
        if stale and not overwrite:
            raise ConfigError(
                f"{stale[0]} was made from other stages or events; choose another --output, or pass --overwrite"
            )
        for path in stale:
            path.unlink()
        with atomic_file(folder / _RECORD) as temporary:
            temporary.write_text(
                _Record(made_by=made_by, events=wanted).model_dump_json(indent=1) + "\n", encoding="utf-8"
            )
