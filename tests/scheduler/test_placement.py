"""Constraints, GPUs and gangs, as stories."""

import pytest

from shoal.constraints import apart, at_most, near, on, prefer
from shoal.constraints.model import read
from shoal.topics import Topic
from shoal.wire.routing import Part, TakeBack, Terms
from tests.support.scheduler import Harness, add, nodes

PREEMPT = {"queues": [{"name": "a"}, {"name": "b"}], "preemption": {"after": 5, "grace": 5}}


def racks(count, size, **resources):
    return [
        {"name": f"r{rack}n{{1..{size}}}", "rack": f"r{rack}", "resources": resources}
        for rack in range(count)
    ]


def where(h, app, field="node"):
    return sorted(allocation[field] for allocation in h.live(app).values())


def gang(least=None, **terms):
    return Terms(gang=True, gang_min=least, **terms)


def test_at_most_two_per_node_and_the_rest_wait_with_the_reason():
    h = Harness(nodes=nodes(2, cpu=8))
    h.ask("db", count=5, terms=Terms(tags=["db"], constraint=at_most(2, "db")))
    assert where(h, "db") == ["n0", "n0", "n1", "n1"]
    [(reason, message)] = h.why("db")
    assert reason == "no_room" and "2 without 0 to 1 tagged db" in message
    h.release("db", [name for name, a in h.live().items() if a["node"] == "n1"][:1])
    assert where(h, "db") == ["n0", "n0", "n1", "n1"]


def test_affinity_waits_for_its_anchor_and_a_self_affine_group_does_not():
    h = Harness(nodes=racks(2, 2, cpu=2))
    h.ask("app", count=1, request_id="web", terms=Terms(constraint=read("in,rack,db")))
    assert not h.live()
    h.ask("app", request_id="db", terms=Terms(tags=["db"], constraint=on(rack="r1")))
    assert where(h, "app", "rack") == ["r1", "r1"]
    h.ask("group", count=5, terms=Terms(tags=["g"], constraint=near("g", within="rack")))
    assert where(h, "group", "rack") == ["r0"] * 4


def test_a_newcomer_does_not_break_what_runs_even_after_a_takeover():
    h = Harness(nodes=nodes(1, cpu=8))
    h.ask("quiet", terms=Terms(constraint=read("notin,node,all/noisy")))
    h.restart()
    h.ask("loud", terms=Terms(tags=["noisy"]))
    assert h.held() == {"quiet": 1}
    assert "break the constraint of app quiet" in h.why("loud")[0][1]
    h.cancel("quiet")
    assert h.held() == {"loud": 1}


def test_a_fallback_opens_on_time_across_a_takeover_and_the_first_choice_stays_preferred():
    h = Harness(nodes=nodes(3, cpu=1))
    wish = Terms(constraint=prefer(on(node="n2"), after="30s"))
    h.ask("a", count=2, terms=wish)
    h.run_until(20)
    h.restart()
    h.run_until(29)
    assert where(h, "a") == ["n2"]
    h.run_until(30)
    assert where(h, "a") == ["n0", "n2"]
    h.cancel("a")
    h.ask("b", terms=Terms(constraint=prefer(on(node="n2"), after=0)))
    assert where(h, "b") == ["n2"]


def test_fractions_share_a_device_and_never_span_two():
    h = Harness(nodes=nodes(1, cpu=8, gpu=2), node_choice="first_fit")
    h.ask("a", count=2, resources={"gpu": 0.6})
    h.ask("b", resources={"gpu": 0.8})
    assert where(h, "a", "gpus") == [[0], [1]] and not h.live("b")
    assert "split over several devices" in h.why("b")[0][1]
    h.ask("c", priority=1, resources={"gpu": 0.4})
    assert where(h, "c", "gpus") == [[0]]


def test_preemption_clears_one_device_rather_than_parts_of_two():
    h = Harness(nodes=nodes(1, cpu=8, gpu=2), **PREEMPT)
    h.ask("hog", "a", 4, resources={"gpu": 0.5})
    h.ask("new", "b", resources={"gpu": 1})
    h.run_until(20)
    [[device]] = where(h, "new", "gpus")
    assert where(h, "hog", "gpus") == [[1 - device]] * 2


def test_a_gang_starts_whole_in_one_rack_and_grows_only_there():
    h = Harness(nodes=racks(2, 3, cpu=1))
    h.ask("x", count=2)
    h.ask("y", request_id="y", terms=Terms(constraint=on(rack="r1")))
    h.ask("g", count=4, terms=gang(2, within="rack"))
    assert where(h, "g", "rack") == ["r1", "r1"]
    h.cancel("x")
    h.cancel("y", "y")
    assert where(h, "g", "rack") == ["r1"] * 3


def test_members_of_different_sizes_start_together_and_come_back_once():
    h = Harness(nodes=nodes(2, cpu=4))
    h.ask("x", count=1)
    mixed = {"count": 5, "terms": gang(), "parts": [Part(amounts={"cpu": 4000}, count=1)]}
    h.ask("g", **mixed)
    assert not h.live("g")
    assert "starts 5 at once, 8 cpu" in h.why("g")[0][1].replace("CPUs", "cpu")
    h.restart()
    h.cancel("x")
    assert sorted(a["resources"]["cpu"] for a in h.live("g").values()) == [1, 1, 1, 1, 4]
    h.ask("late", **mixed)
    h.send(TakeBack(tenant="default", app="late", request_id="r", count=9))
    assert h.last_to_router("returned")["count"] == 5


