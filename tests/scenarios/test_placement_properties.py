"""Random requests on random small clusters, judged after every instant by brute force.

A failure names its seed, and prints a scenario for `shoal simulate`. SHOAL_TEST_SEEDS sets how many
seeds each test tries.
"""

import json
import os
import random
from collections import Counter, defaultdict

import pytest

from shoal_sim.checker import check
from shoal_sim.replay import node_list
from shoal_sim.scenario import Player
from tests.support import brute_force as brute
from tests.support.stories import scenario_of

SEEDS = int(os.environ.get("SHOAL_TEST_SEEDS", "60"))
TAGS, APPS = ["x", "y"], ["a", "b", "c"]
LONGEST_RUN = 40


def some_node(rng, number):
    labels = {"zone": rng.choice("pq")} if rng.random() < 0.8 else {}
    resources = {"cpu": rng.randint(1, 4)}
    if rng.random() < 0.4:
        resources["gpu"], labels["gpu_model"] = rng.randint(1, 2), rng.choice("mn")
    return {
        "name": f"n{number}",
        "rack": rng.choice("rs"),
        "resources": resources,
        "labels": labels,
    }


def some_constraint(rng, depth=0):
    kind = rng.choices(["tag", "label", "all", "any", "fallback"], [8, 2, *[depth < 2] * 3])[0]
    if kind == "tag":
        namespace = rng.choice(["self", "self", "all", "all", "not-self", "app-id", "app-tag"])
        whose = {"app-id": {"of": rng.choice(APPS)}, "app-tag": {"of": "prod"}}.get(namespace, {})
        bounds = rng.choice([{"max": 0}, {"max": 0}, {"max": 1}, {"min": 1}, {"min": 1, "max": 2}])
        scope = rng.choice(["node", "node", "rack", "zone"])
        return {"tag": rng.choice(TAGS), "scope": scope, "namespace": namespace} | whose | bounds
    if kind == "label":
        return {"label": "zone", "values": [rng.choice("pq")], "negate": rng.random() < 0.5}
    parts = [some_constraint(rng, depth + 1) for _ in range(2)]
    if kind == "fallback":
        later = rng.choice([{"constraint": parts[1]}, {}])
        parts = [{"constraint": parts[0], "after": 0}, later | {"after": rng.choice([0, 15])}]
    return {kind: parts}


def some_size(rng):
    gpus = {"gpu": rng.choice([0.25, 0.5, 0.75, 1, 2])} if rng.random() < 0.2 else {}
    return {"cpu": rng.choice([1, 1, 1, 2, 3])} | gpus


def some_request(rng, number, nodes, features):
    app, count = rng.choice(APPS), rng.randint(1, 4)
    request = {"type": "request", "app": app, "request_id": f"r{number}", "count": count}
    request |= {"resources": some_size(rng), "queue": "q" + app[0].replace("c", "a")}
    if "constraints" in features:
        request["tags"] = rng.sample(TAGS, rng.choice([0, 1, 1, 2]))
        request["app_tags"] = ["prod"] if app == "a" else []
        if rng.random() < 0.7:
            request["constraint"] = some_constraint(rng)
        if rng.random() < 0.15:
            names = [node["name"] for node in nodes]
            lists = {"nodes": rng.sample(names, 2), "racks": ["r"], "gpu_models": ["m"]}
            request.update([rng.choice(list(lists.items()))])
    if "gangs" in features and count > 1 and rng.random() < 0.6:
        gang = request["gang"] = {}
        if rng.random() < 0.3:
            gang["min"] = rng.randint(2, count)
        if rng.random() < 0.3:
            gang["within"] = rng.choice(["node", "rack", "zone"])
        if rng.random() < 0.2:
            gang["members"] = [{"resources": some_size(rng), "count": 1}]
    if "opportunistic" in features and rng.random() < 0.4:
        request |= {"execution_type": "opportunistic", "enforce_execution_type": rng.random() < 0.7}
    if rng.random() < 0.3:
        request["priority"] = 1
    return request


def some_scenario(rng, features):
    nodes = [some_node(rng, number) for number in range(rng.randint(2, 4))]
    timeline = []
    for number in range(rng.randint(4, 12)):
        request, run_for = some_request(rng, number, nodes, features), rng.randint(1, LONGEST_RUN)
        if rng.random() < 0.6:
            request["duration"] = run_for + rng.choice([0, 5, 50])
        timeline.append({"at": rng.randrange(0, 60, 4), "publish": request, "run_for": run_for})
    reservations = rng.choice([1, 2, 16]) if "reservations" in features else 0
    scenario = {
        "nodes": nodes,
        "queues": [{"name": "qa", "policy": rng.choice(["drf", "fifo"])}, {"name": "qb"}],
        "backfill": {"reservations": reservations, "order": rng.choice(["smallest", "arrival"])},
        "node_choice": rng.choice(["auto", "first_fit", "spread", "pack"]),
        "timeline": timeline,
        "until": "1d",
    }
    if "preemption" in features:
        scenario["preemption"] = {"after": 5, "grace": 2}
    return scenario


