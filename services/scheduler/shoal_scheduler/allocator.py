"""Serves whoever's turn it is until nothing fits, and decides when that needs backfill."""

from math import inf

from shoal_scheduler.backfill import Pass, others_want_room
from shoal_scheduler.books import Books
from shoal_scheduler.granting import find, find_free, grant, keep_promises
from shoal_scheduler.lending import Lender
from shoal_scheduler.schedulable import Request

ALLOCATIONS_PER_STEP = 10_000
"""Keeps a transaction small, and a step well inside the group's session time-out."""

# A pass of backfill looks at all that waits, so passes get about a tenth of the time. Between
# them reservations stand as they are, and only room that none of them needs is handed out.
REST_PER_WORK = 2e-5
BURST = 2.0
"""How many seconds of rest may be owed."""


class Allocator:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._lender = Lender(books)
        self._rested = -inf
        self._pass_owed = False
        self._next_stall = inf

    def deadline(self) -> float | None:
        if self._pass_owed:
            return self._rested - BURST
        return self._next_stall if self._next_stall < inf else None

    def allocate(self, *, changed: bool) -> bool:
        """False if there is more to do."""
        books, root, nodes = self._books, self._books.root, self._books.nodes
        if books.holds.promises:
            keep_promises(books)
        left = ALLOCATIONS_PER_STEP
        reserving = books.config.backfill.reservations > 0
        if stalls := self._next_stall <= books.now:
            self._next_stall = inf
        may_pass = reserving and (changed or stalls or self._pass_owed)
        self._pass_owed = False
        while left > 0:
            books.reshape()
            fitting = root.wanted and root.wanted & nodes.fitting()
            request = root.assign(fitting) if fitting else None
            if may_pass and self._someone_is_blocked(fitting, request):
                may_pass = False
                if (started := self._pass(left)) is None:
                    started = self._serve_reserved()
                left -= started
            elif request is None:
                if not (lent := self._lender.lend(left)):
                    return True
                # Its tags may be what others wait for.
                left, may_pass = left - lent, reserving
            elif places := find_free(books, request):
                grant(books, places)
                left -= len(places)
            else:
                nodes.asleep |= request.shape.bit
        self._pass_owed = bool(books.reservations.all)
        return False

    def _someone_is_blocked(self, fitting: int, request: Request | None) -> bool:
        """Whether room could be handed out while another request, which may be ahead, gets none."""
        books = self._books
        if books.reservations.all:
            return True
        if request is None:
            return others_want_room(books)
        awake = ~books.shapes.dormant
        if (unfit := (books.root.wanted ^ fitting) & awake) and unfit & books.nodes.possible():
            return True
        return any(
            queue.max_share and (queue.asked ^ queue.wanted) & awake & queue.within_max()
            for queue in request.app.queue.ancestry()
        )

    def _pass(self, most: int) -> int | None:
        books = self._books
        if books.now < self._rested - BURST:
            self._pass_owed = True
            return None
        before = books.work
        started = Pass(books).run(most)
        kept = books.reservations.all.values()
        self._next_stall = min((r.stalls_at for r in kept if not r.stalled), default=inf)
        self._rested = max(self._rested, books.now) + (books.work - before) * REST_PER_WORK
        return started

    def _serve_reserved(self) -> int:
        books, started = self._books, 0
        for reservation in list(books.reservations.on_nodes):
            if reservation.is_clear() and (places := find(books, reservation.request)):
                grant(books, places)
                books.reshape()
                started += len(places)
        return started
