"""Opportunistic work: it is lent whatever guaranteed work has left idle, and may be promoted."""

from shoal.quantities import describe
from shoal_scheduler.arranging import Ground, arrange
from shoal_scheduler.books import Books
from shoal_scheduler.granting import binding_max, find_free, grant
from shoal_scheduler.nodes import Node
from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import Allocation, Request, turn
from shoal_scheduler.shapes import add
from shoal_scheduler.shares import Shares, steady_shares


class Lender:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._steady: tuple[int, Shares] = (-1, {})

    def lend(self, most: int) -> int:
        """The leaves take turns, one start each. Returns how many started."""
        books, started = self._books, 0
        stuck: set[Request] = set()
        leaves = list(books.borrowers.lines) if self._hopeful() else []
        while leaves and started < most:
            served = []
            for leaf in leaves:
                if count := self._serve(leaf, stuck):
                    books.borrowers.to_the_back(leaf)
                    served.append(leaf)
                    started += count
            leaves = served
        return started

    def _hopeful(self) -> int:
        books, nodes = self._books, self._books.nodes
        if not books.borrowers.asked:
            return 0
        books.reshape()
        return books.borrowers.asked & (nodes.fitting() | self._idle())

    def _idle(self) -> int:
        nodes = self._books.nodes
        return nodes.idle.shapes() & ~(nodes.asleep_in_idle | self._books.shapes.dormant)

    def _serve(self, leaf: Queue, stuck: set[Request]) -> int:
        while True:
            hopeful, lines = self._hopeful(), self._books.borrowers.lines.get(leaf, {})
            heads = (
                next((r for r in line if r.app.admitted and r not in stuck), None)
                for shape, line in lines.items()
                if shape.bit & hopeful
            )
            request = min(filter(None, heads), key=turn, default=None)
            if request is None:
                return 0
            if started := self._start(request):
                return started
            stuck.add(request)

    def _start(self, request: Request) -> int:
        books, nodes, bit = self._books, self._books.nodes, request.shape.bit
        assert request.terms
        # A gang's members are all of one type.
        borrows = {a.borrowed for a in request.gang.staying()[:1]} if request.gang else set()
        if request.promised and request.gang:
            borrows = {False}
        may_own = borrows == {False} or not (borrows or request.terms.enforced)
        if may_own and nodes.fitting() & bit and self._has_share(request):
            if places := find_free(books, request):
                grant(books, places)
                return len(places)
            nodes.asleep |= bit
        if borrows != {False} and self._idle() & bit:
            ground = Ground(lambda shape: books.choice.ranked(shape, nodes.idle), Node.idle_room)
            if places := arrange(books, request, ground):
                books.allocate(places, borrowed=True)
                return len(places)
            nodes.asleep_in_idle |= bit
        return 0

    def _has_share(self, request: Request) -> bool:
        """Its leaf would stay within its steady share, and all above within their maximums."""
        books, leaf = self._books, request.app.queue
        if self._steady[0] != books.hierarchy.version:
            self._steady = books.hierarchy.version, steady_shares(books)
        share, usage = self._steady[1][leaf], leaf.future_usage()
        within = all(usage.get(n, 0) + a <= share.get(n, 0) for n, a in request.shape.total.items())
        return within and not binding_max(request, None)


def promote(books: Books, allocation: Allocation) -> tuple[str, str] | None:
    """Make it guaranteed, with the rest of its gang, or give a reason and a message."""
    request = allocation.request
    if not allocation.borrowed:
        return None
    if allocation.ending:
        return "ending", "it is being stopped"
    group = request.gang.staying() if request.gang else [allocation]
    total: dict[str, int] = {}
    rooms = {member.node: dict(member.node.lasting_room()) for member in group}
    for member in group:
        add(total, member.request.shape.amounts)
        add(rooms[member.node], member.footprint, -1)
        if any(rooms[member.node][name] < 0 for name in member.footprint):
            return "no_room", f"its room on {member.node.name} is kept for another request"
    if queue := binding_max(request, None, total):
        return "queue_max", f"{describe(total)} more is above what {queue.name} has left"
    for member in group:
        books.promote(member)
    return None
