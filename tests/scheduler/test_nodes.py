"""Agents, leases, drains and nodes that change size."""

from shoal.control import CONTROL, Claim, Control, Drain, Undrain, control_record
from shoal.topics import Layout, Record, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.nodes import Join, Leave, Stopped
from shoal_scheduler import SERVICE
from tests.support.scheduler import Harness, add, nodes


def commands(h):
    return [(c["type"], c["incarnation"], c.get("reason")) for c in h.sent[Topic.NODE_COMMANDS]]


def test_room_is_reused_only_once_the_agent_confirms_the_stop():
    h = Harness()
    h.heartbeat(cpu=1)
    h.ask("a", count=2)
    h.release("a", ["default-1"])
    h.release("a", ["default-1"])
    assert commands(h) == [("grant", 1, None), ("revoke", 1, "released")]
    assert list(h.live()) == ["default-1"]
    h.restart()
    for incarnation in (0, 1, 1):
        h.from_node(Stopped(node="m", incarnation=incarnation, allocations=["default-1", "junk"]))
        assert list(h.live()) == ["default-2" if incarnation else "default-1"]


def test_a_node_is_lost_after_lease_grace_and_margin():
    h = Harness()
    h.heartbeat()
    h.ask("a")
    h.run_until(50)
    h.heartbeat()
    h.run_until(1000)
    assert [(e["time"], e["reason"]) for e in h.events[1:]] == [(50 + 100 + 10 + 5, "node_lost")]
    h.heartbeat()
    assert commands(h)[-1] == ("dismiss", 1, "lost")
    h.heartbeat(incarnation=2)
    h.ask("b")
    assert h.held() == {"b": 1}


def test_a_scheduler_that_is_behind_loses_no_node():
    h = Harness()
    h.heartbeat()
    h.ask("a")
    h.hold_probes = True
    h.run_until(1000)
    h.heartbeat()
    h.step(h.probes)
    assert (len(h.probes), h.held()) == (1, {"a": 1})


def test_a_new_owner_counts_silence_afresh():
    h = Harness()
    h.heartbeat()
    h.ask("a")
    h.now = 1000
    h.restart()
    h.run_until(1100)
    assert h.held() == {"a": 1}
    h.run_until(1200)
    assert h.held() == {}


def test_a_new_incarnation_or_a_farewell_ends_the_old_work():
    h = Harness()
    h.heartbeat()
    h.ask("a")
    h.heartbeat(incarnation=2)
    h.ask("b")
    h.heartbeat(incarnation=1)
    assert (h.held(), commands(h)[-1]) == ({"b": 1}, ("dismiss", 1, "superseded"))
    h.from_node(Leave(node="m", incarnation=2))
    assert h.ids("released", reason="node_lost") == ["default-1", "default-2"]
    shapes = [m["shapes"] for m in h.sent[Topic.ROUTER_INBOX] if m["type"] == "agent_shapes"]
    assert shapes[-1] == [{"amounts": {"cpu": 2000}, "live": 0}]
    h.run_until(8 * 86400)
    assert "nodes" not in h.state


def test_work_that_needs_an_agent_passes_over_other_nodes():
    h = Harness(nodes=nodes(1, cpu=8))
    h.ask("a", needs_agent=True)
    assert h.held() == {}
    h.heartbeat()
    assert h.live()["default-1"]["node"] == "m"


def test_a_drain_warns_ends_at_its_deadline_and_lasts_over_a_reboot():
    h = Harness()
    h.heartbeat()
    h.ask("a")
    h.command(Drain(nodes=["m"], reason="new disk", deadline=60))
    h.ask("b")
    h.run_until(50)
    h.restart()
    h.run_until(60)
    assert [(e["type"], e["time"]) for e in h.events[1:]] == [("preempting", 45)]
    assert commands(h)[-1] == ("revoke", 1, "drained")
    h.heartbeat(incarnation=2)
    (node,) = h.core.summary()["nodes"]
    assert (h.held(), node.state, node.reason) == ({}, "drained", "new disk")
    h.command(Undrain(nodes=["m"]))
    assert h.held() == {"b": 1}


def test_undraining_in_time_reprieves():
    h = Harness(nodes=nodes(1, cpu=1))
    h.ask("a")
    h.command(Drain(nodes=["n0"], deadline=10))
    h.command(Undrain(nodes=["n0"]))
    h.run_until(100)
    assert [e["type"] for e in h.events] == ["allocated", "preempting", "reprieved"]


def test_a_node_that_shrinks_sheds_its_youngest_and_its_missing_devices():
    h = Harness(nodes=nodes(1, cpu=4, gpu=2))
    h.ask("gpu", count=2, resources={"gpu": 1})
    h.ask("cpu", count=5)
    h.configure(nodes=nodes(1, cpu=2, gpu=1))
    h.run_until(100)
    assert sorted(h.ids("released", reason="node_shrunk")) == [
        "default-2",
        "default-5",
        "default-6",
    ]
    assert h.held() == {"gpu": 1, "cpu": 2}


def test_a_node_taken_out_of_the_configuration_is_lost():
    h = Harness(nodes=nodes(2, cpu=1))
    h.ask("a", count=2)
    h.configure(nodes=nodes(1, cpu=1))
    assert h.ids("released", reason="node_lost") == ["default-2"]


def test_a_join_claims_a_partition_and_junk_is_a_dead_letter():
    h = Harness()
    h.from_node(Join(sub_cluster="default"), Join(sub_cluster="west"))
    h.step([Record(Stream(Topic.NODES), 7, None, b"\xff")])
    assert h.sent[Topic.CONTROL] == [{"type": "claim", "sub_cluster": "west"}]
    assert [letter["offset"] for letter in h.sent[Topic.DEAD_LETTERS]] == [7]


def test_a_request_that_overtakes_the_claim_is_kept_even_over_a_takeover():
    core = SERVICE.restore(Layout(), 0, {})
    (value,) = pack([add("a")])
    step = core.step([Control(), Record(Stream(Topic.SCHEDULER_INBOX), 0, None, value)], 0)
    assert step.changes == core.dump()
    assert Harness(state=step.changes, nodes=nodes(1, cpu=1)).held() == {"a": 1}
    claimed = Control().after(
        [Record(CONTROL, 0, None, control_record(Claim(sub_cluster="x")).value)]
    )
    assert list(core.step([claimed], 0).changes["early"].values()) == [None]
