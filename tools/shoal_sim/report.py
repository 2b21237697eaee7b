"""What `shoal simulate` and `shoal replay-trace` print and write."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from shoal.errors import ShoalError
from shoal.quantities import describe_duration
from shoal.wire.summaries import QUEUES, SCHEDULER
from shoal.wire.tasks import SET_SECTION_PREFIX, TASK_SET_MANAGER
from shoal_sim.cluster import Cluster, Message
from shoal_sim.tally import QueueTally

MOST_LINES = 10


def waiting_by_queue(cluster: Cluster) -> Counter[str]:
    """How many allocations each queue waits for at the schedulers."""
    waiting: Counter[str] = Counter()
    for partition in cluster.control.sub_clusters(cluster.layout).values():
        for queue in cluster.summary(SCHEDULER, partition).get(QUEUES, ()):
            waiting[queue.name] += queue.waiting
    return waiting


def task_sets(cluster: Cluster) -> list[Message]:
    return [
        {"set": each.name, "state": each.state, "counts": each.counts}
        for partition in range(cluster.layout.app_partitions)
        for name, each in sorted(cluster.summary(TASK_SET_MANAGER, partition).items())
        if name.startswith(SET_SECTION_PREFIX)
    ]


def rejection(event: Message) -> str:
    name = "/".join(event[key] for key in ("set", "app", "request_id") if event.get(key))
    return f"rejected {name} ({event['reason']}): {event['message']}"


def print_some(lines: Sequence[str]) -> None:
    for line in lines[:MOST_LINES]:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))
    if len(lines) > MOST_LINES:
        print(f"... and {len(lines) - MOST_LINES:,} more; --json has them all")


def print_queues(queues: Sequence[QueueTally], waiting: Mapping[str, int] | None = None) -> None:
    """Never cut or wrapped to a terminal's width, so that every figure is whole."""
    columns = {
        "allocated": [f"{queue.allocated:,}" for queue in queues],
        "preempted": [f"{queue.preempted:,}" for queue in queues],
        "running": [f"{queue.running:,}" for queue in queues],
    }
    if waiting is not None:
        columns["waiting"] = [f"{waiting.get(queue.name, 0):,}" for queue in queues]
    columns["mean wait"] = [describe_duration(queue.mean_wait) for queue in queues]
    for resource in ("cpu", "gpu"):
        if any(queue.hours.get(resource) for queue in queues):
            columns[f"{resource}-hours"] = [f"{q.hours.get(resource, 0):,.2f}" for q in queues]
    names = ["queue", *(queue.name for queue in queues)]
    lines = [name.ljust(max(map(len, names))) for name in names]
    for title, cells in columns.items():
        width = 2 + max(map(len, (title, *cells)))
        lines = [a + b.rjust(width) for a, b in zip(lines, (title, *cells), strict=True)]
    if queues:
        print("\n".join(lines))


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ShoalError(f"{path} is named twice, and writing to it would lose what it holds")
        taken.add(path.resolve())


def write_events(path: Path, events: Iterable[Message]) -> None:
    write_lines(path, (json.dumps(event) + "\n" for event in events))


def write_lines(path: Path, lines: Iterable[str], mode: str = "w") -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.writelines(lines)
    except OSError as error:
        raise ShoalError(f"cannot write {path}: {error.strerror}") from None
