"""Nodes, and the index that finds one with room for a shape."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import islice
from typing import TYPE_CHECKING

from shoal.control import Drain
from shoal.quantities import Amounts
from shoal_scheduler.shapes import Shapes, add

if TYPE_CHECKING:
    from shoal_scheduler.schedulable import Allocation


@dataclass(slots=True, eq=False, kw_only=True)
class Node:
    name: str
    rack: str
    labels: dict[str, str]
    capacity: Amounts
    incarnation: int | None = None
    """None for a machine without an agent."""
    patience: float = 0
    """After this much silence, the agent has surely stopped everything."""
    lost_at: float | None = None
    slot: int = -1
    """Its place in the index. Lower slots fill first."""

    drain: Drain | None = None
    room: Amounts = field(default_factory=dict)
    """Capacity less usage and holds. Negative while allocations have yet to make way."""
    held: Amounts = field(default_factory=dict)
    leaving: Amounts = field(default_factory=dict)
    """The usage of allocations that are warned or stopping."""
    allocations: "dict[int, Allocation]" = field(default_factory=dict)
    busy_gpus: set[int] = field(default_factory=set)

    @property
    def agent(self) -> bool:
        return self.incarnation is not None

    @property
    def open(self) -> bool:
        return self.lost_at is None and self.drain is None

    def future_room(self, name: str) -> int:
        return self.room.get(name, 0) + self.leaving.get(name, 0)

    def idle_gpus(self, wanted: int) -> tuple[int, ...]:
        devices = range(self.capacity["gpu"] // 1000)
        return tuple(islice((gpu for gpu in devices if gpu not in self.busy_gpus), wanted))


class NodeIndex:
    """A binary tree whose leaves are the nodes' masks, and whose branches OR their children."""

    def __init__(self, shapes: Shapes) -> None:
        self.by_name: dict[str, Node] = {}
        self.capacity: Amounts = {}
        """Of the open nodes."""
        self._sizes: Counter[tuple[tuple[tuple[str, int], ...], bool]] = Counter()
        self._shapes = shapes
        self._slots: dict[int, Node] = {}
        self._spare_slots: list[int] = []
        self._width = 1
        self._tree = [0, 0]
        self._version = -1

    def __iter__(self) -> Iterator[Node]:
        return iter(self.by_name.values())

    def insert(self, node: Node) -> None:
        """Add a node. Restored nodes bring their slots, and come in that order."""
        end = len(self._slots) + len(self._spare_slots)
        if node.slot < 0:
            node.slot = heappop(self._spare_slots) if self._spare_slots else end
        for slot in range(end, node.slot):
            heappush(self._spare_slots, slot)
        self.by_name[node.name] = self._slots[node.slot] = node
        while node.slot >= self._width:
            self._width *= 2
            self._version = -1
        self.count(node, +1)

    def remove(self, node: Node) -> None:
        self.count(node, -1)
        del self.by_name[node.name], self._slots[node.slot]
        heappush(self._spare_slots, node.slot)
        self._version = -1

    def count(self, node: Node, sign: int) -> None:
        """Take a node's capacity out of the totals before it changes, and put it back after."""
        add(node.room, node.capacity, sign)
        if node.open:
            add(self.capacity, node.capacity, sign)
            size = (tuple(sorted(node.capacity.items())), node.agent)
            self._sizes[size] += sign
            if not self._sizes[size]:
                del self._sizes[size]
        self.update(node)

    def update(self, node: Node) -> None:
        """Call after a node's room has changed."""
        if self._version != self._shapes.version:
            return
        tree, at, mask = self._tree, self._width + node.slot, self._mask(node)
        while at and tree[at] != mask:
            tree[at] = mask
            mask |= tree[at ^ 1]
            at >>= 1

    def fitting(self) -> int:
        """The shapes for which some node has room now."""
        if self._version != self._shapes.version:
            self._rebuild()
        return self._tree[1]

    def possible(self) -> int:
        """The shapes that some open node could hold if it were empty."""
        mask = 0
        for size, agent in self._sizes:
            mask |= self._shapes.fitting(dict(size), agent)
        return mask

    def first_fit(self, bit: int) -> Node:
        """The first node with room for a shape that `fitting` has just included."""
        tree, at, width = self._tree, 1, self._width
        while at < width:
            at *= 2
            if not tree[at] & bit:
                at += 1
        return self._slots[at - width]

    def _mask(self, node: Node) -> int:
        return self._shapes.fitting(node.room, node.agent) if node.open else 0

    def _rebuild(self) -> None:
        tree = self._tree = [0] * (2 * self._width)
        for slot, node in self._slots.items():
            tree[self._width + slot] = self._mask(node)
        for at in range(self._width - 1, 0, -1):
            tree[at] = tree[2 * at] | tree[2 * at + 1]
        self._version = self._shapes.version
