"""Which node, and which GPU, each policy takes."""

import gc
import random
import subprocess
import sys
from collections import Counter
from itertools import count

import pytest

from shoal.constraints.model import GPU_MODEL, Label, read
from shoal.control import Drain, Undrain
from shoal.wire.routing import TakeBack, Terms
from shoal_scheduler import shapes
from shoal_scheduler.choice import node_choice
from shoal_scheduler.policies import demand
from shoal_scheduler.policies.simple import Pack
from shoal_scheduler.shapes import Shape
from tests.support.scheduler import Harness, add, nodes

SCORED = ["spread", "pack", "defragment"]
APPS = (f"app{number}" for number in count())


def node(name, model=None, **resources):
    return {"name": name, "resources": resources, "labels": {GPU_MODEL: model} if model else {}}


def place(h, count=1, terms=None, **resources):
    """Where a new app's allocations go: a node, or a node and its devices."""
    h.ask(app := next(APPS), count=count, resources=resources, terms=terms)
    return [(a["node"], *a["gpus"]) if "gpus" in a else a["node"] for a in h.live(app).values()]


def on(name):
    return Terms(constraint=Label(label="node", values=[name]))


def of_model(*models):
    return Terms(constraint=Label(label=GPU_MODEL, values=models))


def teach(h, count, terms=None, **resources):
    """Ask, and withdraw before anything starts."""
    withdrawal = TakeBack(tenant="default", app="past", request_id="r", count=count)
    h.send(add("past", count=count, resources=resources, terms=terms), withdrawal)


def test_spread_loads_nodes_in_proportion_to_their_size():
    h = Harness(nodes=[node("small", cpu=4), node("large", cpu=12)], node_choice="spread")
    assert Counter(place(h, 8, cpu=1)) == {"small": 2, "large": 6}


def test_spread_goes_by_the_resources_that_are_asked_for():
    h = Harness(nodes=nodes(2, cpu=8, memory="8Gi"), node_choice="spread")
    place(h, terms=on("n0"), cpu=1, memory="6Gi")
    place(h, terms=on("n1"), cpu=3)
    assert place(h, cpu=1) == ["n0"]
    assert place(h, cpu=1, memory="1Gi") == ["n1"]


def test_spread_takes_the_emptiest_device():
    h = Harness(nodes=nodes(1, gpu=2), node_choice="spread")
    assert place(h, 3, gpu=0.25) == [("n0", 0), ("n0", 1), ("n0", 0)]


@pytest.mark.parametrize(
    ("policy", "expected"), [("spread", {"n0": 2, "n1": 2, "n2": 1}), ("pack", {"n0": 4, "n1": 1})]
)
def test_a_gang_takes_nodes_in_turn_only_when_spread(policy, expected):
    h = Harness(nodes=nodes(3, cpu=4), node_choice=policy)
    assert Counter(place(h, 5, Terms(gang=True), cpu=1)) == expected


def test_opportunistic_work_is_spread_too():
    h = Harness(nodes=nodes(2, cpu=4), node_choice="spread")
    assert place(h, 4, Terms(opportunistic=True, enforced=True), cpu=1) == ["n0", "n1"] * 2


def test_pack_takes_the_tightest_node_that_fits():
    h = Harness(nodes=[node("a", cpu=16), node("b", cpu=2), node("c", cpu=5)], node_choice="pack")
    assert place(h, 2, cpu=4) == ["c", "a"]
    assert place(h, 3, cpu=1) == ["c", "b", "b"]


def test_pack_counts_memory_where_there_are_no_gpus():
    machines = [node("a", cpu=4, memory="64Gi"), node("b", cpu=5, memory="8Gi")]
    assert place(Harness(nodes=machines, node_choice="pack"), cpu=1) == ["b"]


def test_with_nothing_seen_cpu_work_keeps_off_gpu_nodes_and_then_leaves_them_some():
    h = Harness(nodes=[*nodes(2, cpu=16, gpu=2), node("plain", cpu=8)])
    assert place(h, 6, cpu=4) == ["plain", "plain", "n0", "n0", "n1", "n1"]


