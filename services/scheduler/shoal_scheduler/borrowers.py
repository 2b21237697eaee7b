"""The opportunistic requests that wait. They are in no queue's order, as they use no share."""

from bisect import insort
from typing import Literal

from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import Request, turn
from shoal_scheduler.shapes import Shape

Sort = tuple[Shape, bool]
"""A shape, and whether the execution type is enforced."""


def sort_of(request: Request) -> Sort:
    return request.shape, bool(request.terms and request.terms.enforced)


def settled_type(request: Request) -> Literal["guaranteed", "opportunistic"] | None:
    """That of its gang's running members, which any more must share."""
    for member in request.gang.members if request.gang else ():
        if member.promised:
            return "guaranteed"
        for allocation in member.allocations.values():
            if not allocation.ending:
                return "opportunistic" if allocation.borrowed else "guaranteed"
    return None


class Borrowers:
    def __init__(self) -> None:
        self.lines: dict[Queue, dict[Sort, list[Request]]] = {}
        """The leaf that was served longest ago comes first."""
        self.asked = 0

    def set_waiting(self, request: Request, count: int) -> None:
        leaf, shape, sort = request.app.queue, request.shape, sort_of(request)
        if count and not request.waiting:
            insort(self.lines.setdefault(leaf, {}).setdefault(sort, []), request, key=turn)
            shape.waiters += 1
            self.asked |= shape.bit
        elif request.waiting and not count:
            lines = self.lines[leaf]
            lines[sort].remove(request)
            shape.waiters -= 1
            if not lines[sort]:
                del lines[sort]
                if not lines:
                    del self.lines[leaf]
                sorts = {(shape, False), (shape, True)}
                if all(others.keys().isdisjoint(sorts) for others in self.lines.values()):
                    self.asked ^= shape.bit
        request.waiting = count

    def to_the_back(self, leaf: Queue) -> None:
        if leaf in self.lines:
            self.lines[leaf] = self.lines.pop(leaf)
