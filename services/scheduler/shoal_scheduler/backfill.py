"""Handing out room while some request that is ahead does not fit.

That request gets a reservation. Others may then use what it will not need, and its own room if
they end before it can start.
"""

from heapq import heapify, heappop, heappush
from math import inf

from shoal_scheduler.books import Books
from shoal_scheduler.forecast import forecast
from shoal_scheduler.granting import binding_max, find, grant
from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import Request

MAX_RESERVED = 16
"""How many requests of a sub-cluster may have nodes reserved at once."""

Key = tuple[int, bool, int, float, float, int]


class Pass:
    """Gives each leaf its turns, in the usual order, until none can start anything."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._limit = books.config.backfill.reservations
        self._lines: dict[Queue, list[tuple[Key, Request]]] = {}
        """Of the leaves that have all the reservations that they may: who else could start."""
        self._passed: dict[Queue, None] = {}
        """The other leaves in which a shape has been passed over."""
        self._narrowed: dict[Queue, None] = {}

    def run(self, most: int) -> int:
        """Returns how many it started, which passes `most` only by the size of a gang."""
        books, started = self._books, 0
        for queue in reversed(list(books.root.subtree())):
            books.work += 1
            if queue.max_share and queue.asked:
                self._narrow(queue, queue.within_max())
        self._plan_again()
        while started < most:
            books.reshape()
            wanted = books.root.wanted & books.nodes.possible() & ~books.shapes.dormant
            if not (hopeful := wanted & self._hopeful()):
                if not (self._passed and books.reservations.all):
                    break
                # A request may end in time, or be reserved for, behind a blocked one of its shape.
                self._line_up(self._passed.popitem()[0])
                continue
            head = self._head(wanted, hopeful)
            leaf = head.app.queue
            started += self._backfill(leaf) if leaf in self._lines else self._serve(head)
        for queue in self._narrowed:
            queue.only = None
            queue.changed()
        return started

    def _head(self, wanted: int, hopeful: int) -> Request:
        """The next that may fit, unless one that does not is ahead of it in any of its queues."""
        request = self._books.root.assign(hopeful)
        for queue in reversed(list(request.app.queue.ancestry())):
            self._books.work += 10
            if queue.wanted & wanted & ~hopeful:
                first = queue.assign(wanted)
                if not first.shape.bit & hopeful:
                    return first
        return request

    def _hopeful(self) -> int:
        nodes = self._books.nodes
        return nodes.fitting() | (nodes.gaps.shapes() & ~self._books.shapes.dormant)

    def _plan_again(self) -> None:
        """What ends early or has come since may let them start sooner, or on other nodes."""
        books = self._books
        for request in list(books.reservations.all):
            self._reserve(request)

    def _serve(self, head: Request) -> int:
        books, leaf = self._books, head.app.queue
        if started := self._start(head):
            return started
        kept = books.reservations.by_leaf.get(leaf, [])
        if head not in books.reservations.all and not head.holds:
            if len(kept) >= self._limit and kept[-1].yields_to(head):
                books.reservations.drop_for(kept[-1].request)
            if len(kept) < self._limit:
                self._reserve(head)
        if len(books.reservations.by_leaf.get(leaf, ())) < self._limit:
            self._narrow(leaf, self._offered(leaf) & ~head.shape.bit)
            self._passed[leaf] = None
        else:
            self._line_up(leaf)
        return 0

    def _reserve(self, request: Request) -> None:
        books = self._books
        is_new = request not in books.reservations.all
        books.reservations.drop_for(request)
        books.nodes.refresh()
        with_nodes = not binding_max(request, None)
        if with_nodes and len(books.reservations.on_nodes) >= MAX_RESERVED:
            return
        reservation = forecast(books, request, with_nodes=with_nodes)
        if reservation and not (
            is_new and reservation.start == inf and self._is_in_a_burst(request)
        ):
            books.reservations.enter(reservation)

    def _is_in_a_burst(self, request: Request) -> bool:
        """It has just been served, or has just come while room is being handed out.

        The rest of that room goes to whoever fits, rather than stand idle for an unknown time.
        """
        books = self._books
        among = books.allocations if request.since == books.now else request.allocations
        newest = next(reversed(among.values()), None)
        return newest is not None and newest.started == books.now

    def _line_up(self, leaf: Queue) -> None:
        hopeful = self._hopeful() & (leaf.within_max() if leaf.max_share else -1)
        self._books.work += len(leaf.apps)
        self._passed.pop(leaf, None)
        line = self._lines[leaf] = [
            (self._key(request), request)
            for app in leaf.apps
            if app.wanted & hopeful
            for shape, requests in app.lines.items()
            if shape.bit & hopeful
            for request in requests
        ]
        self._books.work += 5 * len(line)
        heapify(line)
        self._narrow(leaf, hopeful if line else 0)

    def _backfill(self, leaf: Queue) -> int:
        books, line = self._books, self._lines[leaf]
        while line:
            key, request = heappop(line)
            if not (request.waiting and request.shape.bit & self._hopeful()):
                continue
            if (now := self._key(request)) > key:
                heappush(line, (now, request))
                continue
            was_reserved = request in books.reservations.all
            if started := self._start(request):
                if was_reserved:
                    del self._lines[leaf]
                    self._narrow(leaf, leaf.within_max() if leaf.max_share else -1)
                elif request.waiting:
                    heappush(line, (self._key(request), request))
                return started
        self._narrow(leaf, 0)
        return 0

    def _start(self, request: Request) -> int:
        books = self._books
        books.work += 10
        if not (places := find(books, request)):
            return 0
        end = None if request.duration is None else books.now + request.duration
        touched = {place.node.reservation for place in places}
        touched.update(r for queue in request.app.queue.ancestry() for r in queue.reservations)
        grant(books, places)
        books.reshape()
        # One that has yielded some of its room can start only later.
        for kept in [r for r in books.reservations.all.values() if r in touched]:
            if not kept.outlasts(end) and kept.overdrawn():
                self._reserve(kept.request)
        return len(places)

    def _key(self, request: Request) -> Key:
        books, shape, app = self._books, request.shape, request.app
        tier, level = app.queue.standing_of(app, shape.kind, app.usage)
        order, cost = books.config.backfill.order, request.duration or inf
        if order == "smallest":
            name = shape.kind.dominant
            cost *= shape.total[name] * books.shapes.scale.get(name, 1)
        elif order == "arrival":
            cost = 0
        unreserved = request not in books.reservations.all
        return -request.priority, unreserved, tier, level, cost, request.number

    def _offered(self, leaf: Queue) -> int:
        return -1 if leaf.only is None else leaf.only

    def _narrow(self, queue: Queue, shapes: int) -> None:
        self._narrowed[queue] = None
        queue.only = shapes
        queue.changed()
