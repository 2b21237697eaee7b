"""Who gets what when several want more than there is."""

import pytest

from shoal.wire.routing import EndAllocations, MoveApp
from tests.support.scheduler import Harness, add, nodes

GPU = {"gpu": 1}


def test_weights_divide_a_tree_level_by_level():
    teams = {"name": "t", "weight": 3, "queues": [{"name": "x", "weight": 2}, {"name": "y"}]}
    h = Harness(nodes=nodes(6, cpu=4), queues=[teams, {"name": "z"}])
    h.send(add("x", "t.x", 99), add("y", "t.y", 99), add("z", "z", 99))
    assert h.held() == {"x": 12, "y": 6, "z": 6}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("drf", {"a": 3, "b": 2}), ("fifo", {"a": 4, "b": 1})],
)
def test_each_policy_orders_apps_and_queues_alike(policy, expected):
    """The example of the DRF paper: 9 CPUs and 18 GB, for <1, 4> and <3, 1>."""
    machine = nodes(1, cpu=9, memory="18Gi")
    a, b = {"cpu": 1, "memory": "4Gi"}, {"cpu": 3, "memory": "1Gi"}
    leaf = Harness(nodes=machine, queues=[{"name": "q", "policy": policy}])
    leaf.send(add("a", "q", 9, resources=a), add("b", "q", 9, resources=b))
    tree = Harness(nodes=machine, root={"policy": policy})
    tree.send(add("a", "z", 9, resources=a), add("b", "y", 9, resources=b))
    assert leaf.held() == tree.held() == expected


def test_fair_looks_at_memory_alone():
    h = Harness(nodes=nodes(1, cpu=12, memory="64Gi"), root={"policy": "fair"})
    small, large = {"cpu": 1, "memory": "1Gi"}, {"cpu": 1, "memory": "2Gi"}
    h.send(add("a", "a", 99, resources=small), add("b", "b", 99, resources=large))
    assert h.held() == {"a": 8, "b": 4}


@pytest.mark.parametrize("together", [False, True])
def test_a_sibling_with_all_the_gpus_does_not_starve_a_child_of_cpus(together):
    h = Harness(nodes=nodes(1, cpu=10, gpu=10))
    h.send(add("solo", "solo", 99), add("gpu", "team.gpu", 99, resources=GPU))
    h.ask("cpu", "team.cpu", 99)
    for _ in range(10):
        apps = ("solo", "gpu") if together else ("solo",)
        h.send(
            *(
                EndAllocations(tenant="default", app=app, allocations=[next(iter(h.live(app)))])
                for app in apps
            )
        )
    assert h.held() == {"solo": 5, "cpu": 5, "gpu": 10}


def test_a_saturated_resource_does_not_skew_the_others():
    h = Harness(nodes=nodes(1, cpu=12, gpu=12))
    h.send(add("g1", "c.gpu", 99, resources=GPU), add("g2", "d", 99, resources=GPU))
    h.send(add("a", "a", 99), add("b", "b", 99), add("c", "c.cpu", 99))
    assert h.held() == {"g1": 6, "g2": 6, "a": 4, "b": 4, "c": 4}


def test_a_request_that_cannot_be_placed_buys_its_queue_nothing():
    h = Harness(nodes=nodes(1, cpu=10, gpu=1))
    h.ask("owner", "owner", resources=GPU)
    h.send(add("decoy", "a.x", 5, resources=GPU), add("a", "a.y", 99), add("b", "b", 99))
    assert h.held() == {"owner": 1, "a": 5, "b": 5}


def test_minimums_come_first_and_weight_zero_gets_only_what_is_left():
    queues = [{"name": "a", "min": {"cpu": 8}}, {"name": "b"}, {"name": "idle", "weight": 0}]
    h = Harness(nodes=nodes(1, cpu=10), queues=queues)
    h.send(add("idle", "idle", 99), add("b", "b", 99), add("a", "a", 99))
    assert h.held() == {"a": 8, "b": 2}
    h.cancel("a")
    h.cancel("b")
    assert h.held() == {"idle": 10}


def test_a_percentage_follows_the_size_of_the_sub_cluster():
    queues = [{"name": "a", "max": "50%"}]
    h = Harness(nodes=nodes(1, cpu=4), queues=queues)
    h.ask("a", "a", 99)
    assert h.held() == {"a": 2}
    h.configure(nodes=nodes(3, cpu=4), queues=queues)
    assert h.held() == {"a": 6}


