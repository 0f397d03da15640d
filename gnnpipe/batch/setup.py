"""Set a run up in one pass from its config: its events, its identity, and what its output folder lacks."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gnnpipe.batch.cluster.shards import Shard
from gnnpipe.batch.garbage import collecting_no_garbage
from gnnpipe.batch.identity import run_identity
from gnnpipe.batch.jobs import Job, find_sources, jobs_for
from gnnpipe.batch.resume import (
    Backlog,
    find_backlog,
)
from gnnpipe.config import Config
from gnnpipe.errors import ConfigError
from gnnpipe.io.run.folder import OutputFolder
from gnnpipe.io.run.records import Identity


@dataclass(frozen=True)
class Batch:
    """A run that is set up and checked, but has written nothing yet.

    Attributes:
        config: Its `output` is always set.
        listed: The numbers of all the input's events, chosen or not.
        jobs: The jobs of all shards, of which this shard's are `mine`.
    """

    config: Config
    folder: OutputFolder
    identity: Identity
    shard: Shard
    overwrite: bool
    listed: list[int]
    jobs: list[Job]
    found: Backlog

    @property
    def mine(self) -> list[Job]:
        return self.shard.of(self.jobs)

    @property
    def config_hash(self) -> str:
        return self.identity.config_hash


def output_folder(config: Config) -> OutputFolder:
    return OutputFolder(config.output or Path("out").absolute())


def check_auto_shard(shard: Shard, folder: OutputFolder) -> None:
    """Slurm describes `--array=2-3`, sent to repeat two tasks of eight, just as it does a whole array of two."""
    plan = folder.plan()
    if plan and plan.shards > shard.total and "SLURM_ARRAY_TASK_ID" in os.environ:
        raise ConfigError(
            f"--shard auto: {folder.path} was shared out in {plan.shards} shards, but this array makes {shard.total}; "
            f"pass --shard I/{plan.shards} to repeat a shard, or --shard I/{shard.total} to share the rest out anew"
        )


def set_up(config: Config, shard: Shard, overwrite: bool) -> Batch:
    """List the input and see what the folder lacks. Raises ConfigError if either does not suit the config."""
    folder = output_folder(config)
    with collecting_no_garbage():
        sources = find_sources(config)
        identity = run_identity(config)
        with blaming_folder(folder):
            earlier = None if overwrite else folder.identity()
        # A folder keeps the layout that it began with, or neither layout would hold all its events.
        grouped = bool(earlier.grouped) if earlier else config.group > 1
        jobs, identity = jobs_for(config, sources, grouped), identity.model_copy(update={"grouped": grouped or None})
        with blaming_folder(folder):
            _check_writable(folder.path)
            found = find_backlog(folder, identity, jobs, shard.of(jobs), overwrite)
    if found.todo and grouped != (config.group > 1):
        held = "data sets, so each event gets a file in them" if grouped else "files for each event, so `group` is 1"
        logging.getLogger("gnnpipe").warning("%s holds %s; --overwrite would start afresh.", folder.path, held)
    config = config.model_copy(update={"output": folder.path, "group": config.group if grouped else 1})
    return Batch(config, folder, identity, shard, overwrite, [source.number for source in sources], jobs, found)


@contextmanager
def blaming_folder(folder: OutputFolder) -> Iterator[None]:
    """Turn an OSError into a ConfigError about the output folder."""
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if folder.path.is_file() else error.strerror
        remedy = "make room, or " if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise ConfigError(f"cannot write to {folder.path}: {cause}; {remedy}choose another --output") from error


def _check_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        number = errno.EACCES if nearest.is_dir() else errno.ENOTDIR
        raise OSError(number, os.strerror(number))
