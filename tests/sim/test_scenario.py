"""Scenario files, the stand-ins, and `shoal simulate`, on the production cores."""

import json
from pathlib import Path

import pytest

from shoal.errors import ShoalError
from shoal_sim.scenario import Player, load_scenario
from shoal_sim.spans import spans
from shoal_sim.tally import tally
from tests.support.local_cluster import LocalCluster
from tests.support.stories import Story, scenario_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "fair-shares.yaml"
NODES = 'nodes: [{name: "n{0..1}", resources: {cpu: 2}}]'


def ask(app, count, **fields):
    request = {"type": "request", "app": app, "request_id": "r", "count": count}
    return json.dumps(request | {"resources": {"cpu": 1}} | fields)


def played(*entries, setup=NODES):
    story = Story("\n".join([setup, "until: 1d", "timeline:", *(f"  - {{{e}}}" for e in entries)]))
    story.wait(86400)
    return story


def times(story, kind, **fields):
    return [event["time"] for event in story.events(kind, **fields) for _ in event["allocations"]]


def test_each_allocation_is_released_its_run_time_after_its_own_start():
    story = played(f"at: 10s, publish: {ask('a', 6)}, run_for: 1m")
    assert times(story, "allocated") == [10] * 4 + [70] * 2
    assert times(story, "released", reason="released") == [70] * 4 + [130] * 2
    (queue,) = tally(spans(story.cluster.sent, story.cluster.events), 86400)
    assert (queue.allocated, queue.running, queue.longest_wait) == (6, 0, 60)
    assert (queue.mean_wait, queue.hours["cpu"]) == pytest.approx((20, 0.1))


def test_a_rejected_repeat_does_not_change_the_run_time():
    other = ask("a", 6, resources={"cpu": 2})
    story = played(
        f"at: 0, publish: {ask('a', 6)}, run_for: 1m", f"at: 1, publish: {other}, run_for: 1"
    )
    assert story.events("rejected", reason="conflict")
    assert times(story, "released") == [60] * 4 + [120] * 2


def test_preempted_work_is_held_to_its_deadline_and_not_asked_for_again():
    story = played(
        f"at: 0, publish: {ask('a', 4, queue='a')}",
        f"at: 0s, publish: {ask('b', 0, queue='b')}",
        f"at: 1m, publish: {ask('b', 2, queue='b')}, run_for: 1m",
        setup=NODES + "\nqueues: [{name: a}, {name: b}]\npreemption: {after: 30s, grace: 15s}",
    )
    assert times(story, "preempting") == [90, 90]
    assert times(story, "released", app="a") == [105, 105]
    assert story.running() == {"a": 2}


def test_bad_messages_get_their_answers_and_the_next_is_served():
    story = played(
        f"at: 0, publish: {ask('a', 1, cuont=2)}",
        "at: 0, publish: {type: request}",
        "at: 0, publish: not json",
        "at: 0, publish: {type: resize, set: s, count: -1}",
        f"at: 0, publish: {ask('b', 1)}",
    )
    assert "did you mean 'count'" in story.events("rejected", app="a")[0]["message"]
    assert len(story.cluster.dead_letters) == 2
    assert [event["type"] for event in story.cluster.task_events] == ["rejected"]
    assert story.running() == {"b": 1}


@pytest.mark.parametrize("key", ["nodes", "agents"])
def test_a_task_set_runs_on_agents_or_on_nodes_that_act_as_such(key):
    story = played(
        "at: 0, publish: {type: submit, set: s, count: 6, command: [work]}, run_for: 1m",
        setup=NODES.replace("nodes", key),
    )
    events = story.cluster.task_events
    assert sorted(e["index"] for e in events if e["type"] == "succeeded") == list(range(6))
    assert (events[-1]["state"], events[-1]["time"]) == ("succeeded", 120)
    assert not story.running()


