"""A maximum holds across sub-clusters, and all of it can be used from any of them."""

import os
import random

import pytest

from shoal.wire.routing import Terms
from tests.support.peers import Peers
from tests.support.scheduler import add

GANG = Terms(gang=True)


def capped(most, **settings):
    return {"queues": [{"name": "a", "max": {"cpu": most}, **settings}, {"name": "b"}]}


@pytest.mark.parametrize("most", [10, "25%"])
@pytest.mark.parametrize("at", [0, 1, 2])
def test_any_sub_cluster_can_use_all_of_a_maximum_and_then_no_other_can(at, most):
    p = Peers(12, 12, 16, **capped(most))
    p.ask(at, "first", "a", 20)
    p.ask((at + 1) % 3, "second", "a", 20)
    p.wait(10)
    assert p.held() == {"first": 10}
    assert "maximum of 10 cpu in all sub-clusters" in p.why((at + 1) % 3, "second")


def test_two_gangs_of_8_under_a_maximum_of_10_run_one_after_the_other():
    p = Peers(10, 10, **capped(10))
    p.send(0, add("x", "a", 8, terms=GANG, duration=10))
    p.send(1, add("y", "a", 8, terms=GANG, duration=10))
    p.wait(5)
    assert p.held() == {"x": 8}
    p.wait(10)
    assert p.held() == {"y": 8}


def test_a_gang_is_not_starved_by_its_queues_small_work_elsewhere():
    p = Peers(10, 10, **capped(10))
    p.ask(0, "small", "a", 1000)
    p.ask(1, "large", "a", 8, terms=GANG)
    p.churn(8)
    assert p.held() == {"small": 2, "large": 8}


def test_a_gang_that_is_stuck_behind_a_service_gives_its_slice_up():
    p = Peers(10, 8, **capped(10))
    p.ask(1, "service", "b")
    p.wait(1)
    p.ask(1, "large", "a", 8, terms=GANG)
    p.wait(1)
    p.ask(0, "small", "a", 10)
    assert p.held()["small"] == 2
    p.wait(400)
    assert p.held()["small"] == 10


def test_work_without_room_on_nodes_keeps_no_slice_from_work_that_has():
    p = Peers(4, 20, **capped(10))
    p.ask(0, "full", "b", 4)
    p.ask(0, "stuck", "a", 50)
    p.ask(1, "free", "a", 50)
    assert p.held() == {"full": 4, "free": 10}


def test_children_in_different_sub_clusters_share_their_parents_maximum_by_weight():
    p = Peers(20, 20, **capped(12, queues=[{"name": "x"}, {"name": "y", "weight": 2}]))
    p.ask(0, "x", "a.x", 1000)
    p.ask(1, "y", "a.y", 1000)
    p.churn(40)
    assert abs(p.held()["y"] - 8) <= 1 and p.usage()["a"] == p.peaks["a"] == 12


def test_a_lowered_maximum_binds_once_enough_has_ended_and_a_raised_one_at_once():
    p = Peers(10, 10, **capped(10))
    p.ask(1, "one", "a", 1000)
    p.configure(**capped(4))
    p.ask(0, "two", "a", 1000)
    p.churn(6)
    assert p.held() == {"one": 4}
    p.peaks.clear()
    p.churn(10)
    assert p.peaks["a"] == 4
    p.configure(**capped(15))
    p.settle()
    assert p.usage()["a"] == 15


def test_a_new_maximum_counts_what_already_runs_everywhere():
    p = Peers(10, 10, queues=[{"name": "a"}])
    p.ask(1, "one", "a", 8)
    p.configure(**capped(10))
    p.settle()
    p.ask(0, "two", "a", 8)
    assert p.held() == {"one": 8, "two": 2}


def test_each_carries_on_within_its_part_while_the_first_is_away():
    p = Peers(10, 30, **capped(12))
    p.away = {0}
    p.restart(1)
    p.ask(1, "work", "a", 100)
    assert p.held() == {"work": 9}
    p.away = set()
    p.settle()
    assert p.held() == {"work": 12}


def test_the_slices_of_a_dynamic_queue_go_back_when_it_is_gone():
    p = Peers(10, 10, 10, queues=[{"name": "users", "parent": True, "child_max": {"cpu": 6}}])
    p.ask(1, "one", "users.u", 4)
    p.ask(2, "two", "users.u", 4)
    assert p.held() == {"one": 4, "two": 2}
    while p.live:
        p.churn(1)
    assert not any("balances" in state for state in p.states)


def test_a_removed_queue_drains_under_its_maximum_where_it_had_no_slice():
    p = Peers(10, 10, **capped(4))
    p.ask(0, "one", "a", 4)
    p.ask(1, "two", "a", 9)
    p.configure()
    p.release(*p.of("one"))
    p.wait(1)
    assert p.held() == {"two": 4}


def test_an_idle_federation_sends_nothing():
    p = Peers(4, 4, 4, **capped(5))
    p.ask(1, "work", "a", 100)
    p.ask(2, "more", "a", 100)
    p.wait(60)
    assert set(p.deadlines.values()) == {None}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHOAL_TEST_SEEDS", "12"))))
def test_late_messages_and_takeovers_neither_exceed_a_maximum_nor_lose_a_slice(seed):
    rng = random.Random(seed)
    limits = {"a": rng.randint(6, 12), "a.x": rng.randint(6, 10), "a.y": rng.randint(6, 10)}
    children = [{"name": name, "max": {"cpu": limits[f"a.{name}"]}} for name in "xy"]
    preemption = rng.choice([None, {"after": 2, "grace": 1}])
    p = Peers(6, 8, 14, **capped(limits["a"], queues=children), preemption=preemption)
    asked = {}
    for step in range(300):
        at, roll = rng.choice(p.all), rng.random()
        if roll < 0.08:
            count = asked[f"app{step}"] = rng.randint(1, 6)
            queue, terms = rng.choice(["a.x", "a.y", "b"]), rng.choice([None, GANG])
            p.send(at, add(f"app{step}", queue, count, terms=terms, duration=rng.randint(1, 9)))
        elif roll < 0.1:
            p.restart(at)
        elif roll < 0.3:
            p.now += rng.random()
            p.step(at, [])
        elif links := p.open_links():
            p.deliver(rng.choice(links))
    p.wait(1000)
    granted = [e["app"] for e in p.events if e["type"] == "allocated" for _ in e["allocations"]]
    assert {app: granted.count(app) for app in asked} == asked
    p.ask(2, "last", "a.x", 100)
    assert p.held() == {"last": min(limits["a"], limits["a.x"])}
    assert all(p.peaks[name] <= most for name, most in limits.items())
