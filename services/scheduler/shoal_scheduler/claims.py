"""How much of a queue's maximum this sub-cluster has a use for, and how urgently."""

from typing import NamedTuple

from shoal.quantities import Amounts
from shoal_scheduler.books import Books
from shoal_scheduler.queues import Queue
from shoal_scheduler.schedulable import Request


class Claim(NamedTuple):
    """Slices that would do, each at least the one before. See `Wish` for what they are for."""

    used: Amounts
    need: Amounts
    want: Amounts
    rest: Amounts
    turn: list[float]


NO_CLAIM = Claim({}, {}, {}, {}, [])


def claim_of(books: Books, queue: Queue) -> Claim:
    """A parent claims only for what its children's slices allow, so slices are taken bottom up."""
    used = {n: queue.usage.get(n, 0) + queue.held.get(n, 0) for n in queue.limit}
    need, want, turn = used, used, []
    if head := _head(books, queue):
        demand, need, want = queue.demand, {}, {}
        for name, most in queue.limit.items():
            free = books.nodes.capacity.get(name, 0) - books.root.usage.get(name, 0)
            need[name] = max(used[name], min(most, used[name] + head.shape.total.get(name, 0)))
            want[name] = max(need[name], min(most, used[name] + free, demand.get(name, 0)))
        turn = _turn(books, queue, head)
    # A dynamic queue is not everywhere, so it has no parts that would add up.
    part = books.federation.part_of(queue.limit) if queue.spec.declared else want
    return Claim(used, need, want, {name: max(n, part[name]) for name, n in want.items()}, turn)


def _head(books: Books, queue: Queue) -> Request | None:
    """Reservations are left out: they come and go with the slice, which would then never rest."""
    reserved = [below for below in queue.subtree() if below.reservations and below is not queue]
    for below in reserved:
        below.only = books.shapes.within(below.headroom())
        below.changed()
    shapes = queue.asked and queue.asked & books.nodes.possible() & ~books.shapes.dormant
    shapes = shapes and shapes & books.shapes.within(queue.limit)
    head = queue.first_among(shapes) if shapes else None
    for below in reserved:
        below.only = None
        below.changed()
    return head


def _turn(books: Books, queue: Queue, head: Request) -> list[float]:
    """The order of one scheduler, as far as it can be told across sub-clusters."""
    app, kind = head.app, head.shape.kind
    turn: list[float] = []
    lineage = list(app.queue.ancestry())
    for child in reversed(lineage[: lineage.index(queue)]):
        assert child.parent
        turn += child.parent.standing_of(child, kind, child.usage)
    standing = app.queue.standing_of(app, kind, app.usage)
    rest = (_lacks_nodes(books, head), -head.priority, *standing, head.since)
    return [float(figure) for figure in (*turn, *rest, books.federation.partition)]


def _lacks_nodes(books: Books, head: Request) -> bool:
    """Then its leaf's work elsewhere goes first. A gang must gather both, unless it has stalled."""
    if not head.shape.rules.together:
        return not head.shape.bit & (books.nodes.fitting() | books.nodes.gaps.shapes())
    leaf, kept = head.app.queue, books.reservations.all.get(head)
    if kept and kept.stalled and kept.places:
        # Remembered, since the reservation goes with the slice.
        leaf.stalled_at = books.now
    return books.now <= leaf.stalled_at + books.config.backfill.patience
