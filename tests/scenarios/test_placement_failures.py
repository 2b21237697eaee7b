"""Ways in which placement is known to go wrong, each told as a story with its right ending."""

import json
from collections import Counter

import pytest

from tests.support.stories import Story

AFTER, GRACE = 30, 15
PERIOD = AFTER + GRACE
PREEMPTION = f"preemption: {{after: {AFTER}s, grace: {GRACE}s}}"
ONE_CPU = {"cpu": 1}


def request(app, **fields):
    return {"type": "request", "app": app, "request_id": "r", "resources": ONE_CPU} | fields


def starts(story, app):
    return [e["time"] for e in story.events("allocated", app=app) for _ in e["allocations"]]


def reasons(story, app):
    seen = len(story.cluster.events)
    story.send(type="why", app=app)
    return [wait for event in story.cluster.events[seen:] for wait in event["requests"]]


@pytest.mark.parametrize("duration", [None, 60])
@pytest.mark.parametrize("nodes", ["nodes", "agents"])
def test_a_large_request_gets_one_node_cleared_while_small_ones_go_on(duration, nodes):
    story = Story(f'{nodes}: [{{name: "n{{0..1}}", resources: {{cpu: 8}}}}]\nuntil: 1d')
    for count in [*range(1, 17), 100_000]:
        story.player.publish(request("small", count=count, duration=duration), run_for=60)
        story.wait(3.5)
    story.wait(100)
    asked, before = story.cluster.now, len(story.allocations("allocated"))
    story.ask("large", queue="default", resources={"cpu": 8}, priority=1)
    assert story.running() == {"small": 16}
    (wait,) = reasons(story, "large")

    while "large" not in story.running():
        assert story.cluster.now < asked + 60
        assert max(node.allocations for node in story.nodes().values()) == 8, "both are drained"
        story.wait(0.5)
    assert story.running() == {"small": 8, "large": 1}
    assert len(story.allocations("allocated", app="small")) > before
    assert wait.get("expected_start") == (duration and starts(story, "large")[0])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"resources": {"cpu": 6}}, "cpu"),
        ({"constraint": "disk=tape"}, "label"),
        ({"gpu_models": ["H100"]}, "label"),
        ({"count": 9, "gang": True}, "gang"),
        ({"count": 3, "gang": True, "tags": ["w"], "constraint": "notin,node,w"}, "gang"),
        ({"resources": {"cpu": 4}, "constraint": "in,node,absent"}, "absent"),
    ],
)
def test_a_request_that_no_node_will_ever_take_reserves_nothing(fields, cause):
    story = Story(f"""
        nodes: [{{name: "n{{0..1}}", resources: {{cpu: 4}}, labels: {{disk: ssd}}}}]
        {PREEMPTION}""")
    story.cluster.publish(request("j1", priority=3, resources={"cpu": 2}))
    story.cluster.publish(request("j2", priority=2, **fields))
    story.cluster.publish(request("j3", priority=1, resources={"cpu": 2}))
    story.wait(0)
    assert story.running() == {"j1": 1, "j3": 1}
    (answer,) = story.events("rejected", app="j2") or reasons(story, "j2")
    assert cause in answer["message"]

    story.wait(86400)
    story.ask("rest", 4, queue="default")
    assert story.running() == {"j1": 1, "j3": 1, "rest": 4}


@pytest.mark.parametrize("duration", [None, 60])
@pytest.mark.parametrize("queues", ["aa", "ab"])
@pytest.mark.parametrize("busy", [False, True])
def test_two_gangs_that_each_need_every_node_run_one_after_the_other(queues, busy, duration):
    story = Story("""
        nodes: [{name: "n{0..3}", resources: {cpu: 1}}]
        queues: [{name: a}, {name: b}]""")
    for number in range(4 * busy):
        story.player.publish(
            request(f"old{number}", queue="ab"[number % 2]), run_for=10 * (number + 1)
        )
    story.wait(0)
    gang = {"count": 4, "gang": True, "tags": ["w"], "constraint": "notin,node,w"}
    for app, queue in zip(("g1", "g2"), queues, strict=True):
        story.player.publish(request(app, queue=queue, duration=duration, **gang), run_for=60)
    story.wait(1000)
    first = 40 * busy
    assert sorted([starts(story, "g1"), starts(story, "g2")]) == [[first] * 4, [first + 60] * 4]
    assert not story.running()


