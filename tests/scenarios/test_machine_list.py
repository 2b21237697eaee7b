"""Requests that name nodes or racks, under a machine list."""

import pytest

from shoal.config.model import Config
from tests.support.outages import BEAT, Federation

MACHINES = {"a": {"r1": ["a0"], "r2": ["a1"]}, "b": {"r1": ["b0"]}, "c": {"r3": ["c0"]}}


@pytest.fixture
def federation():
    return Federation({"machines": MACHINES}, a=2, b=1)


def ask(federation, count=1, **fields):
    fields = {"request_id": "r", "count": count, "resources": {"cpu": 4}} | fields
    federation.send(type="request", app="etl", **fields)


def places(federation):
    events = federation.events("allocated")
    return {(e["sub_cluster"], a["node"], a["rack"]) for e in events for a in e["allocations"]}


@pytest.mark.parametrize(
    "names", [{"racks": ["r1"]}, {"racks": ["R1"]}, {"nodes": ["A0", "B0"], "racks": ["R1"]}]
)
def test_names_resolve_in_any_letter_case_with_the_listed_racks(federation, names):
    ask(federation, 3, **names)
    assert places(federation) == {("a", "a0", "r1"), ("b", "b0", "r1")}


@pytest.mark.parametrize("kind", ["node", "rack"])
def test_an_unknown_name_is_rejected_only_under_a_list(federation, kind):
    names = {f"{kind}s": ["a0" if kind == "node" else "r1", "nowhere"]}
    ask(federation, **names)
    (event,) = federation.cluster.events
    assert event["reason"] == f"unknown_{kind}"
    assert event["message"] == f"{kind}s: the {kind} 'nowhere' is neither listed nor registered"
    federation.cluster.configure(Config())
    ask(federation, **names)
    assert len(federation.events("accepted")) == 1


def test_a_listed_node_is_waited_for_and_serves_wherever_it_registers(federation):
    ask(federation, nodes=["c0"])
    federation.send(type="why", app="etl")
    why = "no agent has registered for the node c0, which the machine list has in c"
    assert why in str(federation.events("waiting"))
    federation.cluster.restart("federation-router")
    federation.register("C0", "b")
    assert places(federation) == {("b", "C0", "default")}


def test_an_agent_needs_no_listing_and_keeps_a_rack_of_its_own(federation):
    federation.register("extra", "a", rack="r8")
    federation.register("c0", "c", rack="r9")
    ask(federation, 2, racks=["r8", "r9"])
    assert places(federation) == {("a", "extra", "r8"), ("c", "c0", "r9")}


def test_a_new_list_moves_a_node_to_another_rack(federation):
    ask(federation, racks=["r3"])
    assert places(federation) == set()
    federation.cluster.configure(Config.model_validate({"machines": {"a": {"r3": ["a1"]}}}))
    federation.wait(BEAT)
    assert places(federation) == {("a", "a1", "r3")}


@pytest.mark.parametrize("spelling", ["Late", "late", "LATE", "lAtE"])
def test_a_node_that_registers_after_the_request_was_routed_matches_in_another_case(spelling):
    federation = Federation({"machines": {"a": {"r1": ["a0", "Late"]}}}, a=1)
    ask(federation, 2, nodes=["a0", "lAtE"])
    federation.register(spelling, "a")
    assert places(federation) == {("a", "a0", "r1"), ("a", spelling, "r1")}


def test_so_does_a_rack_that_gets_its_first_node():
    federation = Federation({"machines": {"a": {"r1": ["a0"], "Top": ["late"]}}}, a=1)
    ask(federation, 2, racks=["r1", "tOP"])
    federation.register("late", "a")
    assert places(federation) == {("a", "a0", "r1"), ("a", "late", "Top")}


def test_a_sub_cluster_that_is_only_listed_is_not_called_unknown(federation):
    ask(federation, sub_clusters=["c"])
    (event,) = federation.cluster.events
    assert event["message"] == "sub_clusters: 'c' is listed, but no agent has registered in it"
