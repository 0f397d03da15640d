"""Finds the input of a finished run again, in the way that the run found it."""

from pathlib import Path
from typing import Any

from gnnpipe.errors import ConfigError, GnnpipeError
from gnnpipe.io.readers.find import Source, find_inputs
from gnnpipe.io.run.finished import RunFolder
from gnnpipe.io.tables.columns import TableLayout


def reading_options(run: RunFolder | None) -> dict[str, Any]:
    if run is None:
        return {}
    detector, table = run.setting_path("detector"), run.config.get("table")
    try:
        layout = TableLayout.model_validate(table) if table else None
    except ValueError as error:
        raise ConfigError(f"{run.path / 'config.yaml'}: `table` is damaged; gnnpipe check says how") from error
    return {"detector": detector if detector and detector.exists() else None, "table": layout}


def first_stage(run: RunFolder, number: int) -> int:
    record = run.records.get(number)
    return record.input.first_stage if record and record.input else 0


def find_source(run: RunFolder, number: int, graphs: bool, elsewhere: Path | None = None) -> Source | None:
    """Return None if the event is gone. If the input has both hits and a ready graph, `graphs` chooses."""
    record, options = run.records.get(number), reading_options(run)
    recorded = Path(record.input.path) if record and record.input else None
    for place in filter(None, (recorded, run.setting_path("input"), elsewhere)):
        try:
            sources = find_inputs(place, first_stage(run, number) or None, graphs=graphs, **options)
        except GnnpipeError:
            continue
        if source := next((each for each in sources if each.number == number), None):
            return source
    return None


def given_graph(run: RunFolder, number: int) -> Source | None:
    """Return the dump, PyG file or ACTS graph that the first stage was given, unless that stage built a graph."""
    first = first_stage(run, number)
    if first == 0 and run.stage_at(first).role.kind == "graph":
        return None
    source = find_source(run, number, graphs=True)
    return source if source is not None and source.is_graph else None
