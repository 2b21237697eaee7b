"""Devices, gangs, constraints and opportunistic work: each rule, just kept and just broken."""

from itertools import count

import pytest

from shoal_sim.checker import Node, check

SIZE = {"cpu": 4000, "gpu": 2000}
NODES = {
    "a1": Node("east", SIZE, "a", {"disk": "ssd", "zone": "z"}),
    "a2": Node("east", SIZE, "a", {"gpu_model": "T4"}),
    "b1": Node("east", SIZE, "b", {"zone": "z"}),
}
SPARE = {"execution_type": "opportunistic"}


class Run:
    def __init__(self):
        self.requests, self.events, self.given = {}, [], {}
        self.time, self._seq, self._ids = 0, count(1), count()

    def ask(self, app, request_id="r", *, count=1, resources=None, **fields):
        names = {"app": app, "request_id": request_id}
        asked = {"type": "request", "count": count, "resources": resources or {"cpu": 1}}
        self.requests[app, request_id] = names | asked | fields
        self.events.append(names | {"type": "accepted", "time": self.time, "count": count})

    def decide(self, kind, app, allocations, request_id="r", **fields):
        head = {"type": kind, "app": app, "request_id": request_id, "time": self.time}
        head |= {"sub_cluster": "east", "seq": next(self._seq), "allocations": allocations}
        self.events.append(head | fields)

    def give(self, app, *nodes, request_id="r", gpus=(), **fields):
        given = [{"id": f"east-{next(self._ids)}", "node": node, "gpus": gpus} for node in nodes]
        request = self.requests[app, request_id]
        asked = {key: request[key] for key in ("resources", "execution_type") if key in request}
        self.decide("allocated", app, given, request_id, **asked | fields)
        return given

    def start(self, app, *nodes, request_id="r", gpus=(), **fields):
        self.ask(app, request_id, count=len(nodes), **fields)
        return self.give(app, *nodes, request_id=request_id, gpus=gpus)

    def broken(self, **options):
        verdict = check(self.requests.values(), self.events, NODES, **options)
        return {fault.rule for fault in verdict.faults}


@pytest.fixture
def run():
    return Run()


def unless(fine, rule):
    return set() if fine else {rule}


@pytest.mark.parametrize(
    ("gpu", "device", "fine"), [(0.4, 0, True), (0.401, 0, False), (1, 0, False), (1, 1, True)]
)
def test_fractions_share_a_device_up_to_all_of_it(run, gpu, device, fine):
    run.start("a", "a1", resources={"gpu": 0.6}, gpus=[0])
    run.start("b", "a1", resources={"gpu": gpu}, gpus=[device])
    assert run.broken() == unless(fine, "gpu")


@pytest.mark.parametrize(("gpu", "fine"), [(0.5, True), (0.4, False)])
def test_the_leftovers_of_two_devices_are_no_place(run, gpu, fine):
    for device in (0, 1):
        run.start(f"a{device}", "a1", resources={"gpu": 0.6}, gpus=[device])
    run.ask("b", resources={"gpu": gpu}, nodes=["a1"])
    assert run.broken() == unless(fine, "waiting")


@pytest.mark.parametrize(
    ("fields", "allowed"),
    [
        ({"nodes": ["a1", "b1"]}, "a1 b1"),
        ({"racks": ["b"]}, "b1"),
        ({"gpu_models": ["T4", "A10"]}, "a2"),
        ({"constraint": "disk=hdd,ssd"}, "a1"),
        ({"constraint": "disk!=ssd"}, "a2 b1"),
        ({"constraint": "NOTIN,NODE,db"}, "a2 b1"),
        ({"constraint": "in,rack,db"}, "a1 a2"),
        ({"constraint": "in,rack,db,web"}, ""),
        ({"constraint": "in,node,not-self/db"}, "b1"),
        ({"constraint": "notin,node,all/db"}, "a2"),
        ({"constraint": "cardinality,rack,db,0,1"}, "a1 a2 b1"),
        ({"constraint": "AND(in,rack,db:OR(notin,node,db:disk=hdd))"}, "a2"),
        ({"constraint": {"tag": "db", "scope": "zone", "min": 2, "namespace": "all"}}, "a1 b1"),
        ({"constraint": {"tag": "db", "scope": "zone", "max": 5}}, "a1 b1"),
        ({"constraint": {"tag": "db", "min": 1, "namespace": "app-id", "of": "other"}}, "b1"),
        ({"constraint": {"tag": "db", "min": 1, "namespace": "app-tag", "of": "prod"}}, "b1"),
        ({"constraint": "in,node,new", "tags": ["new"]}, "a1 a2 b1"),
        ({"constraint": "in,node,db", "tags": ["db"]}, "a1"),
    ],
)
def test_where_a_constraint_allows_an_allocation(fields, allowed):
    for node in (*NODES, None):
        run = Run()
        run.start("app", "a1", request_id="db", tags=["db"])
        run.start("other", "b1", tags=["db"], app_tags=["prod"])
        run.ask("app", **fields)
        if node:
            run.give("app", node)
        expected = unless(node in allowed, "constraint") if node else unless(not allowed, "waiting")
        assert run.broken() == expected, node


