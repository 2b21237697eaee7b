"""Each routing policy, its settings, and the hand-over of what waits."""

import random
import re
from collections import Counter
from fractions import Fraction
from pathlib import Path

import pytest
from pydantic import ValidationError

from shoal.config.difference import changes
from shoal.config.model import Config
from shoal.config.yaml_file import parse_yaml
from shoal.wire.routing import Returned, Waiting
from shoal_router.policies import apportion
from shoal_router.split import Candidate, split
from tests.support.router import Bench, inbox, load, nodes, request

WEIGHTS = {"a": 3, "b": 1}
ABOUT = {"tenant": "default", "app": "etl", "request_id": "r"}


def bench_with(routing, **cpus):
    """The policy is set two levels above the queue."""
    queues = [
        {"name": "org", "routing": routing, "queues": [{"name": "x", "queues": [{"name": "y"}]}]}
    ]
    bench = Bench(nodes=nodes(**cpus or {"a": 200, "b": 400, "c": 600}), queues=queues)
    bench.send = lambda count=1, **fields: bench.ask(count, queue="org.x.y", **fields)
    return bench


@pytest.mark.parametrize(
    ("routing", "shares"),
    [
        ("Balanced", {"a": 20, "b": 40, "c": 60}),
        ({"sub_clusters": ["a", "b", "later"]}, {"a": 40, "b": 80}),
        ("uniform", {"a": 40, "b": 40, "c": 40}),
        ({"policy": "weighted", "weights": WEIGHTS | {"c": 0}}, {"a": 90, "b": 30}),
        ({"policy": "priority", "weights": WEIGHTS}, {"a": 120}),
        ("load", {"c": 120}),
        ({"policy": "locality", "weights": WEIGHTS, "headroom": 0}, {"a": 90, "b": 30}),
        ({"policy": "locality", "weights": WEIGHTS, "headroom": 1}, {"a": 40, "b": 80}),
        ({"policy": "locality", "weights": WEIGHTS}, {"a": 65, "b": 55}),
        ({"policy": "home", "sub_clusters": ["b"]}, {"b": 120}),
    ],
)
def test_how_an_inherited_policy_divides_a_count(routing, shares):
    bench = bench_with(routing)
    bench.send(120)
    assert bench.counts() == shares


@pytest.mark.parametrize("policy", ["balanced", "locality"])
@pytest.mark.parametrize("fields", [{"nodes": ["a0", "b0", "b1", "b2"]}, {"racks": ["r1"]}])
def test_a_request_spans_sub_clusters_by_the_places_that_it_names(policy, fields):
    groups = [("a0", "r1"), ("a{1..9}", "r2"), ("b{0..2}", "r1"), ("c{0..9}", "r3")]
    fleet = [
        {"name": name, "sub_cluster": name[0], "rack": rack, "resources": {"cpu": 4}}
        for name, rack in groups
    ]
    bench = Bench(nodes=fleet, root={"routing": policy})
    bench.ask(40, **fields)
    assert (bench.counts(), bench.counts("take_back")) == ({"a": 10, "b": 30}, {})


def test_small_requests_follow_the_weights():
    bench = Bench(
        nodes=nodes(a=500, b=500), root={"routing": {"policy": "weighted", "weights": WEIGHTS}}
    )
    bench.publish(*(request(app=f"app{n}") for n in range(400)))
    assert bench.counts()["a"] == pytest.approx(300, abs=25)


def test_load_counts_what_it_has_just_routed():
    bench = Bench(nodes=nodes(b=8, c=16), root={"routing": "load"})
    bench.observe(load("b", free=6), load("c", free=3))
    bench.publish(*(request(app=f"app{n}") for n in range(9)))
    assert bench.counts() == {"b": 6, "c": 3}


def test_a_sub_cluster_that_joins_moves_no_hash_between_the_others():
    def homes(**cpus):
        bench = Bench(nodes=nodes(**cpus), root={"routing": {"policy": "hash", "key": "user"}})
        bench.publish(*(request(app=f"app{n}", user=f"u{n % 30}") for n in range(60)))
        return {(add.user, name) for name, add in bench.sent}

    before, after = homes(a=9, b=9), homes(a=9, b=9, c=9)
    assert len(before) == len(after) == 30
    assert {name for _, name in after - before} == {"c"}


def test_an_app_stays_at_home():
    bench = bench_with("home")
    bench.send(sub_clusters=["a"])
    for index in range(4):
        bench.send(500, request_id=f"more{index}")
        assert bench.counts() == {"a": 500}


def test_what_a_policy_sends_nowhere_is_forbidden():
    assert bench_with("reject").send()["reason"] == "forbidden"
    event = bench_with({"policy": "priority", "weights": WEIGHTS}).send(sub_clusters=["c"])
    assert event["message"] == "sub_clusters: root.org.x.y may use only a or b"


def test_why_names_the_sub_clusters_that_a_queue_waits_for():
    bench = bench_with({"sub_clusters": ["later"]})
    bench.send()
    bench.say("why")
    assert "no node in later" in bench.events[0]["requests"][0]["message"]
    bench.agents("later", cpu=1)
    assert bench.counts() == {"later": 1}


