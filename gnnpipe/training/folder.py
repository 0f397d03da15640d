"""The output folder of a training: the model files, the record of what is finished, and at last the config."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gnnpipe.config.save import stage_data
from gnnpipe.config.schema import Config
from gnnpipe.errors import ConfigError
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages.base import Stage


class FinishedStage(BaseModel):
    """`settings` are the keys that training changed, and `held_out` the figures of the stage's edges."""

    type: str
    settings: dict[str, Any]
    held_out: dict[str, Any]


class TrainingRecord(BaseModel, extra="allow"):
    """training.json. Its other keys identify the training: the settings, and the digests of the input files."""

    version: int = 2
    finished: dict[int, FinishedStage] = {}


def digest(paths: Sequence[Path]) -> str:
    hashed = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashed.update(hashlib.file_digest(file, "sha256").digest())
    return hashed.hexdigest()


def relocated(stages: Sequence[Stage], folder: Path) -> list[Stage]:
    """The stages with their model files in `folder`, each under a name of its own."""
    result, names = [], {"config.yaml", "training.json"}
    for position, stage in enumerate(stages):
        files = {}
        for key, path in stage.files.items():
            name = path.name
            while name in names:
                name = f"{position:02d}-{name}"
            names.add(name)
            files[key] = folder / name
        result.append(stage.model_copy(update=files))
    return result


class TrainingFolder:
    """Resumes only the same training: the same stages, settings, events, module geometry and starting weights."""

    def __init__(
        self, path: Path, config: Config, stages: Sequence[Stage], provenance: dict[str, str], overwrite: bool
    ) -> None:
        self.config_path, self._record_path = path / "config.yaml", path / "training.json"
        self._path = path
        identity = {
            "stages": [stage_data(stage, lambda file: file.name) for stage in stages],
            "train": config.train and config.train.model_dump(exclude={"start_from"}),
            "table": config.table and config.table.model_dump(mode="json"),
            **provenance,
        }
        self._record = TrainingRecord.model_validate(identity)
        ours = [self.config_path, self._record_path, *(file for stage in stages for file in stage.files.values())]
        if overwrite:
            # The earlier config would run half-replaced models, so it goes, unless it is the config being trained.
            in_place = any(file.resolve() in ours for stage in config.stages for file in stage.files.values())
            if self._record_path.exists() and not in_place:
                self.config_path.unlink(missing_ok=True)
            for file in (self._record_path, *path.glob("checkpoint-[0-9][0-9]*.pt")):
                file.unlink(missing_ok=True)
        elif self._record_path.exists():
            self._resume()
        elif present := [file.name for file in ours if file.exists()]:
            raise ConfigError(f"{path} already holds {present[0]}; choose another --output, or pass --overwrite")
        try:
            self._write()
        except OSError as error:
            raise ConfigError(f"{path}: cannot be written ({error.strerror}); choose another --output") from error

    def checkpoint(self, position: int) -> Path:
        return self._path / f"checkpoint-{position:02d}.pt"

    def finished(self, position: int, stage: Stage) -> Stage | None:
        """The stage as it was trained, if it was and its files are still there."""
        entry = self._record.finished.get(position)
        if entry is None or not all(file.exists() for file in stage.files.values()):
            return None
        return stage.model_copy(update=entry.settings)

    def finish(self, position: int, before: Stage, after: Stage, figures: dict[str, Any]) -> None:
        changed = {key: value for key, value in after if value != getattr(before, key)}
        self._record.finished[position] = FinishedStage(type=after.type, settings=changed, held_out=figures)
        self._write()
        self.checkpoint(position).unlink(missing_ok=True)

    def _resume(self) -> None:
        try:
            record = TrainingRecord.model_validate_json(self._record_path.read_bytes())
        except ValidationError as error:
            raise ConfigError(f"{self._record_path} is not a training's record; pass --overwrite") from error
        self._record.finished, stored = record.finished, dict(record)
        changed = [key for key, value in self._record if stored.get(key) != value]
        if changed:
            raise ConfigError(
                f"{self._path} holds a training with other {changed[0]}; choose another --output, or pass --overwrite"
            )

    def _write(self) -> None:
        with atomic_file(self._record_path) as temporary:
            temporary.write_text(self._record.model_dump_json(indent=1) + "\n", encoding="utf-8")
