"""The opportunistic requests that wait. They are in no queue's order, as they use no share."""

from bisect import insort

from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import Request, turn
from shoal_scheduler.shapes import Shape


class Borrowers:
    def __init__(self) -> None:
        self.lines: dict[Queue, dict[Shape, list[Request]]] = {}
        """The leaf that was served longest ago comes first."""
        self.asked = 0

    def set_waiting(self, request: Request, count: int) -> None:
        leaf, shape = request.app.queue, request.shape
        if count and not request.waiting:
            insort(self.lines.setdefault(leaf, {}).setdefault(shape, []), request, key=turn)
            shape.waiters += 1
            self.asked |= shape.bit
        elif request.waiting and not count:
            lines = self.lines[leaf]
            lines[shape].remove(request)
            shape.waiters -= 1
            if not lines[shape]:
                del lines[shape]
                if not lines:
                    del self.lines[leaf]
                if not any(shape in others for others in self.lines.values()):
                    self.asked ^= shape.bit
        request.waiting = count

    def to_the_back(self, leaf: Queue) -> None:
        if leaf in self.lines:
            self.lines[leaf] = self.lines.pop(leaf)
