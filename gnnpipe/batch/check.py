"""All that a run checks before its first event."""

from gnnpipe.batch.jobs import Job
from gnnpipe.batch.prepare import look_over
from gnnpipe.batch.shards import Shard
from gnnpipe.config import Config
from gnnpipe.io.formats import check_formats
from gnnpipe.pipeline import Pipeline


def check_batch(config: Config, overwrite: bool = False) -> tuple[list[Job], list[Job]]:
    """All the jobs, and those that are left to do. Raises ConfigError where a run would, and writes nothing."""
    Pipeline(config)
    if config.input is None:
        check_formats(config.formats, tracks=True)
        return [], []
    batch = look_over(config, Shard(), overwrite)
    return batch.jobs, batch.found.todo
