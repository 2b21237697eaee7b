"""Stories of a loop. Gloo's time-out is left far beyond the tests' patience, so a loss that is
noticed only by waiting fails them."""

import os
import socket
import threading
from contextlib import suppress

import psutil
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is not installed: run `make setup`")

import torch

from shoal.task import TaskError
from shoal.task.collectives import iterate, loop, mesh
from tests.task.stage import PATIENCE, Died, Stage, results


@pytest.fixture
def stage(monkeypatch):
    torch.set_num_threads(1)
    stage = Stage()
    monkeypatch.setattr(loop, "current", lambda: stage.local.task)
    yield stage
    stage.close()


def once(step):
    """A program of one iteration, which returns what its step did."""

    def program(index):
        got = []
        iterate(lambda iteration: got.append(step(index, iteration)), {}, 1)
        return got[0]

    return program


def counting(count, after=lambda index, iteration: None, **options):
    """A program whose state lists the size of the group in each iteration that counted."""

    def program(index):
        state = {"sizes": []}

        def step(iteration):
            state["sizes"].append(int(iteration.group().all_reduce(torch.tensor(1))))
            after(index, iteration)

        iterate(step, {"state": state}, count, **options)
        return state["sizes"]

    return program


def die_if(condition):
    if condition:
        raise Died


def test_each_collective_is_rooted_at_the_master_and_leaves_its_input(stage):
    def step(index, iteration):
        group, mine = iteration.group(), torch.tensor([[1.0, index], [0, 0]]).T[:, 0]
        got = {
            "broadcast": group.broadcast({"from": index}),
            "reduce": (total := group.reduce(mine)) is not None and total.tolist(),
            "all": [
                group.all_reduce(mine, op)[1] for op in ("sum", "mean", "product", "min", "max")
            ],
            "tensor": group.scatter(torch.arange(7) if group.is_master else None).tolist(),
            "list": group.scatter(["a", "b"]),
            "gather": group.gather("x" * 100 * index),
        }
        assert mine.tolist() == [1, index]
        return got

    stage.announce([10, 2, 3], groups={"all": ([10, 2, 3], 2)})
    got = results([stage.start(index, once(step)) for index in (10, 2, 3)])
    assert {key: [each[key] for each in got] for key in got[0]} == {
        "broadcast": [{"from": 2}] * 3,
        "reduce": [False, [3, 15], False],
        "all": [[15, 5, 60, 2, 10]] * 3,
        "tensor": [[0, 1, 2], [3, 4], [5, 6]],
        "list": [["a"], ["b"], []],
        "gather": [None, ["x" * 1000, "x" * 200, "x" * 300], None],
    }


def test_subscriptions_overlap_and_take_in_every_process_of_a_member(stage):
    def step(index, iteration):
        with pytest.raises(TaskError, match="subscriptions"):
            iteration.group("empty")
        groups = map(iteration.group, iteration.membership.subscribed)
        return {group.name: group.gather(iteration.membership.rank) for group in groups}

    groups = {"left": ([0, 1], 1), "empty": ([], None), "right": ([1, 2], 2)}
    stage.announce([0, 1, 2], groups=groups, processes=2)
    got = results([stage.start(index, once(step), at) for index in range(3) for at in range(2)])
    assert got == [
        *[{"left": None}] * 2,
        {"left": [0, 1, 2, 3], "right": None},
        {"left": None, "right": None},
        {"right": [2, 3, 4, 5]},
        {"right": None},
    ]


def test_gradients_are_averaged_and_only_the_members_address_listens(stage):
    def listening():
        return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    def step(index, iteration):
        weights = [torch.ones(2, 2, requires_grad=True), torch.ones(1, requires_grad=True)]
        (weights[0].sum() * index + (4 * weights[1].sum() if index else 0)).backward()
        iteration.group().average_gradients(weights)
        return [each.grad.tolist() for each in weights], {ip for ip, _ in listening() - before}

    before = listening()
    stage.announce([0, 1])
    got = results([stage.start(index, once(step)) for index in (0, 1)])
    assert got == [([[[0.5, 0.5], [0.5, 0.5]], [2]], {"127.0.0.1"})] * 2


@pytest.mark.parametrize("victim", [0, 3])
def test_all_survivors_notice_a_death_and_roll_the_iteration_back(stage, victim):
    """Of six in a ring, some are not next to the dead one. The steps even swallow the error."""

    def after(index, iteration):
        die_if(index == victim and iteration.number == 2)
        large = torch.ones(100_000)
        with suppress(Exception):
            iteration.group().all_reduce(large)
        assert large.eq(1).all()

    stage.announce(list(range(6)))
    members = {index: stage.start(index, counting(4, after)) for index in range(6)}
    del members[victim]
    stage.await_regroups(5)
    stage.announce(list(members))
    assert results(members.values()) == [[6, 6, 5, 5]] * 5


