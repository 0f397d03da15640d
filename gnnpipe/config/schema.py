"""The keys of a config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gnnpipe.config.blocks import Cluster, Count, DumpChoice, Events, LimitSettings
from gnnpipe.config.chain import check_chain
from gnnpipe.config.stage_types import check_names, find_stage
from gnnpipe.errors import ConfigError
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.io.tracks.formats import format_names
from gnnpipe.stages.base import Settings, Stage
from gnnpipe.stages.settings import TrainingRun

Formats = Annotated[tuple[str, ...], BeforeValidator(format_names, json_schema_input_type=str | list[str])]

SHARED_KEYS = ("field", "beam")
"""Top-level keys that, when set, replace the key of the same name in every stage that has one."""


class RunSettings(Settings):
    """Every key but `stages`."""

    model_config = ConfigDict(populate_by_name=True)

    version: Literal[1] = 1
    """The version of the config format."""
    input: Path | None = None
    """A folder of events, one event's file, a glob (in quotes), or dumps. Its format is detected."""
    events: Events | None = None
    """Only the input's events of these numbers, such as 0-7,12."""
    table: TableLayout | None = None
    """The columns and units of an input that is a flat table."""
    detector: Path | None = None
    """The modules' geometry, which cluster shapes need. By default, a detectors.csv[.gz] beside or above the events."""
    field: float | tuple[float, float, float] | Path | None = None
    """The magnetic field: Bz in tesla, [Bx, By, Bz], or a field map's file. 0 is none. When set, it overrides
    the key of the same name in every stage."""
    beam: tuple[float, float] | None = None
    """Where the beam line crosses the x-y plane, as [x, y] in mm. When set, it overrides every stage's `beam`."""
    mask_modules: tuple[tuple[int, int, int], ...] = ()
    """Modules whose hits are left off all tracks, each as [volume_id, layer_id, module_id]."""
    output: Path | None = None
    """Where results go. By default, out/ in the working directory."""
    formats: Formats = ("csv",)
    """What to write besides the CSV tracks: any of parquet, root, prototracks, graph, submission, pyg and analysis."""
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto: a GPU if one can be used."""
    threads: Count | None = None
    """Bounds every thread pool in each process. By default, the granted cores, shared between the workers."""
    streams: int = Field(default=1, ge=1)
    """Events, or groups of them, in flight at once in each process."""
    group: int = Field(default=1, ge=1)
    """Events that are reconstructed and committed together. Above 1, the results are Parquet data sets with a file for
    each group. The tracks are the same."""
    readers: Count | None = None
    """Threads that read events ahead and write results, out of `threads`. By default, all but one on a GPU, and a
    third of them on a CPU."""
    workers: Count | None = None
    """Worker processes on this machine, each with one of the granted GPUs. By default the command does the work."""
    dump: bool | DumpChoice = False
    """true saves the graph as it leaves every stage; a block chooses stages, arrays and events."""
    from_stage: int | str | None = Field(default=None, alias="from")
    """The first stage to run, on the dumps of the one before."""
    limits: LimitSettings = LimitSettings()
    """Bounds on the size of an event."""
    cluster: Cluster | None = None
    """The batch jobs of `gnnpipe submit` and `gnnpipe run --cluster`. A plain run ignores it."""
    train: TrainingRun | None = None
    """Read by `gnnpipe train` only, like the stages' own `train` blocks."""


def shared_keys(settings: dict[str, Any], stage: type[Stage]) -> dict[str, Any]:
    """The top-level values that apply to a stage of this class."""
    return {key: settings[key] for key in SHARED_KEYS if settings.get(key) is not None and key in stage.model_fields}


class Config(RunSettings):
    """A list of stages in a possible order, and where and how to run them. Made by `load_config`."""

    stages: tuple[SerializeAsAny[InstanceOf[Stage]], ...] = Field(min_length=1)
    """The stages, in order. Each has a `type`, its own settings, and optionally a `name` and `dump: true`."""

    @field_validator("stages")
    @classmethod
    def _share_keys(cls, stages: tuple[Stage, ...], info: ValidationInfo) -> tuple[Stage, ...]:
        def with_shared(stage: Stage) -> Stage:
            shared = shared_keys(info.data, type(stage))
            if all(getattr(stage, key) == value for key, value in shared.items()):
                return stage
            given = {key: getattr(stage, key) for key in stage.model_fields_set}
            return type(stage).model_validate(given | shared)

        return tuple(map(with_shared, stages))

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        check_names(self.stages)
        check_chain(self.stages)
        if self.from_stage is not None:
            self.position(self.from_stage)
        self.dumped_stages()
        return self

    def position(self, stage: int | str) -> int:
        """Where a stage is in the list, given its name, its position or a type that occurs once."""
        return find_stage(stage, [(each.name, each.type) for each in self.stages])

    def dumped_stages(self) -> list[int]:
        """The positions of the stages whose dumps are asked for."""
        chosen = {position for position, stage in enumerate(self.stages) if stage.dump}
        for wanted in (self.dump.stages or ()) if isinstance(self.dump, DumpChoice) else ():
            of_type = {position for position, stage in enumerate(self.stages) if stage.type == wanted}
            try:
                is_name = any(stage.name == wanted for stage in self.stages)
                chosen |= of_type if of_type and not is_name else {self.position(wanted)}
            except ConfigError as error:
                raise ConfigError(f"dump.stages: {error}") from error
        chooses_none = isinstance(self.dump, DumpChoice) and self.dump.stages is None and not chosen
        return list(range(len(self.stages))) if self.dump is True or chooses_none else sorted(chosen)
