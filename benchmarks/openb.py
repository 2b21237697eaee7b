"""How much of a cluster's GPUs each policy of node choice manages to allocate.

    python benchmarks/openb.py FOLDER [--seeds 10] [--policies ...] [--mixes ...]

FOLDER has the node and task lists of Alibaba's 2023 GPU trace. The procedure is that of Weng, Yang
et al., "Beware of Fragmentation", USENIX ATC 2023: shuffle the tasks, add copies or drop some until
they ask for 130% of the GPUs, and offer each once. None ever ends, and one that does not start is
withdrawn. Tasks go through the whole scheduler core, and the figures come from its events alone,
which are checked against each node's and each device's capacity.

The first three mixes are the published ones. The others show whether a gain carries over.
"""

import argparse
import csv
import gzip
import json
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from shoal.config.model import Config
from shoal.constraints.model import GPU_MODEL, Label
from shoal.control import Control
from shoal.core import CoreInput
from shoal.quantities import Amounts, to_resources
from shoal.topics import Layout, Record, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.routing import Add, TakeBack, Terms
from shoal_scheduler import SERVICE

MIB, GIB, WHOLE = 1 << 20, 1 << 30, 1000
POLICIES = ("first_fit", "spread", "pack", "defragment")


class Machine(NamedTuple):
    amounts: Amounts
    model: str = ""


class Task(NamedTuple):
    amounts: Amounts
    models: tuple[str, ...] = ()

    @property
    def gpu(self) -> int:
        return self.amounts.get("gpu", 0)


Mix = tuple[list[Machine], list[Task]]


def size(cpu: float, memory: float, gpu: float) -> Amounts:
    return {n: int(a) for n, a in {"cpu": cpu, "memory": memory, "gpu": gpu}.items() if a}


def openb(folder: Path, tasks: str, nodes: str = "gpu_node") -> Mix:
    def row_size(row: dict[str, str], gpu: int) -> Amounts:
        return size(int(row["cpu_milli"]), int(row["memory_mib"]) * MIB, gpu)

    with open(folder / f"openb_node_list_{nodes}.csv") as file:
        machines = [
            Machine(row_size(row, int(row["gpu"]) * WHOLE), row["model"])
            for row in csv.DictReader(file)
        ]
    with gzip.open(folder / f"openb_pod_list_{tasks}.csv.gz", "rt") as file:
        return machines, [
            Task(
                row_size(row, int(row["num_gpu"]) * int(row["gpu_milli"])),
                tuple(sorted(set(row.get("gpu_spec", "").split("|")) - {""})),
            )
            for row in csv.DictReader(file)
        ]


def reweighted(mix: Mix, more: Callable[[Task], bool]) -> Mix:
    """With some of the tasks three times as frequent."""
    return mix[0], mix[1] + 2 * [task for task in mix[1] if more(task)]


def synthetic(seed: int, gpus: list[int], cpus: float, gibs: float, picky: float = 0) -> Mix:
    """Owes nothing to the trace. Each seed draws forty sizes, near so many CPUs and GiB a GPU."""
    rng = random.Random(seed)
    machines = [
        *[Machine(size(96_000, 768 * GIB, 8000), "large")] * 100,
        *[Machine(size(32_000, 256 * GIB, 4000), "medium")] * 100,
        *[Machine(size(48_000, 128 * GIB, 2000), "small")] * 100,
    ]
    rng.shuffle(machines)
    tasks = []
    for _ in range(40):
        gpu = rng.choice(gpus)
        cpu, gib = (
            max(1, round(n * (gpu / WHOLE or 1) * rng.uniform(0.3, 1.7))) for n in (cpus, gibs)
        )
        models = (rng.choice(machines).model,) if 0 < gpu <= 2000 and rng.random() < picky else ()
        tasks += [Task(size(cpu * 1000, gib * GIB, gpu), models)] * rng.randint(10, 100)
    return machines, tasks


MIXES: dict[str, Callable[[Path, int], Mix]] = {
    "default": lambda folder, _: openb(folder, "default"),
    "gpuspec33": lambda folder, _: openb(folder, "gpuspec33"),
    "multigpu50": lambda folder, _: openb(folder, "multigpu50"),
    "all-nodes": lambda folder, _: openb(folder, "default", "all_node"),
    "more-cpu-only": lambda folder, _: reweighted(openb(folder, "default"), lambda t: not t.gpu),
    "more-fractions": lambda folder, _: reweighted(
        openb(folder, "default"), lambda t: 0 < t.gpu < WHOLE
    ),
    "inference": lambda _, seed: synthetic(seed, [150, 250, 300, 400, 500, 600, 700, 1000], 8, 40),
    "training": lambda _, seed: synthetic(seed, [0, 1000, 1000, 2000, 4000, 8000], 10, 50),
    "memory-bound": lambda _, seed: synthetic(seed, [0, 250, 500, 750, 1000, 2000], 5, 70),
    "by-model": lambda _, seed: synthetic(
        seed, [0, 300, 500, 700, 1000, 2000, 4000], 8, 40, picky=0.4
    ),
}


