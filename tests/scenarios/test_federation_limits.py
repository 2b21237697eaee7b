"""Shares and maximums across sub-clusters, with the router and the schedulers together."""

import json
import random
from collections import Counter

import pytest

from shoal.control import Drain, Undrain, control_record
from tests.support.stories import Story

PREEMPTION = {"after": "10s", "grace": "5s", "min_run_time": "0s", "threshold": 1}
ON_A, ON_B = {"sub_clusters": ["a"]}, {"sub_clusters": ["b"]}


def federation(*sizes, **config):
    """The sub-clusters a, b and so on, each with so many nodes of 4 CPUs."""
    nodes = [
        {"name": f"{name}{{1..{size}}}", "sub_cluster": name, "resources": {"cpu": 4}}
        for name, size in zip("abcd", sizes, strict=False)
    ]
    return Story("\n".join(f"{k}: {json.dumps(v)}" for k, v in {"nodes": nodes, **config}.items()))


def under(most, x=(), y=()):
    children = [{"name": "x", **dict(x)}, {"name": "y", **dict(y)}]
    return {"name": "p", "max": {"cpu": most}, "queues": children}


def why(story, app):
    story.send(type="why", app=app)
    return story.events("waiting", app=app)[-1]["requests"][0]["message"]


def test_a_gang_of_8_under_a_max_of_10_starts_and_the_next_follows_it():
    story = federation(2, 2, 2, queues=[{"name": "q", "max": {"cpu": 10}}])
    story.ask("first", 8, queue="q", gang=True, **ON_B)
    story.ask("second", 8, queue="q", gang=True)
    story.wait(5)
    assert story.running() == {"first": 8}
    assert "uses 8 of its maximum of 10 cpu in all sub-clusters" in why(story, "second")
    story.send(type="cancel", app="first")
    assert story.running() == {"second": 8}


def test_a_confined_team_gets_its_share_of_the_whole():
    story = federation(3, 2, queues=[{"name": "anywhere"}, {"name": "confined"}])
    for app, fields in ("anywhere", {}), ("confined", ON_A):
        ask = {"type": "request", "app": app, "request_id": "r", "queue": app, "count": 500}
        story.player.publish(ask | {"resources": {"cpu": 1}} | fields, 60)
        story.wait(10)
    story.wait(200)
    assert story.running() == {"anywhere": 10, "confined": 10}


@pytest.mark.parametrize(
    ("x", "y", "taken"),
    [
        ({}, {}, 5),
        ({}, {"weight": 4}, 8),
        ({}, {"min": {"cpu": 7}}, 7),
        ({}, {"max": {"cpu": 3}}, 3),
        ({"min": {"cpu": 8}}, {}, 2),
        ({"preemptable": False}, {}, 0),
    ],
)
def test_a_share_of_a_parents_max_is_taken_back_from_other_sub_clusters(x, y, taken):
    story = federation(2, 3, 2, queues=[under(10, x, y)], preemption=PREEMPTION)
    story.ask("x", 30, queue="p.x", sub_clusters=["a", "c"])
    story.wait(5)
    story.ask("y", 30, queue="p.y", **ON_B)
    story.wait(9)
    assert not story.warned()
    story.wait(300)
    assert story.running() == Counter(x=10 - taken, y=taken)
    assert story.warned() == story.evicted() == Counter(x=taken)


def test_so_is_that_of_a_dynamic_queue_by_a_gang_and_across_a_takeover():
    queues = [{"name": "p", "parent": True, "max": {"cpu": 12}}]
    placement = [{"rule": "specified", "create": True}]
    story = federation(4, 4, queues=queues, placement=placement, preemption=PREEMPTION)
    story.ask("x", 12, queue="p.x", **ON_A)
    story.wait(5)
    story.ask("y", 6, queue="p.y", gang=True, **ON_B)
    story.wait(13)
    assert story.warned() == {"x": 6}
    story.cluster.restart("scheduler")
    story.wait(60)
    assert story.running() == {"x": 6, "y": 6}
    assert story.evicted() == {"x": 6}


def test_victims_in_another_sub_cluster_are_reprieved_when_the_claimant_leaves():
    story = federation(3, 3, queues=[under(10)], preemption=PREEMPTION)
    story.ask("x", 10, queue="p.x", **ON_A)
    story.wait(5)
    story.ask("y", 2, queue="p.y", **ON_B)
    story.wait(13)
    assert story.warned() == {"x": 2}
    story.send(type="cancel", app="y")
    story.wait(60)
    assert story.running() == {"x": 10}


