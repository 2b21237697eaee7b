"""The figures by which two runs are compared."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate
from statistics import fmean
from typing import Any

from shoal.config.model import Config, Nodes
from shoal.config.tree import QueueTree
from shoal.quantities import Amounts, to_amounts
from shoal_sim import tally
from shoal_sim.history import SLICES, Capacity, History
from shoal_sim.spans import Message, Sent, Span, spans
from shoal_sim.tally import Sample


@dataclass(frozen=True, slots=True)
class Spread:
    count: int
    mean: float
    median: float
    p95: float
    max: float


def spread(sample: Sample) -> Spread | None:
    if (mean := tally.mean(sample)) is None:
        return None
    median, p95, most = quantiles(sample, (0.5, 0.95, 1))
    return Spread(sum(count for _, count in sample), mean, median, p95, most)


def quantiles(sample: Sample, parts: Iterable[float]) -> list[float]:
    """For each of the rising parts, the least value that so many of the jobs do not exceed."""
    ordered, index, values = sorted(sample), 0, []
    ranks = list(accumulate(count for _, count in ordered))
    for part in parts:
        while ranks[index] < part * ranks[-1]:
            index += 1
        values.append(ordered[index][0])
    return values


def capacity_of(groups: Iterable[Nodes]) -> Amounts:
    amounts: Counter[str] = Counter()
    for group in groups:
        amounts.update({name: n * group.count for name, n in to_amounts(group.resources).items()})
    return amounts


class Measures:
    def __init__(
        self,
        sent: Iterable[Sent],
        events: Iterable[Message],
        capacity: Capacity,
        config: Config,
        end: float,
    ) -> None:
        work = spans(sent, events)
        self.queues = tally.tally(work, end)
        self.samples = tally.samples(work)
        self.history = History(work, capacity, end)
        self.utilisation = {
            resource: fmean(parts, self.history.capacity[resource])
            for resource, parts in self.history.utilisation.items()
            if any(self.history.capacity[resource])
        }
        self.spreads = {
            "wait": spread(self.samples.waits),
            "response": spread(self.samples.responses),
            "slowdown": spread(self.samples.slowdowns),
            "bounded_slowdown": spread(self.samples.bounded_slowdowns),
        }
        weights = {queue.name: queue.weight for queue in QueueTree(config)}
        self.fairness = {
            "queues": _between_queues(self.history, weights),
            "users": _between_users(work),
        }
        lost = [span for span in work if span.reason == "preempted"]
        self.preempted = sum(span.count for span in lost)
        self.hours_lost: Counter[str] = Counter()
        for queue in tally.tally(lost, end):
            self.hours_lost.update(queue.hours)

    def as_json(self) -> dict[str, Any]:
        return {
            "utilisation": self.utilisation,
            **{name: each and asdict(each) for name, each in self.spreads.items()},
            "fairness": self.fairness,
            "preemptions": {"allocations": self.preempted, "hours_lost": dict(self.hours_lost)},
            "queues": [asdict(queue) for queue in self.queues],
        }


def _jain(values: Collection[float]) -> float:
    """1 if all are equal, and 1/n if one of n has everything."""
    squares = sum(value * value for value in values)
    return sum(values) ** 2 / (len(values) * squares) if squares else 1


def _between_users(work: Sequence[Span]) -> float | None:
    by_user: dict[str, list[Span]] = defaultdict(list)
    for span in work:
        if span.user:
            by_user[span.user].append(span)
    means = (tally.mean(tally.samples(own).bounded_slowdowns) for own in by_user.values())
    speeds = [1 / slowdown for slowdown in means if slowdown]
    return _jain(speeds) if len(speeds) > 1 else None


def _between_queues(history: History, weights: Mapping[str, float]) -> float | None:
    """While queues compete, how evenly each gets what its weight entitles it to and it wants."""
    indexes = []
    for now in range(SLICES):
        demands = {queue: parts[now] for queue, parts in history.demands.items() if parts[now]}
        if len(demands) > 1:
            owed = {q: min(demands[q], part) for q, part in _entitled(demands, weights).items()}
            met = [min(1, history.shares[q][now] / owed[q]) if owed[q] else 1 for q in demands]
            indexes.append(_jain(met))
    return fmean(indexes) if indexes else None


def _entitled(leaves: Collection[str], weights: Mapping[str, float]) -> dict[str, float]:
    """Each parent's part of the cluster is divided by weight among its active children."""
    children: dict[str, dict[str, float]] = defaultdict(dict)
    for name in leaves:
        while parent := name.rpartition(".")[0]:
            children[parent][name], name = weights.get(name, 1), parent
    parts: dict[str, float] = {}
    for parent in sorted(children, key=len):
        whole = sum(children[parent].values())
        for name, weight in children[parent].items():
            parts[name] = parts.get(parent, 1) * weight / whole if whole else 0
    return {name: parts.get(name, 1) for name in leaves}