def test_a_share_that_a_queue_cannot_use_goes_to_others():
    queues = [{"name": "capped", "max": {"cpu": 2}}, {"name": "small"}, {"name": "big"}]
    h = Harness(nodes=nodes(1, cpu=12, memory="12Gi"), queues=queues)
    size = {"cpu": 1, "memory": "1Gi"}
    h.send(*(add(q, q, n, resources=size) for q, n in [("capped", 99), ("small", 1), ("big", 99)]))
    h.ask("huge", "huge", resources={"cpu": 13})
    shares = {name: queue.fair_share for name, queue in h.queues().items()}
    assert shares["capped"] == {"cpu": 2000, "memory": 2 << 30}
    assert shares["big"] == {"cpu": 9000, "memory": 9 << 30}
    assert shares["huge"] == shares["default"] == {}
    assert h.queues()["capped"].steady_share["cpu"] == 2000


def test_priority_orders_a_leaf_and_never_the_queues():
    h = Harness(nodes=nodes(1, cpu=4))
    h.send(add("low", "q", 9), add("high", "q", 9, priority=5), add("other", "r", 9, priority=-9))
    assert h.held() == {"high": 2, "other": 2}


def test_a_high_priority_that_did_not_fit_still_goes_first_when_it_does():
    h = Harness(nodes=nodes(1, cpu=3))
    h.ask("filler", count=1, resources={"cpu": 2})
    h.send(
        add("a", request_id="big", resources={"cpu": 2}, priority=9),
        add("a", request_id="small", count=9),
        add("b", count=9, priority=1),
    )
    h.cancel("filler")
    assert [(a["app"], a["request_id"]) for a in h.live().values()] == [("b", "r"), ("a", "big")]


def test_apps_over_a_limit_wait_and_start_in_their_order():
    h = Harness(
        nodes=nodes(1, cpu=9),
        queues=[{"name": "p", "max_running_apps": 2, "parent": True}],
        users={"u": {"max_running_apps": 1}},
    )
    h.send(add("1", "p.a", user="u"), add("2", "p.a", user="u"), add("3", "p.b"), add("4", "p.b"))
    assert set(h.held()) == {"1", "3"}
    h.restart()
    h.cancel("1")
    assert set(h.held()) == {"2", "3"}
    h.configure(nodes=nodes(1, cpu=9), queues=[{"name": "p", "parent": True}])
    assert set(h.held()) == {"2", "3", "4"}


def test_a_removed_queue_drains_under_its_old_limits():
    h = Harness(nodes=nodes(1, cpu=9), queues=[{"name": "Old", "max": {"cpu": 2}}])
    h.ask("a", "Old", 3)
    h.configure(nodes=nodes(1, cpu=9))
    h.restart()
    assert (h.held(), h.queues()["Old"].state) == ({"a": 2}, "draining")
    h.cancel("a")
    assert set(h.queues()) == {"root", "default"}


def test_a_move_carries_usage_over_unless_it_breaks_a_limit():
    queues = [{"name": "a", "max": {"cpu": 3}}, {"name": "tiny", "max": {"cpu": 2}}, {"name": "b"}]
    h = Harness(nodes=nodes(1, cpu=9), queues=queues)
    h.ask("app", "a", 5)
    h.send(MoveApp(tenant="default", app="app", queue="root.tiny"))
    refusal = h.last_to_router("move_answer")["refusal"]
    assert refusal == "the app holds 3 cpu, and root.tiny has 2 left under its maximum"
    h.send(MoveApp(tenant="default", app="app", queue="root.b"))
    assert h.last_to_router("move_answer")["refusal"] is None
    assert (h.queues()["a"].usage, h.queues()["b"].usage) == ({}, {"cpu": 5000})


def test_many_shapes_come_and_go():
    h = Harness(nodes=nodes(2, cpu=1))
    h.ask("stays", resources={"cpu": 2})
    for size in range(1, 700):
        h.ask("a", resources={"cpu": size / 1000})
        h.cancel("a")
        h.events.clear()
    h.configure(nodes=nodes(2, cpu=2))
    assert h.held() == {"stays": 1}
    assert h.books.shapes.fitting({"cpu": 9000}, agent=True).bit_length() < 400