def test_the_tasks_of_an_agent_that_leaves_run_again_elsewhere():
    story = played(
        "at: 0, publish: {type: submit, set: s, count: 4, command: [work]}, run_for: 1m",
        "at: 30s, configure: {nodes: [{name: n0, resources: {cpu: 2}}]}",
    )
    done = [(e["node"], e["time"]) for e in story.cluster.task_events if e["type"] == "succeeded"]
    assert done == [("n0", 60)] * 2 + [("n0", 120)] * 2


def test_configure_replaces_keys_and_keeps_the_others():
    story = played(
        "at: 0, configure: {queues: [{name: q, max: {cpu: 1}}]}",
        f"at: 1, publish: {ask('a', 4, queue='q')}",
        "at: 2, configure: {queues: [{name: q, max: {cpu: 3}}]}",
    )
    assert times(story, "allocated") == [1, 2, 2]


def test_a_drain_ends_work_at_its_deadline_and_lasts_until_undrain():
    story = played(
        f"at: 0, publish: {ask('a', 6)}",
        "at: 10, drain: {nodes: n1, deadline: 1m}",
        'at: 5m, undrain: "n{0..1}"',
    )
    assert times(story, "released") == [70, 70]
    assert {each["node"] for each in story.allocations("released")} == {"n1"}
    assert times(story, "allocated") == [0] * 4 + [300] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timeline: []", "until: is required"),
        ("untill: 1m", "line 2: unknown field 'untill'; did you mean 'until'"),
        ("until: 1m\ntimeline:\n- {at: soon, publish: {}}", "line 4: timeline.0.at: 'soon' is not"),
        ("until: 1m\ntimeline:\n- {at: 0}", "line 4: .*exactly one of publish"),
        ("until: 1m\ntimeline:\n- {at: 0, drain: n7}", "line 4: 'n7' names a node that"),
        ("until: 1m\ntimeline:\n- {at: 0, drain: n0, run_for: 1}", "run_for goes with publish"),
        ("until: 1m\ntimeline:\n- {at: 0, configure: {queue: []}}", "line 4: .*mean 'queues'"),
        ("until: 1m\ntimeline:\n- {at: 0, configure: {queues: [{}]}}", "line 4: .*name: is req"),
        ("until: 1m\nagents: [{name: n1, resources: {}}]", "line 3: .*'n1' is named twice"),
    ],
)
def test_a_mistake_in_a_scenario_is_named_with_its_line(text, message):
    with pytest.raises(ShoalError, match=message):
        scenario_of(f"{NODES}\n{text}")


def test_an_entry_after_the_end_gives_a_warning():
    scenario = scenario_of(f"{NODES}\nuntil: 1m\ntimeline: [{{at: 2m, drain: n0}}]")
    assert any("never plays" in warning for warning in scenario.warnings)


@pytest.mark.parametrize("service", ["scheduler", "federation-router", "task-set-manager"])
def test_restarting_a_service_over_and_over_changes_no_outcome(service):
    def outcome(restarts):
        cluster = Player(load_scenario(EXAMPLE), check_journals=True).cluster
        for time in restarts:
            cluster.run_until(time)
            cluster.restart(service)
        cluster.run_until(7200)
        queues = [
            (q.name, q.allocated, q.preempted, q.running)
            for q in tally(spans(cluster.sent, cluster.events), 7200)
        ]
        return queues, cluster.task_events[-1]["counts"], cluster.task_events[-1]["time"]

    assert outcome(range(10, 2400, 55)) == outcome([])


def test_the_command_writes_the_same_events_whatever_the_hash_seed(tmp_path):
    shell = LocalCluster(tmp_path)
    outputs = []
    for hash_seed in ("1", "2"):
        shell.variables["PYTHONHASHSEED"] = hash_seed
        result = shell.ask("simulate", str(EXAMPLE), "--events", "events.jsonl", "--seed", "7")
        outputs.append((tmp_path / "events.jsonl").read_text())
    assert outputs[0] == outputs[1]
    assert len([json.loads(line) for line in outputs[0].splitlines()]) == result["events"]
    assert [(s["set"], s["counts"]["succeeded"]) for s in result["sets"]] == [("sweep", 100)]
    assert "root.research" in shell.shoal("simulate", str(EXAMPLE))
