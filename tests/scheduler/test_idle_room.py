"""Reservations neither block each other nor keep room idle for ever."""

import random

import pytest

from shoal.wire.routing import Terms
from tests.support.scheduler import Harness, nodes

GANG = Terms(gang=True)
TWO = [{"name": "a"}, {"name": "b"}]


def cpus(count):
    return {"resources": {"cpu": count}}


def starts(h, app):
    return [e["time"] for e in h.events if e["type"] == "allocated" and e["app"] == app]


def flow(h, app, length, until, step=1):
    """Releases the app's allocations after a length that it has not declared."""
    while h.now < until:
        h.run_until(h.now + step)
        if over := [name for name, a in h.live(app).items() if a["time"] + length <= h.now]:
            h.release(app, over)


def stagger(h, app, queue, count, step=1):
    for _ in range(count):
        h.ask(app, queue)
        h.run_until(h.now + step)
    h.ask(app, queue, 100_000)


@pytest.mark.parametrize("duration", [None, 10])
def test_siblings_under_one_maximum_do_not_wait_for_each_other(duration):
    team = {"name": "team", "max": {"cpu": 10}, "queues": [*TWO, {"name": "c"}]}
    h = Harness(nodes=nodes(4, cpu=10), queues=[team])
    h.ask("running", "team.c", duration=duration, **cpus(6))
    for name in "ab":
        h.run_until(h.now + 1)
        h.ask(name, f"team.{name}", duration=5, **cpus(8))
    h.ask("small", "team.c", 50)
    h.run_until(10)
    h.release("running", list(h.live("running")))
    h.run_until(16)
    assert (starts(h, "a"), starts(h, "b")) == ([10], [15])


@pytest.mark.parametrize(("weight", "taken"), [(100, 9), (1, 5)])
def test_behind_endless_work_only_the_owners_share_stays_idle(weight, taken):
    queues = [{"name": "a"}, {"name": "b", "weight": weight}, {"name": "c"}]
    h = Harness(nodes=nodes(1, cpu=11), queues=queues)
    h.ask("service", "c")
    h.run_until(1)
    h.ask("large", "a", **cpus(11))
    h.run_until(2)
    h.ask("small", "b", 9)
    h.run_until(300)
    assert "small" not in h.held()
    h.run_until(301)
    assert h.held()["small"] == taken


@pytest.mark.parametrize("app", ["owner", "other"])
def test_a_leaf_is_not_shut_for_ever_by_a_request_behind_a_service(app):
    h = Harness(nodes=nodes(1, cpu=8), backfill={"patience": "1m"})
    h.ask("service")
    h.run_until(1)
    h.ask("owner", request_id="large", **cpus(8))
    h.run_until(2)
    h.ask(app, request_id="small")
    assert len(h.live()) == 1
    h.restart()
    h.run_until(61)
    assert len(h.live()) == 2


def test_cpus_are_not_kept_for_ever_for_a_request_that_lacks_a_gpu():
    h = Harness(nodes=nodes(1, cpu=8, gpu=1), queues=[*TWO, {"name": "c"}])
    h.ask("service", "c", resources={"gpu": 1})
    h.run_until(1)
    h.ask("training", "a", resources={"gpu": 1, "cpu": 8})
    h.run_until(2)
    h.ask("small", "b", 8)
    h.run_until(301)
    assert h.held()["small"] == 4


def test_a_request_above_its_share_starts_within_three_lengths_of_undeclared_work():
    h = Harness(nodes=nodes(10, cpu=1), queues=TWO, backfill={"patience": 5})
    stagger(h, "small", "b", 10, step=10)
    h.ask("large", "a", 10, terms=GANG)
    flow(h, "small", length=100, until=400, step=10)
    assert h.held() == {"large": 10}


