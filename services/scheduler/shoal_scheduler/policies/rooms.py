"""The room of many nodes as arrays, with a row for each."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shoal.constraints.model import GPU_MODEL
from shoal.quantities import Amounts
from shoal_scheduler.devices import GPU, WHOLE, free_parts
from shoal_scheduler.nodes import Node, NodeIndex

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

MAX_RESOURCES = 16
"""Only so many count towards a score: `gpu`, and those that the most nodes have."""


class Fleet:
    """What stays the same until a node comes, goes or changes. Rows are slots."""

    def __init__(self, nodes: NodeIndex) -> None:
        self.edition = nodes.edition
        self.slots = max(nodes.by_slot, default=0) + 1
        serving = [node for node in nodes if node.open]
        declared = Counter(name for node in serving for name in node.capacity if name != GPU)
        commonest = sorted(declared, key=lambda name: (-declared[name], name))
        self.resources = [GPU, *commonest][:MAX_RESOURCES]
        """The columns."""
        models = {node.label(GPU_MODEL): 0 for node in serving} or {None: 0}
        self.models = list(models)
        models = {model: index for index, model in enumerate(models)}
        self.model: Indexes = np.zeros(self.slots, np.intp)
        self.capacity: Floats = np.zeros((self.slots, len(self.resources)))
        for node in serving:
            self.model[node.slot] = models[node.label(GPU_MODEL)]
            self.capacity[node.slot] = self.row(node.capacity)
        self.sorts: Floats = np.unique(np.column_stack((self.model, self.capacity)), axis=0)
        """Each model and capacity that occurs, in that order."""
        self.scale: Floats = 1 / self.capacity.max(axis=0, initial=1)
        """What a unit counts for in best fit: one over the most that a node has."""
        if self.capacity[:, 0].any():
            # As in the published BestFit. Memory comes and goes with CPUs, so counting it too
            # would outvote the GPUs.
            self.scale *= [name in (GPU, "cpu") for name in self.resources]

    def row(self, amounts: Mapping[str, float]) -> list[float]:
        return [max(amounts.get(name, 0), 0) for name in self.resources]


@dataclass(slots=True)
class Rooms:
    slot: Indexes
    free: Floats
    """In the fleet's columns."""
    idle: Floats
    """How many devices are wholly free."""
    parts: Floats
    """What is free of each other device, the least first, and then zeros."""

    @classmethod
    def empty(cls, fleet: Fleet, rows: int) -> "Rooms":
        free = np.zeros((rows, len(fleet.resources)))
        return cls(np.zeros(rows, np.intp), free, np.zeros(rows), np.zeros((rows, 0)))

    def put(self, fleet: Fleet, row: int, node: Node, room: Amounts) -> tuple[float, ...]:
        """Returns what two rows have in common only if any policy gives them the same score."""
        free, devices = fleet.row(room), free_parts(room)
        idle, parts = devices.count(WHOLE), sorted(part for part in devices if 0 < part < WHOLE)
        if (spare := self.parts.shape[1] - len(parts)) < 0:
            self.parts = np.pad(self.parts, ((0, 0), (0, -spare)))
        self.slot[row], self.free[row], self.idle[row] = node.slot, free, idle
        if devices:
            self.parts[row] = parts + [0] * spare
        return (fleet.model[node.slot], *fleet.row(node.capacity), *free, idle, *parts)

    def take(self, rows: Indexes) -> "Rooms":
        return Rooms(self.slot[rows], self.free[rows], self.idle[rows], self.parts[rows])