def test_nothing_is_evicted_elsewhere_for_work_that_has_no_room_on_nodes():
    queues = [under(10), {"name": "service", "preemptable": False}]
    story = federation(3, 1, queues=queues, preemption=PREEMPTION)
    story.ask("service", 3, **ON_B)
    story.ask("x", 10, queue="p.x", **ON_A)
    story.wait(5)
    story.ask("y", 5, queue="p.y", **ON_B)
    story.wait(300)
    assert story.running() == {"service": 3, "x": 9, "y": 1}


def test_a_queue_with_a_max_preempts_for_all_of_its_share_at_once():
    queues = [{"name": "x"}, {"name": "y", "max": {"cpu": 20}}]
    story = federation(5, 5, queues=queues, preemption=PREEMPTION)
    story.ask("x", 40)
    story.wait(5)
    story.ask("y", 20, **ON_B)
    story.wait(20)
    assert story.running() == {"x": 20, "y": 20}


@pytest.mark.parametrize(
    ("most", "stuck"),
    [(10, {"count": 8, "gang": True, **ON_A}), (4, {"resources": {"cpu": 4}, "nodes": ["a1"]})],
)
def test_work_stuck_behind_a_service_leaves_its_sibling_the_parents_max(most, stuck):
    story = federation(2, 4, queues=[under(most), {"name": "service"}])
    story.ask("service", 2, nodes=["a1"])
    story.wait(5)
    story.ask("x", queue="p.x", **stuck)
    story.wait(5)
    story.ask("y", 10, queue="p.y", **ON_B)
    assert "the rest is with others" in why(story, "y")
    story.wait(300)
    assert story.running()["y"] >= most - 2


def test_an_opportunistic_gang_that_began_as_guaranteed_grows_to_the_max():
    story = federation(4, 4, queues=[{"name": "x", "max": {"cpu": 10}}])
    for count in 2, 12:
        story.ask("x", count, gang={"min": 2}, execution_type="opportunistic", **ON_B)
    assert story.running() == {"x": 10}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gang": True}, "5 cpu in all, with at most 1 per node (one_per_node), which"),
        ({}, "3 with one of its tasks already (one_per_node)"),
    ],
)
def test_why_names_the_rule_of_one_task_per_node(fields, words):
    story = Story("agents: [{name: 'n{1..3}', resources: {cpu: 4}}]")
    fields = fields | {"count": 5, "one_per_node": True, "resources": {"cpu": 1}}
    story.send(type="submit", set="s", command=["work"], **fields)
    assert words in why(story, story.events("accepted")[0]["app"])


@pytest.mark.parametrize("seed", range(3))
def test_random_work_with_drains_and_takeovers_is_all_served_within_every_max(seed):
    rng, caps = random.Random(seed), {"root.p": 12, "root.p.x": 8}
    queues = [under(12, {"max": {"cpu": 8}}, {"min": {"cpu": 4}}), {"name": "other"}]
    story = federation(2, 3, 2, queues=queues, preemption=PREEMPTION)
    asked = Counter()
    for app in map(str, range(15)):
        asked[app] = rng.randint(2, 8)
        ask = {"type": "request", "app": app, "request_id": "r", "count": asked[app]}
        ask |= {"queue": rng.choice(["p.x", "p.y", "other"]), "resources": {"cpu": 1}}
        ask |= rng.choice([{}, ON_A, ON_B]) | rng.choice([{}, {"gang": True}])
        story.player.publish(ask, rng.choice([20, 100]))
        change = rng.choice([Drain, Undrain, Undrain])(sub_clusters=["a"])
        story.cluster.append(control_record(change))
        story.wait(rng.choice([0, 1, 20]))
        if rng.random() < 0.2:
            story.cluster.restart("scheduler")
    story.cluster.append(control_record(Undrain(sub_clusters=["a"])))
    story.wait(3000)

    used, queue_of = Counter(), {}
    for event in story.cluster.events:
        if sign := {"allocated": 1, "released": -1}.get(event["type"]):
            queue = queue_of.setdefault(event["app"], event.get("queue"))
            for name in filter(queue.startswith, caps):
                used[name] += sign * len(event["allocations"])
                assert used[name] <= caps[name]
    assert Counter(e["app"] for e in story.events("allocated") for _ in e["allocations"]) == asked