def test_a_reservation_leaves_the_node_of_a_service_for_one_where_work_ends():
    h = Harness(nodes=nodes(2, cpu=4), queues=[*TWO, {"name": "c"}], backfill={"patience": 20})
    h.ask("service", "c", **cpus(4))
    stagger(h, "small", "b", 4)
    h.ask("large", "a", **cpus(4))
    flow(h, "small", length=4, until=30)
    assert h.held() == {"service": 1, "large": 1}


@pytest.mark.parametrize("queue", ["a", "d"])
def test_a_stalled_reservation_makes_way_for_one_that_can_be_met(queue):
    queues = [*TWO, {"name": "c"}, {"name": "d"}]
    h = Harness(nodes=nodes(1, cpu=10), queues=queues, backfill={"patience": 20})
    h.ask("service", "c")
    stagger(h, "small", "b", 9)
    h.ask("hopeless", "a", **cpus(10))
    flow(h, "small", length=9, until=40)
    h.ask("large", queue, **cpus(8))
    flow(h, "small", length=9, until=55)
    assert "large" in h.held()


def test_a_reservation_keeps_no_queue_from_its_minimum():
    queues = [{"name": "a", "min": {"cpu": 2}}, {"name": "b", "min": {"cpu": 5}}, {"name": "c"}]
    h = Harness(nodes=nodes(1, cpu=10), queues=queues)
    h.ask("service", "c")
    h.run_until(1)
    h.ask("large", "a", **cpus(10))
    h.run_until(2)
    h.ask("small", "b", 9)
    assert h.held() == {"service": 1, "small": 5}


def test_room_that_preemption_takes_back_is_not_gathered_again_and_again():
    h = Harness(nodes=nodes(1, cpu=10), queues=TWO, preemption={"after": 2, "grace": 0})
    stagger(h, "small", "b", 10, step=2)
    h.ask("large", "a", **cpus(10))
    flow(h, "small", length=20, until=60)
    used = []
    while h.now < 200:
        flow(h, "small", length=20, until=h.now + 1)
        used.append(h.held()["small"])
    assert set(used) == {10}


def test_opportunistic_work_is_not_granted_room_that_a_guaranteed_request_waits_for():
    h = Harness(nodes=nodes(1, cpu=4))
    h.ask("running", duration=10)
    h.run_until(1)
    h.ask("large", **cpus(4))
    h.ask("borrower", count=2, terms=Terms(opportunistic=True))
    h.run_until(10)
    assert starts(h, "large") == [10]


def random_cluster(rng):
    def leaf(name):
        extras = [{"max": {"cpu": rng.randint(8, 12)}}, {"min": {"cpu": 3}}, {"policy": "fifo"}, {}]
        return {"name": name, "weight": rng.choice([0, 1, 5]), **rng.choice(extras)}

    return Harness(
        nodes=nodes(rng.randint(1, 3), cpu=8),
        queues=[
            {"name": name, "max": {"cpu": rng.randint(8, 20)}, "queues": list(map(leaf, "xyz"))}
            for name in "ab"
        ],
        backfill={"patience": rng.choice([0, 5, 300]), "reservations": rng.choice([1, 3])},
        preemption=rng.choice([None, {"after": 3, "grace": 1}]),
    )


@pytest.mark.parametrize("seed", range(10))
def test_no_request_is_left_waiting_in_an_empty_cluster(seed):
    rng = random.Random(seed)
    h, lengths = random_cluster(rng), {}
    while len(lengths) < 25 or h.live():
        if len(lengths) < 25:
            app = f"app{len(lengths)}"
            lengths[app] = rng.randint(1, 10)
            size = rng.choice([{"count": rng.randint(2, 8), "terms": GANG}, cpus(1), cpus(8)])
            queue = f"{rng.choice('ab')}.{rng.choice('xyz')}"
            h.ask(app, queue, duration=rng.choice([None, lengths[app]]), **size)
        h.run_until(h.now + 1)
        for name, a in h.live().items():
            if a["time"] + lengths[a["app"]] <= h.now:
                h.release(a["app"], [name])
    assert all(starts(h, app) for app in lengths)
