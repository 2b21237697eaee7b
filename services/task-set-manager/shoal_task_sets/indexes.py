"""Between a set's indexes and their positions, which run from 0 without gaps."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from shoal.messages.arrays import MAX_TASKS, Array


class Indexes:
    """A set that has grown past its array carries on in the steps of the last part."""

    def __init__(self, array: Array) -> None:
        *parts, last = array.parts or (range(0),)
        self._starts = [0, *accumulate(map(len, parts))]
        stop = last.start + (MAX_TASKS - self._starts[-1]) * last.step
        self._parts = [*parts, range(last.start, stop, last.step)]
        self._firsts = [part.start for part in self._parts]

    def index(self, position: int) -> int:
        number = bisect_right(self._starts, position) - 1
        return self._parts[number][position - self._starts[number]]

    def position(self, index: int) -> int | None:
        number = bisect_right(self._firsts, index) - 1
        if number < 0 or index not in self._parts[number]:
            return None
        return self._starts[number] + self._parts[number].index(index)

    def indexes(self, start: int, stop: int) -> Iterator[range]:
        """Those of a range of positions."""
        for number in range(bisect_right(self._starts, start) - 1, len(self._parts)):
            first = self._starts[number]
            if first >= stop:
                return
            yield self._parts[number][max(0, start - first) : stop - first]

    def positions(self, indexes: range) -> Iterator[tuple[int, int]]:
        """Ranges of the positions of those of the indexes that the set has, or could grow to."""
        lowest = max(0, bisect_right(self._firsts, indexes.start) - 1)
        for number in range(lowest, bisect_right(self._firsts, indexes[-1])):
            part, first = self._parts[number], self._starts[number]
            start = max(0, -((part.start - indexes.start) // part.step))
            stop = min(len(part), (indexes[-1] - part.start) // part.step + 1)
            if part.step % indexes.step == 0:
                if start < stop and part[start] in indexes:
                    yield first + start, first + stop
            elif stop - start <= len(indexes):
                places = (place for place in range(start, stop) if part[place] in indexes)
                yield from ((first + place, first + place + 1) for place in places)
            else:
                places = (part.index(index) for index in indexes if index in part)
                yield from ((first + place, first + place + 1) for place in places)