def arrivals(tasks: list[Task], limit: float, rng: random.Random) -> list[Task]:
    chosen = rng.sample(tasks, len(tasks))
    asked = sum(task.gpu for task in chosen)
    while asked > limit:
        asked -= chosen.pop().gpu
    while asked + (task := rng.choice(tasks)).gpu <= limit:
        chosen.append(task)
        asked += task.gpu
    return chosen


class Cluster:
    def __init__(self, machines: list[Machine], policy: str) -> None:
        self.machines = {f"n{number}": machine for number, machine in enumerate(machines)}
        self.used: Counter[tuple[str, str | int]] = Counter()
        nodes = [
            {"name": name, "resources": to_resources(amounts)}
            | ({"labels": {GPU_MODEL: model}} if model else {})
            for name, (amounts, model) in self.machines.items()
        ]
        config = Config.model_validate({"nodes": nodes, "node_choice": policy})
        self.core = SERVICE.restore(Layout(), 0, {})
        self.now = 0.0
        self.step([Control(config=config, claims=("default",))])

    def offer(self, name: str, task: Task) -> bool:
        about: dict[str, Any] = {
            "tenant": "default",
            "app": "openb",
            "request_id": name,
            "count": 1,
        }
        terms = (
            Terms(constraint=Label(label=GPU_MODEL, values=task.models)) if task.models else None
        )
        started = self.send(Add(**about, amounts=task.amounts, queue="root.default", terms=terms))
        if not started:
            assert not self.send(TakeBack(**about))
            return False
        [allocation] = started
        self.check(task, allocation["node"], allocation.get("gpus", []))
        return True

    def check(self, task: Task, node: str, gpus: list[int]) -> None:
        machine = self.machines[node]
        assert not task.models or machine.model in task.models, f"{node} has the wrong model"
        assert len(set(gpus)) == -(-task.gpu // WHOLE), f"{task} was given devices {gpus}"
        for name, amount in task.amounts.items():
            self.used[node, name] += amount
            assert self.used[node, name] <= machine.amounts[name], f"{node} is short of {name}"
        for gpu in gpus:
            self.used[node, gpu] += min(task.gpu, WHOLE)
            assert 0 <= gpu < machine.amounts["gpu"] // WHOLE, f"{node} has no device {gpu}"
            assert self.used[node, gpu] <= WHOLE, f"device {gpu} of {node} is overfull"

    def send(self, message: Add | TakeBack) -> list[dict[str, Any]]:
        inbox = Stream(Topic.SCHEDULER_INBOX, 0)
        return self.step([Record(inbox, 0, None, value) for value in pack([message])])

    def step(self, inputs: list[CoreInput]) -> list[dict[str, Any]]:
        """The allocations that start."""
        self.now += 0.001
        records = self.core.step(inputs, self.now).records
        events = (json.loads(r.value) for r in records if r.stream.topic is Topic.ALLOCATIONS)
        return [a for event in events if event["type"] == "allocated" for a in event["allocations"]]


def run(mix: Mix, policy: str, seed: int) -> tuple[float, float, float]:
    """The percentage of GPUs allocated at 100% and at 130% demand, and CPU seconds a task."""
    machines, tasks = mix
    capacity = sum(machine.amounts.get("gpu", 0) for machine in machines)
    offered, cluster = (
        arrivals(tasks, 1.3 * capacity, random.Random(seed)),
        Cluster(machines, policy),
    )
    asked = allocated = at_full = 0
    began = time.process_time()
    for number, task in enumerate(offered):
        asked += task.gpu
        allocated += task.gpu * cluster.offer(str(number), task)
        if asked <= capacity:
            at_full = allocated
    each = (time.process_time() - began) / len(offered)
    return 100 * at_full / capacity, 100 * allocated / capacity, each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--mixes", nargs="+", choices=MIXES, default=list(MIXES))
    options = parser.parse_args()
    print(f"{'mix':15} {'policy':11} at 100%  at 130%  (lowest-highest)  CPU a task")
    for name in options.mixes:
        for policy in options.policies:
            runs = [run(MIXES[name](options.folder, n), policy, n) for n in range(options.seeds)]
            full, over, each = zip(*runs, strict=True)
            print(
                f"{name:15} {policy:11} {statistics.mean(full):7.2f}  {statistics.mean(over):7.2f}"
                f"  ({min(over):6.2f}-{max(over):6.2f})   {1000 * statistics.mean(each):7.2f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
