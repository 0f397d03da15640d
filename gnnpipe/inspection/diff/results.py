"""The result of a comparison of A and B. Each part says whether it is the `same`, within the tolerances."""

from dataclasses import dataclass, field
from pathlib import Path

from gnnpipe.evaluation.json_form import Hidden, Inline
from gnnpipe.io.run.finished import StageInfo


@dataclass(frozen=True)
class Tolerances:
    """Floats agree within `absolute` + `relative` × the larger. `edges` and `tracks` are the shares that may differ."""

    absolute: float = 1e-4
    relative: float = 0.0
    edges: float = 0.0
    tracks: float = 0.0
    undirected: bool = False
    shown: Hidden[int] = 5


@dataclass(frozen=True)
class Example:
    """An array's element or an edge, with its values in A and B, or its `score` if only one has it."""

    index: list[int] | None = None
    hits: list[int] | None = None
    a: float | None = None
    b: float | None = None
    score: float | None = None


@dataclass(frozen=True)
class TrackChange:
    a: int | None
    b: int | None
    lost: list[int]
    gained: list[int]


@dataclass(frozen=True)
class Sets:
    """Compares two sets of hits, edges or tracks, of the sizes `a` and `b`."""

    same: bool
    a: int
    b: int
    only_a: int | None = None
    only_b: int | None = None
    reversed: int | None = None
    examples_a: list[Example] | None = None
    examples_b: list[Example] | None = None
    identical: int | None = None
    examples: list[TrackChange] | None = None


@dataclass
class Values:
    """Compares two arrays. `unlike` holds their "shapes", "dtypes" or "kinds", where those decide."""

    same: bool
    values: int | None = None
    differing: int | None = None
    not_finite: int | None = None
    max_difference: float | None = None
    largest: Example | None = None
    only_in: str | None = None
    unlike: Inline[dict[str, list[object]]] = field(default_factory=dict)


@dataclass
class Crossings:
    """Counts the shared edges that pass the cut in only one graph. It has a verdict only if the user gave the cut."""

    cuts: tuple[float, float]
    count: int
    edges: int
    pass_only_a: int
    pass_only_b: int
    examples: list[Example]
    same: bool | None = None


@dataclass
class Parts:
    """Compares two graphs, or two tracks files."""

    hits: Sets | None = None
    edge_counts: Sets | None = None
    edges: Sets | None = None
    scores: Values | None = None
    tracks: Sets | None = None
    crossed: Crossings | None = None
    arrays: dict[str, Values | Sets] | None = None

    @property
    def same(self) -> bool:
        parts = (self.hits, self.edge_counts, self.edges, self.scores, self.tracks, self.crossed)
        return all(part.same is not False for part in (*parts, *(self.arrays or {}).values()) if part)

    def json_keys(self) -> dict[str, object]:
        return {"same": self.same}


@dataclass(frozen=True)
class StageDifference:
    stage: Inline[StageInfo]
    parts: Inline[Parts]


@dataclass(frozen=True)
class EventDifference:
    event: int
    same: bool
    stages: list[StageDifference]
    final: Parts | None

    @property
    def first(self) -> StageDifference | None:
        return next((stage for stage in self.stages if not stage.parts.same), None)


@dataclass(frozen=True)
class SettingChange:
    """`change` holds a "key" with its values "a" and "b", or else says that the stage is "only_in" one run."""

    stage: Inline[StageInfo]
    change: Inline[dict[str, object]]


@dataclass(frozen=True)
class RunDifference:
    same: bool
    first_difference: StageInfo | None
    settings: list[SettingChange]
    events_only_a: list[int]
    events_only_b: list[int]
    events: list[EventDifference]


@dataclass(frozen=True)
class Difference:
    kind: str
    a: Path
    b: Path
    tolerances: Tolerances
    content: Inline[Parts | RunDifference]
