"""What each queue got, worked out from the allocation events."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal.quantities import Amounts, to_amounts

_UNIT_SECONDS = {"cpu": 1000 * 3600, "gpu": 1000 * 3600, "memory": 2**30 * 3600}


@dataclass(slots=True)
class QueueTally:
    name: str
    allocated: int = 0
    running: int = 0
    """At the end."""
    preempted: int = 0
    mean_wait: float = 0
    longest_wait: float = 0
    """Seconds to an allocation from the `accepted` event that asked for it."""
    hours: dict[str, float] = field(default_factory=dict)
    """Resource-hours held, with memory in GiB."""


def tally(events: Iterable[Mapping[str, Any]], end: float) -> list[QueueTally]:
    """An allocation counts for the queue in which it began."""
    queues: dict[str, QueueTally] = {}
    asked: dict[tuple[str, str], list[tuple[int, float]]] = {}
    """For each request, the rising totals that are not yet reached, with their times."""
    given: Counter[tuple[str, str]] = Counter()
    live: dict[str, tuple[QueueTally, Amounts, float]] = {}

    def charge(queue: QueueTally, size: Amounts, start: float, stop: float) -> None:
        for name, amount in size.items():
            hours = amount * (stop - start) / _UNIT_SECONDS.get(name, 3600)
            queue.hours[name] = queue.hours.get(name, 0) + hours

    for event in events:
        key, time = (event["app"], event.get("request_id", "")), event["time"]
        if event["type"] in ("accepted", "allocated"):
            queue = queues.setdefault(event["queue"], QueueTally(event["queue"]))
        if event["type"] == "accepted":
            kept = [(min(total, event["count"]), since) for total, since in asked.get(key, [])]
            asked[key] = [*kept, (event["count"], time)]
        elif event["type"] == "allocated":
            size, totals = to_amounts(event["resources"]), asked.get(key, [])
            for allocation in event["allocations"]:
                given[key] += 1
                while len(totals) > 1 and totals[0][0] < given[key]:
                    del totals[0]
                wait = max(0, time - totals[0][1]) if totals else 0
                queue.allocated += 1
                queue.mean_wait += (wait - queue.mean_wait) / queue.allocated
                queue.longest_wait = max(queue.longest_wait, wait)
                live[allocation["id"]] = queue, size, time
        elif event["type"] == "released":
            for allocation in event["allocations"]:
                if held := live.pop(allocation["id"], None):
                    held[0].preempted += event["reason"] == "preempted"
                    charge(*held, time)
    for held in live.values():
        held[0].running += 1
        charge(*held, end)
    return [queues[name] for name in sorted(queues)]
