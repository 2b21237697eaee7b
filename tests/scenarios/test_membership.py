"""Sub-clusters join, drain, go lost and come back under running work."""

import pytest

from shoal.control import Drain, Undrain
from shoal.errors import ShoalError
from tests.support.outages import BEAT, LEASE, PATIENCE, Federation
from tests.support.stories import Story, scenario_of

SUBMIT = {"type": "submit", "set": "s", "command": ["work"], "resources": {"cpu": 1}}
KINDS = {
    "batch": {"kind": "batch"},
    "batch gang": {"kind": "batch", "gang": True},
    "service": {"kind": "service"},
    "spread service": {"kind": "service", "one_per_node": True},
    "elastic": {"kind": "elastic", "min": 2},
    "elastic that reforms": {"kind": "elastic", "min": 2, "on_change": "reform"},
    "elastic in a rack": {"kind": "elastic", "min": 2, "gang": {"within": "rack"}},
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def ask(federation, request_id, count, **fields):
    fields |= {"request_id": request_id, "count": count, "resources": {"cpu": 1}}
    federation.send(type="request", app="etl", **fields)


def three_tasks_on_a(kind, run_for=None):
    federation = Federation(a=3)
    federation.send(**SUBMIT, **kind, count=3, run_for=run_for)
    federation.join(b=3)
    federation.wait(5 * BEAT)
    assert federation.held() == {"a": 3}
    assert federation.counts("s")["running"] == 3
    return federation


@each_kind
def test_a_set_leaves_lost_nodes_once_their_leases_are_over_and_not_before(kind):
    federation = three_tasks_on_a(kind, run_for=1000)
    federation.agents.silent.add("a")
    federation.wait(PATIENCE - 1)
    assert federation.held() == {"a": 3}
    assert len(federation.told("started")) == 3

    federation.wait(120)
    assert federation.held() == {"b": 3}
    assert federation.counts("s")["running"] == 3
    assert {event["reason"] for event in federation.events("released")} <= {"node_lost", "released"}
    assert {event["node"][0] for event in federation.told("started")[3:]} == {"b"}

    federation.agents.come_back("a")
    federation.wait(BEAT)
    assert federation.held() == {"b": 3}
    federation.wait(1000)
    ends = [event["state"] for event in federation.told("set_finished")]
    assert ends == ([] if kind["kind"] == "service" else ["succeeded"])


@each_kind
def test_a_silence_shorter_than_the_lease_disturbs_nothing(kind):
    federation = three_tasks_on_a(kind)
    federation.agents.silent.add("a")
    federation.wait(LEASE - 2 * BEAT)
    federation.agents.silent.clear()
    federation.wait(2 * LEASE)
    assert federation.held() == {"a": 3}
    assert len(federation.told("started")) == 3


@each_kind
def test_a_set_leaves_a_drained_sub_cluster_at_the_deadline(kind):
    federation = three_tasks_on_a(kind)
    federation.control(Drain(sub_clusters=["a"], deadline=federation.cluster.now + 100))
    federation.wait(60)
    assert federation.held() == {"a": 3}
    federation.wait(120)
    assert federation.held() == {"b": 3}
    assert federation.counts("s")["running"] == 3


@pytest.mark.parametrize("kind", [KINDS["service"], KINDS["elastic that reforms"]])
def test_f18_a_resize_during_a_short_outage_keeps_the_tasks_and_is_not_lost(kind):
    federation = three_tasks_on_a(kind)
    federation.cut_router_from_first(30)
    federation.wait(10)
    federation.send(type="resize", set="s", count=6)
    assert federation.told("accepted")[-1]["of"] == "resize"
    assert federation.cluster.held, "some of the new tasks should be on their way to a"
    federation.wait(2 * LEASE)
    assert federation.held().total() == federation.counts("s")["running"] == 6
    assert sorted(event["index"] for event in federation.told("started")) == list(range(6))
    assert federation.events("released") == []


def short_of_one_on_a(**fields):
    """Three members that each fill a node, of which one is then taken away."""
    federation = Federation(a=3)
    federation.send(**SUBMIT | {"resources": {"cpu": 4}}, kind="elastic", count=3, **fields)
    federation.join(b=3)
    federation.wait(BEAT)
    federation.control(Drain(nodes=["a2"], deadline=federation.cluster.now))
    return federation


@pytest.mark.parametrize("on_change", ["restart", "reform"])
@pytest.mark.parametrize("takeover", [False, True])
def test_a_paused_set_fills_up_from_another_sub_cluster(on_change, takeover):
    federation = short_of_one_on_a(on_change=on_change)
    federation.wait(5)
    if takeover:
        federation.cluster.restart("task-set-manager")
    federation.wait(60)
    assert federation.held() == {"a": 2, "b": 1}
    assert federation.told("membership")[-1]["state"] == "running"
    assert len(federation.told("started")) == (4 if on_change == "reform" else 6)


def test_a_set_that_filled_up_elsewhere_still_starts_again_only_as_a_whole():
    federation = short_of_one_on_a()
    federation.wait(60)
    federation.join(c=2)
    federation.control(Drain(sub_clusters=["a", "b"], deadline=federation.cluster.now))
    federation.wait(600)
    assert federation.held() == {}
    federation.register("late", "c")
    federation.wait(60)
    assert federation.held() == {"c": 3}


@pytest.mark.parametrize("on_change", ["restart", "reform"])
def test_a_paused_set_within_a_rack_starts_over_in_another(on_change):
    federation = short_of_one_on_a(on_change=on_change, gang={"within": "rack"}, retries=0)
    federation.wait(240)
    assert federation.held() == {"a": 2}
    federation.wait(180)
    assert federation.held() == {"b": 3}
    assert federation.counts("s")["running"] == 3


def test_one_per_node_uses_the_nodes_of_every_sub_cluster():
    federation = Federation(a=1, b=2)
    federation.send(**SUBMIT, kind="service", one_per_node=True, count=5)
    federation.wait(600)
    assert federation.held() == {"a": 1, "b": 2}
    federation.join(c=1)
    federation.register("late", "a")
    federation.wait(120)
    assert federation.held() == {"a": 2, "b": 2, "c": 1}
    assert len({event["node"] for event in federation.told("started")}) == 5


def test_what_waits_for_a_node_of_its_own_leaves_a_draining_sub_cluster():
    federation = Federation(a=2)
    federation.send(**SUBMIT, kind="service", one_per_node=True, count=4)
    federation.control(Drain(sub_clusters=["a"]))
    federation.join(b=2)
    federation.wait(60)
    assert federation.held() == {"a": 2, "b": 2}


def test_a_lost_sub_cluster_gets_no_work_until_it_is_back():
    federation = Federation(a=2, b=1)
    federation.agents.silent.add("a")
    federation.wait(PATIENCE)
    ask(federation, "first", 4)
    assert federation.held() == {"b": 4}
    federation.agents.come_back("a")
    federation.wait(BEAT)
    ask(federation, "second", 8)
    assert federation.held() == {"a": 8, "b": 4}


@pytest.mark.parametrize("fields", [{}, {"racks": ["default"]}, {"gang": True}])
def test_a_drain_covers_nodes_that_join_later_and_outlasts_a_takeover(fields):
    federation = Federation(a=1, b=1)
    federation.control(Drain(sub_clusters=["a"]))
    federation.register("late", "a")
    for service in ("scheduler", "federation-router"):
        federation.cluster.restart(service)
    ask(federation, "first", 4, **fields)
    ask(federation, "confined", 8, sub_clusters=["a"], **fields)
    assert federation.held() == {"b": 4}
    federation.control(Undrain(sub_clusters=["a"]))
    assert federation.held() == {"a": 8, "b": 4}


def test_a_node_follows_the_sooner_of_its_own_drain_and_its_sub_clusters():
    story = Story("""
        nodes: [{name: "n{0..2}", sub_cluster: a, resources: {cpu: 1}}]
        queues: [{name: q}]
        timeline:
          - {at: 1m, drain: {nodes: n0, deadline: 1m}}
          - {at: 1m, drain: {nodes: n1, reason: fan}}
          - {at: 1m, drain: {sub_clusters: a, deadline: 5m}}
          - {at: 7m, undrain: {sub_clusters: a}}""")
    story.ask("q", 3)
    story.wait(600)
    ends = {a["node"]: e["time"] for e in story.events("released") for a in e["allocations"]}
    assert ends == {"n0": 120, "n1": 360, "n2": 360}
    assert [node.state for node in story.nodes().values()] == ["drained", "drained", "up"]


def test_a_scenario_cannot_drain_a_sub_cluster_that_it_lacks():
    with pytest.raises(ShoalError, match="line 1: 'x' is a sub-cluster that the scenario does not"):
        scenario_of("{timeline: [{at: 0, drain: {sub_clusters: x}}], until: 1}")


def test_a_long_batch_on_lost_nodes_finishes_each_task_once_elsewhere():
    federation = Federation(a=1)
    federation.send(**SUBMIT, count=60, run_for=30)
    federation.wait(100)
    federation.agents.silent.add("a")
    federation.wait(PATIENCE)
    federation.join(b=1)
    federation.wait(1000)
    assert federation.counts("s") == {"total": 60, "succeeded": 60}
    assert sorted(event["index"] for event in federation.told("succeeded")) == list(range(60))


@each_kind
def test_a_set_with_nowhere_to_go_starts_again_when_a_sub_cluster_joins(kind):
    federation = Federation(a=3)
    federation.send(**SUBMIT, **kind, count=3)
    federation.wait(5 * BEAT)
    federation.agents.silent.add("a")
    federation.wait(2 * PATIENCE)
    assert not federation.held()
    federation.join(b=3)
    federation.wait(120)
    assert federation.held() == {"b": 3}
    assert federation.counts("s")["running"] == 3


@each_kind
def test_a_set_gets_away_when_the_nodes_are_lost_one_after_another(kind):
    federation = three_tasks_on_a(kind)
    for node in ("a0", "a1", "a2"):
        federation.agents.silent.add(node)
        federation.wait(2 * BEAT)
    federation.wait(PATIENCE + 120)
    assert federation.held() == {"b": 3}
    assert federation.counts("s")["running"] == 3


def test_what_waits_leaves_a_draining_sub_cluster_and_what_runs_stays():
    federation = Federation(a=1, b=1)
    ask(federation, "r", 12)
    federation.control(Drain(sub_clusters=["a"]))
    roots = [federation.cluster.summary("scheduler", p)["queues"][0] for p in (0, 1)]
    assert [(root.allocations, root.waiting) for root in roots] == [(4, 0), (4, 4)]
