"""The blocks of a config that choose dumps, bound events, and describe a cluster."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges
from gnnpipe.limits import Limits
from gnnpipe.stages.base import Settings


def _ranges(choice: Any) -> str:
    try:
        return str(EventRanges.parse(choice if isinstance(choice, list | tuple) else str(choice)))
    except ConfigError as error:
        raise ValueError(str(error)) from error


def _names(names: Any) -> tuple[str, ...]:
    parts = names if isinstance(names, list | tuple) else str(names).split(",")
    return tuple(name for part in parts if (name := str(part).strip()))


def _lines(lines: Any) -> Any:
    return tuple(lines) if isinstance(lines, list) else (lines,) if isinstance(lines, str) else lines


def _one_line(text: Any) -> str:
    """A line break would end a directive of the job script, and make a command of the rest."""
    if not isinstance(text, str | int) or not str(text).isprintable() or not str(text).strip():
        raise ValueError(f"should be one line of text, but is {text!r}")
    return str(text)


def _time(time: Any) -> str:
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(m|min|h|d)", str(time)):
        return str(math.ceil(float(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1)))
    if not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}", str(time)):
        raise ValueError(f"{time!r} is not a time; write minutes, HH:MM:SS, D-HH:MM:SS or 2h")
    return str(time)


def _memory(size: Any) -> str:
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([MGT])(?:I?B)?)?", str(size).upper())):
        raise ValueError(f"{size!r} is not an amount of memory; write it as 8G or 500M")
    megabytes = math.ceil(float(match[1]) * 1024 ** "MGT".index(match[2] or "M"))
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _gpus(gpus: Any) -> int | str:
    if not re.fullmatch(r"([\w.-]+:)?[0-9]+", str(gpus), re.ASCII):
        raise ValueError(f"{gpus!r} is not a number of GPUs; write it as 1, or with a type as a100:1")
    return int(gpus) if str(gpus).isdecimal() else str(gpus)


def _also(*spellings: str, default: Any = None) -> Any:
    """Slurm's and dask-jobqueue's names for a key are understood too."""
    return Field(default=default, validation_alias=AliasChoices(*spellings))


Events = Annotated[str, BeforeValidator(_ranges, json_schema_input_type=str | int | list[str | int])]
Names = Annotated[tuple[str, ...], BeforeValidator(_names, json_schema_input_type=str | int | list[str | int])]
Count = Annotated[int, Field(ge=1)]
_Line = Annotated[str, BeforeValidator(_one_line, json_schema_input_type=str | int)]
_Size = Annotated[str, BeforeValidator(_memory, json_schema_input_type=str | int)]
_LINES = BeforeValidator(_lines, json_schema_input_type=str | list[str])


class DumpChoice(Settings):
    """Dumps of some stages, arrays or events only."""

    stages: Names | None = None
    """The stages to dump, by name, position or type, besides those with `dump: true`. If none is chosen, all are."""
    arrays: Names | None = None
    """The arrays to save, such as [edge_index, scores]. By default all are saved, as a restart needs them."""
    events: Events | None = None
    """The events to dump, such as 0-7,12. By default all are dumped."""


class LimitSettings(Settings):
    """An event that exceeds one of these limits is refused before the memory is allocated."""

    max_hits: Count = _also("max_hits", "hits", default=Limits.max_hits)
    """The most hits in an event."""
    max_edges: Count = _also("max_edges", "edges", default=Limits.max_edges)
    """The most edges in a graph, counted before they are allocated."""
    max_file_bytes: Count = _also("max_file_bytes", "file_bytes", "max_bytes", default=Limits.max_file_bytes)
    """The most bytes in an input file, once decompressed."""
    max_combinations: Count | None = None
    """The most pairs or triplets of hits that one search may try, estimated before it starts. By default, half the
    square of the number of hits, but between 1e10 and 1e12."""
    max_misfit: float = Field(default=Limits.max_misfit, ge=0, le=1)
    """An event fails if a larger share of its hits does not fit the model. With 1, it only gets a warning."""

    def bounds(self) -> Limits:
        return Limits(**self.model_dump())


class Cluster(Settings):
    """The batch jobs of `gnnpipe submit` and `gnnpipe run --cluster`. A plain run ignores this block."""

    type: Literal["slurm", "htcondor"] = _also("type", "kind", "system", "scheduler", "backend", default="slurm")
    """The batch system."""
    jobs: Count | None = _also("jobs", "shards", "workers", "n_workers")
    """How many jobs: an array's shards, or jobs that run Dask workers."""
    cpus: Count | None = _also("cpus", "cores", "cpus_per_task")
    """Cores for each job. By default `threads`, or 1, for each of its workers."""
    gpus: Annotated[int | str, BeforeValidator(_gpus)] = 0
    """GPUs for each job, as 1 or a100:2. A job runs one worker a GPU."""
    memory: _Size | None = _also("memory", "mem")
    """Memory for each job, as 8G. By default, the cluster's own default."""
    time: Annotated[str, BeforeValidator(_time, json_schema_input_type=str | int)] | None = _also("time", "walltime")
    """The time limit for each job: minutes, HH:MM:SS, D-HH:MM:SS or 2h."""
    partition: _Line | None = _also("partition", "queue")
    """Slurm's partition."""
    account: _Line | None = None
    """The account to charge: HTCondor's accounting group."""
    disk: _Size = "1G"
    """Scratch space for each HTCondor job."""
    setup: Annotated[tuple[str, ...], _LINES] = _also("setup", "prologue", "job_script_prologue", default=())
    """Shell lines that each job runs first, such as `module load cuda`."""
    options: Annotated[tuple[_Line, ...], _LINES] = _also("options", "extra", "job_extra_directives", default=())
    """More directives: `--qos=long` for Slurm, `+JobFlavour = "tomorrow"` for HTCondor."""
    python: Annotated[tuple[str, ...], _LINES] = ()
    """The command that starts Python in a job, as a list of words. By default, the Python that submits it."""
    interface: _Line | None = None
    """The network interface of Dask's scheduler and workers, such as ib0. By default, that of the host's name."""

    @property
    def gpu_count(self) -> int:
        return int(str(self.gpus).rpartition(":")[2])
