"""The routing policy: how a count is divided between the sub-clusters that could serve it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple


class Candidate(NamedTuple):
    """A sub-cluster, measured in allocations of the request's size."""

    name: str
    capacity: int
    """What its live nodes hold when empty."""
    room: int
    """What it could start once all that waits there has."""
    idle: int
    """What it could start now, as what waits there is not using the room. At least `room`."""
    backlog: int
    """What waits there beyond its free room."""


def split(count: int, candidates: Sequence[Candidate]) -> dict[str, int]:
    """Shares that add up to the count, none of them zero. Ties go to the earlier candidate."""
    live = [c for c in candidates if c.capacity > 0]
    candidates = live or [c._replace(capacity=1) for c in candidates]
    shares = _fill(count, {c.name: c.room for c in candidates})
    shares += _fill(count - shares.total(), {c.name: c.idle - c.room for c in candidates})
    shares += _queue_up(count - shares.total(), candidates)
    return {c.name: shares[c.name] for c in candidates if shares[c.name]}


def _fill(count: int, rooms: dict[str, int]) -> Counter[str]:
    """As much as there is room for, in proportion to the room."""
    total = sum(rooms.values())
    if count >= total:
        return Counter(rooms)
    shares = Counter({name: count * room // total for name, room in rooms.items()})
    for _ in range(count - shares.total()):
        shares[max(rooms, key=lambda name: rooms[name] - shares[name])] += 1
    return shares


def _queue_up(count: int, candidates: Sequence[Candidate]) -> Counter[str]:
    """What must wait is spread by capacity, discounted by backlog.

    Filling the shortest backlog first would keep a queue out of a busy sub-cluster altogether,
    and so out of its fair share there.
    """
    weights = {c.name: (c.capacity**2 << 32) // (c.capacity + c.backlog) + 1 for c in candidates}
    total = sum(weights.values())
    shares = Counter({name: count * weight // total for name, weight in weights.items()})
    for _ in range(count - shares.total()):
        shortest = min(
            candidates, key=lambda c: ((c.backlog + shares[c.name] + 1) << 32) // c.capacity
        )
        shares[shortest.name] += 1
    return shares
