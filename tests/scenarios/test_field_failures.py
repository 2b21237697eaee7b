"""Ways in which schedulers are known to go wrong, each told as a story with its right ending."""

import sys

import pytest

from shoal.config.model import Config
from tests.support.stories import Story

AFTER, GRACE = 30, 15
PERIOD = AFTER + GRACE
PREEMPTION = f"preemption: {{after: {AFTER}s, grace: {GRACE}s}}"


def test_idle_siblings_do_not_thin_out_the_share_of_a_busy_queue():
    teams = ", ".join(f"{{name: t{n}}}" for n in range(1, 9))
    story = Story(f"""
        nodes: [{{name: "n{{0..9}}", resources: {{cpu: 10}}}}]
        queues: [{{name: bulk}}, {{name: teams, weight: 4, queues: [{teams}]}}]
        {PREEMPTION}""")
    story.ask("bulk", 100)
    story.wait(60)
    story.ask("t1", 50, queue="teams.t1")

    story.wait(AFTER - 1)
    assert not story.warned()
    story.wait(GRACE + 1)
    assert story.running() == {"bulk": 50, "t1": 50}
    assert story.warned() == story.evicted() == {"bulk": 50}

    story.ask("t1", 100, queue="teams.t1")
    story.wait(10 * PERIOD)
    assert story.running() == {"bulk": 20, "t1": 80}


def lines_executed(action):
    """A measure of work that, unlike time, is the same on every run."""
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return trace if "shoal_scheduler" in frame.f_code.co_filename else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return lines


def test_wildly_unequal_weights_give_the_right_shares_for_no_more_work():
    def play(weight):
        story = Story(f"""
            nodes: [{{name: "n{{0..9}}", resources: {{cpu: 10}}}}]
            queues:
              - {{name: hi, weight: {weight}, max: {{cpu: 10}}}}
              - {{name: lo, max: {{cpu: 1000}}}}
            {PREEMPTION}""")
        story.ask("lo", 200)
        assert story.running() == {"lo": 100}
        story.wait(60)
        story.ask("hi", 200)
        story.wait(PERIOD)
        assert story.cpu_shares("hi", "lo") == [10, 90]
        assert story.running() == {"hi": 10, "lo": 90}

    assert 0 < lines_executed(lambda: play(10_000_000)) < 1.5 * lines_executed(lambda: play(2))


