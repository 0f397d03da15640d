"""What every stage is: its settings, what it needs and gives, and one call."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from gnnpipe.graph import Graph
from gnnpipe.io.snapshot import ScoreKind
from gnnpipe.roles import Kind, Role, released_role
from gnnpipe.tensor import ExecutionContext


class Settings(BaseModel):
    """A block of a config. An unknown key in it is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Needs:
    """What a graph must hold when it reaches a stage. `scores="any"` takes either kind."""

    columns: tuple[str, ...] = ()
    edges: bool = True
    scores: ScoreKind | Literal["any"] | None = None
    tracks: bool = False


@dataclass(frozen=True)
class Gives:
    """What a stage changes. New edges come without scores; all else passes through.

    The tracks' parameters end with new edges or tracks, unless the stage gives `parameters` too.

    Attributes:
        columns: The hit columns that the stage adds.
        drops_edges: False promises that every edge is kept, so that the loss budget needs no dump of this stage.
        loss: What the loss budget calls the true edges that a selecting stage drops.
        threshold: The key that decides how many edges are kept. `gnnpipe scan` varies it by default.
        parts: The cuts that a graph builder makes in turn. Each after the first is also a key that switches it off.
    """

    edges: bool = False
    scores: ScoreKind | None = None
    tracks: bool = False
    parameters: bool = False
    columns: tuple[str, ...] = ()
    drops_edges: bool = True
    loss: str = "cut"
    threshold: str | None = None
    parts: tuple[str, ...] = ()

    def leaves_parameters(self, had_them: bool) -> bool:
        return self.parameters or (had_them and not self.edges and not self.tracks)


class Stage(Settings, ABC):
    """One step of a pipeline. Its fields are its keys in the config; a `Path` field is a model file.

    A stage keeps nothing from one event to the next, so that several events can be in it at once.
    """

    type: ClassVar[str]
    takes_groups: ClassVar[bool] = False  # Whether a graph of several events gives each what it would get alone.

    name: str | None = None
    """What `--set`, `--from` and messages call this stage."""
    dump: bool = False
    """Save the graph as it leaves this stage."""

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def gives(self) -> Gives:
        return Gives()

    @property
    def columns_read(self) -> tuple[str, ...]:
        """The hit columns that the stage may read. Cluster features are computed only if some stage lists one here."""
        return self.needs.columns

    @property
    def files(self) -> dict[str, Path]:
        """The model files, by key."""
        return {key: value for key, value in self if isinstance(value, Path)}

    @property
    def companion_files(self) -> list[Path]:
        """Files that the model files refer to by name. They are part of the run's identity, and are copied along."""
        return []

    def load(self, context: ExecutionContext) -> None:
        """Read the model files onto the context's device, before any event. Raises ConfigError."""

    @abstractmethod
    def __call__(self, graph: Graph, context: ExecutionContext) -> Graph:
        """Return the next graph. The one passed in may be overwritten, and must not be used again."""


def runs_on_groups(stage: Stage) -> bool:
    """A user's stage never does, even if it extends one that does."""
    return type(stage).__module__.startswith("gnnpipe.") and stage.takes_groups


def role_of(stage: Stage) -> Role:
    """Derive the role from needs and gives. This is not a method, because a plugin may have a key named `role`."""
    gives = stage.gives
    built_ins = (cls for cls in type(stage).__mro__ if cls.__module__.startswith("gnnpipe.stages."))
    built_in = next((vars(cls)["type"] for cls in built_ins if "type" in vars(cls)), None)
    loss = "graph" if gives.edges else gives.loss
    parts = gives.parts or released_role(built_in or "").parts
    return Role(_kind(stage.needs, gives), gives.drops_edges, loss, gives.threshold, gives.columns, built_in, parts)


def _kind(needs: Needs, gives: Gives) -> Kind:
    if gives.parameters:
        return "fit"
    if gives.tracks:
        return "refine" if needs.tracks else "tracks"
    if gives.edges:
        return "graph"
    if gives.scores:
        return "sigmoid" if (needs.scores, gives.scores) == ("logits", "probabilities") else "score"
    return "select" if needs.edges and gives.drops_edges else "other"