@pytest.mark.parametrize(
    ("routing", "cause"),
    [
        ("random", "'balanced', 'uniform'"),
        ("weighted", "needs `weights`"),
        ({"weights": WEIGHTS}, "takes no `weights`"),
        ({"policy": "priority", "weights": {"a": 0}}, "weight above 0"),
        ({"policy": "weighted", "weights": {"a": True}}, "must be a number"),
        ({"policy": "locality", "headroom": 2}, "less than or equal to 1"),
        ({"policy": "home", "rebalance": True}, "cannot `rebalance`"),
        ({"polcy": "home"}, "did you mean 'policy'"),
    ],
)
def test_a_bad_policy_is_refused(routing, cause):
    with pytest.raises(ValidationError, match=cause):
        Config(root={"routing": routing})


def test_the_manuals_example_loads_and_shows_as_a_change():
    path = Path(__file__).parents[2] / "docs/routing.md"
    (text,) = re.findall(r"```yaml\n(.*?)```", path.read_text("utf-8"), re.S)
    config = Config.model_validate(parse_yaml(text.encode(), path))
    details = {change.subject: change.details for change in changes(Config(), config)}
    assert "routing: weighted (east 3, west 1)" in details["queue root.etl"]
    assert details["queue root.default"] == ("routing: none -> balanced",)


def test_parts_are_positive_and_add_up_whatever_the_figures():
    rng = random.Random(0)
    for _ in range(1000):
        count, among = rng.choice([1, 2, rng.randint(1, 50), rng.randint(1, 10**15)]), []
        for name in "abcde"[: rng.randint(1, 5)]:
            room, more, backlog, queued = (rng.choice([0, rng.randint(0, 30)]) for _ in range(4))
            among.append(Candidate(name, rng.randint(0, 40), room, room + more, backlog, queued))
        weights = {c.name: Fraction(rng.random()) for c in among}
        exact = apportion(count, weights, rng.getrandbits(64))
        for shares in (split(count, among), exact):
            assert sum(shares.values()) == count
            assert min(shares.values()) > 0
        for name, weight in weights.items():
            assert abs(exact.get(name, 0) - count * weight / sum(weights.values())) < 1


@pytest.mark.parametrize(
    "routing",
    ["balanced", "uniform", "hash", "load", "locality", "home"]
    + [{"policy": policy, "weights": WEIGHTS | {"c": 0.1}} for policy in ("weighted", "priority")],
)
def test_every_policy_sends_the_count_within_the_constraints(routing):
    rng, bench = random.Random(1), bench_with(routing, a=3, b=5, c=9)
    kinds = [{}, {"gang": True}, {"nodes": ["a", "c"]}, {"constraint": "notin,rack,x"}]
    for index in range(24):
        bench.observe(*(load(name, rng.randint(0, 3), rng.randint(0, 3)) for name in "abc"))
        count, fields = rng.randint(1, 9), kinds[index % 4]
        bench.send(count, app=f"app{index}", **fields)
        shares = Counter(bench.counts())
        assert shares.total() == count
        assert shares.keys() <= set(fields.get("nodes", "abc"))
        if "gang" in fields or "constraint" in fields:
            assert count <= {"a": 3, "b": 5, "c": 9}[shares.popitem()[0]] and not shares


@pytest.fixture
def asked():
    """Three wait in `a`, and have been asked back for the room in `b`."""
    bench = Bench(nodes=nodes(a=4, b=4), root={"routing": "load"})
    bench.observe(load("a", free=4), load("b", free=0))
    bench.ask(3)
    bench.step(inbox(Waiting(**ABOUT, sub_cluster="a", change=3)))
    bench.observe(load("a", free=0, waiting=3, seen=1), load("b", free=4))
    assert (bench.counts("take_back"), bench.counts()) == ({"a": 3}, {})
    return bench


def test_only_what_is_returned_moves_however_late(asked):
    asked.wait_until(10**6)
    asked.take_over()
    assert asked.sent == []
    started = Waiting(**ABOUT, sub_cluster="a", change=-3)
    asked.step(
        inbox(started, Returned(**ABOUT, sub_cluster="a", count=1, asked=True, handover=True))
    )
    assert (asked.kinds(), asked.counts()) == ([("b", "add")], {"b": 1})


def test_room_is_kept_for_a_hand_over_but_not_for_ever(asked):
    asked.observe(load("a", free=2, seen=1), load("b", free=4))
    asked.ask(app="soon")
    assert asked.counts() == {"a": 1}
    asked.observe(load("a", free=2, seen=2), load("b", free=4))
    asked.wait_until(60)
    asked.ask(app="later")
    assert asked.counts() == {"b": 1}


@pytest.mark.parametrize(("count", "onward"), [(1, {"b": 1}), (0, {})])
def test_a_count_lowered_during_a_hand_over_binds(asked, count, onward):
    asked.ask(count)
    gone = Waiting(**ABOUT, sub_cluster="a", change=-3)
    asked.step(inbox(gone, Returned(**ABOUT, sub_cluster="a", count=3, asked=True, handover=True)))
    assert asked.counts() == onward