def test_survivors_one_iteration_apart_take_the_newer_state(stage):
    """Members 0 and 1 have one more call to make when 1 dies. Member 2 has finished by then."""
    finished = threading.Event()

    def program(index):
        state = {"sizes": []}

        def step(iteration):
            state["sizes"].append(int(iteration.group("all").all_reduce(torch.tensor(1))))
            if index == 2 and iteration.number == 1:
                finished.set()
            die_if(index == 1 and iteration.number == 1 and finished.wait(PATIENCE))
            if index < 2:
                iteration.group("pair").all_reduce(torch.tensor(1))
                numbers.append((index, iteration.number))

        iterate(step, {"state": state}, 3)
        return state["sizes"]

    numbers = []
    stage.announce([0, 1, 2], groups={"all": ([0, 1, 2], 0), "pair": ([0, 1], 0)})
    members = [stage.start(index, program) for index in range(3)]
    stage.await_regroups(2)
    stage.announce([0, 2], groups={"all": ([0, 2], 0), "pair": ([0], 0)})
    assert results(members[::2]) == [[3, 3, 2]] * 2
    assert [number for index, number in numbers if index == 0] == [0, 2]


def test_a_newcomer_is_handed_the_state_even_as_master_and_rank_0(stage):
    """It starts from an older checkpoint. Only member 1 has the part `own`."""
    arrived, announced = threading.Event(), threading.Event()

    def program(index):
        model = torch.nn.Linear(1, 1, bias=False)
        model.weight.data.fill_(index)
        total, own = torch.tensor(index), {"own": {"index": index}} if index == 1 else {}

        def step(iteration):
            model.weight.data += 1
            total.add_(iteration.group().size)
            if iteration.number == 2 and index == 1:
                arrived.set()
                stage.local.task.wait_for_epoch(1, PATIENCE)
                announced.set()

        last = iterate(step, {"model": model, "total": total} | own, 5, start=index // 9)
        return model.weight.item(), total.item(), last.master_of, own

    stage.announce([1, 2])
    members = [stage.start(index, program) for index in (1, 2)]
    assert arrived.wait(PATIENCE)
    stage.announce([9, 1, 2])
    assert announced.wait(PATIENCE)
    members.append(stage.start(9, program))
    assert results(members) == [
        (6, 13, (), {"own": {"index": 1}}),
        (6, 13, (), {}),
        (6, 13, ("all",), {}),
    ]
    assert stage.regroups.empty()


@pytest.mark.parametrize("absent", [0, 2])
def test_a_member_that_never_comes_holds_nobody_past_its_epoch(stage, absent, monkeypatch):
    waiting, nap = set(), mesh.time.sleep
    both = threading.Event()

    def sleep(seconds):
        waiting.add(threading.get_ident())
        if len(waiting) == 2:
            both.set()
        nap(seconds)

    monkeypatch.setattr(mesh.time, "sleep", sleep)
    present = [index for index in range(3) if index != absent]
    stage.announce([0, 1, 2])
    members = [stage.start(index, counting(2)) for index in present]
    assert both.wait(PATIENCE)
    stage.announce(present, "paused")
    stage.announce(present)
    assert results(members) == [[2, 2]] * 2


def test_a_port_that_was_taken_costs_one_epoch(stage):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        stage.announce([0], port=taken.getsockname()[1])
        member = stage.start(0, counting(2))
        stage.await_regroups()
    stage.announce([0])
    assert results([member]) == [[1, 1]]


def test_a_member_that_hangs_is_given_up_after_the_timeout(stage):
    released = threading.Event()

    def after(index, iteration):
        die_if(index == 1 and released.wait(PATIENCE))

    stage.announce([0, 1])
    members = [stage.start(index, counting(2, after, timeout=2)) for index in (0, 1)]
    stage.await_regroups()
    stage.announce([0])
    assert results(members[:1]) == [[2, 1]]
    released.set()
    assert isinstance(members[1].exception(PATIENCE), Died)


def test_a_group_that_never_works_is_an_error_and_no_endless_loop(stage):
    stage.announce([0, 1])
    member = stage.start(0, counting(1, timeout=0.05))
    for _ in range(loop.MAX_FRUITLESS_EPOCHS - 1):
        stage.await_regroups()
        stage.announce([0, 1])
    with pytest.raises(TaskError, match=r"failed in 3 epochs.*every member to join"):
        member.result(PATIENCE)


def test_one_member_can_stop_all_and_a_latecomer_then_exits_cleanly(stage):
    def after(index, iteration):
        if (index, iteration.number) == (1, 2):
            iteration.stop()

    stage.announce([0, 1])
    assert results([stage.start(index, counting(None, after)) for index in (0, 1)]) == [[2] * 3] * 2
    stage.announce([2], "finishing")
    exit = stage.start(2, counting(None)).exception(PATIENCE)
    assert (type(exit), exit.code) == (SystemExit, 0)


def test_a_member_with_the_final_state_returns_though_the_last_vote_broke(stage):
    stage.announce([0, 1])
    program = counting(2, lambda index, iteration: die_if((index, iteration.number) == (1, 1)))
    members = [stage.start(index, program) for index in (0, 1)]
    stage.await_regroups()
    stage.announce([0], "finishing")
    assert results(members[:1]) == [[2, 2]]


def test_mistakes_are_named_and_a_steps_own_error_is_not_taken_for_a_loss(stage):
    stage.announce([0])
    for program, cause in [
        (lambda _: iterate(print, {"rate": 0.1}), r"state\['rate'\] must be.*float"),
        (lambda _: iterate(print, {}, timeout=0), "timeout must be"),
        (once(lambda _, it: it.group().all_reduce(torch.ones(1), "avg")), "op must be one of"),
        (once(lambda _, it: it.group().scatter()), "must give scatter"),
        (once(lambda *_: torch.ones(2) @ torch.ones(3)), "inconsistent tensor size"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
            stage.start(0, program).result(PATIENCE)
    assert stage.regroups.empty()