@pytest.mark.parametrize("model_y_exists", [False, True])
def test_a_request_for_a_gpu_model_costs_one_victim_that_it_can_use(model_y_exists):
    other = ", {name: y, resources: {gpu: 1}, labels: {gpu_model: y}}" if model_y_exists else ""
    story = Story(
        f"""
        agents: [{{name: "x{{0..7}}", resources: {{gpu: 1}}, labels: {{gpu_model: x}}}}{other}]
        queues: [{{name: a}}, {{name: b}}, {{name: safe, preemptable: false}}]
        {PREEMPTION}""",
        stop_takes=30,
    )
    gpu = {"gpu": 1}
    story.ask("a", 8, resources=gpu, gpu_models=["x"])
    if model_y_exists:
        story.ask("safe", resources=gpu)
    story.wait(60)
    story.ask("q", queue="b", resources=gpu, gpu_models=["y"])
    story.ask("p", queue="b", resources=gpu, gpu_models=["x"])
    for _ in range(200):
        story.wait(1)
        # Any message wakes the scheduler, as the passes of a polling one would.
        story.send(type="sync", app="a")

    assert story.warned() == story.evicted() == {"a": 1}
    (victim,) = story.allocations("released", reason="preempted")
    assert [each["node"] for each in story.allocations("allocated", app="p")] == [victim["node"]]
    assert starts(story, "p") == [60 + PERIOD + 30]
    assert "q" not in story.running()


@pytest.mark.parametrize("same_request", [True, False])
def test_replacements_keep_to_one_in_each_zone(same_request):
    nodes = [
        {"name": f"z{zone}-{{0..1}}", "resources": {"cpu": 4}, "labels": {"zone": f"z{zone}"}}
        for zone in (1, 2, 3)
    ]
    story = Story(f"""
        nodes: {json.dumps(nodes)}
        timeline: [{{at: 10, drain: "z1-{{0..1}}"}}, {{at: 1h, undrain: "z1-{{0..1}}"}}]""")

    def zones():
        began, ended = (story.allocations(kind) for kind in ("allocated", "released"))
        return Counter(each["node"][:2] for each in began if each not in ended)

    apart = {"tags": ["w"], "constraint": {"tag": "w", "scope": "zone", "max": 0}}
    story.ask("set", 3, queue="default", **apart)
    assert zones() == {"z1": 1, "z2": 1, "z3": 1}
    story.wait(20)

    failed = [each["id"] for each in story.allocations("allocated") if each["node"] < "z3"]
    story.cluster.publish({"type": "release", "app": "set", "allocations": failed})
    more = {"count": 5} if same_request else {"count": 2, "request_id": "again"}
    story.send(**request("set", queue="default", **apart, **more))
    story.wait(3000)
    assert zones() == {"z2": 1, "z3": 1}
    (wait,) = reasons(story, "set")
    assert wait["count"] == 1 and "zone" in wait["message"]

    story.wait(600)
    assert zones() == {"z1": 1, "z2": 1, "z3": 1}
    assert starts(story, "set") == [0, 0, 0, 20, 3600]


@pytest.mark.parametrize("kind", ["nodes", "agents"])
def test_cancelling_a_gang_for_which_room_is_only_reserved_gives_everything_back(kind):
    story = Story(
        f"""
        {kind}: [{{name: n, resources: {{cpu: 10}}}}]
        queues: [{{name: other}}, {{name: team, queues: [{{name: capped, max: {{cpu: 4}}}}]}}]
        users: {{u: {{max_running_apps: 1}}}}""",
        stop_takes=5,
    )
    for number in range(50):
        gang, busy, late = (f"{name}{number}" for name in ("gang", "busy", "late"))
        story.ask(busy, 8, queue="other")
        story.ask(gang, 4, queue="team.capped", user="u", gang=True)
        story.wait(86400)
        story.ask(late, 2, queue="other")
        assert story.running() == {busy: 8}, "the two free CPUs are reserved for the gang"

        story.send(type="cancel", app=gang)
        assert story.running() == {busy: 8, late: 2}
        for app in (busy, late):
            story.send(type="cancel", app=app)
        story.wait(5)
        for queue in story.queues().values():
            assert not any([*queue.usage.values(), *queue.demand.values()]), queue
            assert (queue.apps, queue.allocations, queue.waiting) == (0, 0, 0), queue
        assert not any(story.nodes()["n"].usage.values())
    story.ask("next", 6, queue="team.capped", user="u")
    story.ask("other", 7)
    assert story.running() == {"next": 4, "other": 6}
