"""Ways in which elastic and resizable jobs are known to go wrong, with the real services."""

import random
from itertools import accumulate

import pytest

from shoal.config.model import Config, Nodes
from shoal.topics import Layout, Topic
from shoal.wire.tasks import unpack_to_node
from shoal_sim.cluster import Cluster
from shoal_sim.stand_ins import Agents
from tests.support.stories import Story

SUBMIT = {"type": "submit", "command": ["work"]}


def told(story, kind, name):
    return [e for e in story.cluster.task_events if (e["type"], e["set"]) == (kind, name)]


def counts(story, name):
    summary = story.cluster.summary("task-set-manager", 0)[f"set:{name}"]
    return {state: n for state, n in summary.counts.items() if n}


def charged(story, queue):
    return story.queues()[f"root.{queue}"].usage.get("cpu", 0) / 1000


def test_an_elastic_set_gives_up_only_the_members_whose_room_is_needed():
    story = Story("""
        agents: [{name: n, resources: {cpu: 12}}]
        queues: [{name: a}, {name: b}]
        preemption: {after: 30s, grace: 15s}""")
    commands = []
    story.cluster.listen(Topic.NODE_COMMANDS, lambda r: commands.extend(unpack_to_node(r.value)))
    story.send(**SUBMIT, set="a", queue="a", kind="elastic", count=11, min=1, on_change="reform")
    story.wait(10)
    story.send(**SUBMIT, set="b", queue="b", resources={"cpu": 3})
    story.wait(600)

    assert story.running() == {"set:a": 9, "set:b": 1}
    assert story.warned() == story.evicted() == {"set:a": 2}
    signalled = {c.allocation for c in commands if c.type in ("revoke", "stop_task", "warn")}
    assert len(signalled) == 2
    assert len(told(story, "membership", "a")[-1]["members"]) == 9

    story.send(type="cancel", set="b")
    story.wait(10)
    assert len(told(story, "membership", "a")[-1]["members"]) == 11
    assert len(told(story, "started", "a")) == 13


def test_shrinking_below_the_number_finished_wedges_nothing():
    story = Story("""
        agents: [{name: n, resources: {cpu: 20}}]
        queues: [{name: q, max: {cpu: 10}}]
        timeline:
          - at: 0s
            run_for: 60s
            publish: {type: submit, set: a, queue: q, count: 6, command: [x]}
          - {at: 30s, publish: {type: resize, set: a, count: 10}}
          - at: 80s
            run_for: 60s
            publish: {type: submit, set: b, queue: q, count: 10, command: [x]}
        until: 1h""")
    story.wait(70)
    for size in (5, 8):
        story.send(type="resize", set="a", count=size)
        assert counts(story, "a") == {"total": 10, "succeeded": 6, "running": 4}
        assert charged(story, "q") == 4
    story.send(type="cancel", set="a")
    assert (told(story, "set_finished", "a")[0]["state"], charged(story, "q")) == ("cancelled", 0)
    story.wait(11)
    assert story.running() == {"set:b": 10}
    story.wait(60)
    assert counts(story, "b") == {"total": 10, "succeeded": 10}


@pytest.mark.parametrize("passes_between", [False, True])
@pytest.mark.parametrize("kind", [{"kind": "service"}, {"kind": "elastic", "min": 1}])
def test_the_last_of_quick_resizes_wins(kind, passes_between):
    story = Story(
        """
        agents: [{name: n, resources: {cpu: 20}}]
        queues: [{name: q, max: {cpu: 8}}]""",
        stop_takes=3,
    )
    story.send(**SUBMIT, **kind, set="a", queue="q", count=2)
    for size in (6, 3, 12, 4):
        story.cluster.publish({"type": "resize", "set": "a", "count": size})
        if passes_between:
            story.wait(0)
    story.wait(60)

    assert counts(story, "a") == {"total": 4, "running": 4}
    assert charged(story, "q") == 4
    assert story.queues()["root.q"].waiting == 0
    steps = {"allocated": 1, "released": -1}
    changes = (
        steps.get(e["type"], 0) * len(e.get("allocations", ())) for e in story.cluster.events
    )
    assert max(accumulate(changes)) <= 8


