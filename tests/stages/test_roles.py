import pytest

from gnnpipe import Gives, Needs, Stage
from gnnpipe.roles import Role, released_role
from gnnpipe.stages import STAGE_TYPES
from gnnpipe.stages.base import role_of
from gnnpipe.stages.select import EdgeLimit


@pytest.mark.parametrize("name", [name for name in STAGE_TYPES if released_role(name) != Role()])
def test_a_run_without_recorded_roles_gets_those_of_its_stages(name):
    assert role_of(STAGE_TYPES[name].model_construct()) == released_role(name)


def test_a_subclass_has_the_role_of_its_base():
    class Mine(EdgeLimit):
        type = "mine"

    assert role_of(Mine(max_edges=1)) == released_role("edge_limit")
    assert released_role("mine") == Role()


@pytest.mark.parametrize(
    ("needed", "given", "role"),
    [
        (Needs(), Gives(), Role("select")),
        (Needs(edges=False), Gives(edges=True), Role("graph", loss="graph")),
        (Needs(scores="logits"), Gives(scores="logits"), Role("score")),
        (Needs(), Gives(columns=("w",), drops_edges=False), Role("other", drops_edges=False, columns=("w",))),
    ],
)
def test_a_plugins_role_follows_from_what_it_needs_and_gives(needed, given, role):
    class Mine(Stage):
        role: str = "a key of its own"
        needs = property(lambda self: needed)
        gives = property(lambda self: given)

        def __call__(self, graph, context):
            return graph

    assert role_of(Mine()) == role
