"""The output formats that a config's `formats` may name. A format's module is imported when it is first written."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from gnnpipe.errors import ConfigError, install_remedy
from gnnpipe.event import event_name
from gnnpipe.io.tracks.result import GROUP_NAME, PARAMETERS_OF_GROUP, TRACKS_OF_GROUP, EventResult


@dataclass(frozen=True)
class EventFile:
    """A file that each event gets.

    Attributes:
        name: Its path in the output folder, with {} for the event's name.
        writer: MODULE.FUNCTION below gnnpipe, called with the path and the `EventResult`.
        needs_graph: Whether the result must hold the graphs. Such a file needs no tracks; every other does.
        needs_parameters: Whether it exists only after a track fit.
        for_group: In a run with groups, the path of the one file that takes its place, with {} for the group's name.
            A format that can hold only one event has none.
    """

    name: str
    writer: str
    needs_graph: bool = False
    needs_parameters: bool = False
    for_group: str | None = None

    def write(self, path: Path, result: EventResult) -> None:
        """Write the file atomically. Raises EventError if the event cannot be put in this format."""
        module, _, function = self.writer.rpartition(".")
        getattr(import_module(f"gnnpipe.{module}"), function)(path, result)


@dataclass(frozen=True)
class Format:
    """`extra` is the name of the extra that installs what the format needs, and the module that it provides."""

    files: tuple[EventFile, ...] = ()
    aliases: tuple[str, ...] = ()
    extra: tuple[str, str] | None = None


def _for_both(name: str, writer: str, needs_parameters: bool = False) -> EventFile:
    return EventFile(name, writer, needs_parameters=needs_parameters, for_group=name)


SUBMISSION_FILE = "submission.csv"

FORMATS: Mapping[str, Format] = {
    # Every run without groups writes the tracks and parameters as CSV, so they are not listed here.
    "csv": Format(aliases=("tracks_csv",)),
    "parquet": Format(
        (
            EventFile("{}-tracks.parquet", "io.tracks.parquet.write_tracks", for_group=TRACKS_OF_GROUP),
            EventFile("{}-parameters.parquet", "io.tracks.parquet.write_parameters", False, True, PARAMETERS_OF_GROUP),
        ),
    ),
    "root": Format((_for_both("{}-tracks.root", "io.tracks.root.write_root"),), ("uproot",), ("root", "uproot")),
    "prototracks": Format(
        (EventFile("{}-prototracks.csv", "io.tracks.acts.write_prototracks"),),
        ("acts", "prototrack", "proto_tracks", "acts_prototracks", "acts_prototrack", "acts_tracks", "acts_csv"),
    ),
    "graph": Format(
        (EventFile("{}-gnn-graph.csv", "io.tracks.graph.write_graph_csv", needs_graph=True),),
        ("acts_graph", "gnn_graph", "acts_gnn_graph"),
    ),
    "submission": Format(aliases=("trackml", "trackml_submission", "kaggle")),
    "pyg": Format(
        (EventFile("{}-graph.pyg", "graph.pyg_output.write_pyg", needs_graph=True),),
        ("pyg_data", "data", "pt", "torch_geometric"),
    ),
    "analysis": Format(
        (
            _for_both("analysis/tracks/{}.parquet", "io.tracks.analysis.write_tracks", needs_parameters=True),
            _for_both("analysis/hits/{}.parquet", "io.tracks.analysis.write_hits", needs_parameters=True),
        ),
    ),
}

_FILES = [file for known in FORMATS.values() for file in known.files]
GROUP_TEMPLATES = [file.for_group for file in _FILES if file.for_group]
GROUP_FILE = "|".join(GROUP_NAME.join(map(re.escape, name.split("{}"))) for name in GROUP_TEMPLATES)
FORMAT_FILE = "|".join([*(r"event\d+".join(map(re.escape, file.name.split("{}"))) for file in _FILES), GROUP_FILE])


def format_names(asked: str | Iterable[str] | None) -> tuple[str, ...]:
    """The formats' own names, each once and in one order, so that spelling is no part of a run's identity.

    Raises ValueError.
    """
    if isinstance(asked, str):
        asked = [word for word in re.split(r"[,\s]+", asked) if word]
    if not isinstance(asked, list | tuple | set | None):
        raise ValueError(f"must be a list such as [parquet, root], not {asked!r}")
    chosen = {"csv", *map(_format_name, asked or ())}
    return tuple(name for name in FORMATS if name in chosen)


def _format_name(spelling: object) -> str:
    plain = re.sub(r"[\s.-]+", "_", str(spelling).lower()).strip("_")
    for name, known in FORMATS.items():
        if {plain, plain.removesuffix("_csv")} & {name, *known.aliases}:
            return name
    raise ValueError(f"there is no output format {spelling!r}; choose from {', '.join(FORMATS)}")


def check_formats(formats: Iterable[str], *, tracks: bool, parameters: bool = True) -> None:
    """Raises ConfigError if a format lacks its library, or needs tracks or a fit that the run lacks."""
    for name in formats:
        known = FORMATS[name]
        if known.extra and find_spec(known.extra[1]) is None:
            extra, module = known.extra
            raise ConfigError(f"formats: {name} needs {module}; {install_remedy(extra)}")
        if not tracks and name != "csv" and not any(file.needs_graph for file in known.files):
            raise ConfigError(
                f"formats: {name} holds tracks, but no stage makes any; "
                "add one such as connected_components, or choose graph or pyg"
            )
        if not parameters and known.files and all(file.needs_parameters for file in known.files):
            raise ConfigError(f"formats: {name} holds fitted tracks, so end the stages with fit_tracks or fit_planar")


def event_files(formats: Iterable[str], event: int, *, parameters: bool, grouped: bool = False) -> dict[str, EventFile]:
    """An event's own files besides its CSV files, by name. `parameters` says whether the tracks are fitted."""
    return {
        file.name.format(event_name(event)): file
        for name in formats
        for file in FORMATS[name].files
        if (parameters or not file.needs_parameters) and not (grouped and file.for_group)
    }


def group_files(formats: Iterable[str], group: str, *, parameters: bool) -> dict[str, EventFile]:
    """A group's files by name, with its tracks last. The Parquet data sets take the place of the CSV files."""
    return {
        file.for_group.format(group): file
        for name in (*(name for name in formats if name != "parquet"), "parquet")
        for file in reversed(FORMATS[name].files)
        if (parameters or not file.needs_parameters) and file.for_group
    }


def run_files(formats: Iterable[str]) -> list[str]:
    """The names of the files that cover all events in the folder."""
    return [SUBMISSION_FILE] if "submission" in formats else []


def write_run_files(formats: Iterable[str], folder: Path, tracks_files: Mapping[int, Path]) -> None:
    """Write the `run_files` from the tracks of all finished events, so that resumed runs and shards add up."""
    if "submission" in formats:
        from gnnpipe.io.tracks.tables import write_submission

        write_submission(folder / SUBMISSION_FILE, tracks_files)