@pytest.mark.parametrize("survivors", ["n{0..1}", "n{2..3}"])
def test_minimums_beyond_the_cluster_are_scaled_down_and_shown_to_be(survivors):
    story = Story(f"""
        queues: [{{name: a, min: {{cpu: 30}}}}, {{name: b, min: {{cpu: 10}}}}]
        {PREEMPTION}
        timeline:
          - {{at: 10m, configure: {{agents: [{{name: "n{{0..3}}", resources: {{cpu: 10}}}}]}}}}
          - {{at: 20m, configure: {{agents: [{{name: "{survivors}", resources: {{cpu: 10}}}}]}}}}
    """)
    story.ask("a", 40)
    story.ask("b", 40)
    story.wait(599)
    assert not story.running()
    assert not story.events("rejected")

    def watch(seconds, capacity):
        for _ in range(seconds // 10):
            story.wait(10)
            shares = story.cpu_shares("a", "b")
            assert min(shares) >= 0
            assert sum(shares) <= capacity

    watch(600, capacity=40)
    assert story.running() == {"a": 30, "b": 10}
    assert not story.queues()["root.a"].min_is_scaled

    before = story.evicted()
    watch(600, capacity=20)
    assert story.cpu_shares("a", "b") == [15, 5]
    assert story.running() == {"a": 15, "b": 5}
    assert story.queues()["root.a"].min_is_scaled
    assert story.queues()["root.b"].min_is_scaled
    assert len(story.evicted() - before) <= 1, "only one of the two can have been over its share"

    settled = len(story.cluster.events)
    story.wait(100 * PERIOD)
    assert len(story.cluster.events) == settled


@pytest.mark.parametrize("order", [("child", "prod"), ("prod", "child")])
def test_a_queue_of_weight_zero_keeps_its_minimum_and_can_claim_it(order):
    story = Story(f"""
        nodes: [{{name: n, resources: {{cpu: 4}}}}]
        queues:
          - {{name: spare, weight: 0, min: {{cpu: 2}}, queues: [{{name: child, min: {{cpu: 2}}}}]}}
          - {{name: prod}}
        {PREEMPTION}""")
    for app in order:
        story.ask(app, 4, queue="spare.child" if app == "child" else app)
        assert story.running() == {order[0]: 4}
    story.wait(100 * PERIOD)
    assert story.running() == {"child": 2, "prod": 2}
    assert story.warned() == story.evicted() == {order[0]: 2}


@pytest.mark.parametrize(
    ("resources", "cause"), [({"cpu": 6}, "cpu"), ({"cpu": 1, "fpga": 1}, "fpga")]
)
def test_a_request_that_fits_no_node_holds_up_nobody(resources, cause):
    story = Story(f"""
        nodes: [{{name: "n{{0..1}}", resources: {{cpu: 4}}}}]
        {PREEMPTION}""")
    for app, priority, size in (("j1", 3, {"cpu": 2}), ("j2", 2, resources), ("j3", 1, {"cpu": 2})):
        request = {"type": "request", "app": app, "request_id": "r", "priority": priority}
        story.cluster.publish(request | {"resources": size})
    story.wait(0)
    assert story.running() == {"j1": 1, "j3": 1}
    (rejected,) = story.events("rejected", app="j2")
    assert cause in rejected["message"]

    story.wait(10 * PERIOD)
    story.ask("rest", 4, queue="default")
    assert story.running()["rest"] == 4, "no room is held for the request that cannot use it"


def test_a_request_that_must_wait_for_a_busy_node_holds_up_nobody():
    story = Story("""
        nodes: [{name: "n{0..1}", resources: {cpu: 4}}, {name: special, resources: {fpga: 1}}]""")
    story.ask("first", queue="default", resources={"fpga": 1})
    story.ask("j2", queue="default", resources={"fpga": 1}, priority=2)
    story.ask("j3", 8, queue="default", priority=1)
    assert story.running() == {"first": 1, "j3": 8}
    story.send(type="why", app="j2")
    reasons = [wait["message"] for e in story.events("waiting") for wait in e["requests"]]
    assert any("fpga" in reason for reason in reasons)


def test_a_victim_that_asks_again_is_not_evicted_over_and_over():
    story = Story(f"""
        nodes: [{{name: n, resources: {{cpu: 12}}}}]
        queues: [{{name: a, min: {{cpu: 6}}}}, {{name: b, min: {{cpu: 6}}}}, {{name: c}}]
        {PREEMPTION}""")
    story.ask("a", resources={"cpu": 10}, request_id="large")
    story.ask("c", resources={"cpu": 2}, priority=-1)
    story.ask("a", resources={"cpu": 2}, request_id="urgent", priority=10)
    for _ in range(100):
        story.wait(PERIOD)
        story.ask("c", 1 + story.evicted()["c"], resources={"cpu": 2}, priority=-1)

    # `a` holds more than its share already, so it has no claim on `c`.
    assert story.running() == {"a": 1, "c": 1}
    assert not story.warned()


def test_no_more_is_evicted_than_makes_the_request_fit():
    story = Story(f"""
        nodes: [{{name: n, resources: {{cpu: 12}}}}]
        queues: [{{name: a}}, {{name: b}}]
        {PREEMPTION}""")
    story.ask("a", 11)
    story.wait(60)
    story.ask("b", resources={"cpu": 3})
    story.wait(100 * PERIOD)
    assert story.running() == {"a": 9, "b": 1}
    assert story.warned() == story.evicted() == {"a": 2}
    assert story.events("allocated", app="b")[0]["time"] == 60 + PERIOD


@pytest.mark.parametrize("model_y_exists", [False, True])
def test_one_victim_is_chosen_once_however_long_it_takes_to_exit(model_y_exists):
    other = ", {name: y, resources: {model_y: 1}}" if model_y_exists else ""
    story = Story(
        f"""
        agents: [{{name: "x{{0..7}}", resources: {{model_x: 1}}}}{other}]
        queues: [{{name: a}}, {{name: b}}, {{name: safe, preemptable: false}}]
        {PREEMPTION}""",
        stop_takes=30,
    )
    story.ask("a", 8, resources={"model_x": 1})
    if model_y_exists:
        story.ask("safe", resources={"model_y": 1})
    story.wait(60)
    story.ask("p", queue="b", resources={"model_x": 1})
    story.ask("q", queue="b", resources={"model_y": 1})
    for _ in range(200):
        story.wait(1)
        # Any message wakes the scheduler, as the passes of a polling one would.
        story.send(type="sync", app="a")

    assert story.warned() == story.evicted() == {"a": 1}
    (victim,) = story.allocations("released", reason="preempted")
    (started,) = story.events("allocated", app="p")
    assert started["allocations"][0]["node"] == victim["node"]
    assert started["time"] == 60 + PERIOD + 30
    assert "q" not in story.running()


def test_a_queue_with_capitals_lives_through_reloads_and_gains_no_twin():
    def config(ops_weight):
        return Config.model_validate(
            {
                "nodes": [{"name": "n", "resources": {"cpu": 20}}],
                "queues": [
                    {"name": "Research", "max": {"cpu": 4}},
                    {"name": "ops", "weight": ops_weight, "max": {"cpu": 4}},
                ],
            }
        )

    story = Story(config(1).model_dump_json(exclude_unset=True)[:-1] + ', until: "1d"}')
    story.ask("Research", 6)
    story.ask("ops", 6)
    for weight in (1, 3):
        story.cluster.configure(config(weight))
        story.wait(1)
        research = story.queues()["root.Research"]
        assert (research.state, research.max, research.waiting) == ("declared", {"cpu": 4000}, 2)
        assert story.queues()["root.ops"].weight == weight
        assert story.running() == {"Research": 4, "ops": 4}

    story.ask("upper", queue="root.Research")
    story.ask("lower", queue="root.research")
    for app in ("upper", "lower"):
        assert story.events("accepted", app=app)[0]["queue"] == "root.Research"
    assert set(story.queues()) == {"root", "root.Research", "root.ops", "root.default"}
    assert story.queues()["root.Research"].waiting == 4
    assert story.running() == {"Research": 4, "ops": 4}


def assert_nothing_is_held(story):
    for queue in story.queues().values():
        assert not any(queue.usage.values()), queue
        assert not any(queue.demand.values()), queue
        assert (queue.apps, queue.allocations, queue.waiting) == (0, 0, 0), queue
    assert not any(any(node.usage.values()) for node in story.nodes().values())


@pytest.mark.parametrize("kind", ["nodes", "agents"])
def test_cancelling_half_started_work_gives_all_of_its_quota_back(kind):
    story = Story(
        f"""
        {kind}: [{{name: n, resources: {{cpu: 10}}}}]
        queues: [{{name: team, queues: [{{name: capped, max: {{cpu: 4}}}}]}}]
        max_running_apps_per_user: 1""",
        stop_takes=5,
    )
    for number in range(50):
        story.ask(f"job{number}", 6, queue="team.capped", user="u")
        assert story.running() == {f"job{number}": 4}
        story.send(type="cancel", app=f"job{number}")
        story.wait(5)
        assert_nothing_is_held(story)
    story.ask("next", 6, queue="team.capped", user="u")
    assert story.running() == {"next": 4}


def test_cancelling_a_request_frees_the_room_that_was_held_for_it():
    story = Story(f"""
        nodes: [{{name: n, resources: {{cpu: 10}}}}]
        queues: [{{name: a}}, {{name: b}}]
        {PREEMPTION}""")
    story.ask("a", 8)
    story.ask("b", resources={"cpu": 4})
    story.wait(AFTER + 1)
    assert story.warned() == {"a": 2}
    story.ask("a", 10)
    assert story.running() == {"a": 8}, "the two free CPUs are held for b"

    story.send(type="cancel", app="b")
    story.wait(10 * PERIOD)
    assert story.running() == {"a": 10}
    assert not story.evicted()
    story.send(type="cancel", app="a")
    assert_nothing_is_held(story)
