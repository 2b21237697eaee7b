"""What a node's room is worth to the GPU requests that are likely to come.

It is the sum of two estimates of how much of its free GPU will find a use:

- *Usable*: what is free on the devices that a request could take here, averaged over the mix by
  the GPUs asked for. After Weng, Yang et al., "Beware of Fragmentation", USENIX ATC 2023.
- *Fed*: as much as the node's other resources can keep busy, at the mix's amounts for each GPU.
  The first looks one request ahead, and so does not see eight GPUs left with the CPUs for one.

Weights are whole numbers, so sums are exact and equal rooms always tie.
"""

import numpy as np

from shoal.constraints.meaning import could_hold
from shoal_scheduler.devices import GPU, WHOLE
from shoal_scheduler.policies.demand import Want
from shoal_scheduler.policies.rooms import Fleet, Floats, Indexes

UNIT = 1 << 16
"""The sum of the weights, where any model will do."""


class Worth:
    def __init__(self, fleet: Fleet, mix: list[Want]) -> None:
        self.fleet = fleet
        mix = [want for want in mix if _is_possible(fleet, want)] or [_guess(fleet)]
        mix.sort(key=lambda want: want.amounts[GPU])
        self._needs = np.array([fleet.row(want.amounts) for want in mix], np.float64).T.copy()
        """By resource and want."""
        self._levels, self._starts = np.unique(self._needs[0], return_index=True)
        """The amounts of GPU that are asked for, rising, and the first want of each."""
        asked = self._needs * [want.weight for want in mix]
        totals = asked.sum(axis=1)
        self._asked = totals.nonzero()[0]
        self._gpu_for_each = totals[0] / totals[self._asked]

        suits = np.array([[_suits(want, model) for want in mix] for model in fleet.models])
        gpus = np.bincount(fleet.model, fleet.capacity[:, 0], len(fleet.models))
        # Demand that only some models can serve falls on those the more heavily.
        pressure = gpus.sum() / np.maximum((suits * gpus[:, None]).sum(axis=0), 1)
        self._weights = np.rint(suits * pressure * asked[0] * (UNIT / totals[0]))
        """By model and want."""

    def offered(self, parts: Floats) -> Floats:
        """For each level, along a new last axis: the part if it is large enough, else zero."""
        return parts[..., None] * (parts[..., None] >= self._levels)

    def of(self, slots: Indexes, free: Floats, idle: Floats, offered: Floats) -> Floats:
        """`offered` is the sum over each room's partly used devices."""
        weights = self._weights[self.fleet.model[slots]]
        for column in self._asked[1:]:
            weights *= free[:, column, None] >= self._needs[column]
        by_level = np.add.reduceat(weights, self._starts, axis=1)
        usable = (by_level * (offered + self.offered(idle * WHOLE))).sum(axis=1)
        fed = (free[:, self._asked] * self._gpu_for_each).min(axis=1)
        worth: Floats = usable + np.rint(fed * UNIT)
        return worth


def _is_possible(fleet: Fleet, want: Want) -> bool:
    """Whether some node could hold it. One that none could would skew the amounts for each GPU."""
    large_enough = (fleet.sorts[:, 1:] >= fleet.row(want.amounts)).all(axis=1)
    models = set(fleet.sorts[large_enough, 0].tolist())
    return any(_suits(want, fleet.models[int(model)]) for model in models)


def _suits(want: Want, model: str | None) -> bool:
    return want.models is None or could_hold(want.models, lambda _: model)


def _guess(fleet: Fleet) -> Want:
    """Until one is seen: a whole GPU, with half of the CPU and memory that a GPU has around it."""
    totals = fleet.capacity[fleet.capacity[:, 0] > 0].sum(axis=0)
    halves = totals * WHOLE / max(totals[0], 1) / 2
    amounts = {
        n: int(a) for n, a in zip(fleet.resources, halves, strict=True) if n in ("cpu", "memory")
    }
    return Want(amounts | {GPU: WHOLE}, None, 1)