def test_cpu_work_goes_where_the_gpus_keep_enough_cpus():
    h = Harness(nodes=[node("lean", cpu=32, gpu=4), node("rich", cpu=40, gpu=2)])
    teach(h, 20, cpu=8, gpu=1)
    assert place(h, 3, cpu=8) == ["rich"] * 3
    assert len(place(h, 6, cpu=8, gpu=1)) == 6


def test_memory_can_strand_gpus_too():
    h = Harness(nodes=[node("lean", memory="64Gi", gpu=4), node("rich", memory="64Gi", gpu=1)])
    teach(h, 20, memory="16Gi", gpu=1)
    assert place(h, memory="32Gi") == ["rich"]


@pytest.mark.parametrize(("usual", "device"), [(0.4, 1), (0.7, 0)])
def test_a_fraction_leaves_what_the_usual_request_can_use(usual, device):
    h = Harness(nodes=nodes(1, gpu=2), node_choice="spread")
    assert place(h, gpu=0.6) + place(h, gpu=0.3) == [("n0", 0), ("n0", 1)]
    h.configure(nodes=nodes(1, gpu=2))
    teach(h, 100, gpu=usual)
    # 0.4 and 0.7 are free.
    assert place(h, gpu=0.2) == [("n0", device)]


@pytest.mark.parametrize(("wanted", "other"), ["ab", "ba"])
def test_a_model_that_others_insist_on_is_left_to_them(wanted, other):
    h = Harness(nodes=[node("a", "a", gpu=2), node("b", "b", gpu=2)])
    both = of_model(wanted).constraint & read("notin,node,db")
    teach(h, 10, Terms(constraint=both), gpu=1)
    assert place(h, 2, gpu=1) == [(other, 0), (other, 1)]


def test_old_demand_fades():
    h = Harness(nodes=[node("a", "a", gpu=2), node("b", "b", gpu=2)])
    for model, times in [("b", 24), ("a", 10)]:
        for _ in range(times):
            teach(h, demand.MOST_AT_ONCE, of_model(model), gpu=1)
    assert place(h, gpu=1) == [("b", 0)]


def test_requests_that_no_node_could_hold_teach_nothing():
    h = Harness(nodes=[node("lean", cpu=32, gpu=4), node("rich", cpu=40, gpu=3)])
    teach(h, 20, cpu=8, gpu=1)
    teach(h, 500, cpu=0.1, gpu=16)
    teach(h, 500, of_model("unknown"), cpu=0.1, gpu=1)
    assert place(h, cpu=8) == ["rich"]


def test_a_new_owner_learns_from_what_runs():
    h = Harness(nodes=[node("a", "a", gpu=4), node("b", "b", gpu=4)])
    place(h, 2, of_model("a"), gpu=1)
    h.restart()
    assert place(h, gpu=1) == [("b", 0)]


def test_the_policy_changes_on_a_running_cluster():
    machines = [node("a", cpu=8), node("b", cpu=4), node("c", cpu=8)]
    h = Harness(nodes=machines)
    assert place(h, cpu=1) == ["a"]
    for policy, expected in [("pack", "b"), ("spread", "c"), ("first_fit", "a"), ("pack", "b")]:
        h.configure(nodes=machines, node_choice=policy)
        assert place(h, cpu=1) == [expected]
    assert len(h.live()) == 5


def test_the_default_follows_the_first_gpu_in():
    h = Harness(nodes=[node("a", cpu=8), node("b", cpu=4)])
    assert place(h, cpu=1) == ["a"]
    h.heartbeat(cpu=2, gpu=1)
    assert place(h, cpu=1) == ["b"]


