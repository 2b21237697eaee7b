"""A run's course, as means over equal slices of its time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

from shoal.quantities import Amounts
from shoal_sim.spans import Span

SLICES = 240

Series = list[float]
Capacity = Sequence[tuple[float, Amounts]]
"""What all nodes have together, from each time on. The first time is the start of the run."""


class _Level:
    """Sums amounts over intervals, at a cost that does not depend on their lengths."""

    def __init__(self) -> None:
        self._steps = [0.0] * (SLICES + 2)

    def add(self, amount: float, first: float, last: float) -> None:
        """The interval is counted in slices."""
        for edge, change in ((first, amount), (last, -amount)):
            index, part = divmod(edge, 1)
            self._steps[int(index)] += change * (1 - part)
            self._steps[int(index) + 1] += change * part

    def series(self) -> Series:
        # What is left of a sum that should have come back to zero is rounding.
        noise = 1e-9 * max(map(abs, self._steps))
        return [level if level > noise else 0 for level in accumulate(self._steps[:SLICES])]


class History:
    """A run that took no time shows its final state throughout."""

    def __init__(self, spans: Iterable[Span], capacity: Capacity, end: float) -> None:
        self._start = capacity[0][0]
        self.seconds = end - self._start
        offered: dict[str, _Level] = defaultdict(_Level)
        for (since, amounts), (until, _) in pairwise([*capacity, (None, {})]):
            for resource, amount in amounts.items():
                offered[resource].add(amount, self._slice(since), self._slice(until))
        self.capacity = {resource: offered[resource].series() for resource in sorted(offered)}

        held: dict[str, dict[str, _Level]] = defaultdict(lambda: defaultdict(_Level))
        wanted: dict[str, dict[str, _Level]] = defaultdict(lambda: defaultdict(_Level))
        waiting: dict[str, _Level] = defaultdict(_Level)
        self.preempted: Series = [0] * SLICES
        for span in spans:
            asked, last = self._slice(span.asked), self._slice(span.end)
            first = last if span.start is None else self._slice(span.start)
            waiting[span.queue].add(span.count, asked, first)
            for resource, amount in span.size.items():
                held[span.queue][resource].add(amount * span.count, first, last)
                wanted[span.queue][resource].add(amount * span.count, asked, last)
            if span.reason == "preempted":
                self.preempted[min(int(last), SLICES - 1)] += span.count

        usage = {queue: _each(held[queue]) for queue in sorted(held)}
        self.waiting = _each(waiting)
        self.shares = {queue: self._dominant(amounts) for queue, amounts in usage.items()}
        """Each queue's part of the resource of which it holds most."""
        self.demands = {queue: self._dominant(_each(wanted[queue])) for queue in usage}
        """The same, of what it holds or waits for."""
        self.utilisation = {
            resource: self._part(
                resource, total(u[resource] for u in usage.values() if resource in u)
            )
            for resource in self.capacity
        }

    def _slice(self, time: float | None) -> float:
        if time is None:
            return SLICES
        return (
            min(SLICES, max(0, time - self._start) / self.seconds * SLICES) if self.seconds else 0
        )

    def _part(self, resource: str, amounts: Series) -> Series:
        offered = self.capacity.get(resource, [0] * SLICES)
        return [a / whole if whole else 0 for a, whole in zip(amounts, offered, strict=True)]

    def _dominant(self, amounts: Mapping[str, Series]) -> Series:
        parts = (self._part(resource, series) for resource, series in amounts.items())
        return [max(column) for column in zip(*parts, strict=True)]


def _each(levels: Mapping[str, _Level]) -> dict[str, Series]:
    return {name: levels[name].series() for name in sorted(levels)}


def total(series: Iterable[Series]) -> Series:
    return [sum(column) for column in zip([0.0] * SLICES, *series, strict=True)]
