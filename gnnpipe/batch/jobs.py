"""What is to be done with each input: where it enters the pipeline, and which files it gives."""

import logging
from collections import deque
from dataclasses import dataclass, replace
from functools import cache, cached_property

from gnnpipe.config import Config
from gnnpipe.config.blocks import DumpChoice
from gnnpipe.config.chain import HITS_ONLY, check_chain
from gnnpipe.config.stage_types import stage_label, suggest
from gnnpipe.errors import ConfigError
from gnnpipe.event import EventRanges, event_name
from gnnpipe.io.readers.find import Source, find_inputs
from gnnpipe.io.run.dump import DUMP_ARRAYS
from gnnpipe.io.run.folder import dump_name, parameters_file, tracks_file
from gnnpipe.io.run.records import Record
from gnnpipe.io.tracks.formats import EventFile, check_formats, event_files
from gnnpipe.limits import Limits, applying_limits

MOST_TRIES_TOGETHER = 2

log = logging.getLogger("gnnpipe")


@dataclass(frozen=True)
class Dump:
    """One stage's dump. `arrays` is None for all of them."""

    position: int
    stage_type: str
    arrays: frozenset[str] | None


@dataclass(frozen=True)
class Work:
    """The part of a job that many events share. `first` is the position of the first stage to run.

    If it is `grouped`, the tracks go to the files of a group, and not to the event's own.
    """

    first: int
    dumps: tuple[Dump, ...]
    parameters: bool
    formats: tuple[str, ...]
    limits: Limits
    grouped: bool = False

    @cached_property
    def around_name(self) -> list[tuple[str, str]]:
        """The text before and after the event's name in each file's name. A resume needs these for every event."""
        dumps = [dump_name(0, dump.position, dump.stage_type) for dump in self.dumps]
        tables = [] if self.grouped else [*([parameters_file(0)] if self.parameters else []), tracks_file(0)]
        names = [*dumps, *event_files(self.formats, 0, parameters=self.parameters, grouped=self.grouped), *tables]
        return [name.partition(event_name(0))[::2] for name in names]


@dataclass(slots=True)
class Job:
    """One event's work.

    Attributes:
        existing: The event's files that stay as they are.
        finished: The event's record, if it was finished and only runs again for files that it lacks.
        tries: How often it was started before without ending.
        after: When its last record began. The next must begin later, whatever the clocks of two machines say.
    """

    source: Source
    work: Work
    existing: tuple[str, ...] = ()
    finished: Record | None = None
    tries: int = 0
    after: float = 0.0

    @property
    def first(self) -> int:
        return self.work.first

    @property
    def tracks(self) -> str:
        return tracks_file(self.source.number)

    @property
    def parameters(self) -> str | None:
        return parameters_file(self.source.number) if self.work.parameters else None

    @property
    def dumps(self) -> dict[str, Dump]:
        return {dump_name(self.source.number, dump.position, dump.stage_type): dump for dump in self.work.dumps}

    @property
    def other_formats(self) -> dict[str, EventFile]:
        work = self.work
        return event_files(work.formats, self.source.number, parameters=work.parameters, grouped=work.grouped)

    @property
    def files(self) -> list[str]:
        return list(map(event_name(self.source.number).join, self.work.around_name))


def next_group(waiting: deque[Job], size: int) -> list[Job]:
    """Take up to `size` jobs that can be done together. One that keeps being interrupted goes alone."""

    def kind(job: Job) -> tuple[int, bool, int]:
        return job.first, job.finished is None, job.tries

    jobs = [waiting.popleft()]
    while waiting and len(jobs) < size and kind(waiting[0]) == kind(jobs[0]) and jobs[0].tries < MOST_TRIES_TOGETHER:
        jobs.append(waiting.popleft())
    return jobs


def find_jobs(config: Config) -> list[Job]:
    """Raises ConfigError if the stages cannot run on this kind of input. Reads no event."""
    return jobs_for(config, find_sources(config), config.group > 1)


def find_sources(config: Config) -> list[Source]:
    """List the whole input, whatever `events` chooses. This is the only place where a run asks the readers."""
    if config.input is None:
        raise ConfigError("there is no input: pass --input PATH, or set `input` in the config")
    asked = _asked_stage(config)
    with applying_limits(config.limits.bounds()):
        return find_inputs(config.input, asked, config.detector, config.table, config.stages[asked or 0].needs.edges)


