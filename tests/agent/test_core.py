"""The supervisor's decisions, with no process and no clock."""

from dataclasses import asdict, replace

import pytest

from shoal.wire.nodes import Dismiss, Grant, Revoke
from shoal_agent.core import Node
from shoal_agent.model import Ending, Phase, Release, SaveIncarnation, Signal, Spawn, Terms
from tests.agent.rig import launch

TERMS = Terms(
    node="n1",
    cluster="c",
    partition=0,
    amounts={"cpu": 2000},
    lease=100,
    grace=5,
    environment={},
)
LIFE = 7000


def grant(index, incarnation=LIFE, cpu=1000):
    return Grant(
        incarnation=incarnation,
        allocation=f"a{index}",
        tenant="default",
        app="a",
        amounts={"cpu": cpu},
    )


def revoke(index, incarnation=LIFE):
    return Revoke(incarnation=incarnation, allocation=f"a{index}", reason="preempted")


def obey(node, *commands, now=1):
    node.receive([asdict(command) for command in commands], node.position + 1)
    return node.step(now)


def said(node):
    reports = node.outbox.reports(1000)
    node.outbox.acknowledge(node.outbox.acknowledged + len(reports))
    return [report.get("cause", report["type"]) for report in reports]


@pytest.fixture
def node():
    node = Node(0)
    node.attach(TERMS, 0, 0, now=0)
    node.register(10, wall_clock=7, now=0)
    assert node.step(0) == [SaveIncarnation(LIFE)]
    return node


@pytest.fixture
def task(node):
    (spawn,) = obey(node, grant(0), launch(0, "x"))
    return spawn.attempt


def test_the_lease_runs_from_the_sending_of_the_heartbeat(node, task):
    node.renew(LIFE, sent=20, now=90)
    assert node.deadline() == 120
    assert node.step(119) == []
    assert node.step(120) == [Signal(task, kill=False)]
    assert node.step(125) == [Signal(task, kill=True)]


def test_a_late_acknowledgement_revives_nothing(node, task):
    node.renew(LIFE, sent=99, now=100)
    assert (node.phase, node.ending) == (Phase.STOPPING, Ending.LAPSED)


def test_the_next_incarnation_waits_for_the_last_task_and_ignores_a_clock_step(node, task):
    obey(node, Dismiss(incarnation=LIFE, reason="lost"))
    node.register(50, wall_clock=1, now=2)
    assert node.incarnation == LIFE
    node.work.gone(task, 143, "")
    node.step(3)
    assert said(node) == ["stopped", "leave"]

    node.register(50, wall_clock=1, now=3)
    node.renew(LIFE, sent=50, now=50)
    assert obey(node, grant(1), launch(1, "x"), now=50) == [SaveIncarnation(LIFE + 1)]
    assert (node.incarnation, node.position, node.deadline()) == (LIFE + 1, 51, 103)
    assert said(node) == ["refused"]


def test_the_dismissal_of_an_earlier_incarnation_is_ignored(node):
    obey(node, Dismiss(incarnation=LIFE - 1, reason="superseded"))
    assert node.phase is Phase.LIVE


def test_a_repeated_launch_is_refused_only_after_the_real_outcome(node, task):
    assert obey(node, launch(0, "x"), grant(1), launch(0, "x", allocation="a1")) == []
    assert said(node) == []
    node.work.gone(task, 0, "")
    assert obey(node, launch(0, "x")) == []
    assert said(node) == ["exited", "refused", "refused", "refused"]
    assert [type(i) for i in obey(node, launch(0, "x", attempt=2))] == [Spawn]


def test_room_is_granted_again_only_once_its_task_is_gone(node, task):
    obey(node, revoke(0), grant(1, cpu=2000), launch(1, "x"), launch(2, "x", allocation="a0"))
    assert said(node) == ["refused", "refused"]
    node.work.gone(task, 143, "")
    assert [report["type"] for report in node.outbox.reports(9)] == ["task_exited", "stopped"]
    assert [type(i) for i in obey(node, grant(3, cpu=2000), launch(3, "x"))] == [Release, Spawn]


def test_a_command_that_exited_first_keeps_its_outcome(node, task):
    node.work.left_children(task, now=1)
    assert obey(node, revoke(0), now=2) == [Signal(task, kill=False)]
    node.work.gone(task, 0, "")
    assert said(node) == ["exited", "stopped"]


@pytest.mark.parametrize(("grace", "kill_at"), [(1, 2), (60, 6), (None, 6)])
def test_a_revoke_may_shorten_the_grace_but_not_lengthen_it(node, task, grace, kill_at):
    assert obey(node, replace(revoke(0), grace=grace), now=1) == [Signal(task, kill=False)]
    assert node.deadline() == kill_at


def test_nothing_is_said_about_a_twins_work(node):
    assert obey(node, grant(1, LIFE + 1), launch(1, "x"), revoke(1, LIFE + 1)) == []
    assert said(node) == []


def test_capacity_may_change_under_running_tasks(node, task):
    node.attach(replace(TERMS, amounts={"cpu": 5000}), 0, 20, now=1)
    assert [type(i) for i in obey(node, grant(1, cpu=4000), launch(1, "x"))] == [Spawn]


def test_new_terms_lengthen_the_lease_only_once_the_broker_has_them(node):
    node.attach(replace(TERMS, lease=500), 0, 10, now=1)
    assert node.deadline() == 100
    node.renew(LIFE, sent=2, now=3)
    assert node.deadline() == 502
    node.attach(replace(TERMS, lease=30), 0, 10, now=4)
    assert node.deadline() == 32


@pytest.mark.parametrize(
    ("change", "start", "end", "ending", "reports"),
    [
        ({}, 12, 20, Ending.MISSED, ["stopped", "leave"]),
        ({"partition": 1}, 0, 20, Ending.MOVED, ["stopped", "leave"]),
        ({}, 0, 3, Ending.REPLACED, []),
        ({"cluster": "d"}, 0, 20, Ending.REPLACED, []),
    ],
)
def test_an_agent_that_cannot_carry_on_ends_the_incarnation(
    node, task, change, start, end, ending, reports
):
    node.attach(replace(TERMS, **change), start, end, now=2)
    assert node.step(2) == [Signal(task, kill=False)]
    node.work.gone(task, 143, "")
    node.step(3)
    assert (node.ending, said(node)) == (ending, reports)
