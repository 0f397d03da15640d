"""The output folder of a training: the model files, the record of what is finished, and at last the config."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gnnpipe.config.save import stage_data
from gnnpipe.config.schema import SHARED_KEYS, Config
from gnnpipe.errors import ConfigError
from gnnpipe.io.atomic import atomic_file
from gnnpipe.stages.base import Stage

_MODEL_KEYS = ("model", "windows", "weights")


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


def inputs_of(stage: Stage) -> dict[str, Path]:
    """The files that a stage's trainer reads and does not write, such as a field map."""
    return {key: file for key, file in stage.files.items() if key not in _MODEL_KEYS and file.exists()}


def relocated(stages: Sequence[Stage], folder: Path) -> list[Stage]:
    """The stages with their files in `folder`. Each model gets a name of its own, and a shared input stays one file."""
    result, names = [], {"config.yaml", "training.json"}
    inputs: dict[Path, Path] = {}
    for position, stage in enumerate(stages):
        files = {}
        for key, path in stage.files.items():
            name = path.name
            while name in names:
                name = f"{position:02d}-{name}"
            files[key] = inputs.setdefault(path, folder / name) if key in SHARED_KEYS else folder / name
            names.add(files[key].name)
        result.append(stage.model_copy(update=files))
    return result


def _is_same(stored: Any, wanted: Any, settings: Any) -> bool:
    """Compare the plain form of `settings` with a record, which lacks the keys that were added since."""
    if isinstance(settings, list) and isinstance(stored, list) and len(stored) == len(settings):
        return all(map(_is_same, stored, wanted, settings))
    if not (isinstance(settings, BaseModel) and isinstance(stored, dict)):
        return bool(stored == wanted)
    defaults = {key for key, field in type(settings).model_fields.items() if getattr(settings, key) == field.default}
    compared = stored.keys() | (wanted.keys() - defaults)
    return all(_is_same(stored.get(key), wanted.get(key), getattr(settings, key, None)) for key in compared)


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
            **config.model_dump(mode="json", include={"beam"}, exclude_none=True),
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
            self._resume({"stages": list(stages), "train": config.train, "table": config.table})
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

    def _resume(self, settings: dict[str, Any]) -> None:
        try:
            record = TrainingRecord.model_validate_json(self._record_path.read_bytes())
        except ValidationError as error:
            raise ConfigError(f"{self._record_path} is not a training's record; pass --overwrite") from error
        self._record.finished = record.finished
        stored, wanted = dict(record), dict(self._record)
        changed = [key for key in wanted | stored if not _is_same(stored.get(key), wanted.get(key), settings.get(key))]
        if changed:
            raise ConfigError(
                f"{self._path} holds a training with other {changed[0]}; choose another --output, or pass --overwrite"
            )

    def _write(self) -> None:
        with atomic_file(self._record_path) as temporary:
            temporary.write_text(self._record.model_dump_json(indent=1) + "\n", encoding="utf-8")
