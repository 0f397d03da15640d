"""A training's events on disk, with their graphs as they leave the last finished stage.

Each event is stored once with its truth. A stage then writes only what it can change: the edges, scores and tracks.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gnnpipe import __version__
from gnnpipe.io.atomic import atomic_file
from gnnpipe.pipeline.step import apply_stage
from gnnpipe.stages.base import Stage
from gnnpipe.tensor import ExecutionContext
from gnnpipe.training.examples import Example
from gnnpipe.training.storage import store


class CacheState(BaseModel):
    """`training` and `held_out` are the examples' numbers. Their graphs have been through `stages_run` stages."""

    written_by: str = __version__
    training: list[int]
    held_out: list[int]
    stages_run: int = 0


class GraphCache:
    def __init__(self, path: Path, context: ExecutionContext) -> None:
        self.path, self._context = path, context

    def reopened(self, finished_stages: int) -> CacheState | None:
        """The state that an interrupted training left, if it can be used. Otherwise the cache is emptied."""
        try:
            state = CacheState.model_validate_json((self.path / "state.json").read_bytes())
            if state.written_by == __version__ and state.stages_run <= finished_stages:
                return state
        except (OSError, ValidationError):
            pass
        self.remove()
        self._folder(0).mkdir(parents=True)
        return None

    def add(self, number: int, example: Example) -> None:
        store.write(self._folder(0) / str(number), example, self._context)

    def examples(self, stages_run: int, *numbers: Sequence[int]) -> list[Sequence[Example]]:
        """A sequence for each list of numbers. They share one allowance of memory."""

        def size(number: int) -> int:
            return sum((self._folder(step) / str(number)).stat().st_size for step in {0, stages_run})

        load: Callable[[int], Example] = store.remembering(lambda number: self._read(number, stages_run)[1], size)
        return [store.Lazy(load, each) for each in numbers]

    def advance(self, number: int, position: int, stage: Stage, label: str) -> Example:
        """Run the loaded stage at this position on one example, and store its graph."""
        first, example = self._read(number, position)
        graph = apply_stage(stage, label, example.graph, self._context)
        # A plugin may have overwritten the hits in place.
        has_same_hits = graph.hits is first.graph.hits and type(stage).__module__.startswith("gnnpipe.")
        self._folder(position + 1).mkdir(exist_ok=True)
        fields = {name: value for name, value in vars(graph).items() if name != "hits" or not has_same_hits}
        store.write(self._folder(position + 1) / str(number), fields, self._context)
        return replace(example, graph=graph)

    def commit(self, state: CacheState) -> None:
        """Record that every example has reached this state, and delete the graphs and batches that led to it."""
        with atomic_file(self.path / "state.json") as temporary:
            temporary.write_text(state.model_dump_json())
        for folder in self.path.iterdir():
            if folder.is_dir() and folder not in (self._folder(0), self._folder(state.stages_run)):
                shutil.rmtree(folder)

    def remove(self) -> None:
        if self.path.exists():
            (self.path / "state.json").unlink(missing_ok=True)
            shutil.rmtree(self.path)

    def _read(self, number: int, stages_run: int) -> tuple[Example, Example]:
        """The example as it was read, and as it is now."""
        first: Example = store.read(self._folder(0) / str(number), self._context)
        fields = store.read(self._folder(stages_run) / str(number), self._context) if stages_run else {}
        return first, replace(first, graph=replace(first.graph, **fields))

    def _folder(self, stages_run: int) -> Path:
        return self.path / (f"after-{stages_run - 1:02d}" if stages_run else "events")
