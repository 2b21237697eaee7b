"""Weights and minimums describe the whole federation, and may remember what was used."""

import pytest

from tests.support.peers import Peers

TWO = [{"name": "local"}, {"name": "roaming"}]
PREEMPT = {"after": 5, "grace": 1}


def flood(p, app, *where):
    for at in where:
        p.ask(at, app, app, 10_000)


def evicted(p):
    events = (e for e in p.events if e["type"] == "released" and e["reason"] == "preempted")
    return sum(len(event["allocations"]) for event in events)


@pytest.mark.parametrize(("fair", "share"), [(True, 10), (False, 5)])
def test_a_confined_team_gets_its_share_of_the_whole(fair, share):
    p = Peers(10, 10, queues=TWO, global_fairness=fair)
    flood(p, "roaming", 0, 1)
    flood(p, "local", 0)
    p.churn(60)
    assert p.held() == {"local": share, "roaming": 20 - share}


def test_it_keeps_that_share_while_the_peer_is_away():
    p = Peers(10, 10, queues=TWO)
    flood(p, "roaming", 1, 0)
    p.wait(5)
    p.away = {1}
    flood(p, "local", 0)
    p.release(*[name for name, event in p.live.items() if event["at"] == 0])
    assert p.held() == {"local": 10, "roaming": 10}


def test_a_new_owner_is_told_again_what_runs_elsewhere():
    p = Peers(10, 10, queues=TWO)
    flood(p, "roaming", 1, 0)
    p.wait(5)
    p.restart(0)
    flood(p, "local", 0)
    p.release(*[name for name, event in p.live.items() if event["at"] == 0])
    assert p.held() == {"local": 10, "roaming": 10}


def test_a_minimum_is_met_once_and_not_in_each_sub_cluster():
    queues = [{"name": "small", "min": {"cpu": 6}, "weight": 0}, {"name": "large"}]
    p = Peers(10, 10, queues=queues, preemption=PREEMPT)
    flood(p, "large", 0, 1)
    flood(p, "small", 0, 1)
    p.wait(100)
    assert p.held() == {"small": 6, "large": 14} and evicted(p) == 6


@pytest.mark.parametrize("where", [(0,), (0, 1, 2)])
def test_preemption_restores_a_global_share_once(where):
    p = Peers(14, 6, 4, queues=TWO, preemption=PREEMPT)
    flood(p, "roaming", 0, 1, 2)
    flood(p, "local", *where)
    p.wait(1000)
    assert p.held() == {"local": 12, "roaming": 12} and evicted(p) == 12


def test_the_parts_that_sub_clusters_show_add_up_to_what_was_configured():
    p = Peers(3, 5, 9, queues=[{"name": "a", "min": {"cpu": 4}, "max": {"cpu": 7}}])
    rows = [q for core in p.cores for q in core.summary()["queues"] if q.name == "root.a"]
    totals = [sum(getattr(q, name)["cpu"] for q in rows) for name in ("min", "max", "steady_share")]
    assert totals == [4000, 7000, 7000]


def remembering(*sizes, roaming=None, **config):
    queues = [{"name": "local"}, {"name": "roaming", **(roaming or {})}]
    return Peers(*sizes, queues=queues, root={"half_life": "1h"}, **config)


@pytest.mark.parametrize("sizes", [(20,), (10, 10)])
def test_past_usage_counts_against_a_share_and_fades(sizes):
    p = remembering(*sizes, preemption=PREEMPT)
    flood(p, "roaming", *p.all)
    p.wait(3600)
    for at in p.all:
        p.restart(at)
    flood(p, "local", *p.all)
    p.wait(30)
    # After one half-life at 20 it is remembered with 10, and 5 + 10 equals 15.
    assert p.held() == {"roaming": 5, "local": 15}
    p.wait(5 * 3600)
    assert p.held() == {"roaming": 10, "local": 10}


def test_what_was_used_in_another_sub_cluster_is_remembered_after_it_has_ended():
    p = remembering(20, 20)
    p.ask(1, "before", "roaming", 20, duration=3600)
    p.ask(0, "filler", "default", 20, duration=3610)
    p.wait(3605)
    flood(p, "roaming", 0)
    flood(p, "local", 0)
    p.wait(5)
    assert p.held() == {"roaming": 5, "local": 15}


def test_a_minimum_outranks_what_is_remembered():
    p = remembering(20, roaming={"min": {"cpu": 8}}, preemption=PREEMPT)
    flood(p, "roaming", 0)
    p.wait(10 * 3600)
    flood(p, "local", 0)
    p.wait(30)
    assert p.held() == {"roaming": 8, "local": 12}


def test_a_memory_that_has_faded_is_dropped():
    p = remembering(4)
    p.ask(0, "once", "roaming", duration=60)
    p.wait(30 * 3600)
    assert "root.roaming" in p.states[0]["memories"]
    p.ask(0, "later", "local")
    assert set(p.states[0]["memories"]) == {"root.local"}
