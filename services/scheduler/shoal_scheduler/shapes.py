"""Shapes: requests of one size are one class, and a set of classes is one integer.

Nodes and queues keep the shapes that they can take as a bit mask, so no placement ever fails.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, count
from operator import or_

from shoal.quantities import Amounts

IDLE_SHAPES_KEPT = 256
"""A new shape costs a pass over all nodes, so one that nobody waits for is kept for a while."""


def add(total: Amounts, amounts: Mapping[str, int], times: int = 1) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount * times


def nonzero(amounts: Mapping[str, int]) -> Amounts:
    return {name: amount for name, amount in sorted(amounts.items()) if amount}


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest
        mask ^= lowest


@dataclass(slots=True, eq=False)
class Kind:
    """All that ranking needs to know of a shape. A cluster has few kinds."""

    dominant: str
    """The resource of which the shape takes the largest part of the sub-cluster."""
    resources: tuple[str, ...]
    mask: int = 0


@dataclass(slots=True, eq=False)
class Shape:
    amounts: Amounts
    needs_agent: bool
    bit: int
    kind: Kind
    waiters: int = 0
    """How many requests wait for it. `bit` and `kind` may be out of date while none does."""


class Shapes:
    def __init__(self) -> None:
        self.scale: dict[str, float] = {}
        """One over the capacity of each resource that the sub-cluster has."""
        self.kinds: dict[tuple[str, tuple[str, ...]], Kind] = {}
        self.version = 0
        """Rises when masks of free room must be worked out again."""
        self._shapes: dict[tuple[tuple[tuple[str, int], ...], bool], Shape] = {}
        self._spare_bits: Iterator[int] = count()
        self._limit = IDLE_SHAPES_KEPT
        self._all = self._without_agent = 0
        # For each resource: the amounts in rising order, and the shapes up to each of them.
        self._ladders: dict[str, tuple[list[int], list[int]]] | None = {}

    def get(self, amounts: Amounts, needs_agent: bool) -> Shape:
        key = (tuple(sorted(amounts.items())), needs_agent)
        if shape := self._shapes.get(key):
            return shape
        if len(self._shapes) >= self._limit:
            self._forget_idle()
        amounts = dict(key[0])
        shape = Shape(amounts, needs_agent, 1 << next(self._spare_bits), self._kind(amounts))
        shape.kind.mask |= shape.bit
        self._shapes[key] = shape
        self._ladders = None
        self.version += 1
        return shape

    def rescale(self, capacity: Amounts) -> None:
        self.scale = {name: 1 / amount for name, amount in capacity.items() if amount}
        for kind in self.kinds.values():
            kind.mask = 0
        for shape in self._shapes.values():
            shape.kind = self._kind(shape.amounts)
            shape.kind.mask |= shape.bit
        self.kinds = {key: kind for key, kind in self.kinds.items() if kind.mask}

    def fitting(self, room: Mapping[str, int], agent: bool) -> int:
        """The shapes that fit in a node's room, where a resource left out is zero."""
        ladders = self._ladders or self._index()
        mask = self._all if agent else self._without_agent
        for name, (amounts, masks) in ladders.items():
            mask &= masks[bisect_right(amounts, room.get(name, 0))]
        return mask

    def within(self, headroom: Mapping[str, int]) -> int:
        """The shapes that fit under a limit, where a resource left out is unlimited."""
        ladders = self._ladders or self._index()
        mask = self._all
        for name, amount in headroom.items():
            if name in ladders:
                amounts, masks = ladders[name]
                mask &= masks[bisect_right(amounts, amount)]
        return mask

    def _kind(self, amounts: Amounts) -> Kind:
        dominant = max(amounts, key=lambda name: amounts[name] * self.scale.get(name, 0))
        key = (dominant, tuple(amounts))
        return self.kinds.setdefault(key, Kind(*key))

    def _index(self) -> dict[str, tuple[list[int], list[int]]]:
        shapes = self._shapes.values()
        self._all = sum(shape.bit for shape in shapes)
        self._without_agent = sum(shape.bit for shape in shapes if not shape.needs_agent)
        users: dict[str, list[tuple[int, int]]] = {}
        for shape in shapes:
            for name, amount in shape.amounts.items():
                users.setdefault(name, []).append((amount, shape.bit))
        self._ladders = {}
        for name, steps in users.items():
            steps.sort()
            others = self._all - sum(bit for _, bit in steps)
            masks = list(accumulate((bit for _, bit in steps), or_, initial=others))
            self._ladders[name] = ([amount for amount, _ in steps], masks)
        return self._ladders

    def _forget_idle(self) -> None:
        self._shapes = {key: shape for key, shape in self._shapes.items() if shape.waiters}
        used = sum(shape.bit for shape in self._shapes.values())
        for kind in self.kinds.values():
            kind.mask &= used
        self._spare_bits = (place for place in count() if not used >> place & 1)
        self._limit = 2 * len(self._shapes) + IDLE_SHAPES_KEPT
