"""Hashes that tell whether a run, or an event's input, is the one that an output folder holds."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from gnnpipe.batch.jobs import Job
from gnnpipe.config import Config
from gnnpipe.config.save import stage_data
from gnnpipe.errors import ConfigError
from gnnpipe.io.run.records import Identity, InputRecord
from gnnpipe.stages.base import role_of

_WITHOUT_EFFECT_ON_RESULTS = {"name", "dump", "train"}


def run_identity(config: Config) -> Identity:
    def by_contents(path: Path) -> str:
        return f"sha256:{path_hash(path)}"

    stages = [
        stage_data(stage, by_contents, _WITHOUT_EFFECT_ON_RESULTS)
        | ({"companion_files": list(map(by_contents, stage.companion_files))} if stage.companion_files else {})
        for stage in config.stages
    ]
    table = config.table.model_dump(mode="json", exclude_defaults=True) if config.table else None
    roles = list(map(role_of, config.stages))
    mask = sorted(set(config.mask_modules)) or None
    return Identity(stages=stages, formats=list(config.formats), table=table or None, mask_modules=mask, roles=roles)


def model_states(config: Config) -> list[tuple[str, int, int, int]]:
    """The sizes and times of the model files, which show whether one changes between being loaded and hashed."""
    paths = [path for stage in config.stages for path in stage.files.values()]
    files = (file for path in paths for file in (path, *sorted(path.rglob("*"))))
    return [_state(str(file)) for file in files if file.is_file()]


def check_models_unchanged(config: Config, before: list[tuple[str, int, int, int]]) -> None:
    for name, *_ in sorted(set(before) ^ set(model_states(config))):
        raise ConfigError(f"{name} changed while it was loaded; run again once it is complete")


def first_difference(old: Identity, new: Identity) -> str:
    for position, (was, now) in enumerate(zip_longest(old.stages, new.stages)):
        if was is None or now is None:
            return f"it had {len(old.stages)} stages, not {len(new.stages)}"
        for key in was | now:
            if was.get(key) == now.get(key):
                continue
            if "sha256:" in str(was.get(key)) and "sha256:" in str(now.get(key)):
                return f"stages.{position}.{key} was a file with other contents"
            return f"stages.{position}.{key} was {was.get(key)}, not {now.get(key)}"
    if old.formats != new.formats:
        return f"its formats were {', '.join(old.formats)}, not {', '.join(new.formats)}"
    if old.mask_modules != new.mask_modules:
        return f"its mask_modules were {old.mask_modules or []}, not {new.mask_modules or []}"
    return f"its table was {old.table}, not {new.table}"


def path_hash(path: Path) -> str:
    """A file's SHA-256, or one over all the files in a folder."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return _joint_hash(path_hash(file) for file in sorted(path.rglob("*")) if file.is_file())


def input_stamp(job: Job) -> str:
    """A cheap hash that changes whenever one of the event's files is changed, moved or touched."""
    return _joint_hash(map(ascii, map(_state, job.source.file_names())))


def describe_input(job: Job) -> InputRecord:
    contents = _contents(job)  # The stamp is taken afterwards, so that it shows any change during hashing.
    return InputRecord(path=str(job.source.path), stamp=input_stamp(job), sha256=contents, first_stage=job.first)


def is_same_input(recorded: InputRecord | None, job: Job) -> bool:
    """An input that was only moved, copied or touched counts as the same."""
    if recorded is None or recorded.first_stage != job.first:
        return False
    try:
        return input_stamp(job) == recorded.stamp or _contents(job) == recorded.sha256
    except OSError:
        return False


def _contents(job: Job) -> str:
    return _joint_hash(_hash_in_state(*_state(name)) for name in job.source.file_names())


def _state(name: str) -> tuple[str, int, int, int]:
    state = os.stat(name)  # noqa: PTH116 (once a file of every event)
    return name, state.st_size, state.st_mtime_ns, state.st_ctime_ns


@lru_cache(maxsize=256)
def _hash_in_state(name: str, *state: int) -> str:
    """A file that many events share is hashed once."""
    return path_hash(Path(name))


def _joint_hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()
