"""Reservations, and who may run ahead of them."""

import pytest

from shoal.wire.routing import Explain, Terms
from tests.support.scheduler import Harness, add, nodes

GANG = Terms(gang=True)


def started(h):
    return {e["app"]: e["time"] for e in reversed(h.events) if e["type"] == "allocated"}


def cpus(count):
    return {"resources": {"cpu": count}}


@pytest.mark.parametrize("pool", [nodes(1, cpu=10), nodes(10, cpu=1)])
def test_others_run_ahead_only_if_they_cannot_delay_it(pool):
    h = Harness(nodes=pool)
    h.ask("running", count=6, duration=100)
    h.run_until(1)
    h.ask("large", count=9, terms=GANG, duration=50)
    h.ask("too-long", count=2, terms=GANG, duration=100)
    h.ask("in-time", count=2, terms=GANG, duration=99)
    h.ask("left-over")
    h.ask("endless")
    h.send(Explain(tenant="default", app="large"))
    assert h.events[-1]["requests"][0]["expected_start"] == 100
    h.restart()
    h.run_until(200)
    assert started(h) == {
        "running": 0,
        "in-time": 1,
        "left-over": 1,
        "large": 100,
        "too-long": 150,
        "endless": 150,
    }


@pytest.mark.parametrize(
    ("order", "first"), [("arrival", "old"), ("shortest", "short"), ("smallest", "small")]
)
def test_the_order_of_backfill(order, first):
    h = Harness(nodes=nodes(1, cpu=10), backfill={"order": order})
    h.send(add("running", duration=100, **cpus(6)), add("brief", duration=10, **cpus(4)))
    h.ask("large", **cpus(10))
    h.ask("old", duration=80, **cpus(4))
    h.ask("short", duration=20, **cpus(4))
    h.ask("small", duration=21, **cpus(3))
    h.run_until(10)
    assert set(h.held()) == {"running", first}


def test_room_under_a_maximum_is_reserved_and_no_node_is():
    h = Harness(nodes=nodes(1, cpu=20), queues=[{"name": "a", "max": {"cpu": 10}}, {"name": "b"}])
    for second in range(10):
        h.run_until(second)
        h.ask("small", "a", duration=10)
    h.ask("small", "a", 100, duration=10)
    h.ask("large", "a", 8, terms=GANG)
    h.run_until(12)
    h.ask("other", "b", 10)
    assert len(h.live("other")) == 10
    h.run_until(17)
    assert started(h)["large"] == 17


def test_a_large_request_is_not_starved_by_another_queue():
    h = Harness(nodes=nodes(2, cpu=8), queues=[{"name": "a"}, {"name": "b"}])
    for second in range(8):
        h.run_until(second)
        h.send(add("small-a", "a", duration=8), add("small-b", "b", duration=8))
    h.send(add("small-a", "a", 1000, duration=8), add("small-b", "b", 1000, duration=8))
    h.ask("large", "a", **cpus(8))
    h.run_until(24)
    assert "large" in started(h)


def test_a_reservation_yields_to_a_higher_priority_and_to_a_queue_far_behind():
    h = Harness(nodes=nodes(1, cpu=10), queues=[{"name": "a"}, {"name": "b"}])
    h.ask("hog", "a", **cpus(6))
    h.run_until(1)
    h.ask("large", "a", **cpus(10))
    h.ask("small", "a")
    assert "reserved for request r of large" in h.why("small")[0][1]
    h.ask("urgent", "a", priority=1)
    h.ask("behind", "b", 2)
    assert h.held() == {"hog": 1, "urgent": 1, "behind": 2}


def test_a_blocked_child_does_not_cost_its_sibling_the_parents_turn():
    team = {"name": "team", "queues": [{"name": "gpu", "weight": 100}, {"name": "cpu"}]}
    h = Harness(nodes=nodes(1, cpu=10, gpu=2), queues=[team, {"name": "other"}])
    h.ask("gpus", "team.gpu", 9, resources={"gpu": 1})
    h.run_until(1)
    h.send(add("ours", "team.cpu", 20), add("theirs", "other", 20))
    assert h.held() == {"gpus": 2, "ours": 5, "theirs": 5}


@pytest.mark.parametrize(("order", "second"), [("smallest", "short"), ("arrival", "long")])
def test_a_short_request_inherits_the_reservation_before_a_slightly_older_long_one(order, second):
    h = Harness(nodes=nodes(1, cpu=4), backfill={"order": order})
    h.ask("running", count=3, duration=50)
    for at, name, duration in [
        (1, "first", 10),
        (2, "long", 200),
        (3, "short", 9),
        (30, "late", 9),
    ]:
        h.run_until(at)
        h.ask(name, count=4, terms=GANG, duration=duration)
        h.ask(f"behind-{name}", duration=1000)
        h.cancel(f"behind-{name}")
    h.run_until(1000)
    times = started(h)
    assert (times["first"], times[second]) == (50, 60) and times["long"] < times["late"]


def test_a_reserved_request_is_not_hidden_by_an_older_one_of_its_shape():
    h = Harness(nodes=nodes(4, cpu=1), backfill={"reservations": 4, "order": "arrival"})
    h.ask("running", count=3, duration=50)
    h.ask("old", count=2, terms=GANG, duration=10)
    h.ask("older-shape", count=4, terms=GANG, duration=10)
    h.ask("same-shape", count=4, terms=GANG, duration=10)
    h.ask("in-time", count=1, duration=10)
    h.run_until(200)
    assert len(started(h)) == 5 and started(h)["in-time"] == 0
