"""How full each sub-cluster is thought to be. Only the quality of routing rests on this.

A scheduler's figures are stale, so what this router has added since is taken off them. Without
figures, the nodes are taken to hold only what this router gave them.
"""

from collections import Counter, deque
from collections.abc import Hashable, Mapping
from functools import lru_cache

from pydantic import TypeAdapter, ValidationError

from shoal.wire.summaries import Load, Room
from shoal_router.fitting import how_many_fit, how_many_on_node
from shoal_router.fleet import CACHED_NEEDS
from shoal_router.rows import Need
from shoal_router.split import Candidate

MAX_UNSEEN_ADDS = 10_000

_load = TypeAdapter(Load)


class Gauge:
    """One sub-cluster's figures, and the `Add` messages that they do not include yet."""

    def __init__(self, name: str, router_partition: int) -> None:
        self._name = name
        self._partition = router_partition
        self._section: bytes | None = None
        self._load: Load | None = None
        self._rooms: list[Room] = []
        self._unseen: deque[tuple[int, Need, int]] = deque()
        self._unseen_amounts: Counter[str] = Counter()
        self._unseen_opportunistic: Counter[str] = Counter()
        self.queued_by_others: dict[str, int] = {}
        """By queue, how many allocations of other routers wait."""
        self._dropped = 0
        """The number of the last `Add` that overflowed. Figures from before it are of no use."""
        self._free_slots = lru_cache(CACHED_NEEDS)(self._count_free_slots)

    @property
    def has_figures(self) -> bool:
        return self._load is not None

    def shows_waiting(self, queue: str) -> bool:
        return self._load is not None and queue in self._load.queued

    def limits(self, queue: str) -> bool:
        return self._load is not None and queue in self._load.limited

    def free_slots(self, need: Need) -> int:
        """How many the figures show room for, whatever is on its way there."""
        return self._free_slots(need) if self._load and how_many_fit(need, self._load.free) else 0

    def take_new_rooms(self) -> list[Room]:
        """The rooms of a size that there was none of at the last call."""
        before, self._rooms = self._rooms, self._load.rooms if self._load else []
        known = set(map(_size, before))
        return [room for room in self._rooms if _size(room) not in known]

    def observe(self, section: bytes | None, queued: Mapping[str, Counter[str]]) -> bool:
        """Whether the figures are new. `queued` is what this router has waiting, by queue."""
        if section == self._section:
            return False
        self._section, self._load, self.queued_by_others = section, None, {}
        self._free_slots.cache_clear()
        try:
            load = _load.validate_json(section or b"")
        except ValidationError:
            return True
        seen = load.seen.get(self._partition, 0)
        if load.sub_cluster == self._name and seen >= self._dropped:
            self._load = load
            while self._unseen and self._unseen[0][0] <= seen:
                self._pop_unseen()
            for queue, count in load.queued.items():
                own = queued[queue][self._name] if queue in queued else 0
                self.queued_by_others[queue] = max(0, count - own)
        return True

    def added(self, number: int, need: Need, count: int) -> None:
        self._unseen.append((number, need, count))
        self._count_unseen(need, count)
        if len(self._unseen) > MAX_UNSEEN_ADDS:
            self._dropped, self._load = self._pop_unseen(), None

    def candidate(
        self,
        need: Need,
        slots: int,
        capacity: Mapping[str, int],
        given: Counter[str],
        opportunistic: Counter[str],
        promised: Counter[str],
        *,
        wary: bool = False,
    ) -> Candidate:
        """`slots` and `capacity` describe the live nodes, and the rest is this router's ledger.

        If `wary`, room that was sent work stays taken until new figures come, even if that work
        has since left. Otherwise stale figures would offer the same room again and again.
        """
        free, free_slots = capacity, slots
        coming = {name: given[name] + promised[name] for name, _ in need.size}
        ahead = coming
        if load := self._load:
            free, free_slots = load.free, min(slots, self._free_slots(need))
            unseen = self._unseen_amounts
            coming = {n: unseen[n] if wary else min(given[n], unseen[n]) for n in coming}
            coming = {name: amount + promised[name] for name, amount in coming.items()}
            if need.opportunistic:
                # It yields to guaranteed work, so it is in the way only of its like.
                others = load.opportunistic
                if others is None:
                    others = opportunistic - self._unseen_opportunistic
                coming = {name: n + others.get(name, 0) for name, n in coming.items()}
            ahead = {name: n + load.waiting.get(name, 0) for name, n in coming.items()}

        def room_after(taken: Mapping[str, int]) -> int:
            rest = {name: free.get(name, 0) - amount for name, amount in taken.items()}
            return max(0, min(free_slots - how_many_fit(need, taken), how_many_fit(need, rest)))

        # Work of other sizes counts by the part of the sub-cluster that it would fill.
        overflow = (
            slots * (amount - free.get(name, 0)) // max(1, capacity.get(name, 0))
            for name, amount in ahead.items()
        )
        return Candidate(
            name=self._name,
            capacity=slots,
            room=room_after(ahead),
            idle=room_after(coming),
            backlog=max(0, how_many_fit(need, ahead) - free_slots, *overflow),
        )

    def _count_free_slots(self, need: Need) -> int:
        assert self._load
        rooms = self._load.rooms
        listed = sum(
            room.count * how_many_on_node(need, room.amounts, room.gpu_slivers)
            for room in rooms
            if room.agent or not need.needs_agent
        )
        unlisted = {
            name: self._load.free.get(name, 0)
            - sum(room.count * room.amounts.get(name, 0) for room in rooms)
            for name, _ in need.size
        }
        # If even the roomiest nodes hold none, the rest of the free room is in scraps.
        return listed + how_many_on_node(need, unlisted) if listed > 0 else 0

    def _pop_unseen(self) -> int:
        number, need, count = self._unseen.popleft()
        self._count_unseen(need, -count)
        return number

    def _count_unseen(self, need: Need, count: int) -> None:
        for name, amount in need.size:
            self._unseen_amounts[name] += amount * count
            if need.opportunistic:
                self._unseen_opportunistic[name] += amount * count


def _size(room: Room) -> Hashable:
    return tuple(room.amounts.items()), tuple(room.gpu_slivers), room.agent
