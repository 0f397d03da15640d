"""The Python interface: load a config's models, read events, and take each through the stages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from gnnpipe.config import Config
from gnnpipe.config.chain import HITS_ONLY, check_chain
from gnnpipe.config.paths import missing_model_remedy
from gnnpipe.config.stage_types import stage_label
from gnnpipe.config.validate import validate
from gnnpipe.errors import ConfigError, collect_notes
from gnnpipe.event import Event, event_name
from gnnpipe.graph import Graph
from gnnpipe.graph.hits import with_cluster_features
from gnnpipe.io.event_checks import checked_event, checked_snapshot, without_idle_modules
from gnnpipe.io.readers.find import find_inputs
from gnnpipe.io.readers.modules import GeometrySource
from gnnpipe.io.snapshot import Snapshot
from gnnpipe.io.tables.columns import TableLayout
from gnnpipe.limits import applying_limits, check_hits
from gnnpipe.pipeline.masking import note_hot_modules, with_mask
from gnnpipe.pipeline.notices import Notices
from gnnpipe.pipeline.passage import Arrival, Input, Passage
from gnnpipe.pipeline.result import Result
from gnnpipe.stages.base import Stage
from gnnpipe.tensor import ExecutionContext, limit_threads
from gnnpipe.tracks import Tracks


def load_models(stages: Sequence[Stage], context: ExecutionContext) -> tuple[Stage, ...]:
    """Loaded copies of the stages, so that one config can serve pipelines on several devices."""
    loaded = tuple(stage.model_copy() for stage in stages)
    for position, stage in enumerate(loaded):
        label = stage_label(position, stage)
        for key, path in stage.files.items():
            if not path.exists():
                raise ConfigError(f"{label}: {key}: {path} does not exist; {missing_model_remedy(path)}")
        try:
            with context:
                stage.load(context)
        except ConfigError as error:
            raise ConfigError(f"{label}: {error}") from error
        except Exception as error:
            files = ", ".join(map(str, stage.files.values())) or "it"
            raise ConfigError(f"{label}: cannot load {files}: {type(error).__name__}: {error}") from error
    context.synchronize()  # Other streams will read the weights.
    return loaded


class Pipeline:
    """A config's stages with their models loaded, on its device. It reads and writes no events itself.

    Raises:
        ConfigError: If a model, the `detector` file or the device cannot be used.
    """

    def __init__(self, config: Config) -> None:
        if config.threads is not None:
            limit_threads(config.threads)
        self.config = config
        self.context = ExecutionContext(config.device, config.threads)
        self.stages = load_models(config.stages, self.context)
        self._columns_read = [name for stage in self.stages for name in stage.columns_read]
        self._notices, self._limits = Notices(), config.limits.bounds()
        self._geometry = GeometrySource(config.detector)

    def run(self, event: Input, from_stage: int | str | None = None) -> Tracks:
        """The tracks of an event or of a ready graph. `from_stage` is the first stage to run.

        A `Graph` passed in may be overwritten. Raises EventError if this event cannot be reconstructed.
        """
        tracks = self.process(self._prepared(event), self._first(from_stage)).tracks
        if tracks is None:
            raise ConfigError("no stage makes tracks: add one such as connected_components, or call Pipeline.graph")
        return tracks

    def graph(self, event: Input, from_stage: int | str | None = None) -> Graph:
        """Like `run`, but gives the graph as it leaves the last stage."""
        return self.process(self._prepared(event), self._first(from_stage)).graph

    def process(
        self,
        event: Input,
        first: int = 0,
        *,
        name: str | None = None,
        context: ExecutionContext | None = None,
        dumps: Mapping[int, Callable[[Snapshot], None]] | None = None,
    ) -> Result:
        """Run the stages from position `first`. Events in flight at once need a context each.

        `dumps` says, by position, which function receives the graph that leaves a stage.
        """
        name = name or (event_name(event.number) if isinstance(event, Event) else "graph")
        [result] = self.process_group([replace(self.receive(event, name), dumps=dumps or {})], first, context)
        return result

    def receive(self, event: Input, name: str) -> Arrival:
        """Do the host's work on one event, which any thread may. Raises EventError."""
        if isinstance(event, Graph):
            return Arrival(name, event)
        if isinstance(event, Snapshot):
            return Arrival(name, with_mask(event, self.config.mask_modules))
        began = perf_counter()
        with applying_limits(self._limits), collect_notes() as notes:
            check_hits(len(event), name)
            event = with_mask(event, self.config.mask_modules)
            event = event if "module_id" in self._columns_read else without_idle_modules(event)
            note_hot_modules(event)
        counts = self._notices.report(name, "its hits", notes)
        return Arrival(name, with_cluster_features(event, self._columns_read), counts, perf_counter() - began)

    def process_group(
        self, arrivals: Sequence[Arrival], first: int = 0, context: ExecutionContext | None = None
    ) -> list[Result]:
        """Run the stages on several events as one graph. Each gets the result that it would get alone.

        An error does not say which event caused it. To find out, call this again with fewer.
        """
        if any(isinstance(arrival.event, Event) for arrival in arrivals):
            check_chain(self.stages, HITS_ONLY, first)
        with context or self.context as entered, applying_limits(self._limits):
            return Passage(arrivals, self.stages, entered, self._notices).run(first, "analysis" in self.config.formats)

    def _prepared(self, event: Input) -> Input:
        event, detector = _checked(event), self.config.detector
        return self._geometry.attach(event, detector) if detector and isinstance(event, Event) else event

    def _first(self, from_stage: int | str | None) -> int:
        stage = self.config.from_stage if from_stage is None else from_stage
        return 0 if stage is None else self.config.position(stage)


def _checked(event: Input) -> Input:
    """What a caller made in memory passes the checks that the readers apply to files."""
    if isinstance(event, Event):
        return checked_event(event)
    if isinstance(event, Snapshot):
        return checked_snapshot(event)
    if isinstance(event, Graph):
        return event
    raise TypeError(f"expected an Event or a Graph, not {type(event).__name__}; see read_events and Graph.from_data")


def read_events(
    path: Path | str, detector: Path | str | None = None, table: Mapping[str, Any] | TableLayout | None = None
) -> Iterator[Event | Snapshot]:
    """Read whatever `--input` takes, one event at a time, in order of number. A ready graph comes as its plain arrays.

    `detector` is the modules' geometry file, as in a config; by default, the one beside or above the events.
    `table` is a flat table's columns and units, as in a config.

    Raises:
        ConfigError: At once, if there is nothing to read.
        EventError: On reaching a broken event.
    """
    layout = validate(TableLayout, dict(table), ("table",)) if isinstance(table, Mapping) else table
    sources = find_inputs(path, detector=Path(detector) if detector else None, table=layout)
    return (source.read() for source in sources)