class Judge:
    def __init__(self, scenario):
        self.scenario, self.running, self.read = scenario, [], 0
        self.nodes = {node["name"]: node for node in scenario["nodes"]}
        self.entries = {entry["publish"]["request_id"]: entry for entry in scenario["timeline"]}
        self.given, self.accepted, self.seen = Counter(), set(), Counter()
        self.expiries = {}

    def decisions(self, events):
        started = defaultdict(list)
        for event in events[self.read :]:
            name = event["request_id"]
            if event["type"] == "accepted":
                self.accepted.add(name)
            elif event["type"] == "rejected":
                self.accepted.discard(name)
                self.refusal(event)
            elif event["type"] == "released":
                ended = {each["id"] for each in event["allocations"]}
                self.running = [each for each in self.running if each.id not in ended]
                self.seen[event["reason"]] += 1
            elif event["type"] == "allocated":
                if not self.given[name] or name in started:
                    started[name] += [event["resources"]] * len(event["allocations"])
                for allocation in event["allocations"]:
                    self.allocation(event, allocation)
        self.read = len(events)
        for name, sizes in started.items():
            needed = brute.least(self.entries[name]["publish"])
            assert all(sizes.count(s) >= needed.count(s) for s in needed), f"{name} began in part"
        for index, each in enumerate(self.running):
            assert brute.has_room(each, self.running[:index]), f"{each.node['name']} is overfilled"

    def refusal(self, event):
        request, nodes = self.entries[event["request_id"]]["publish"], self.nodes.values()
        possible = brute.can_start(request, brute.least(request), nodes, LONGEST_RUN, [])
        assert not possible, f"{event['request_id']} could run, and was refused: {event['message']}"

    def allocation(self, event, allocation):
        entry, node = self.entries[event["request_id"]], self.nodes[allocation["node"]]
        request, name = entry["publish"], f"{event['request_id']} on {node['name']}"
        firm = event.get("execution_type") != "opportunistic"
        gpus = tuple(allocation.get("gpus", ()))
        new = brute.Running(request, node, event["resources"], gpus, firm, allocation["id"])
        assert brute.has_room(new, [each for each in self.running if each.guaranteed]), name
        waited = event["time"] - entry["at"]
        assert brute.allows(request, node, waited, self.running), f"{name} breaks its constraint"
        assert not brute.offended(new, self.running), f"{name} breaks another's anti-affinity"
        self.running.append(new)
        if within := request.get("gang", {}).get("within"):
            values = {brute.label(e.node, within) for e in self.running if e.request is request}
            assert len(values) == 1 and None not in values, f"{name} left its gang"
        self.expiries[new.id] = event["time"] + request.get("duration", float("inf"))
        self.given[event["request_id"]] += 1
        self.seen["allocated"] += 1

    def waits(self, now):
        """The requests that wait: those that have a place, and those that have none."""
        placeable, stuck = [], []
        for name in sorted(self.accepted):
            request, waited = self.entries[name]["publish"], now - self.entries[name]["at"]
            if self.given[name] == request["count"]:
                continue
            nodes, sizes = list(self.nodes.values()), brute.least(request)
            if self.given[name] and "gang" in request:
                members = [each.node for each in self.running if each.request is request]
                sizes = [request["resources"]] * max(1, len(sizes) - len(members))
                if self.given[name] + len(sizes) > request["count"]:
                    continue
                if members and (within := request["gang"].get("within")):
                    home = brute.label(members[0], within)
                    nodes = [node for node in nodes if brute.label(node, within) == home]
            running = self.running
            if "execution_type" not in request:
                running = [brute.making_way(each, request) for each in running]
            found = brute.can_start(request, sizes, nodes, waited, running)
            (placeable if found else stuck).append(request)
        return placeable, stuck

    def idleness(self, now):
        placeable, stuck = self.waits(now)
        self.seen["waits"] += len(stuck)
        may_hold = self.scenario["backfill"]["reservations"] or "preemption" in self.scenario
        for request in placeable:
            name = f"at {now:g}s, {request['request_id']} waits"
            assert self.running, f"{name} on an empty cluster"
            assert may_hold and (stuck or len(placeable) > 1), f"{name} for room held for nobody"
            if "preemption" not in self.scenario:
                assert stuck, f"{name} for room held for another that has a place"
                if "execution_type" in request:
                    members = [each for each in self.running if each.request is request]
                    bound = "gang" in request and any(each.guaranteed for each in members)
                    assert bound, f"{name}, though it may use reserved room"
                    continue
                first_end = min(self.expiries[each.id] for each in self.running)
                harmless = now + request.get("duration", float("inf")) < first_end < float("inf")
                assert not harmless, f"{name}, though it would end before anything else does"
            self.seen["held"] += 1


def play(scenario, seed):
    script = scenario_of(json.dumps(scenario))
    cluster, judge = Player(script, check_journals=True).cluster, Judge(scenario)
    rng = random.Random(seed)
    while (time := cluster.next_time()) is not None and time < script.until:
        if rng.random() < 0.1:
            cluster.restart("scheduler")
        cluster.run_until(time)
        judge.decisions(cluster.events)
        judge.idleness(time)
    cluster.run_until(script.until)
    judge.decisions(cluster.events)
    assert not judge.running
    judge.idleness(script.until)
    sent, nodes = [message for _, message in cluster.sent], node_list(script.setup.nodes)
    assert check(sent, cluster.events, nodes, now=script.until).faults == []
    return judge.seen


@pytest.mark.parametrize(
    ("features", "must_see"),
    [
        ("constraints", "waits"),
        ("gangs", "waits"),
        ("gangs reservations", "held"),
        ("constraints gangs", "waits"),
        ("constraints gangs reservations opportunistic", "preempted"),
        ("constraints gangs reservations opportunistic preemption", "preempted"),
    ],
)
def test_no_rule_is_broken_and_no_place_is_left_idle(features, must_see):
    seen = Counter()
    for seed in range(SEEDS):
        scenario = some_scenario(random.Random(f"{features} {seed}"), features.split())
        try:
            seen += play(scenario, seed)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{json.dumps(scenario)}")
            raise
    assert seen["allocated"] > SEEDS and seen[must_see], "the scenarios are too tame"
