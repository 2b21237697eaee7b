"""How the cost of one release-and-allocate step grows with the cluster.

    python benchmarks/scheduler_step.py

A full sub-cluster has a backlog in every app. Each step releases one allocation through the whole
core: decoding, deciding, journal rows and events. Virtual time moves a millisecond a step. The two
sizes are run in alternating rounds, and the figure is the ratio of their mean CPU times, so
that rare, long steps count. The rounds begin once the time-out of preemption has run.
"""

import gc
import json
import random
import statistics
import time
from typing import Any

from shoal.config.model import Config
from shoal.control import Control
from shoal.core import CoreInput
from shoal.runtime.process import GC_THRESHOLDS
from shoal.topics import Layout, Record, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.routing import Add, EndAllocations
from shoal_scheduler import SERVICE

GIB = 1 << 30
SHAPES = [{"cpu": 1000 * cpu, "memory": gib * GIB} for cpu in (1, 2) for gib in (2, 4, 8, 12)]
ROUNDS, STEPS = 20, 2000
PREEMPT_AFTER = 2
CASES: dict[str, tuple[int, dict[str, Any] | None]] = {
    "ten leaves a parent": (10, None),
    "flat": (0, None),
    "ten leaves a parent, preemption on": (10, {"after": PREEMPT_AFTER}),
}


class Churn:
    def __init__(self, queues: int, fan_out: int, preemption: dict[str, Any] | None) -> None:
        self.rng = random.Random(0)
        leaves: list[dict[str, Any]] = [
            {"name": f"q{n}", "weight": self.rng.randint(1, 3)} for n in range(queues)
        ]
        names, tree = [f"root.q{n}" for n in range(queues)], leaves
        if fan_out:
            names = [f"root.p{n // fan_out}.q{n}" for n in range(queues)]
            tree = [
                {"name": f"p{n // fan_out}", "queues": leaves[n : n + fan_out]}
                for n in range(0, queues, fan_out)
            ]
        nodes = [{"name": f"n{{1..{5 * queues}}}", "resources": {"cpu": 32, "memory": "128Gi"}}]
        config = Config.model_validate({"nodes": nodes, "queues": tree, "preemption": preemption})
        self.core = SERVICE.restore(Layout(), 0, {})
        self.now, self.spent, self.made = 0.0, 0.0, 0
        self.live: list[tuple[str, str]] = []
        self.step([Control(config=config, claims=("default",))])
        adds = [
            Add(
                tenant="default",
                app=f"app{n}",
                request_id="r",
                count=1000,
                amounts=self.rng.choice(SHAPES),
                queue=names[n % queues],
            )
            for n in range(10 * queues)
        ]
        self.step(inbox(adds))
        while self.now < PREEMPT_AFTER:
            self.round()

    def step(self, inputs: list[CoreInput]) -> None:
        self.now += 0.001
        while True:
            started = time.process_time()
            step = self.core.step(inputs, self.now)
            self.spent += time.process_time() - started
            for record in step.records:
                if record.stream.topic is Topic.ALLOCATIONS:
                    event = json.loads(record.value)
                    if event["type"] == "allocated":
                        self.live += [(event["app"], a["id"]) for a in event["allocations"]]
                        self.made += len(event["allocations"])
            if step.deadline is None or step.deadline > self.now:
                return
            inputs = []

    def round(self) -> float:
        """CPU seconds a step."""
        self.spent, self.made = 0.0, 0
        for _ in range(STEPS):
            at = self.rng.randrange(len(self.live))
            self.live[at], self.live[-1] = self.live[-1], self.live[at]
            app, allocation = self.live.pop()
            self.step(inbox([EndAllocations(tenant="default", app=app, allocations=[allocation])]))
        assert self.made > STEPS / 2, "the freed room was not given out again"
        return self.spent / STEPS


def inbox(messages: list[Any]) -> list[CoreInput]:
    return [Record(Stream(Topic.SCHEDULER_INBOX), 0, None, value) for value in pack(messages)]


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    print("Small: 100 queues, 1,000 apps, 500 nodes. Large: ten times each.")
    for name, (fan_out, preemption) in CASES.items():
        sizes = [Churn(queues, fan_out, preemption) for queues in (100, 1000)]
        gc.collect()
        gc.freeze()
        rounds = [[size.round() for size in sizes] for _ in range(ROUNDS)]
        small, large = (statistics.mean(times) for times in zip(*rounds, strict=True))
        print(f"{name}: {small * 1e6:.0f} us and {large * 1e6:.0f} us, ratio {large / small:.2f}")


if __name__ == "__main__":
    main()
