"""gnnpipe as the track finder of an ACTS sequence. Keywords are spelled as in ACTS's own algorithms."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.config import Config, load_config
from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.event import GEOMETRY_COLUMNS, POSITION_COLUMNS, Event, event_name
from gnnpipe.io.acts_ids import FIRST_MEASUREMENT, NO_MEASUREMENT, SECOND_MEASUREMENT, track_measurements
from gnnpipe.io.checks import blaming
from gnnpipe.pipeline import Pipeline

try:
    import acts
    import acts.examples
except ImportError as error:
    raise ImportError(f"gnnpipe.acts needs ACTS's Python bindings ({error}); {install_remedy('acts')}") from error

__all__ = ["TrackFinder"]


class TrackFinder(acts.examples.IAlgorithm):  # type: ignore[misc]
    """Reads an event's spacepoints, and writes a prototrack for each track: its measurements, in order along it.

    Args:
        config: A shipped config's name, a config file, a loaded config or a pipeline. Its input and output are unused.

    Raises:
        ConfigError: If the config, a model or the device cannot be used.
    """

    def __init__(
        self,
        config: Path | str | Config | Pipeline = "trackml",
        *,
        inputSpacePoints: str = "spacepoints",
        outputProtoTracks: str = "gnnpipe_prototracks",
        level: Any = acts.logging.INFO,
    ) -> None:
        super().__init__("GnnpipeTrackFinder", level)
        if isinstance(config, Path | str):
            config = load_config(config)
        self._pipeline = config if isinstance(config, Pipeline) else Pipeline(config)
        if not any(stage.gives.tracks for stage in self._pipeline.stages):
            raise ConfigError("no stage makes tracks, so ACTS would get none; add one such as connected_components")
        # The sequencer may call from several threads, and a pipeline has one scratch memory.
        self._turn = threading.Lock()
        self._spacepoints = acts.examples.ReadDataHandle(self, acts.SpacePointContainer, "InputSpacePoints")
        self._spacepoints.initialize(inputSpacePoints)
        self._prototracks = acts.examples.WriteDataHandle(self, acts.examples.ProtoTrackContainer, "OutputProtoTracks")
        self._prototracks.initialize(outputProtoTracks)

    def execute(self, context: Any) -> Any:
        """Raises EventError if the event cannot be reconstructed, which ends the sequence."""
        event = _event(context.eventNumber, self._spacepoints(context.eventStore))
        with self._turn, _without_float_traps(), blaming(event_name(event.number)):
            tracks = self._pipeline.run(event)
        track, measurement, _ = track_measurements(event.hits, tracks)
        prototracks = acts.examples.ProtoTrackContainer()
        for own in np.split(measurement, np.flatnonzero(np.diff(track)) + 1) if len(track) else ():
            prototracks.append(acts.examples.ProtoTrack(own.tolist()))
        self.logger.debug(f"Found {len(prototracks)} tracks in {len(event)} spacepoints")
        self._prototracks(context, prototracks)
        return acts.examples.ProcessCode.SUCCESS


@contextmanager
def _without_float_traps() -> Iterator[None]:
    """The sequencer would fail on floating-point exceptions in SIMD lanes whose results the kernels never use."""
    library, state = ctypes.CDLL(None), ctypes.create_string_buffer(256)  # Larger than any platform's fenv_t.
    library.feholdexcept(state)
    try:
        yield
    finally:
        library.fesetenv(state)


def _event(number: int, spacepoints: Any) -> Event:
    """A hit's id is its spacepoint's index, and its module is that of its first measurement."""
    rows = []
    for spacepoint in spacepoints:
        first, *others = map(acts.examples.IndexSourceLink.fromSourceLink, spacepoint.sourceLinks)
        place, second = first.geometryId(), others[0].index() if others else NO_MEASUREMENT
        rows.append((place.volume, place.layer, place.sensitive, first.index(), second))
    names = (*GEOMETRY_COLUMNS, FIRST_MEASUREMENT, SECOND_MEASUREMENT)
    hits = dict(zip(names, np.array(rows, np.int64).reshape(-1, len(names)).T, strict=True))
    hits |= {name: np.array(getattr(spacepoints, name) if rows else (), np.float32) for name in POSITION_COLUMNS}
    return Event(number, {"hit_id": np.arange(len(rows)), **hits})
