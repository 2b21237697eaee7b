"""A drawn cluster, queue tree and set of apps."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from cases.allocation_file import Tree, allocations, draw_policies, draw_tree, size
from cases.scenario import USERS, Ask, Nodes, Scenario

WEIGHTS = [0.5, 1, 1, 1.5, 2, 3, 4, 10]


@dataclass
class Workload:
    """A cluster that holds `slots` containers of one size with no fragments, and a queue tree."""

    rng: Random
    root: Tree
    nodes: list[Nodes]
    slots: int
    memory_mb: int
    vcores: int

    def ask(self, path: str, count: int, user: str = "alice") -> Ask:
        return Ask(path, count, user, self.memory_mb, self.vcores)

    def part(self, low: float, high: float) -> int:
        """A number of containers between two fractions of the cluster."""
        return max(1, int(self.slots * self.rng.uniform(low, high)))

    def room(self, low: float, high: float) -> str:
        count = self.part(low, high)
        return size(count * self.memory_mb, count * self.vcores)

    def percent(self) -> str:
        first, second = self.rng.randint(5, 60), self.rng.randint(5, 60)
        return self.rng.choice(
            [
                f"{first}%",
                f"{first}.5%",
                f"{first}% cpu, {second}% memory",
                f"memory-mb={first}%, vcores={second}%",
            ]
        )

    def some_queues(self) -> list[Tree]:
        """From one to about half of the queues below root."""
        queues = self.root.walk()[1:]
        return self.rng.sample(queues, self.rng.randint(1, (len(queues) + 1) // 2))

    def ample(self) -> list[Ask]:
        """An app in each leaf that could fill the cluster alone."""
        return [self.ask(leaf.path, self.slots) for leaf in self.root.leaves()]

    def crowd(self) -> list[Ask]:
        """Many apps of several users."""
        rng, leaves = self.rng, self.root.leaves()
        return [
            self.ask(rng.choice(leaves).path, self.part(0.05, 0.6), rng.choice(USERS[:3]))
            for _ in range(rng.randint(8, 16))
        ]

    def scenario(self, asks: list[Ask], *extra: str, **defaults: object) -> Scenario:
        self.rng.shuffle(asks)
        return Scenario(allocations(self.root.xml(), *extra, **defaults), asks, self.nodes)


def draw_workload(rng: Random, depths: Sequence[int] = (1, 2), policy: str = "") -> Workload:
    root = draw_tree(rng, rng.choice(depths))
    draw_policies(rng, root, policy or rng.choice(["fair", "drf"]))
    for tree in root.walk()[1:]:
        if rng.random() < 0.75:
            tree.settings["weight"] = rng.choice(WEIGHTS)
    memory_mb, vcores = rng.choice(
        [(1024, 1), (1024, 1), (2048, 1), (4096, 2), (512, 1), (1000, 3)]
    )
    # Some clusters have one resource to spare, so that the other one is dominant.
    spare_memory, spare_vcores = rng.choice([(1, 1), (1, 1), (1, 1), (1, 2), (2, 1)])
    per_node = rng.sample([4, 8, 10, 16], rng.choice([1, 1, 2]))
    wanted = rng.randint(80, 400) // len(per_node)
    nodes = [
        Nodes(
            memory_mb=slots * memory_mb * spare_memory,
            vcores=slots * vcores * spare_vcores,
            count=wanted // slots,
        )
        for slots in per_node
    ]
    total = sum(wanted // slots * slots for slots in per_node)
    return Workload(rng, root, nodes, total, memory_mb, vcores)
