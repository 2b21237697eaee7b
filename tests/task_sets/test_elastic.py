import pytest

from shoal.messages.set_options import Thresholds
from shoal.wire.tasks import Regroup, TaskCheckpoint
from shoal_task_sets.elastic_run import CALL_SECONDS
from shoal_task_sets.failure import FailureMachine
from tests.support.task_sets import reply, report


def thresholds(*shares):
    return dict(zip(Thresholds.model_fields, shares, strict=True))


@pytest.mark.parametrize(
    ("shares", "up", "down"),
    [
        ((0.01, 0.4, 0.6, 0.8), "1 1 1 1 2 2 3 3 4 4", "4 4 3 3 2 2 1 1 1 0"),
        ((0, 0.000001, 0.5, 0.5), "2 2 2 2 2 4 4 4 4 4", "4 4 4 4 4 2 2 2 2 1"),
    ],
)
def test_the_failure_machine_moves_as_reefs_does(shares, up, down):
    machine = FailureMachine(Thresholds(**thresholds(*shares)))
    machine.add(10)
    for move, states in ((machine.lose, up), (machine.regain, down)):
        for state in states.split():
            move()
            assert machine.state == int(state)


def start(bench, members=4, **fields):
    bench.submit(**{"kind": "elastic", "count": 4, "min": 2, "on_change": "reform"} | fields)
    assert bench.grant(members) == []
    return bench.answer_call()


def epoch(bench):
    latest = bench.of_type("membership")[-1]
    return latest["state"], [member["index"] for member in latest["members"]]


def evict(bench, launch, reason="preempted"):
    bench.step(report(launch, "stopped"), bench.released(launch, reason))


def test_members_start_together_with_torchruns_variables(bench):
    launches = start(bench, processes=8, one_per_node=True, gang={"within": "rack"})
    (request,) = bench.requests
    assert (request.count, request.gang.min, request.gang.within) == (4, 2, "rack")
    assert (request.constraint.tag, request.constraint.max) == (request.tags[0], 0)
    assert [launch.first_rank for launch in launches] == [0, 8, 16, 24]
    wanted = {"WORLD_SIZE": "32", "LOCAL_WORLD_SIZE": "8", "GROUP_RANK": "3"}
    assert (wanted | {"MASTER_ADDR": "at-east-1"}).items() <= launches[3].env.items()
    assert bench.commands.index(bench.sent("membership")[0]) < bench.commands.index(launches[0])


def test_a_lost_master_is_replaced_and_survivors_are_left_running(bench):
    groups = [{"name": "train", "master": 2}, {"name": "odd", "members": "1-3:2"}]
    launches = start(bench, subscriptions=groups)
    assert bench.events[-1]["masters"] == {"train": 2, "odd": 1}
    assert bench.events[-1]["subscriptions_id"] == "train+odd"
    bench.step(reply(TaskCheckpoint, launches[0], serial=1, data="step 5"))
    bench.finish([launches[2]], exit_code=137)
    assert bench.answer_call() == []
    assert epoch(bench) == ("running", [0, 1, 3])
    bench.wait(1)
    (again,) = bench.answer_call()
    assert (again.index, again.attempt, again.checkpoint) == (2, 2, "step 5")
    assert again.allocation == launches[2].allocation
    assert epoch(bench) == ("running", [0, 1, 3, 2])
    assert bench.events[-1]["masters"] == {"train": 0, "odd": 1}
    assert not bench.sent("stop_task")


def test_under_restart_only_the_first_death_spends_a_retry(bench):
    launches = start(bench, on_change="restart", retries=1)
    for blamed in range(4):
        others = [launch for launch in launches if launch.index != blamed]
        bench.finish([launches[blamed], others[0]], exit_code=1)
        assert {stop.index for stop in bench.sent("stop_task")[-2:]} == {
            o.index for o in others[1:]
        }
        bench.wait(1)
        assert bench.answer_call() == []
        before = len(bench.launches)
        bench.step(*(report(launch, "stopped", 143) for launch in others[1:]))
        launches = bench.launches[before:]
        assert [launch.env["TORCHELASTIC_RESTART_COUNT"] for launch in launches] == [
            str(blamed + 1)
        ] * 4
    bench.finish(launches[:1], exit_code=1)
    assert bench.core.summary()["set:s"].reason == "index 0 has no retry left: exit code 1"


