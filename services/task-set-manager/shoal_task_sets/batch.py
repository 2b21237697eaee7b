"""How many tasks a batch wants, and which goes next."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from math import inf

from sortedcontainers import SortedKeyList

from shoal.messages.arrays import Array
from shoal_task_sets.state import Retry, SetRow

MAX_BACK_OFF = 60.0


def back_off(failures: int) -> float:
    """One second after the first failure, doubling from there."""
    return min(MAX_BACK_OFF, 2.0 ** min(failures - 1, 16))


class BatchScheduler:
    """The sizing policy of a set that runs each of `target` tasks to one final result.

    Tasks are first launched in order, so those that never have been are one range of positions.
    A shrink only shortens that range: a task once launched is seen through, retries included.
    """

    def __init__(self, row: SetRow, array: Array, retries: Iterable[Retry] = ()) -> None:
        self._row = row
        self._cap = array.cap
        self._parts = array.parts or (range(0),)
        self._starts = [0, *accumulate(map(len, self._parts[:-1]))]
        self.retries = SortedKeyList(retries, key=lambda retry: (retry.at, retry.position))

    def index(self, position: int) -> int:
        """A set that has grown past its array carries on in the steps of the last part."""
        number = bisect_right(self._starts, position) - 1
        part = self._parts[number]
        return part.start + (position - self._starts[number]) * part.step

    def wanted(self, running: int, now: float) -> int:
        """How many more tasks could be launched now."""
        ready = self._fresh() + self._due(now)
        return ready if self._cap is None else min(ready, self._cap - running)

    def take(self, now: float) -> Retry:
        """The next of the `wanted` tasks. One that waits to be tried again goes first."""
        if self._due(now):
            return self.retries.pop(0)
        self._row.launched += 1
        return Retry(position=self._row.launched - 1, attempts=0, failures=0, at=now)

    def has_more_tasks(self) -> bool:
        return bool(self._fresh() or self.retries)

    def wake_at(self, now: float) -> float:
        """When the next back-off ends."""
        due = self._due(now)
        return self.retries[due].at if due < len(self.retries) else inf

    def _fresh(self) -> int:
        return max(0, self._row.target - self._row.launched)

    def _due(self, now: float) -> int:
        return self.retries.bisect_key_right((now, self._row.launched))
