import pytest

from shoal.config.model import Config
from shoal.errors import ShoalError
from shoal_cli.local.plan import Node, make_plan, split_machine

MACHINE = {"cpu": 2000, "memory": 3000, "gpu": 2000, "licence": 2}
LISTED = Config.model_validate({"nodes": [{"name": "box-2", "resources": {"cpu": 1}}]})


def nodes(agents: int | None, sub_clusters: str | None = None, listed: bool = False) -> list[Node]:
    plan = make_plan(False, None, 1, agents, sub_clusters)
    return split_machine(plan, LISTED if listed else Config(), "box", MACHINE)


def test_this_machine_is_the_node_unless_others_are_listed() -> None:
    assert nodes(None) == nodes(1, listed=True) == [Node("box", "default", MACHINE)]
    assert nodes(None, listed=True) == nodes(0) == []


def test_agents_are_dealt_out_and_each_has_a_cpu() -> None:
    assert nodes(3, "east, west") == [
        Node("box-1", "east", {"cpu": 1000, "memory": 1000, "gpu": 2000, "licence": 1}),
        Node("box-2", "west", {"cpu": 1000, "memory": 1000, "licence": 1}),
        Node("box-3", "east", {"cpu": 1000, "memory": 1000}),
    ]


def test_each_sub_cluster_gets_an_agent_by_default() -> None:
    assert [node.sub_cluster for node in nodes(None, "a,b,a")] == ["a", "b"]


@pytest.mark.parametrize(
    ("agents", "sub_clusters", "cause"),
    [
        (1, "a,b", "each needs one"),
        (2, "a,,b", "at least 1 character"),
        (20, ",".join("abcdefghijklmnopq"), "room for 16"),
        (2, None, "lists 'box-2'"),
    ],
)
def test_contradictions_are_refused(agents: int, sub_clusters: str | None, cause: str) -> None:
    with pytest.raises(ShoalError, match=cause):
        nodes(agents, sub_clusters, listed=True)