def jobs_for(config: Config, sources: list[Source], grouped: bool) -> list[Job]:
    sources, asked = _chosen(config, sources), _asked_stage(config)
    from_hits = not all(source.is_graph for source in sources)
    if from_hits:
        try:
            check_chain(config.stages, HITS_ONLY, asked or 0)
        except ConfigError as error:
            restart = "; --from goes on from the dumps of a run made with --dump" if asked else ""
            raise ConfigError(f"{config.input} holds hits, but {error}{restart}") from error
    has_tracks, fits = not from_hits or any(stage.gives.tracks for stage in config.stages), ends_with_a_fit(config)
    check_formats(config.formats, tracks=has_tracks, parameters=fits)

    choice = config.dump if isinstance(config.dump, DumpChoice) else DumpChoice()
    dumped_events = None if choice.events is None else EventRanges.parse(choice.events)
    arrays = _chosen_arrays(choice)
    plain = Work(0, (), fits, config.formats, config.limits.bounds(), grouped)

    @cache  # This also makes it log once for each kind of dump.
    def first_stage(stage: int | None, stage_type: str | None) -> int:
        return _resume_after(config, stage, stage_type) if asked is None else asked

    @cache
    def work(first: int, is_dumped: bool) -> Work:
        chosen: dict[int, frozenset[str] | None] = dict.fromkeys(config.dumped_stages() if is_dumped else (), arrays)
        if not config.stages[-1].gives.tracks:  # Its graph is the result.
            chosen[len(config.stages) - 1] = None
        dumps = tuple(Dump(at, config.stages[at].type, wanted) for at, wanted in chosen.items() if at >= first)
        return replace(plain, first=first, dumps=dumps)

    jobs = []
    for source in sources:
        if asked:
            _check_fit(config, source, asked)
        is_dumped = dumped_events is None or source.number in dumped_events
        jobs.append(Job(source, work(first_stage(source.stage, source.stage_type), is_dumped)))
    if dumped_events and not any(source.number in dumped_events for source in sources):
        log.warning("dump.events: none of the events %s is in this run, so nothing is dumped", dumped_events)
    return jobs


def ends_with_a_fit(config: Config) -> bool:
    fits = False
    for stage in config.stages:
        fits = stage.gives.leaves_parameters(fits)
    return fits


def _asked_stage(config: Config) -> int | None:
    return None if config.from_stage is None else config.position(config.from_stage)


def _chosen(config: Config, sources: list[Source]) -> list[Source]:
    if config.events is None:
        return sources
    ranges = EventRanges.parse(config.events)
    if chosen := [source for source in sources if source.number in ranges]:
        return chosen
    raise ConfigError(
        f"events: {config.input} has none of the events {ranges}; "
        f"its numbers go from {sources[0].number} to {sources[-1].number}"
    )


def _chosen_arrays(choice: DumpChoice) -> frozenset[str] | None:
    if choice.arrays is None:
        return None
    arrays = frozenset(name.removesuffix(".npy") for name in choice.arrays)
    for name in sorted(arrays - {*DUMP_ARRAYS, "r", "phi", "eta"}):
        log.warning(
            "dump.arrays: '%s' is dumped only if the input has such a column; %s", name, suggest(name, DUMP_ARRAYS)
        )
    return arrays


def _resume_after(config: Config, stage: int | None, stage_type: str | None) -> int:
    if stage is None:
        return 0
    if stage < len(config.stages) and config.stages[stage].type == stage_type:
        label = stage_label(stage, config.stages[stage])
        log.info("The input is a dump of %s: going on after it. --from 0 would run every stage.", label)
        return stage + 1
    log.info("The input is a dump of another config's stage %d (%s): running every stage on it.", stage, stage_type)
    return 0


def _check_fit(config: Config, source: Source, first: int) -> None:
    before = config.stages[first - 1]
    if source.stage in (None, first - 1) and source.stage_type in (None, before.type):
        return
    raise ConfigError(
        f"{source.path} is the dump of stage {source.stage} ({source.stage_type}), but --from names the first stage "
        f"to run, {stage_label(first, config.stages[first])}, which takes the dump {first - 1:02d}-{before.type}; "
        "pass that, or leave --from out to go on after this one"
    )