def test_a_stream_of_short_tasks_yields_a_rivals_share_without_preemption():
    story = Story("""
        agents: [{name: n, resources: {cpu: 4}}]
        queues: [{name: a}, {name: b}]
        timeline:
          - at: 0s
            run_for: 0.25s
            publish: {type: submit, set: a, queue: a, count: 9999, command: [x]}
        until: 1h""")
    story.wait(2)
    story.ask("b", 4)
    story.wait(5)
    assert story.running() == {"set:a": 2, "b": 2}
    assert len(told(story, "succeeded", "a")) > 10 * len(
        story.allocations("allocated", app="set:a")
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_of_sets_runs_across_partitions_and_takeovers(seed):
    cluster = Cluster(Config(), Layout(), seed, check_journals=True)
    agents = Agents(cluster)
    agents.declare([Nodes(name="n", resources={"cpu": 4})])
    names = ["fetch", "clean", "fit", "report"]
    assert len({cluster.layout.partition_of_set(name) for name in names}) > 1
    for before, name in zip([None, *names], names, strict=False):
        after = [{"set": before, "when": "ok" if name == "report" else "each"}] if before else []
        submit = SUBMIT | {"set": name, "count": 6, "after": after}
        agents.expect(submit, 10)
        cluster.publish(submit)
    for time in range(0, 120, 7):
        cluster.run_until(time)
        cluster.restart("task-set-manager")

    at = {(e["set"], e["type"], e.get("index")): e["time"] for e in cluster.task_events}
    for index in range(6):
        assert at["fetch", "succeeded", index] <= at["clean", "started", index]
        assert at["clean", "succeeded", index] <= at["fit", "started", index]
        assert at["fit", "set_finished", None] <= at["report", "started", index]
    assert at["clean", "started", 0] < at["fetch", "set_finished", None]
    assert ("report", "set_finished", None) in at


def test_a_gang_that_is_preempted_whole_pauses_and_comes_back_whole():
    story = Story("""
        agents: [{name: "n{0..3}", resources: {cpu: 2}}]
        queues: [{name: a}, {name: b, weight: 3}]
        preemption: {after: 30s, grace: 15s}""")
    story.send(**SUBMIT, set="a", queue="a", kind="elastic", count=4, one_per_node=True)
    assert len({event["node"] for event in told(story, "started", "a")}) == 4
    story.ask("b", 6)
    story.wait(300)
    assert (story.running(), counts(story, "a")) == ({"b": 6}, {"total": 4, "waiting": 4})
    story.send(type="cancel", app="b")
    story.wait(10)
    states = [(event["state"], len(event["members"])) for event in told(story, "membership", "a")]
    assert (states[0], states[1][0], states[-1]) == (("running", 4), "paused", ("running", 4))


@pytest.mark.parametrize("seed", range(24))
def test_an_elastic_set_outlives_resizes_rivals_and_lost_nodes(seed):
    chance = random.Random(seed)
    setup = {"queues": [{"name": "a"}, {"name": "b"}], "preemption": {"after": 5, "grace": 5}}
    cluster = Cluster(Config(**setup), Layout(), seed, check_journals=True)
    agents = Agents(cluster, stop_takes=chance.choice([0, 2]))
    nodes = [Nodes(name=f"n{number}", resources={"cpu": 2}) for number in range(6)]
    agents.declare(nodes)
    fields = {"kind": "elastic", "count": 4, "min": chance.choice([None, 2]), "queue": "a"}
    fields |= {"on_change": chance.choice(["restart", "reform"]), "one_per_node": seed % 2 == 0}
    cluster.publish(SUBMIT | fields | {"set": "a"})
    for turn in range(25):
        cluster.run_until(cluster.now + chance.choice([0, 1, 20]))
        rival = {"type": "request", "app": "b", "request_id": turn, "queue": "b", "count": 6}
        if (roll := chance.randrange(4)) == 0:
            agents.declare(chance.sample(nodes, chance.randint(2, 6)))
        elif roll == 1:
            cluster.publish({"type": "resize", "set": "a", "count": chance.randint(2, 6)})
        else:
            cancel = {"type": "cancel", "app": "b"}
            cluster.publish(rival | {"resources": {"cpu": 2}} if roll == 2 else cancel)
    agents.declare(nodes)
    cluster.publish({"type": "cancel", "app": "b"})
    cluster.publish({"type": "resize", "set": "a", "count": 5})
    cluster.run_until(cluster.now + 600)

    summary = cluster.summary("task-set-manager", cluster.layout.partition_of_set("a"))["set:a"]
    assert (summary.reason, summary.counts["running"]) == (None, 5)


def test_the_last_tasks_of_a_gang_start_although_they_are_fewer_than_its_minimum():
    story = Story("""
        agents: [{name: n, resources: {cpu: 4}}]
        timeline:
          - at: 0s
            run_for: 60s
            publish: {type: submit, set: a, count: 6, gang: {min: 4}, command: [x]}
        until: 1h""")
    story.wait(90)
    assert (counts(story, "a"), story.running()) == (
        {"total": 6, "succeeded": 4, "running": 2},
        {"set:a": 2},
    )
    story.wait(60)
    assert counts(story, "a") == {"total": 6, "succeeded": 6}


def test_a_service_shrunk_below_its_gangs_minimum_still_grows():
    story = Story("agents: [{name: n, resources: {cpu: 4}}]")
    story.send(**SUBMIT, set="a", kind="service", count=4, gang={"min": 4})
    for size in (1, 2):
        story.send(type="resize", set="a", count=size)
        story.wait(10)
    assert (counts(story, "a"), story.running()) == ({"total": 2, "running": 2}, {"set:a": 2})


def test_a_resized_gang_stays_within_its_rack():
    story = Story("""
        agents:
          - {name: "a{0..3}", rack: a, resources: {cpu: 1}}
          - {name: "b{0..3}", rack: b, resources: {cpu: 1}}""")
    story.send(**SUBMIT, set="a", kind="elastic", count=3, gang={"within": "rack"})
    for size, running in ((6, 0), (4, 4), (2, 2), (3, 3)):
        story.send(type="resize", set="a", count=size)
        story.wait(30)
        assert counts(story, "a").get("running", 0) == running
    assert len({event["node"][0] for event in told(story, "started", "a")}) == 1