def test_nodes_join_change_and_leave():
    h = Harness(nodes=[node("a", cpu=8)], node_choice="pack")
    assert place(h, cpu=1) == ["a"]
    h.heartbeat(cpu=4)
    assert place(h, cpu=1) == ["m"]
    h.heartbeat(cpu=32, seat=1)
    assert place(h, cpu=1) + place(h, seat=1) == ["a", "m"]
    h.command(Drain(nodes=["a"]))
    assert place(h, cpu=1) == ["m"]
    h.configure(nodes=[], node_choice="pack")
    h.configure(nodes=[node("heir", cpu=64)], node_choice="pack")
    assert place(h, cpu=1) == ["m"]


@pytest.mark.parametrize("policy", SCORED)
def test_after_any_history_the_ranking_is_the_trees_nodes_in_a_fresh_order(policy, monkeypatch):
    """Few shapes are kept, so that their bits are reused all the time."""
    monkeypatch.setattr(shapes, "IDLE_SHAPES_KEPT", 3)
    rng = random.Random(policy)
    machines = [
        node(f"n{n}", rng.choice("ab"), cpu=rng.randint(4, 40), gpu=rng.choice([1, 2, 4]))
        for n in range(45)
    ]
    h, apps = Harness(nodes=machines, node_choice=policy), ["none"]
    apart = Terms(tags=["x"], constraint=read("notin,node,x"))
    terms = [None, of_model("a"), apart, Terms(gang=True), Terms(opportunistic=True, enforced=True)]
    for _ in range(40):
        match rng.choice("aaaaaaaccdh"):
            case "a":
                size = {"cpu": rng.choice([1, 3, 20]), "gpu": rng.choice([0, 0.3, 0.5, 1, 2])}
                size = {name: amount for name, amount in size.items() if amount}
                apps.append(next(APPS))
                h.ask(apps[-1], count=rng.randint(1, 9), resources=size, terms=rng.choice(terms))
            case "c":
                h.cancel(rng.choice(apps))
            case "d":
                h.command(rng.choice([Drain, Undrain])(nodes=["n0", "n7"]))
            case "h":
                h.heartbeat(cpu=rng.choice([4, 6]), gpu=rng.choice([1, 8]))
        index, choice = h.books.nodes, h.books.choice
        index.refresh()
        for shape in h.books.shapes:
            for tree in (index.free, index.gaps, index.idle, index.calm):
                ranked = list(choice.ranked(shape, tree))
                assert sorted(ranked, key=lambda n: n.slot) == list(tree.nodes(shape.bit))
                assert not ranked or choice.best(shape, tree) is ranked[0]
            kept = list(choice.ranked(shape, index.free))
        if any(h.books.shapes):
            fresh = node_choice(policy, index)
            if policy == "defragment":
                fresh._worth, fresh._fleet = choice._worth, choice._fleet
            assert kept == list(fresh.ranked(shape, index.free))


def test_a_pick_rescores_only_the_node_that_changed(monkeypatch):
    rows, score = [], Pack.score

    def counting(self, fleet, rooms, amounts):
        rows.append(len(rooms.slot))
        return score(self, fleet, rooms, amounts)

    monkeypatch.setattr(Pack, "score", counting)
    h = Harness(nodes=nodes(500, cpu=8), node_choice="pack")
    assert place(h, 4, cpu=1) == ["n0"] * 4
    assert rows == [1] * 4


def test_ever_new_sizes_leave_no_shapes_behind_and_a_bounded_tally(monkeypatch):
    monkeypatch.setattr(shapes, "IDLE_SHAPES_KEPT", 4)
    monkeypatch.setattr(demand, "WANTS_KEPT", 8)
    h = Harness(nodes=nodes(2, gpu=1, leak=1))
    for number in range(1, 50):
        h.ask("a", resources={"gpu": number / 100, "leak": 1})
        h.cancel("a")
    assert len(h.ids("allocated")) == 49
    assert len(h.books.choice._demand.mix()) == 8
    assert sum(type(o) is Shape and "leak" in o.amounts for o in gc.get_objects()) <= 8


def test_first_fit_does_not_load_numpy():
    code = (
        "import sys; from shoal_scheduler.choice import node_choice;"
        "node_choice('first_fit', None); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
