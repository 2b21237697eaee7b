"""`defragment`: the node, and the device, whose worth to future GPU requests falls the least."""

import numpy as np

from shoal.quantities import Amounts
from shoal_scheduler.devices import GPU, WHOLE, devices_for, free_parts
from shoal_scheduler.nodes import Node, NodeIndex
from shoal_scheduler.policies.demand import Demand
from shoal_scheduler.policies.rooms import Fleet, Floats, Indexes, Rooms
from shoal_scheduler.policies.scored import ScoredChoice
from shoal_scheduler.policies.simple import roominess
from shoal_scheduler.policies.worth import Worth
from shoal_scheduler.schedulable import Request
from shoal_scheduler.shapes import Shape


class Defragment(ScoredChoice):
    def __init__(self, nodes: NodeIndex) -> None:
        super().__init__(nodes)
        self._demand = Demand()
        self._worth = Worth(self._fleet, [])

    def observe(self, request: Request, count: int) -> None:
        self._demand.observe(request, count)

    def prepare(self, fleet: Fleet) -> bool:
        if outdated := self._worth.fleet is not fleet or self._demand.has_news():
            self._worth = Worth(fleet, self._demand.mix())
        return outdated

    def score(self, fleet: Fleet, rooms: Rooms, amounts: Amounts) -> Floats:
        # Losses are whole numbers, so best fit only breaks their ties.
        scores = roominess(fleet, rooms) / 2
        if rooms.free[:, 0].any():
            rows, _, losses = self._options(fleet, rooms, amounts)
            least = np.full(len(scores), np.finfo(np.float64).max)
            np.minimum.at(least, rows, losses)
            scores += least
        return scores

    def devices(self, shape: Shape, node: Node, room: Amounts) -> tuple[int, ...]:
        amount, parts = shape.amounts[GPU], free_parts(room)
        if len({part for part in parts if part >= amount}) < 2:
            return super().devices(shape, node, room)
        fleet = self.fleet()
        rooms = Rooms.empty(fleet, 1)
        rooms.put(fleet, 0, node, room)
        _, taken, losses = self._options(fleet, rooms, shape.amounts)
        return (parts.index(int(taken[losses.argmin()])),)

    def _options(
        self, fleet: Fleet, rooms: Rooms, amounts: Amounts
    ) -> tuple[Indexes, Floats, Floats]:
        """Each way to place the amounts: its row, what is free of its device, and the worth lost.

        A row's fuller devices come first.
        """
        worth, amount = self._worth, amounts.get(GPU, 0)
        offered = worth.offered(rooms.parts).sum(axis=1)
        if 0 < amount < WHOLE:
            devices = np.column_stack((rooms.parts, (rooms.idle > 0) * WHOLE))
            rows, columns = (devices >= amount).nonzero()
            taken = devices[rows, columns]
            idle = rooms.idle[rows] - (taken == WHOLE)
            after = offered[rows] - worth.offered(taken % WHOLE) + worth.offered(taken - amount)
        else:
            rows, taken = np.arange(len(offered)), np.full(len(offered), float(WHOLE))
            idle, after = rooms.idle - devices_for(amount), offered
        # Before and after in one call: with few rows, the number of calls is the whole cost.
        both = worth.of(
            np.concatenate((rooms.slot, rooms.slot[rows])),
            np.concatenate((rooms.free, rooms.free[rows] - fleet.row(amounts))),
            np.concatenate((rooms.idle, idle)),
            np.concatenate((offered, after)),
        )
        return rows, taken, both[rows] - both[len(offered) :]