def test_it_shrinks_when_preempted_pauses_below_its_minimum_and_grows_again(bench):
    launches = start(bench, thresholds=thresholds(0, 0, 0, 0))
    bench.step(bench.heard("preempting", ids=["east-4"], deadline=130, reason="preempted"))
    assert [(warn.index, warn.deadline) for warn in bench.sent("warn")] == [(3, 130)]
    bench.finish(launches[3:])
    evict(bench, launches[2])
    bench.answer_call()
    assert epoch(bench) == ("running", [0, 1])
    evict(bench, launches[1])
    assert (epoch(bench), bench.asked[-1]) == (("paused", [0]), 7)
    bench.grant()
    bench.answer_call()
    bench.grant()
    bench.grant()
    assert epoch(bench) == ("running", [0, 1])
    bench.wait(1)
    assert [launch.index for launch in bench.answer_call()] == [2, 3]


def test_each_failure_state_has_its_effect(bench):
    launches = start(bench, 10, count=10, min=1, thresholds=thresholds(0.1, 0.2, 0.3, 0.4))
    evict(bench, launches[9], "node_lost")
    assert (bench.sent("locate")[-1].epoch, bench.asked) == (1, [10])
    evict(bench, launches[8], "node_lost")
    bench.answer_call()
    assert (epoch(bench), bench.asked) == (("running", list(range(8))), [10])
    evict(bench, launches[7], "node_lost")
    bench.answer_call()
    assert (epoch(bench)[0], bench.asked[-1]) == ("running", 13)
    evict(bench, launches[6], "node_lost")
    assert epoch(bench)[0] == "paused"
    states = [event["failure_state"] for event in bench.of_type("membership")]
    assert states == ["continue", "reconfigure", "reschedule", "stop_and_reschedule"]
    evict(bench, launches[5], "node_lost")
    assert bench.core.summary()["set:s"].reason.startswith("5 of 10 members were lost")


def test_a_silent_node_is_dropped_without_waiting_for_its_lease(bench):
    launches = start(bench)
    bench.step(*(reply(Regroup, launch, serial=1, epoch=1) for launch in launches[1:]))
    bench.wait(CALL_SECONDS)
    bench.read_notes()
    assert not bench.given_back, "when nobody answers, the nodes are not to blame"
    bench.answer_call(but=["east-1"])
    bench.wait(CALL_SECONDS)
    bench.read_notes()
    bench.answer_call()
    assert epoch(bench) == ("running", [1, 2, 3])
    assert (bench.given_back, bench.of_type("failed")[0]["cause"]) == (["east-1"], "unreachable")
    assert bench.sent("membership")[-1].host == "at-east-2"


def test_the_first_success_ends_growth_and_the_last_ends_the_set(bench):
    launches = start(bench, 3)
    bench.finish(launches[:1])
    assert epoch(bench) == ("finishing", [1, 2])
    assert (bench.asked, bench.grant()) == ([4, 3], [])
    bench.finish(launches[1:])
    assert bench.events[-1]["state"] == "succeeded"
    assert bench.counts == {"total": 3, "succeeded": 3}


def test_a_resize_stops_the_highest_members_and_respects_the_minimum(bench):
    launches = start(bench)
    bench.send("resize", count=1)
    assert bench.events[-1]["message"] == "count: must be from 2 to 256 members"
    bench.send("resize", count=2)
    bench.answer_call()
    assert epoch(bench) == ("running", [0, 1])
    assert bench.given_back == [launch.allocation for launch in launches[2:]]