@pytest.mark.parametrize("time", [29, 30])
def test_a_fallback_opens_in_its_time(run, time):
    choices = [{"constraint": {"label": "disk", "values": ["ssd"]}}, {"after": "30s"}]
    run.ask("a", constraint={"fallback": choices})
    run.time = time
    run.give("a", "b1")
    assert run.broken() == unless(time == 30, "constraint")


@pytest.mark.parametrize(
    ("constraint", "node", "fine"),
    [
        ("notin,rack,all/noisy", "a2", False),
        ("notin,rack,all/noisy", "b1", True),
        ("notin,rack,noisy", "a2", True),
        ("cardinality,rack,all/noisy,0,1", "a2", True),
        ("or(notin,rack,all/noisy:disk=ssd)", "a2", True),
    ],
)
def test_a_newcomer_must_respect_what_runs(run, constraint, node, fine):
    run.start("quiet", "a1", constraint=constraint)
    run.start("loud", node, tags=["noisy"])
    assert run.broken() == unless(fine, "anti_affinity")


def test_what_has_ended_constrains_nobody(run):
    apart = {"tags": ["db"], "constraint": "notin,node,all/db"}
    run.decide("released", "a", run.start("a", "a1", **apart))
    run.start("b", "a1", **apart)
    assert run.broken() == set()


@pytest.mark.parametrize(
    ("gang", "delay", "fine"),
    [
        (True, 0, True),
        (True, 1, False),
        ({"min": 2}, 1, True),
        ({"within": "rack"}, 0, False),
        ({"within": "zone"}, 0, True),
        ({"within": "disk"}, 0, False),
        ({"members": [{"resources": {"cpu": 2}}]}, 0, False),
    ],
)
def test_a_gang_starts_whole_and_together(run, gang, delay, fine):
    run.ask("g", count=3, gang=gang)
    run.give("g", "a1", "a1")
    run.time += delay
    run.give("g", "b1")
    assert run.broken() == unless(fine, "gang")


@pytest.mark.parametrize(("victims", "fine"), [(1, True), (2, False), (3, True)])
@pytest.mark.parametrize("kind", ["preempting", "released"])
def test_a_gang_is_preempted_to_its_minimum_or_whole(run, kind, victims, fine):
    members = run.start("g", "a1", "a1", "a2", gang={"min": 2})
    run.time = 5
    run.decide(kind, "g", members[:victims], reason="preempted")
    assert run.broken() == unless(fine, "gang")


@pytest.mark.parametrize(
    ("members", "gang", "fine"),
    [(12, True, False), (13, True, True), (9, {"within": "rack"}, True)],
)
def test_a_gang_waits_only_if_there_is_no_room_for_all_of_it(run, members, gang, fine):
    run.ask("g", count=members, gang=gang)
    assert run.broken() == unless(fine, "waiting")


@pytest.mark.parametrize(("large_waits", "fine"), [(True, True), (False, False)])
def test_room_is_kept_only_for_a_request_that_lacks_it(run, large_waits, fine):
    run.start("first", *NODES)
    if large_waits:
        run.ask("large", resources={"cpu": 4})
    run.ask("small")
    assert run.broken() == {"waiting"}
    answer = {"request_id": "r", "message": "3 nodes are reserved for request r of large."}
    run.decide("waiting", "small", [], None, requests=[answer])
    assert run.broken() == unless(fine, "waiting")


@pytest.mark.parametrize(
    ("yields_after", "stop_takes", "fine"),
    [(0, 0, True), (5, 0, False), (5, 5, True), (None, 5, False)],
)
def test_opportunistic_work_must_yield(run, yields_after, stop_takes, fine):
    spare = run.start("spare", "a1", resources={"cpu": 3}, **SPARE)
    run.start("firm", "a1", resources={"cpu": 2})
    if yields_after is not None:
        run.time = yields_after
        run.decide("released", "spare", spare)
    assert run.broken(stop_takes=stop_takes) == unless(fine, "opportunistic")


def test_opportunistic_work_takes_only_idle_room(run):
    run.start("firm", "a1", resources={"cpu": 2})
    run.start("spare", "a1", resources={"cpu": 3}, **SPARE)
    assert run.broken() == {"capacity"}


def test_promoted_work_counts_as_guaranteed(run):
    run.decide("promoted", "spare", run.start("spare", "a1", resources={"cpu": 3}, **SPARE))
    assert run.broken() == set()
    run.start("firm", "a1", resources={"cpu": 2})
    assert run.broken() == {"capacity"}


@pytest.mark.parametrize(
    ("fields", "granted", "fine"),
    [
        (SPARE, "guaranteed", True),
        (SPARE | {"enforce_execution_type": True}, "guaranteed", False),
        ({}, "opportunistic", False),
    ],
)
def test_the_execution_type_is_only_ever_raised(run, fields, granted, fine):
    run.ask("a", **fields)
    run.give("a", "a1", execution_type=granted)
    assert run.broken() == unless(fine, "execution_type")
