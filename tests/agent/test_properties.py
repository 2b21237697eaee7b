"""Commands and exits in any order, judged only by what the core instructs and reports."""

import random
from collections import Counter
from dataclasses import asdict

import pytest

from shoal.wire.nodes import Dismiss
from shoal.wire.tasks import Enqueue, StopTask, Withdraw
from shoal_agent.core import Node
from shoal_agent.model import Phase, Signal, Spawn
from tests.agent.rig import RUN, launch
from tests.agent.test_core import LIFE, TERMS, grant, revoke


class Story:
    def __init__(self, seed):
        self.dice, self.node = random.Random(seed), Node(0)
        self.node.attach(TERMS, 0, 0, now=0)
        self.node.register(0, wall_clock=7, now=0)
        self.alive, self.signalled, self.spawned = {}, set(), Counter()
        self.launched, self.queued, self.asked = [], {}, {}
        self.indexes = self.allocations = 0

    def command(self):
        dice, first = self.dice, self.indexes
        number = self.allocations - dice.randrange(2)
        about = RUN | {"allocation": f"a{number}"}
        self.indexes += 3
        match dice.choice("gllqqqwsr"):
            case "g":
                self.allocations += 1
                return grant(self.allocations, cpu=100)
            case "l":
                self.launched.append(first)
                upload = dice.choice([None, None, "u", "v"])
                return launch(first, "x", allocation=about["allocation"], upload=upload)
            case "q":
                self.queued |= dict.fromkeys(range(first, first + 3), about["allocation"])
                return Enqueue(**about, start=first, stop=first + 3)
            case "w":
                self.asked[first] = about["allocation"]
                return Withdraw(**about, serial=first)
            case "s":
                return StopTask(**about, index=first - 3, attempt=1, reason="")
        return revoke(number)

    def step(self, commands):
        dice, work = self.dice, self.node.work
        self.node.receive([asdict(command) for command in commands], 0)
        for copy in list(work.fetches):
            if dice.random() < 0.3:
                work.fetched(copy, dice.choice([None, None, "expired"]))
        for instruction in self.node.step(1):
            if isinstance(instruction, Signal):
                self.signalled.add(instruction.attempt)
            elif isinstance(instruction, Spawn):
                self.spawned[instruction.attempt.task_index] += 1
                if dice.random() < 0.1:
                    work.launch_failed(instruction.attempt, "")
                else:
                    self.alive[instruction.attempt] = instruction.allocation
                    work.started(instruction.attempt)
        for attempt in list(self.alive):
            if dice.random() < 0.4:
                del self.alive[attempt]
                work.gone(attempt, 0, "")


@pytest.mark.parametrize("seed", range(30))
def test_no_index_runs_twice_or_outlives_its_withdrawal_or_its_room(seed):
    story = Story(seed)
    for _ in range(60):
        story.step([story.command() for _ in range(story.dice.randrange(4))])
    story.step([Dismiss(incarnation=LIFE, reason="lost")])
    assert story.alive.keys() <= story.signalled
    while story.node.phase is not Phase.IDLE:
        story.step([])

    reports = story.node.outbox.reports(10**6)
    exits = Counter(report["index"] for report in reports if report["type"] == "task_exited")
    assert set(story.spawned.values()) == set(exits.values()) == {1}
    assert exits.keys() >= {*story.spawned, *story.launched}
    withdrawn, stopped, heard_of = {}, set(), set()
    for report in reports:
        if report["type"] == "stopped":
            stopped.update(report["allocations"])
        elif report["type"] == "withdrawn":
            withdrawn[story.asked.pop(report["serial"])] = report["serial"]
        elif "index" in report and report.get("cause") != "refused":
            assert report["allocation"] not in stopped
            if report["index"] in story.queued.keys() - heard_of:
                assert report["index"] > withdrawn.get(report["allocation"], -1)
            heard_of.add(report["index"])
    assert story.asked == {}
    assert reports[-1]["type"] == "leave"
