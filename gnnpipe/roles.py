"""What a stage does to a graph, in a form that is stored with a run and can be read without importing the stage."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["graph", "score", "sigmoid", "select", "tracks", "refine", "fit", "other"]
"""A stage builds a graph, scores its edges, turns logits into probabilities, selects edges, builds tracks, refines
tracks or fits them. "other" does none of these, or is a plugin in a run that recorded no roles."""


@dataclass(frozen=True)
class Role:
    """Training, evaluation and the inspection tools ask this instead of a stage's type.

    Attributes:
        drops_edges: Whether an edge that enters the stage may be missing when it leaves.
        loss: What the loss budget calls the true edges that are lost here.
        threshold: The config key that decides how many edges are kept, if there is one.
        columns: The hit columns that the stage adds.
        built_in: The type of the built-in stage that this one is, or is a subclass of.
        parts: The cuts that a graph builder makes in turn. Each after the first is also a key that switches it off.
    """

    kind: Kind = "other"
    drops_edges: bool = True
    loss: str = "cut"
    threshold: str | None = None
    columns: tuple[str, ...] = ()
    built_in: str | None = None
    parts: tuple[str, ...] = ()


# The first release recorded only each stage's type. This table is frozen: later runs record their roles.
_RELEASED = [
    Role("graph", loss="graph", built_in="layer_graph", parts=("windows", "shapes", "gate")),
    *(Role("graph", loss="graph", built_in=name) for name in ("metric_learning", "module_map")),
    *(Role("score", drops_edges=False, built_in=name) for name in ("edge_classifier", "interaction_network")),
    Role("sigmoid", drops_edges=False, built_in="sigmoid"),
    Role("select", threshold="cut", built_in="score_cut"),
    Role("select", loss="limit", threshold="max_edges", built_in="edge_limit"),
    Role("select", loss="junction", built_in="junction_removal"),
    *(Role("tracks", built_in=name) for name in ("connected_components", "best_first", "walkthrough")),
    Role("refine", built_in="refine_tracks"),
    Role("fit", built_in="fit_tracks"),
]


def released_role(stage_type: str) -> Role:
    """The role of a stage in a run or a dump that recorded none."""
    return next((role for role in _RELEASED if role.built_in == stage_type), Role())
