"""The output folder of a training: the model files, the record of what is finished, and at last the config."""

import fcntl
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from gnnpipe.config.save import stage_data
from gnnpipe.config.schema import SHARED_KEYS, Config
from gnnpipe.errors import ConfigError
from gnnpipe.io.atomic import atomic_file
from gnnpipe.io.checks import blaming, cached_by_file
from gnnpipe.stages.base import Stage
from gnnpipe.stages.settings import TrainingRun
from gnnpipe.training import history

VERSION = 3
_MODEL_KEYS = ("model", "windows", "weights")
_CONFIG, _RECORD, _CACHE = "config.yaml", "training.json", "graph-cache"
_LOCK = ".training-lock"
_WITHOUT_EFFECT = {"start_from", "tensorboard"}  # The starting weights count by their digest instead.
_RELEASED_MAX_EVENTS = 64  # The default of train.max_events while the version was 2.


class FinishedStage(BaseModel):
    """`settings` are the keys that training changed, and `held_out` the figures of the stage's edges."""

    type: str
    settings: dict[str, Any]
    held_out: dict[str, Any]


class TrainingRecord(BaseModel, extra="allow"):
    """training.json. Its other keys identify the training: the settings, and the digests of the input files."""

    version: int = VERSION
    batches_per_step: int = 1
    finished: dict[int, FinishedStage] = {}


def digest(paths: Sequence[Path]) -> str:
    return hashlib.sha256(b"".join(map(_file_digest, paths))).hexdigest()


