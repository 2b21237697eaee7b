"""Which allocations may be evicted for a request, and which of them make it fit."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush

from shoal.quantities import Amounts, fits
from shoal_scheduler.books import Books
from shoal_scheduler.nodes import Node
from shoal_scheduler.ranking import guaranteed
from shoal_scheduler.schedulable import Allocation, Ending, Request, Schedulable
from shoal_scheduler.shapes import Shape

_TRIAL = Ending("preempted", None)

Cost = tuple[int, int]
"""How many are evicted, then minus the number of the oldest of them."""


def keeps_its_share(member: Schedulable, shape: Shape, *, rounded: bool = True) -> bool:
    """Whether it has its share and its minimum without what is leaving, which has this shape.

    A `rounded` share counts in whole allocations. Otherwise ten queues that each hold 4, on shares
    of 3.6, would leave an eleventh with nothing.
    """
    if member.parent is None:
        return False
    usage = member.future_usage()
    kept = [
        name
        for name, amount in shape.amounts.items()
        if usage[name] + (amount - 1 if rounded else 0) >= member.fair_share.get(name, 0)
    ]
    names = guaranteed(member.parent.policy, shape.kind, member.min_share)
    has_minimum = not names or any(n in kept or usage[n] >= member.min_share[n] for n in names)
    return bool(kept) and has_minimum


def is_in_the_way(allocation: Allocation) -> bool:
    """Whether its node, or a hold under a queue's limit, counts on this one leaving."""
    amounts = allocation.request.shape.amounts
    if any(allocation.node.future_room(name) < amount for name, amount in amounts.items()):
        return True
    return any(
        queue.held.get(name) and queue.future_headroom(name) < amounts[name]
        for queue in allocation.request.app.queue.ancestry()
        for name in queue.max_share
        if name in amounts
    )


def cover(
    books: Books,
    lacking: Amounts,
    candidates: Iterable[Allocation],
    may_go: Callable[[Allocation], bool],
) -> list[Allocation] | None:
    """The fewest and youngest that free what is lacking, left marked as leaving, or None.

    Candidates come youngest first. Taking the largest part each time is exact for one resource.
    """
    by_shape: dict[Shape, list[Allocation]] = {}
    for allocation in candidates:
        if not allocation.ending:
            by_shape.setdefault(allocation.request.shape, []).append(allocation)
    for line in by_shape.values():
        line.reverse()

    def worth(shape: Shape) -> tuple[float, int]:
        part = sum(min(shape.amounts.get(name, 0) / n, 1) for name, n in lacking.items())
        return part, by_shape[shape][-1].number

    chosen: list[Allocation] = []
    while lacking := {name: amount for name, amount in lacking.items() if amount > 0}:
        shape = max(by_shape, key=worth, default=None)
        if shape is None or not worth(shape)[0]:
            unmark(books, chosen)
            return None
        allocation = by_shape[shape].pop()
        if not by_shape[shape]:
            del by_shape[shape]
        books.set_ending(allocation, _TRIAL)
        if may_go(allocation):
            chosen.append(allocation)
            lacking = {name: n - shape.amounts.get(name, 0) for name, n in lacking.items()}
        else:
            books.set_ending(allocation, None)
    return chosen


def unmark(books: Books, allocations: Iterable[Allocation]) -> None:
    for allocation in allocations:
        books.set_ending(allocation, None)


class Search:
    """Finds room for one starved queue or app, for one shape, as many times as it is asked."""

    def __init__(
        self, books: Books, claimant: Schedulable, request: Request, candidates: list[Allocation]
    ) -> None:
        self.work = len(candidates)
        """How many candidates it has looked at."""
        self._books = books
        self._request = request
        self._claimant = claimant
        self._above = {member.parent: member for member in claimant.lineage()}
        self._candidates = candidates
        self._by_node: dict[Node, list[Allocation]] = {}
        for allocation in candidates:
            self._by_node.setdefault(allocation.node, []).append(allocation)
        # Nodes by the least that each could cost. A cost is worked out only when it comes first.
        self._heap: list[tuple[Cost, int, Node]] = []

    def make_room(self, request: Request) -> list[Allocation] | None:
        """Hold room for one allocation of the request, and return who must leave for it."""
        self._request = request
        under_limits = self._clear_limits()
        if under_limits is None:
            return None
        if under_limits or not self._heap:
            self._list_nodes()
        while self._heap:
            hope, slot, node = heappop(self._heap)
            victims = self._clear_node(node)
            if victims is None:
                continue
            cost = (len(victims), -min((victim.number for victim in victims), default=0))
            if cost > hope and self._heap and cost > self._heap[0][0]:
                unmark(self._books, victims)
                heappush(self._heap, (cost, slot, node))
                continue
            heappush(self._heap, ((0, 0), slot, node))
            self._books.hold(request, node)
            return self._without_the_needless([*under_limits, *victims])
        unmark(self._books, under_limits)
        return None

    def _list_nodes(self) -> None:
        shape = self._request.shape
        self._heap = []
        self.work += len(self._books.nodes.by_name)
        for node in self._books.nodes:
            if not node.open or (shape.needs_agent and not node.agent):
                continue
            if all(node.future_room(name) >= n for name, n in shape.amounts.items()):
                self._heap.append(((0, 0), node.slot, node))
            elif node in self._by_node and fits(shape.amounts, node.capacity):
                self._heap.append(((1, -self._by_node[node][0].number), node.slot, node))
        heapify(self._heap)

    def _clear_node(self, node: Node) -> list[Allocation] | None:
        lacking = {n: a - node.future_room(n) for n, a in self._request.shape.amounts.items()}
        candidates = self._by_node.get(node, [])
        self.work += len(candidates)
        return cover(self._books, lacking, candidates, self._may_go)

    def _clear_limits(self) -> list[Allocation] | None:
        amounts = self._request.shape.amounts
        chosen: list[Allocation] = []
        for queue in self._request.app.queue.ancestry():
            lacking = {
                name: amounts[name] - queue.future_headroom(name)
                for name in queue.max_share
                if name in amounts
            }
            if all(amount <= 0 for amount in lacking.values()):
                continue
            self.work += len(self._candidates)
            inside = set(queue.subtree())
            below = (a for a in self._candidates if a.request.app.queue in inside)
            victims = cover(self._books, lacking, below, self._may_go)
            if victims is None:
                unmark(self._books, chosen)
                return None
            chosen += victims
        return chosen

    def _without_the_needless(self, victims: list[Allocation]) -> list[Allocation]:
        for victim in sorted(victims, key=lambda victim: victim.number):
            if not is_in_the_way(victim):
                self._books.set_ending(victim, None)
        return [victim for victim in victims if victim.ending]

    def _may_go(self, victim: Allocation) -> bool:
        """Judged with the victim already counted as leaving."""
        app, shape = victim.request.app, victim.request.shape
        mine = self._request
        if app.queue is self._claimant:
            return False
        member: Schedulable = app if app.queue is mine.app.queue else app.queue
        # A large allocation is not rounded away for the sake of a small one.
        rounded = fits(shape.amounts, mine.shape.amounts)
        while (meeting := member.parent) and keeps_its_share(member, shape, rounded=rounded):
            if rival := self._above.get(meeting):
                # Where their lines meet, allocation itself must prefer the claimant's side.
                # Otherwise the victim's side would win the room back, and lose it again.
                ours = meeting.rank(rival, mine, rival.future_usage())
                theirs = meeting.rank(member, victim.request, member.future_usage())
                return rival is not member and ours[:4] < theirs[:4]
            member = meeting
        return False
