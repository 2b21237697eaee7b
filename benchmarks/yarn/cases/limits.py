"""Maximums, and limits on running apps."""

from random import Random

from cases.allocation_file import allocations, draw_tree, queue, size, user
from cases.scenario import USERS, Ask, Nodes, Scenario, Table
from cases.workload import draw_workload


def particular_limits() -> Table:
    both = [Ask("a", 80), Ask("b", 80)]
    limited = {
        "zero-max": queue("a", maxResources=size(0, 0)),
        "zero-vcores": queue("a", maxResources=size(8192, 0)),
        "max-in-memory-only": queue("a", maxResources="memory-mb=8192"),
        "max-below-container": queue("a", maxResources=size(512, 1)),
        "max-between-containers": queue("a", maxResources=size(10000, 50)),
        "vcores-bind-under-fair": queue("a", maxResources=size(40960, 5)),
        "min-above-max": queue("a", minResources=size(20480, 20), maxResources=size(4096, 4)),
        "no-running-apps": queue("a", maxRunningApps=0),
        "negative-running-apps": queue("a", maxRunningApps=-1),
    }
    for name, xml in limited.items():
        yield f"particular/{name}", Scenario(allocations(xml, queue("b")), both)
    files = {
        "root-max": allocations(queue("root", queue("a"), queue("b"), maxResources="50%")),
        "default-max-caps-root": allocations(queueMaxResourcesDefault=size(20480, 20)),
        "default-apps-cap-root": allocations(queueMaxAppsDefault=1),
        "user-with-no-apps": allocations(user("alice", maxRunningApps=0)),
    }
    for name, xml in files.items():
        yield f"particular/{name}", Scenario(xml, both)
    oversized = [Ask("a", memory_mb=16385), Ask("a", vcores=17), Ask("a", memory_mb=16384)]
    yield "particular/larger-than-any-node", Scenario(allocations(queue("a")), oversized)


def max_absolute(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        memory_bound = size(work.part(0.05, 0.4) * work.memory_mb, 10000)
        vcores_only = f"vcores={work.part(0.05, 0.4) * work.vcores}"
        both = work.room(0.05, 0.4)
        tree.settings["maxResources"] = rng.choice([both, both, memory_bound, vcores_only])
    return work.scenario(work.ample())


def max_percent(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["maxResources"] = work.percent()
    return work.scenario(work.ample())


def child_max(rng: Random) -> Scenario:
    work = draw_workload(rng)
    asks = work.ample()[:2]
    for tree in work.root.walk():
        if tree.children:
            tree.settings["maxChildResources"] = rng.choice([work.room(0.02, 0.15), work.percent()])
            for name in rng.sample(["x", "y", "z.one", "z.two"], rng.randint(1, 3)):
                asks.append(work.ask(f"{tree.path}.{name}", work.slots))
    return work.scenario(asks)


def queue_apps(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["maxRunningApps"] = rng.randint(1, 3)
    defaults = {"queueMaxAppsDefault": rng.randint(3, 8)} if rng.random() < 0.3 else {}
    return work.scenario(work.crowd(), **defaults)


def user_apps(rng: Random) -> Scenario:
    work = draw_workload(rng)
    if rng.random() < 0.5:
        work.some_queues()[0].settings["maxRunningApps"] = rng.randint(1, 3)
    names = rng.sample(USERS[:3], rng.randint(1, 2))
    users = [user(name, maxRunningApps=rng.randint(1, 4)) for name in names]
    defaults = {"userMaxAppsDefault": rng.randint(1, 3)} if rng.random() < 0.5 else {}
    return work.scenario(work.crowd(), *users, **defaults)


def max_allocation(rng: Random) -> Scenario:
    """Asks on both sides of the limit, in a cluster with room for all of them."""
    root = draw_tree(rng, 2)
    for tree in root.walk():
        if rng.random() < 0.5:
            limit = size(rng.choice([2048, 4096]), rng.choice([2, 4]))
            tree.settings["maxContainerAllocation"] = limit
    asks = [
        Ask(leaf.path, 2, memory_mb=rng.choice([2048, 2049, 4096]), vcores=rng.choice([1, 2, 3]))
        for leaf in root.leaves() * 2
    ]
    return Scenario(allocations(root.xml()), asks, [Nodes(memory_mb=16384, vcores=16, count=20)])
