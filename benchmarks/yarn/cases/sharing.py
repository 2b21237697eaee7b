"""Weights, minimums and policies."""

from random import Random

from cases.allocation_file import allocations, queue, size
from cases.scenario import Ask, Nodes, Scenario, Table
from cases.workload import draw_workload


def particular_sharing() -> Table:
    def drf(*queues: str) -> str:
        return allocations(*queues, defaultQueueSchedulingPolicy="drf")

    one_node = [Nodes(memory_mb=184320, vcores=90, count=1)]
    shapes = [Ask("a", 90, memory_mb=4096), Ask("b", 90, vcores=3)]
    yield "particular/two-dominant-resources", Scenario(drf(), shapes, one_node)
    yield "particular/fair-ignores-vcores", Scenario(allocations(), shapes, one_node)
    cpu, memory = {"memory_mb": 0, "vcores": 1}, {"memory_mb": 2048, "vcores": 0}
    asks = [
        Ask(path, 90, "alice", **shape)
        for path, shape in [("a", cpu), ("b.cpu", cpu), ("b.memory", memory)]
    ]
    yield "particular/sibling-with-other-resource", Scenario(drf(), asks, one_node)
    asks = [*asks, Ask("c", 90, "alice", **cpu), Ask("d", 90, "alice", **memory)]
    yield "particular/saturated-resource", Scenario(drf(), asks, one_node)

    three = [Ask(name, 80) for name in "abc"]
    big = size(61440, 60)
    queues = {
        "shares-round-up": [queue("a"), queue("b"), queue("c")],
        "all-weights-zero": [queue(name, weight=0) for name in "abc"],
        "negative-weight": [queue("a", weight=-1), queue("b", weight=0), queue("c")],
        "extreme-weights": [queue("a", weight=0.001), queue("b", weight=1000), queue("c")],
        "minimums-exceed-cluster": [queue("a", minResources=big), queue("b", minResources=big)],
        "zero-weight-with-minimum": [queue("a", weight=0, minResources=size(10240, 10))],
        "minimum-in-memory-only": [queue("a", minResources="memory-mb=61440")],
        "minimum-in-vcores-only": [queue("a", minResources="vcores=60")],
    }
    for name, declared in queues.items():
        yield f"particular/{name}-fair", Scenario(allocations(*declared), three)
        yield f"particular/{name}-drf", Scenario(drf(*declared), three)


def flat(rng: Random) -> Scenario:
    work = draw_workload(rng, [1])
    return work.scenario(work.ample())


def nested(rng: Random) -> Scenario:
    work = draw_workload(rng, [2, 2, 3])
    return work.scenario(work.ample())


def idle(rng: Random) -> Scenario:
    work = draw_workload(rng, [1, 2, 3])
    work.some_queues()[0].settings["minResources"] = work.room(0.1, 0.4)
    asks = work.ample()
    return work.scenario(rng.sample(asks, rng.randint(1, len(asks) - 1)))


def small_demand(rng: Random) -> Scenario:
    work = draw_workload(rng)
    asks = [
        work.ask(leaf.path, rng.choice([0, *[work.part(0.01, 0.2)] * 3, *[work.slots] * 2]))
        for leaf in work.root.leaves()
    ]
    return work.scenario(asks)


def minimums(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["minResources"] = work.room(0.1, 0.55)
    asks = [
        work.ask(leaf.path, work.slots if rng.random() < 0.8 else work.part(0.02, 0.2))
        for leaf in work.root.leaves()
    ]
    return work.scenario(asks)


def zero_weights(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["weight"] = 0
        if rng.random() < 0.4:
            tree.settings["minResources"] = work.room(0.05, 0.2)
    leaves = work.root.leaves()
    modest = [
        work.ask(leaf.path, work.slots if leaf.settings.get("weight") == 0 else work.part(0, 0.2))
        for leaf in leaves
    ]
    return work.scenario(rng.choice([work.ample(), modest]))


def many_apps(rng: Random) -> Scenario:
    work = draw_workload(rng)
    return work.scenario(work.crowd())


def combined(rng: Random) -> Scenario:
    work = draw_workload(rng, [2, 3])
    for tree in work.some_queues():
        tree.settings["minResources"] = work.room(0.02, 0.15)
    for tree in work.some_queues():
        tree.settings["maxResources"] = work.room(0.15, 0.6)
    work.some_queues()[0].settings["maxRunningApps"] = rng.randint(1, 3)
    return work.scenario(work.crowd())


def mixed_shapes(rng: Random) -> Scenario:
    """CPU-heavy and memory-heavy containers, where holdings also depend on fragmentation."""
    root = draw_workload(rng, policy=rng.choice(["drf", "drf", "drf", "fair"])).root
    shapes = [(1024, 3), (1024, 2), (8192, 1), (6144, 1), (2048, 1)]
    asks = [
        Ask(leaf.path, 400, "alice", *rng.choice(shapes))
        for leaf in root.leaves()
        for _ in range(rng.randint(1, 2))
    ]
    rng.shuffle(asks)
    nodes = [Nodes(memory_mb=131072, vcores=64, count=rng.randint(3, 6))]
    return Scenario(allocations(root.xml()), asks, nodes)