@cached_by_file(64)
def _file_digest(path: Path) -> bytes:
    """A table of many events is hashed once, and not for each of them."""
    with blaming(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def inputs_of(stage: Stage) -> dict[str, Path]:
    """The files that a stage's trainer reads and does not write, such as a field map."""
    return {key: file for key, file in stage.files.items() if key not in _MODEL_KEYS and file.exists()}


def relocated(stages: Sequence[Stage], folder: Path) -> list[Stage]:
    """The stages with their files in `folder`. Each model gets a name of its own, and a shared input stays one file."""
    result, names = [], {_CONFIG, _RECORD, history.FILE_NAME}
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


def learned_settings(before: Stage, after: Stage) -> dict[str, Any]:
    """The keys that training has changed, as plain values."""
    return after.model_dump(mode="json", include={key for key, value in after if value != getattr(before, key)})


def with_settings(stage: Stage, settings: dict[str, Any]) -> Stage:
    types: dict[str, Any] = {key: field.annotation for key, field in type(stage).model_fields.items()}
    return stage.model_copy(update={key: TypeAdapter(types[key]).validate_python(settings[key]) for key in settings})


def most_events(config: Config, path: Path, overwrite: bool) -> int | None:
    """A training that the first release began goes on with the events that it had."""
    asked = config.train.max_events if config.train else None
    is_released = asked is None and not overwrite and (path / _RECORD).exists() and _read(path / _RECORD).version == 2
    return _RELEASED_MAX_EVENTS if is_released else asked


def _read(path: Path) -> TrainingRecord:
    try:
        record = TrainingRecord.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise ConfigError(f"{path} is not a training's record; pass --overwrite") from error
    if not 2 <= record.version <= VERSION:
        raise ConfigError(f"{path} is of version {record.version}, which this gnnpipe cannot resume; pass --overwrite")
    return record


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other trainings out of the folder, since they would replace this one's graphs and models."""
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((path / _LOCK).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise ConfigError(f"another training is at work in {path}; stop it, or choose another --output") from error
        except OSError:
            pass  # Some cluster file systems have no locks. A folder that cannot be written is reported later.
        if (path / _LOCK).exists():
            stack.callback((path / _LOCK).unlink, missing_ok=True)
        yield


class TrainingFolder:
    """Resumes only the same training: the same stages, settings, code, events, module geometry and starting weights."""

    def __init__(self, path: Path, config: Config, stages: Sequence[Stage]) -> None:
        self.path, self._config, self._stages = path, config, list(stages)
        self.config_path, self.cache_path, self._record_path = path / _CONFIG, path / _CACHE, path / _RECORD
        self.record = TrainingRecord()

    @property
    def batches_per_step(self) -> int:
        """It is fixed when the training begins, so that another number of processes can resume it."""
        return self.record.batches_per_step

    def open(self, provenance: dict[str, str], overwrite: bool, processes: int) -> None:
        """Begin or resume the training. `provenance` holds the digests of its input files. Raises ConfigError."""
        config, path = self._config, self.path
        identity = {
            "stages": [stage_data(stage, lambda file: file.name) for stage in self._stages],
            "train": config.train and config.train.model_dump(mode="json", exclude=_WITHOUT_EFFECT),
            "table": config.table and config.table.model_dump(mode="json"),
            **config.model_dump(mode="json", include={"beam", "mask_modules"}, exclude_defaults=True),
            **provenance,
        }
        per_step = (config.train and config.train.batches_per_step) or processes
        self.record = TrainingRecord.model_validate(identity | {"batches_per_step": per_step})
        models = [file for stage in self._stages for file in stage.files.values()]
        ours = [self.config_path, self._record_path, path / history.FILE_NAME, self.cache_path, *models]
        ours += [path / "code"] if "code" in provenance else []
        if overwrite:
            # The earlier config would run half-replaced models, so it goes, unless it is the config being trained.
            in_place = any(file.resolve() in models for stage in config.stages for file in stage.files.values())
            if self._record_path.exists() and not in_place:
                self.config_path.unlink(missing_ok=True)
            checkpoints, boards = path.glob("checkpoint-[0-9][0-9]*.pt"), path.glob("tensorboard/*/events.out.*")
            for file in (
                self._record_path,
                self.cache_path / "state.json",
                path / history.FILE_NAME,
                *checkpoints,
                *boards,
            ):
                file.unlink(missing_ok=True)
        elif self._record_path.exists():
            self._resume(identity)
        elif present := [file.name for file in ours if file.exists()]:
            raise ConfigError(f"{path} already holds {present[0]}; choose another --output, or pass --overwrite")
        try:
            self._write()
            if not (path / history.FILE_NAME).exists():
                history.write_history(path, [])
        except OSError as error:
            raise ConfigError(f"{path}: cannot be written ({error.strerror}); choose another --output") from error

    def checkpoint(self, position: int) -> Path:
        return self.path / f"checkpoint-{position:02d}.pt"

    def finished(self, position: int, stage: Stage) -> dict[str, Any] | None:
        """The settings that the stage has learned, if it is finished and its files are still there."""
        entry = self.record.finished.get(position)
        return entry.settings if entry and all(file.exists() for file in stage.files.values()) else None

    def finish(self, position: int, stage: Stage, settings: dict[str, Any], figures: dict[str, Any]) -> None:
        self.record.finished[position] = FinishedStage(type=stage.type, settings=settings, held_out=figures)
        self._write()
        self.checkpoint(position).unlink(missing_ok=True)

    def _resume(self, wanted: dict[str, Any]) -> None:
        self.record = _read(self._record_path)
        stored = dict(self.record.model_extra or {})
        if self.record.version == 2:  # It has no digest of the code, and wrote out the old default of max_events.
            wanted.pop("code", None)
            if wanted["train"] and wanted["train"]["max_events"] is None:
                wanted["train"]["max_events"] = _RELEASED_MAX_EVENTS
        settings = {"stages": self._stages, "train": self._config.train, "table": self._config.table}
        if stored.get("train") is None or wanted["train"] is None:  # No block is the same as one with the defaults.
            defaults = TrainingRun(max_events=_RELEASED_MAX_EVENTS if self.record.version == 2 else None)
            for identity in (stored, wanted):
                identity["train"] = identity.get("train") or defaults.model_dump(mode="json", exclude=_WITHOUT_EFFECT)
            settings["train"] = settings["train"] or defaults
        for key in wanted | stored:
            if not _is_same(stored.get(key), wanted.get(key), settings.get(key)):
                remedy = "choose another --output, or pass --overwrite"
                raise ConfigError(f"{self.path} holds a training with other {key}; {remedy}")

    def _write(self) -> None:
        with atomic_file(self._record_path) as temporary:
            temporary.write_text(self.record.model_dump_json(indent=1) + "\n", encoding="utf-8")