def test_too_few_to_reach_the_minimum_never_start():
    h = Harness(nodes=nodes(4, cpu=1))
    h.ask("g", count=5, terms=gang(4))
    h.release("g", list(h.live()))
    assert not h.live() and h.why("g")[0][0] == "gang_min"
    h.ask("g", count=3, terms=gang(4))
    assert h.held() == {"g": 4}


@pytest.mark.parametrize(("least", "left"), [(2, 5), (5, 5), (6, 0), (None, 0)])
def test_a_gang_is_preempted_down_to_its_minimum_or_whole(least, left):
    h = Harness(nodes=nodes(4, cpu=2), **PREEMPT)
    h.ask("g", "a", 8, terms=gang(least))
    h.ask("new", "b", 3)
    h.run_until(100)
    assert (len(h.live("g")), len(h.live("new"))) == (left, 3)


def test_a_gang_is_not_preempted_below_its_queues_minimum():
    queues = [{"name": "a", "min": {"cpu": 2}}, {"name": "b"}]
    h = Harness(nodes=nodes(4, cpu=2), **PREEMPT | {"queues": queues})
    h.ask("g", "a", 8, terms=gang())
    h.ask("new", "b")
    h.run_until(100)
    assert h.held() == {"g": 8}


def test_a_warned_gang_is_reprieved_whole():
    h = Harness(nodes=nodes(4, cpu=2), **PREEMPT)
    h.ask("g", "a", 8, terms=gang())
    h.ask("new", "b")
    h.run_until(7)
    h.cancel("new")
    assert len(h.ids("preempting")) == len(h.ids("reprieved")) == 8


def test_a_gang_preempts_for_all_its_members_or_for_none():
    h = Harness(nodes=nodes(4, cpu=2), **PREEMPT)
    h.ask("hog", "a", 8)
    h.ask("wide", "b", 5, terms=gang())
    h.run_until(100)
    assert not h.ids("preempting")
    h.cancel("wide")
    h.ask("g", "b", 4, terms=gang(tags=["g"], constraint=apart("g")))
    h.run_until(107)
    h.restart()
    h.run_until(200)
    assert where(h, "g") == where(h, "hog") == ["n0", "n1", "n2", "n3"]
    assert len({e["time"] for e in h.events if e["type"] == "allocated" and e["app"] == "g"}) == 1


def test_routers_hear_of_each_agents_labels():
    h = Harness()
    h.heartbeat()
    told = [m for m in h.sent[Topic.ROUTER_INBOX] if m["type"] == "agent_node"]
    assert {(m["node"], m["state"]) for m in told} == {("m", "open")}
    h.send(add("a", terms=Terms(constraint=on(node="m"))))
    assert where(h, "a") == ["m"]


def test_apps_with_the_same_tags_are_told_apart_once_a_constraint_names_one():
    h = Harness(nodes=nodes(1, cpu=3))
    h.ask("filler", count=3)
    h.send(*(add(name, terms=Terms(tags=["x"])) for name in ("a", "b")))
    shy = Terms(constraint=apart("x", namespace="app-id", of="a"))
    h.ask("shy", priority=1, terms=shy)
    h.cancel("filler")
    assert h.held() == {"shy": 1, "b": 1}


def test_why_says_when_the_next_fallback_opens():
    h = Harness(nodes=nodes(1, cpu=1))
    h.ask("a", terms=Terms(constraint=prefer(on(disk="ssd"), after="30s")))
    h.run_until(10)
    [(_, message)] = h.why("a")
    assert message.endswith("Its next fallback opens in 20s.")


def test_a_large_gang_is_spared_when_older_single_allocations_would_do():
    h = Harness(nodes=nodes(104, cpu=1), **PREEMPT)
    h.ask("singles", "a", 4)
    h.ask("g", "a", 100, terms=gang())
    h.ask("new", "b", 3)
    h.run_until(100)
    assert h.held() == {"singles": 1, "g": 100, "new": 3}


@pytest.mark.parametrize("policy", ["first_fit", "pack"])
def test_requests_for_one_node_each_get_it_though_their_shapes_bits_are_reused(policy, monkeypatch):
    monkeypatch.setattr("shoal_scheduler.shapes.IDLE_SHAPES_KEPT", 4)
    h = Harness(nodes=nodes(30, cpu=2), node_choice=policy)
    h.ask("anywhere")
    for number, name in enumerate(reversed(h.books.nodes.by_name)):
        h.ask(f"a{number}", terms=Terms(constraint=on(node=name)))
        assert [a["node"] for a in h.live(f"a{number}").values()] == [name]
    h.ask("nowhere", terms=Terms(constraint=on(node="later")))
    assert h.why("nowhere")[0][0] == "no_nodes"
    h.ask("full", count=2, terms=Terms(constraint=on(node=name)))
    assert h.why("full")[0][0] == "no_room"
    h.heartbeat("later", cpu=2)
    h.ask("again", resources={"cpu": 0.5}, terms=Terms(constraint=on(node="later")))
    assert len(h.live("nowhere")) == len(h.live("again")) == 1
