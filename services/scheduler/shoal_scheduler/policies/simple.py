"""`spread` and `pack`, which go by a node's room alone."""

import numpy as np

from shoal.quantities import Amounts
from shoal_scheduler.devices import GPU, WHOLE, free_parts
from shoal_scheduler.nodes import Node
from shoal_scheduler.policies.rooms import Fleet, Floats, Rooms
from shoal_scheduler.policies.scored import ScoredChoice
from shoal_scheduler.shapes import Shape


class Spread(ScoredChoice):
    """The least loaded node, going by the busiest of the resources that are asked for."""

    spreads = True

    def score(self, fleet: Fleet, rooms: Rooms, amounts: Amounts) -> Floats:
        capacity = fleet.capacity[rooms.slot]
        load = (capacity - rooms.free) / np.maximum(capacity, 1)
        busiest: Floats = (load * [name in amounts for name in fleet.resources]).max(axis=1)
        return busiest

    def devices(self, shape: Shape, node: Node, room: Amounts) -> tuple[int, ...]:
        if shape.amounts[GPU] >= WHOLE:
            return super().devices(shape, node, room)
        parts = free_parts(room)
        return (parts.index(max(parts)),)


class Pack(ScoredChoice):
    """Best fit: the node with the least room."""

    def score(self, fleet: Fleet, rooms: Rooms, amounts: Amounts) -> Floats:
        return roominess(fleet, rooms)


def roominess(fleet: Fleet, rooms: Rooms) -> Floats:
    """From 0 to 1: the mean over the resources of what is free, as a part of the largest node's."""
    total: Floats = (rooms.free * fleet.scale).sum(axis=1)
    return total / len(fleet.resources)
